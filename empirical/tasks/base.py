"""The interface of a data set."""

import inspect
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from empirical.data.downloads import Download
from empirical.data.preprocessing import Augmentation, Preprocessing, check_told
from empirical.settings import Settings
from empirical.specs import Spec
from empirical.tasks.examples import Example, Examples
from empirical.tasks.splits import Splits
from theory.support.errors import InputError


class Task:
    """A data set. A subclass lists its `examples`, or else makes its own splits in `load`.

    Its constructor takes the options of `file.py:Class@option=value`, and `settings` is set afterwards.
    """

    settings: Settings
    options: tuple[str, ...] = ("holdout_class", "splits")  # the settings declared `per_task` that it takes
    variant = ""  # what reports call its examples, if not by its name
    default_r: float | None = None
    r_range: tuple[float, float] = (0, 1)
    standard_ood: tuple[str, ...] = ()  # the public sets that it uses by default, as non-spurious OOD
    preprocessing = Preprocessing(resize=256, crop=224, augmentation=Augmentation())
    augmented = False  # is the augmentation applied unasked? A flip or a crop changes some labels.
    pretrained = True  # does training start from ImageNet weights by default?

    def examples(self) -> Iterable[Example]:
        raise InputError(f"{self.name} lists no images. Give it a method `examples` that yields an Example for each.")

    def own_ood(self) -> dict[str, str]:
        """The type of each OOD set that only this task can make. All are used by default."""
        return self.listed.ood_types

    def own_classes(self) -> tuple[str, ...]:
        """In the order that they have unless `--classes` gives one. If there are none, the labels are sorted."""
        return ()

    def check_told(self) -> None:
        """Refuse an audit that leaves anything about the network to a guess."""
        check_told(self.settings)

    def downloads(self, ood: list[str]) -> list[Download]:
        """What must be on disk for its splits, and for those of its own OOD sets that are named."""
        return []

    def load(self, as_listed: bool) -> Splits:
        """With `as_listed` nothing is trained, so no split but test is required and none is held out."""
        return self.listed.splits(self.variant or self.name, as_listed)

    @property
    def lists_examples(self) -> bool:
        return type(self).examples is not Task.examples

    @property
    def name(self) -> str:
        return Spec.parse(self.settings.dataset).short_name

    @property
    def r(self) -> Any:
        """As asked for, or the default. None if the task has no r."""
        return self.default_r if self.settings.r is None else float(self.settings.r)

    @property
    def file(self) -> Path:
        """What messages call the origin of its examples."""
        return Path(inspect.getfile(self.examples))

    @property
    def folder(self) -> Path:
        """The examples' paths are relative to it."""
        return self.file.absolute().parent

    @cached_property
    def listed(self) -> Examples:
        settings = replace(self.settings, classes=self.settings.classes or self.own_classes())
        return Examples(self.examples(), self.file, self.folder, settings)
