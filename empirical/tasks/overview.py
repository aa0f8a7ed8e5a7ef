"""A look at a task before training on it: counts for each group, and a sheet of examples."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from empirical.names import TASKS
from empirical.settings import Settings
from empirical.tasks.decoding import Resized, describe_broken, refusal
from empirical.tasks.loading import finish_task, load_draft, missing_data, task_module
from empirical.tasks.preprocessing import input_side
from empirical.tasks.reading import BrokenImage
from empirical.tasks.sampling import count_groups, realised_r, sample
from empirical.tasks.task import UNKNOWN, ImageSet, Task

EXAMPLES, MOST_COLUMNS, MOST_GROUPS = 5, 4, 48


def load_available(settings: Settings) -> Task:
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


def describe(task: Task) -> dict[str, Any]:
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


def _describe_split(task: Task, split: ImageSet) -> dict[str, Any]:
    return {
        "n": len(split),
        "counts": count_groups(split.y, split.env, len(task.classes), len(task.envs)).tolist(),
        "realised_r": realised_r(split.y, split.env, task.favours),
        "native_size": _size(split),
    }


def _size(images: ImageSet) -> list[int]:
    return np.median(images.images.sizes(), axis=0).astype(int).tolist()


def draw_sheet(task: Task, path: Path) -> None:
    """Draw a few images of each group and of each OOD set, as the network gets them. Only those are decoded."""
    from theory.style import COLOURS, figure

    inside = task.train or task.test
    counts = count_groups(inside.y, inside.env, len(task.classes), len(task.envs))
    strips = [
        (
            f"{_short(task.classes[y])}, {_short(task.envs[env])} ({counts[y, env]:,})",
            inside,
            (inside.y == y) & (inside.env == env),
        )
        for y, env in list(np.ndindex(counts.shape))[:MOST_GROUPS]
    ]
    cut = f", the first {MOST_GROUPS} of {counts.size} groups" if counts.size > MOST_GROUPS else ""
    sections = {
        "id": (f"In distribution: {'training' if task.train else 'test'} images by class and environment{cut}", strips)
    }
    for kind, heading in ("spurious", "Spurious OOD"), ("nonspurious", "Non-spurious OOD"):
        sets = {_short(name): entry.data for name, entry in task.ood.items() if entry.type == kind}
        strips = [
            (
                f"{name}{'' if env == UNKNOWN else f', {_short(task.envs[env])}'} ({np.sum(data.env == env):,})",
                data,
                data.env == env,
            )
            for name, data in sets.items()
            for env in np.unique(data.env)
        ]
        if strips:
            sections[kind] = heading, strips[:MOST_GROUPS]

    columns = min(max(len(task.envs), 2), MOST_COLUMNS)
    rows = [-(-len(strips) // columns) for _, strips in sections.values()]
    heights = [0.85 * n + 0.35 for n in rows]
    with figure(path, max(2.8 * columns, 7), sum(heights) + 0.4) as sheet:
        sheet.suptitle(task.variant + ("" if task.r is None else f", r = {task.r:g}"), fontweight="bold")
        panels = sheet.subfigures(len(sections), height_ratios=heights, squeeze=False)
        for panel, n, (kind, (heading, strips)) in zip(panels.flat, rows, sections.items(), strict=True):
            panel.suptitle(heading, x=0.005, ha="left", color=COLOURS[kind], fontweight="bold", fontsize=10)
            cells = panel.subplots(n, columns, squeeze=False).ravel()
            for cell in cells:
                cell.set_axis_off()
            for cell, (title, data, members) in zip(cells, strips, strict=False):
                cell.imshow(_strip(data, np.flatnonzero(members), input_side(task.preprocessing)), interpolation="auto")
                cell.set_title(title, fontsize=9, pad=3)


def _short(name: str) -> str:
    return name if len(name) <= 18 else f"{name[:8]}…{name[-9:]}"


def _strip(data: ImageSet, members: np.ndarray, side: int) -> np.ndarray:
    images = data.images
    assert isinstance(images, Resized)
    tiles = np.full((EXAMPLES, side, side, 3), 255, np.uint8)
    for tile, row in zip(tiles, images.rows[members[sample(len(members), EXAMPLES, "sheet")]], strict=False):
        try:
            pixels = images.resizer.apply(images.originals.open(row))
        except BrokenImage:
            raise refusal(describe_broken(images.originals, np.array([row]))) from None
        top, left = ((length - side) // 2 for length in pixels.shape[:2])
        tile[:] = pixels[top : top + side, left : left + side]
    return np.hstack(list(np.pad(tiles, ((0, 0), (0, 0), (0, side // 14), (0, 0)), constant_values=255)))
