"""The links of one study's networks, and how well they agree with the theory taken together."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from empirical.analysis.link import MODELS, Estimate, Link, Linked, Mechanism, Placed, link_runs
from empirical.analysis.studies import Cell, Study


@dataclass(frozen=True)
class Network:
    cell: Cell
    link: Link
    placed: Placed | None  # on the study's first spurious set


@dataclass(frozen=True)
class LinkedStudy:
    study: Study

    @cached_property
    def outcomes(self) -> list[tuple[Cell, Linked]]:
        return [(cell, linked) for cell in self.study.cells for linked in link_runs(cell.runs)]

    @cached_property
    def ood_set(self) -> str:
        return next(iter(self.study.sets_of("spurious")), "")

    @cached_property
    def networks(self) -> list[Network]:
        """Every linked run, placed only if it was scored on the very images of `ood_set`."""
        mark, name = next(
            (
                (rates.runs[seed].evaluation["ood"][result["ood_set"]]["set"], result["ood_set"])
                for cell in self.study.cells
                for (_, ood_set), rates in cell.rates.items()
                for seed, result in rates.results.items()
                if ood_set == self.ood_set
            ),
            ("", ""),
        )
        return [
            Network(cell, link, link.spurious[name] if (name, mark) in _sets(each) else None)
            for cell, each in self.outcomes
            if (link := each.link)
        ]

    @cached_property
    def mechanisms(self) -> list[tuple[Cell, Mechanism]]:
        return [(network.cell, network.link.mechanism) for network in self.networks if network.link.mechanism]

    @cached_property
    def placed(self) -> list[tuple[Network, Estimate, dict[str, float]]]:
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


def _sets(linked: Linked) -> set[tuple[str, str]]:
    return {(name, ood["set"]) for name, ood in linked.run.evaluation["ood"].items()}
