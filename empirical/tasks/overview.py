"""A look at a task before training on it: what is there, and the counts for each group."""

import warnings
from typing import Any

from empirical.data.groups import count_groups, realised_r
from empirical.data.image_sets import ImageSet
from empirical.settings import Settings
from empirical.tasks.loading import find_task, load_sets, missing_files
from empirical.tasks.ood import requests
from empirical.tasks.task import TaskData


def load_available(settings: Settings) -> TaskData:
    """The task with as much as there is: default OOD sets that are on disk, and a manifest's test rows if no others."""
    task, shown = find_task(settings), []
    for request in requests(task):
        is_default = getattr(settings, f"{request.type}_ood") is None
        if is_default and not missing_files(task, []) and (lines := missing_files(task, [request])):
            warnings.warn(f"Not showing {request.spec}. {' '.join(lines)}", stacklevel=2)
        else:
            shown.append(request)
    return load_sets(task, shown, as_listed=True)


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
            name: {"type": entry.type, "spec": entry.spec, "n": len(entry.data), "native_size": entry.data.native_size}
            for name, entry in task.ood.items()
        },
    }


def _describe_split(task: TaskData, split: ImageSet) -> dict[str, Any]:
    return {
        "n": len(split),
        "sources": len(set(split.source.tolist())),
        "counts": count_groups(split.y, split.env, len(task.classes), len(task.envs)).tolist(),
        "realised_r": realised_r(split.y, split.env, task.favours),
        "native_size": split.native_size,
    }
