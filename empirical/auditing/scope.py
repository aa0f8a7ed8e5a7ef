"""From the little that a user gives to the settings of an audit's run."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

from empirical.settings import Settings
from empirical.tasks.base import Task
from empirical.tasks.dealing import asked_shares
from empirical.tasks.embeddings import holds_embeddings
from empirical.tasks.examples import ID_SPLITS
from empirical.tasks.loading import find_task, missing_files
from empirical.tasks.ood import EMPTIED, requests
from empirical.tasks.sampled import SHARES
from theory.support.errors import InputError

OUT = "audits"
SAMPLE = 1200  # ID images
SPLITS = tuple(f"{split}={share}" for split, share in SHARES.items())  # for those that the data lacks
ON_FEATURES = ("msp", "energy", "knn", "mahalanobis++", "sprod")
ON_A_MODEL = (*ON_FEATURES, "presence")  # it reads a map, which a probe would have to compute anew


@dataclass(frozen=True, kw_only=True)
class Scope:
    given: dict[str, Any]  # the settings that the user gave
    settings: Settings
    listed: int | None  # how many ID images the data has; None if it is not on disk
    has_splits: bool

    @property
    def names_model(self) -> bool:
        return _names_model(self.given)

    @property
    def is_sampled(self) -> bool:
        return bool(self.listed and self.settings.sample and self.listed > self.settings.sample)


def scope_of(given: dict[str, Any]) -> Scope:
    """Use the labels and the OOD images that there are, and have the rest found."""
    probe = given.get("probe", not _names_model(given))
    if "objective" in given and not probe:
        raise InputError("--objective trains a new last layer on the model, so it goes with --probe. Add that.")
    defaults = {"probe": probe, "detectors": ON_FEATURES if probe else ON_A_MODEL, "sample": SAMPLE}
    settings = Settings.from_dict(defaults | given)
    if holds_embeddings(settings):
        advice = "Give the images, or use `spood empirical evaluate`"
        raise InputError(f"{settings.dataset} holds embeddings, and an audit has to look at images. {advice}.")
    listed, has_splits = None, True
    with warnings.catch_warnings(action="ignore"):  # planning says them again
        task = find_task(settings)
        if task.lists_examples:
            inside = [row for row in task.listed.rows if row.split in ID_SPLITS]
            listed, has_splits = task.listed.size, all(row.split for row in inside)
            if "discover_envs" not in given:
                settings = replace(settings, discover_envs=len({row.env for row in inside} - {""}) < 2)
            if not asked_shares(settings):
                settings = replace(settings, splits=settings.splits + SPLITS)
        elif not missing_files(task, []):
            listed = task.load(as_listed=not probe).size
        settings = _with_ood_sets(settings, task)
    return Scope(given=given, settings=settings, listed=listed, has_splits=has_splits)


def _names_model(given: dict[str, Any]) -> bool:
    return "arch" in given or "weights" in given


def _with_ood_sets(settings: Settings, task: Task) -> Settings:
    """Of a task's usual sets, those that are on disk. Found environments are only tested safely on edited images."""
    named = {"spurious": settings.spurious_ood, "nonspurious": settings.nonspurious_ood}
    usual = [each for each in requests(task) if named[each.type] is None and not missing_files(task, [each])]
    spurious, nonspurious = (
        tuple(each.spec for each in usual if each.type == kind) if sets is None else sets
        for kind, sets in named.items()
    )
    if EMPTIED not in spurious and named["spurious"] != () and (settings.discover_envs or not spurious):
        spurious += (EMPTIED,)
    return replace(settings, spurious_ood=spurious, nonspurious_ood=nonspurious)
