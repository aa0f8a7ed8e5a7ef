"""The links of one study's networks, and how well they agree with the theory taken together."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from empirical.analysis.link import MODELS, Link, Mechanism, Placed, Quantity
from empirical.analysis.results import where
from empirical.analysis.studies import Study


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
    placed: Placed | None  # on the study's first spurious set


@dataclass(frozen=True)
class LinkedStudy:
    study: Study
    outcomes: list[Linked]

    @cached_property
    def ood_set(self) -> str:
        return next(iter(self.study.sets_of("spurious")), "")

    @cached_property
    def networks(self) -> list[LinkedNetwork]:
        """Every linked run, placed only if it was scored on the very images of `ood_set`."""
        scored = where(self.study.results, ood_set=self.ood_set).comparison
        stored_names = {each.run.path: each.ood_set for each in scored}
        return [
            LinkedNetwork(each.row, each.link, each.link.spurious.get(stored_names.get(each.row.run.path, "")))
            for each in self.outcomes
            if each.link
        ]

    @cached_property
    def mechanisms(self) -> list[tuple[Any, Mechanism]]:
        return [(network.row, network.link.mechanism) for network in self.networks if network.link.mechanism]

    @cached_property
    def placed(self) -> list[tuple[LinkedNetwork, Quantity, dict[str, float]]]:
        """Each network that has a place on the curves, with its beta and its FPR95s."""
        return [(n, n.link.beta_eff, n.placed.fpr95) for n in self.networks if n.placed and n.link.beta_eff]

    @cached_property
    def errors(self) -> dict[str, float]:
        """Each model's mean absolute error in FPR95, and that of the best constant if there are several networks."""
        if not self.placed:
            return {}
        measured = np.array([rates["measured"] for *_, rates in self.placed])
        guesses = {model: np.array([rates[model] for *_, rates in self.placed]) for model in MODELS}
        guesses |= {"constant": np.median(measured)} if len(measured) > 2 else {}
        return {model: float(np.abs(guess - measured).mean()) for model, guess in guesses.items()}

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
        return {"study": self.study.title, "ood_set": self.ood_set, **self.agreement, "fpr95_error": self.errors}
