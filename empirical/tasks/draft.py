"""What a task's own file gives: which originals make up each split, before any protocol, half or resizing."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from empirical.data.groups import group_numbers
from empirical.data.image_sets import UNKNOWN
from empirical.data.originals import Originals
from empirical.data.preprocessing import Preprocessing
from empirical.data.sampling import VALIDATION_SHARE, alternate, pick

Defaults = dict[str, tuple[str, ...]]  # the names of a task's OOD sets, by type


@dataclass(frozen=True, eq=False)
class Part:
    """Rows of some originals, and what is known about each."""

    originals: Originals
    rows: np.ndarray
    y: np.ndarray
    env: np.ndarray
    source: np.ndarray
    dev: np.ndarray | None = None  # which rows lie in the dev half, if that has to agree with another part

    @classmethod
    def of(cls, originals: Originals, y: np.ndarray | int = UNKNOWN, env: np.ndarray | int = UNKNOWN) -> Self:
        """All the originals. Copies of one picture share a source."""
        _, first, copy_of = np.unique(originals.ids, axis=0, return_index=True, return_inverse=True)
        n = len(originals)
        return cls(originals, np.arange(n), np.full(n, y, np.int64), np.full(n, env, np.int64), first[copy_of.ravel()])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: np.ndarray) -> Self:
        arrays = {name: value[index] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **arrays)

    def by_source(self, mark: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Let `mark` choose among the sources, given the group of each, and spread its choice over their rows."""
        _, first, source = np.unique(self.source, return_index=True, return_inverse=True)
        return mark(group_numbers(self.y, self.env)[first])[source]

    def hold_out(self, seed: int) -> tuple[Self, Self]:
        """Training and validation parts that share no source, with each group in the same proportion."""
        held = self.by_source(lambda group: pick(group, VALIDATION_SHARE, "validation", seed))
        return self[~held], self[held]

    def half(self, which: str) -> Self:
        if which == "all":
            return self
        dev = self.by_source(lambda group: alternate(group, "half")) if self.dev is None else self.dev
        return self[dev == (which == "dev")]


@dataclass(frozen=True, kw_only=True)
class Draft:
    """The fields that `TaskData` also has mean the same there."""

    name: str
    variant: str
    as_in_paper: bool
    origin: str
    public: bool = False
    classes: tuple[str, ...]
    envs: tuple[str, ...]
    favours: tuple[int, ...]
    r: float | None
    preprocessing: Preprocessing
    pretrained: bool = True
    train: Part | None
    val: Part | None
    test: Part
    swaps: dict[str, Part] = field(default_factory=dict)
    own_ood: dict[str, Callable[[], Part]]  # the sets that only this task can make
    default_ood: Defaults
    held_out: tuple[str, ...] = ()  # own spurious sets that stay when the user names others
    ood_resize: int | None = None  # only where the released code treats OOD images differently
