"""What a task's own file gives: which originals make up each split, before any protocol, half or resizing."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from empirical.data.groups import group_numbers
from empirical.data.image_sets import UNKNOWN
from empirical.data.originals import Originals
from empirical.data.sampling import VALIDATION_SHARE, alternate, pick
from empirical.tasks.task import Description


@dataclass(frozen=True, eq=False)
class Selection:
    """Rows of some originals, and what is known about each."""

    originals: Originals
    rows: np.ndarray
    y: np.ndarray
    env: np.ndarray
    source: np.ndarray
    dev: np.ndarray | None = None  # which rows lie in the dev half, if that has to agree with another set
    attributes: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, originals: Originals, y: np.ndarray | int = UNKNOWN, env: np.ndarray | int = UNKNOWN) -> Self:
        """All the originals. Copies of one picture share a source."""
        _, first, copy_of = np.unique(originals.ids, axis=0, return_index=True, return_inverse=True)
        n = len(originals)
        return cls(originals, np.arange(n), np.full(n, y, np.int64), np.full(n, env, np.int64), first[copy_of.ravel()])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: np.ndarray) -> Self:
        arrays: Any = {name: value[index] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **arrays, attributes={name: values[index] for name, values in self.attributes.items()})

    @property
    def ids(self) -> np.ndarray:
        return self.originals.ids[self.rows]

    def alone(self) -> Self:
        """Without the originals that it does not use, which would otherwise be decoded along with its own."""
        return replace(self, originals=self.originals.only(self.rows), rows=np.arange(len(self)))

    def by_source(self, mark: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Let `mark` choose among the sources, given the group of each, and spread its choice over their rows."""
        _, first, source = np.unique(self.source, return_index=True, return_inverse=True)
        return mark(group_numbers(self.y, self.env)[first])[source]

    def hold_out(self, seed: int) -> tuple[Self, Self]:
        """Training and validation sets that share no source, with each group in the same proportion."""
        held = self.by_source(lambda group: pick(group, VALIDATION_SHARE, "validation", seed))
        return self[~held], self[held]

    def half(self, which: str) -> Self:
        if which == "all":
            return self
        dev = self.by_source(lambda group: alternate(group, "half")) if self.dev is None else self.dev
        return self[dev == (which == "dev")]


def sized_name(name: str, chosen: Selection, published_side: int) -> str:
    """A data set's name, and the longer side of most of its images if that is not as published."""
    sides = chosen.originals.sizes.max(axis=1)
    side = int(np.median(sides[sides > 0])) if sides.any() else 0
    return name if side == published_side else f"{name}-{side}"


@dataclass(frozen=True, kw_only=True)
class Splits(Description):
    train: Selection | None
    val: Selection | None
    test: Selection
    own_ood: dict[str, Callable[[], Selection]]  # makes each of the task's own OOD sets
    swaps: dict[str, Selection] = field(default_factory=dict)
    ood_resize: dict[str, Any] = field(default_factory=dict)  # by type, where the released code has another `resize`
    largest_ood: int | None = None  # a larger OOD set is sampled down to so many images

    @property
    def size(self) -> int:
        """How many ID images there are."""
        return sum(len(each) for each in (self.train, self.val, self.test) if each)
