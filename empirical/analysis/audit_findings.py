"""What an audit found in its run: the verdict, what the short-cut costs, and which detector to ship."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from empirical.analysis.accuracy import GroupAccuracy, group_accuracies
from empirical.analysis.figures import favoured_by_env
from empirical.analysis.fitness import Fitness, fitness, out_of_place
from empirical.analysis.verdict import ShortcutVerdict, shortcut_verdict
from empirical.store.run import Run


@dataclass(frozen=True)
class Hits:
    accuracy: float
    images: int


@dataclass(frozen=True, kw_only=True)
class AuditFindings:
    run: Run
    verdict: ShortcutVerdict
    groups: list[GroupAccuracy]  # those with test images, the least accurate first
    in_place: Hits | None  # on test images in an environment that favours their own class
    out_of_place: Hits | None  # in one that favours another
    detectors: list[Fitness]  # the best first

    @classmethod
    def of(cls, run: Run) -> Self:
        test, data = run.test.outputs, run.data
        right = test.logits.argmax(axis=1) == test.y

        def hits(chosen: np.ndarray) -> Hits | None:
            return Hits(float(right[chosen].mean()), int(chosen.sum())) if chosen.any() else None

        groups = [group for group in group_accuracies(test, data.classes, data.envs) if group.count]
        return cls(
            run=run,
            verdict=shortcut_verdict(run),
            groups=sorted(groups, key=lambda group: (group.accuracy, -group.count)),
            in_place=hits(favoured_by_env(test, data.favours) == test.y),
            out_of_place=hits(out_of_place(test, data.favours)),
            detectors=fitness(run),
        )

    @property
    def worst_group(self) -> GroupAccuracy | None:
        """Of those that are large enough to count."""
        return next((group for group in self.groups if not group.tiny), None)

    @property
    def recommended(self) -> str | None:
        return next((each.detector for each in self.detectors if each.objection is None), None)

    def to_json(self) -> dict[str, Any]:
        summary = self.run.summary()
        return self.verdict.to_json() | {
            **{
                key: summary[key] for key in ("accuracy", "worst_group_accuracy", "follow_rate", "results", "ruled_out")
            },
            "groups": [asdict(group) for group in self.groups],
            "in_place": self.in_place and asdict(self.in_place),
            "out_of_place": self.out_of_place and asdict(self.out_of_place),
            "detectors": [asdict(each) | {"objection": each.objection} for each in self.detectors],
            "recommended": self.recommended,
            "run": str(self.run.path),
        }
