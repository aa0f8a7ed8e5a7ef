"""The links of one study's networks, and how well they agree with the theory taken together."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from empirical.analysis.link import Link, training_agreement
from empirical.analysis.link_shifts import Mechanism
from empirical.analysis.results import where
from empirical.analysis.studies import Study
from theory.correlated import CorrelatedModel, shares
from theory.support.errors import InputError


@dataclass(frozen=True)
class Linked:
    """The outcome for one run: a link, or the reason that there is none."""

    row: Any  # of `Study.networks`
    link: Link | None
    reason: str = ""

    def to_json(self) -> dict[str, Any]:
        keys = "path", "dataset", "variant", "r", "objective", "seed", "protocol", "half"
        summary = self.row.run.summary()
        return {key: summary[key] for key in keys} | (asdict(self.link) if self.link else {"reason": self.reason})


@dataclass(frozen=True)
class LinkedNetwork:
    row: Any  # of `Study.networks`
    link: Link
    fpr95: float | None  # MSP's, measured on the study's first spurious set

    @property
    def rho(self) -> float:
        return training_agreement(self.row.run.data)


@dataclass(frozen=True)
class LinkedStudy:
    study: Study
    outcomes: list[Linked]

    @cached_property
    def ood_set(self) -> str:
        return next(iter(self.study.sets_of("spurious")), "")

    @cached_property
    def networks(self) -> list[LinkedNetwork]:
        """Every linked run, with a measured FPR95 only if it was scored on the very images of `ood_set`."""
        scored = where(self.study.results, ood_set=self.ood_set).comparison
        stored_names = {each.run.path: each.ood_set for each in scored}
        networks = []
        for each in self.outcomes:
            if each.link:
                rates = each.link.spurious.get(stored_names.get(each.row.run.path, ""))
                networks.append(LinkedNetwork(each.row, each.link, rates.fpr95["measured"] if rates else None))
        return networks

    @cached_property
    def mechanisms(self) -> list[tuple[Any, Mechanism]]:
        return [(network.row, network.link.mechanism) for network in self.networks if network.link.mechanism]

    @cached_property
    def measured(self) -> list[tuple[LinkedNetwork, float]]:
        """Each network whose forecast can be judged, with its FPR95."""
        return [(network, network.fpr95) for network in self.networks if network.fpr95 is not None]

    @cached_property
    def errors(self) -> dict[str, float]:
        """The forecast's mean absolute error in FPR95, and that of the best constant if there are several networks."""
        if not self.measured:
            return {}
        measured, told = np.array([(fpr95, network.link.forecast.fpr95) for network, fpr95 in self.measured]).T
        guesses = {"forecast": told, "constant": np.median(measured)} if len(measured) > 2 else {"forecast": told}
        return {name: float(np.abs(guess - measured).mean()) for name, guess in guesses.items()}

    @cached_property
    def covered(self) -> int:
        """How many of the intervals hold the measured FPR95."""
        intervals = ((network.link.forecast.fpr95_ci, fpr95) for network, fpr95 in self.measured)
        return sum(low <= fpr95 <= high for (low, high), fpr95 in intervals)

    @cached_property
    def correlated(self) -> list[LinkedNetwork]:
        """The networks that have a place on an axis of r: each class was favoured by an environment in training."""
        return [
            network
            for network in self.networks
            if 0 < network.rho < 1
            and set(network.row.run.data.favours) >= set(range(len(network.row.run.data.classes)))
        ]

    @cached_property
    def model(self) -> CorrelatedModel | None:
        """With the margin and classes of the first objective's least correlated networks, if the theory covers them."""
        if not self.correlated:
            return None
        first = min(self.correlated, key=lambda each: (self.study.objectives.index(each.row.objective), each.rho))
        a = np.mean([each.link.forecast.a for each in self.correlated if each.row.condition == first.row.condition])
        try:
            return CorrelatedModel(float(a), priors=shares(np.sum(first.row.run.data.train_counts, axis=1).tolist()))
        except InputError:
            return None

    @cached_property
    def agreement(self) -> dict[str, float | None]:
        """Of the shifts on OOD with those on ID, over networks: their correlation, and the slope through the origin."""
        inside, outside = np.reshape([(m.id_shift.value, m.ood_shift.value) for _, m in self.mechanisms], (-1, 2)).T
        varied = len(inside) > 2 and np.ptp(inside) > 0 and np.ptp(outside) > 0
        return {
            "correlation": float(np.corrcoef(inside, outside)[0, 1]) if varied else None,
            "slope": float(inside @ outside / (inside @ inside)) if inside.any() else None,
        }

    def to_json(self) -> dict[str, Any]:
        coverage = self.covered / len(self.measured) if self.measured else None
        judged = {"fpr95_error": self.errors, "fpr95_coverage": coverage}
        return {"study": self.study.title, "ood_set": self.ood_set, **self.agreement, **judged}
