"""A look at a task before training on it: what is there, and the counts for each group."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from empirical.data.groups import count_groups, realised_r
from empirical.data.image_sets import ImageSet
from empirical.names import TASKS
from empirical.settings import Settings
from empirical.tasks.loading import finish_task, load_draft, missing_data, task_module
from empirical.tasks.task import TaskData


def load_available(settings: Settings) -> TaskData:
    """The task with as much as there is: default OOD sets that are on disk, and a manifest's test rows if no others."""
    bare = replace(settings, spurious_ood=(), nonspurious_ood=())

    def on_disk(name: str) -> bool:
        if lines := missing_data(replace(bare, spurious_ood=(name,))):
            warnings.warn(f"Not showing {name}. {' '.join(lines)}", stacklevel=2)
        return not lines

    if settings.dataset in TASKS and not missing_data(bare):
        for kind, names in task_module(settings.dataset).ood_sets(settings)[1].items():
            if getattr(settings, f"{kind}_ood") is None:
                change: dict[str, Any] = {f"{kind}_ood": tuple(filter(on_disk, names))}
                settings = replace(settings, **change)
    return finish_task(load_draft(settings, as_listed=True), settings)


def describe(task: TaskData) -> dict[str, Any]:
    splits = {"train": task.train, "val": task.val, "test": task.test}
    return {
        "dataset": task.name,
        "variant": task.variant,
        "as_in_paper": task.as_in_paper,
        "r": task.r,
        "classes": task.classes,
        "envs": task.envs,
        "splits": {name: _describe_split(task, split) for name, split in splits.items() if split is not None},
        "ood": {
            name: {"type": entry.type, "spec": entry.spec, "n": len(entry.data), "native_size": _size(entry.data)}
            for name, entry in task.ood.items()
        },
    }


def _describe_split(task: TaskData, split: ImageSet) -> dict[str, Any]:
    return {
        "n": len(split),
        "counts": count_groups(split.y, split.env, len(task.classes), len(task.envs)).tolist(),
        "realised_r": realised_r(split.y, split.env, task.favours),
        "native_size": _size(split),
    }


def _size(images: ImageSet) -> list[int]:
    return np.median(images.images.sizes(), axis=0).astype(int).tolist()
