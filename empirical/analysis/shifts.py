"""How far a quantity lies in one environment from its mean over environments, with an interval that counts sources.

Images are compared only within a stratum: a true class, with any other attributes held fixed. A group is a stratum in
one environment. The images of one source in one group are averaged into one observation. A shift is a weighted sum of
the groups' means, and its variance adds up each source's whole part in that sum, so a source may lie in many groups.
"""

from functools import reduce

import numpy as np
from scipy import special
from scipy.sparse import csc_array

from empirical.data.groups import group_numbers

FEW_COLUMNS = 8  # up to here, summing column by column is quicker than building a sparse matrix
SHIFTS = np.dtype([("label", int), ("env", int), ("level", float), ("shift", float), ("half_width", float)])


class Partition:
    """Rows, sorted into parts by their labels."""

    def __init__(self, *labels: np.ndarray) -> None:
        _, self.first, self.part, self.sizes = np.unique_all(reduce(group_numbers, labels))

    def sum(self, values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """For each part, the sum of its rows of `values`."""
        weights = np.ones(len(values)) if weights is None else weights
        if values.shape[1] <= FEW_COLUMNS:
            return np.column_stack([np.bincount(self.part, weights * column) for column in values.T])
        used = weights != 0
        adder = csc_array((weights[used], self.part[used], np.r_[0, used.cumsum()]), (len(self.sizes), len(values)))
        return adder @ values

    def mean(self, values: np.ndarray) -> np.ndarray:
        return self.sum(values, 1 / self.sizes[self.part])

    def total(self, values: np.ndarray) -> np.ndarray:
        """For each row, the sum of one number over its part."""
        return np.bincount(self.part, values)[self.part]


class Strata:
    """Which images are compared with which. Its methods give arrays of `SHIFTS`, whose level is NaN if unknown."""

    def __init__(self, y: np.ndarray, stratum: np.ndarray, env: np.ndarray, source: np.ndarray) -> None:
        self.observations = Partition(stratum, env, source)
        observed = self.observations.first
        self.source, self.groups = source[observed], Partition(stratum[observed], env[observed])
        self.y, self.env, stratum = (labels[observed[self.groups.first]] for labels in (y, env, stratum))  # by group
        self.classes, self.strata = Partition(self.y), Partition(stratum)
        self.n_envs = self.strata.sizes[self.strata.part]

    def over_classes(self, values: np.ndarray, tail: float, shares: bool) -> np.ndarray:
        """The shifts in each column, which stands for a class, with all true classes weighing the same."""
        return self._shifts(values, Partition(np.zeros_like(self.y)), np.arange(values.shape[1])[None], tail, shares)

    def within_classes(self, hits: np.ndarray, tail: float) -> np.ndarray:
        """The shifts in each true class's share of hits."""
        return self._shifts(hits[:, None], self.classes, self.y[self.classes.first, None], tail, shares=True)

    def margin(self, logits: np.ndarray) -> float:
        """How much higher a class's logit is on its own images than on the others'."""
        means = self.classes.mean(self.groups.mean(self.observations.mean(logits)))[:, self.y[self.classes.first]]
        own = np.eye(len(means), dtype=bool)
        return float(means[own].mean() - means[~own].mean()) if len(means) > 1 else 0.0

    def _shifts(
        self, values: np.ndarray, pools: Partition, labels: np.ndarray, tail: float, shares: bool
    ) -> np.ndarray:
        """One shift for each environment, pool of groups and column. `labels` is `pools x columns`."""
        group, n = self.groups.part, self.groups.sizes
        observed = self.observations.mean(values)
        means = self.groups.mean(observed)
        residuals = observed - means[group]
        scatter = self.groups.sum(residuals**2)
        # A small group can show no spread by luck, so each gets one more observation with a typical spread.
        freedom = self.strata.total(n - 1)
        typical = (
            np.ones_like(scatter) if shares else self.strata.sum(scatter, 1 / np.maximum(freedom, 1))[self.strata.part]
        )
        comparable = (self.n_envs > 1) & (shares | (freedom > 0))
        sources = Partition(pools.part[group], self.source)
        source_pools = Partition(pools.part[group][sources.first])
        squares = (scatter + typical) ** 2 / np.maximum(n - 1, 1)[:, None]

        found = [np.empty(0, SHIFTS)]
        for env in np.unique(self.env[comparable]):
            here = self.env == env
            has_env = self.strata.total(here) > 0
            weights = self._even_weights(has_env & comparable, pools) * (here - 1 / self.n_envs)
            each = weights / n  # the weight of one observation
            variance = source_pools.sum(sources.sum(residuals, each[group]) ** 2)
            unlinked, added = pools.sum(scatter, each**2), pools.sum(typical, each**2)
            # The degrees of freedom are at most the effective number of sources, less one.
            mass = np.bincount(sources.part, np.abs(each[group]))
            most = _ratio(np.bincount(source_pools.part, mass) ** 2, np.bincount(source_pools.part, mass**2), 2) - 1
            if shares:
                variance, degrees = variance + added, most[:, None]
            else:  # what is added shrinks as the rest does when sources link the groups; Welch's degrees of freedom
                variance = (unlinked + added) * _ratio(variance, unlinked, 1)
                most = np.minimum(most, np.bincount(pools.part, (n - 1) * (weights != 0)))
                degrees = np.minimum(
                    _ratio((unlinked + added) ** 2, pools.sum(squares, each**4), np.inf), most[:, None]
                )

            shifts = np.empty(labels.shape, SHIFTS)
            shifts["label"], shifts["env"], shifts["shift"] = labels, env, pools.sum(means, weights)
            shifts["half_width"] = np.sqrt(variance) * -special.stdtrit(np.maximum(degrees, 0.5), tail)
            shifts["level"] = pools.sum(means, self._even_weights(has_env, pools) * here)
            shifts["level"][np.bincount(pools.part, ~has_env) > 0] = np.nan
            found.append(shifts[np.bincount(pools.part, weights != 0) > 0].ravel())
        return np.concatenate(found)

    def _even_weights(self, chosen: np.ndarray, pools: Partition) -> np.ndarray:
        """By group, its stratum's weight: the chosen strata share their class evenly, and the classes their pool."""
        in_class = _ratio(chosen, self.classes.total(chosen / self.n_envs), 0)
        return _ratio(in_class, pools.total(in_class / self.n_envs), 0)


def _ratio(above: np.ndarray, below: np.ndarray, otherwise: float) -> np.ndarray:
    return np.divide(above, below, out=np.full(above.shape, otherwise, np.float64), where=below > 0)
