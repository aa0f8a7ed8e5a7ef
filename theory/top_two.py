"""The gap between the two largest of K independent normal logits. With two classes it ranks inputs as MSP does."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Chebyshev
from scipy.special import log_ndtr

from .metrics import Floats
from .quadrature import normal_density, probability

_STEP, _REACH = 0.2, 7.0  # of the trapezoid rule, in standard deviations; on such integrands it is exact to rounding


@dataclass(frozen=True, eq=False)
class TopTwo:
    """On an input of class y in environment g, logit k is normal with mean shift[g, k], plus lead[g] if k is y."""

    weight: Floats  # P(g, y)
    shift: Floats  # (envs, K)
    lead: Floats  # (envs,)
    sd: float = 1.0

    def wins(self, gap: float = 0.0) -> tuple[Floats, Floats]:
        """The chance of environment g with class k ahead of all others by `gap`: rightly and wrongly, as (envs, K).

        Given the winner's logit, the others are independent. So each is one integral, and all K share their factors.
        """
        right, with_lead, ahead = self._integrands(gap)
        wrong = (with_lead.sum(axis=1, keepdims=True) - with_lead) * ahead
        return _STEP * right.sum(axis=2), _STEP * wrong.sum(axis=2)

    def reaching_by_group(self, gap: float) -> Floats:
        """The chance of environment g and label y with some class ahead by `gap`, as (envs, K)."""
        right, with_lead, ahead = self._integrands(gap)
        return _STEP * (right + with_lead * (ahead.sum(axis=1, keepdims=True) - ahead)).sum(axis=2)

    def _integrands(self, gap: float) -> tuple[Floats, Floats, Floats]:
        """Along the winner's logit: k wins as the label; the factor for k as the label; k wins if none has a lead."""
        lead, gap = self.lead[:, None, None] / self.sd, gap / self.sd
        shift = (self.shift - self.shift.max(axis=1, keepdims=True))[..., None] / self.sd
        x = np.arange(lead.min(initial=0) - _REACH, lead.max(initial=0) + _REACH, _STEP) - shift
        log_behind = log_ndtr(x - gap)
        others_behind = np.exp(log_behind.sum(axis=1, keepdims=True) - log_behind)
        with_lead = self.weight[..., None] * np.exp(log_ndtr(x - gap - lead) - log_behind)  # swaps the label's factor
        right = self.weight[..., None] * normal_density(x - lead) * others_behind
        return right, with_lead, normal_density(x) * others_behind

    def reaching(self, gap: float) -> float:
        """The chance that some class is ahead by `gap`."""
        right, wrong = self.wins(gap)
        return probability((right + wrong).sum())

    @property
    def widest(self) -> float:
        """A gap that hardly any input reaches."""
        top = np.sort(self.shift, axis=1)[:, -2:]
        return float(np.ptp(top, axis=1).max() + np.abs(self.lead).max() + 10 * self.sd)


def top_two_gap(logits: Floats) -> Floats:
    """Of each row."""
    second, first = np.partition(logits, -2, axis=1)[:, -2:].T
    return first - second


def top_two_auroc(inside: TopTwo, outside: TopTwo) -> float:
    """One less the mean, over ID gaps, of the share of OOD above. Both shares are smooth, and taken as polynomials."""
    degree, domain = int(16 + 3 * outside.widest / min(inside.sd, outside.sd)), (0, outside.widest)
    kept, accepted = (Chebyshev.interpolate(np.vectorize(side.reaching), degree, domain) for side in (inside, outside))
    return probability(1 + (accepted * kept.deriv()).integ(lbnd=0)(outside.widest))
