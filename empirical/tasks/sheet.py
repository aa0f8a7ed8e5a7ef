"""A sheet of examples from each group and each OOD set, as the network gets them. Only those are decoded."""

from collections.abc import Iterator
from itertools import islice, product
from pathlib import Path

import numpy as np

from empirical.data.decoding import describe_broken, refusal
from empirical.data.image_sets import UNKNOWN, ImageSet
from empirical.data.preprocessing import input_side
from empirical.data.reading import BrokenImage
from empirical.data.sampling import sample
from empirical.tasks.task import TaskData
from theory.support.style import COLOURS, figure, short

EXAMPLES, MOST_COLUMNS, MOST_STRIPS = 5, 4, 48

Strip = tuple[str, ImageSet, np.ndarray]  # a title, and the rows of a set that it stands for


def draw_sheet(task: TaskData, path: Path) -> None:
    inside = f"In distribution: {'training' if task.train else 'test'} images by class and environment"
    headings = {"id": inside, "spurious": "Spurious OOD", "nonspurious": "Non-spurious OOD"}
    sections = {kind: strips for kind in headings if (strips := list(islice(_strips(task, kind), MOST_STRIPS + 1)))}
    columns = min(max(len(task.envs), 2), MOST_COLUMNS)
    rows = [-(-len(strips[:MOST_STRIPS]) // columns) for strips in sections.values()]
    heights = [0.85 * n + 0.35 for n in rows]
    with figure(path, max(2.8 * columns, 7), sum(heights) + 0.4) as sheet:
        sheet.suptitle(task.variant + ("" if task.r is None else f", r = {task.r:g}"), fontweight="bold")
        panels = sheet.subfigures(len(sections), height_ratios=heights, squeeze=False)
        for panel, n, (kind, strips) in zip(panels.flat, rows, sections.items(), strict=True):
            heading = headings[kind] + (f" (the first {MOST_STRIPS})" if len(strips) > MOST_STRIPS else "")
            panel.suptitle(heading, x=0.005, ha="left", color=COLOURS[kind], fontweight="bold", fontsize=10)
            cells = panel.subplots(n, columns, squeeze=False).ravel()
            for cell in cells:
                cell.set_axis_off()
            for cell, (title, data, members) in zip(cells, strips[:MOST_STRIPS], strict=False):
                cell.imshow(_examples(data, members, input_side(task.preprocessing)))
                cell.set_title(f"{title} ({len(members):,})", fontsize=9, pad=3)


def _strips(task: TaskData, kind: str) -> Iterator[Strip]:
    if kind == "id":
        data = task.train or task.test
        for (y, label), (env, place) in product(enumerate(task.classes), enumerate(task.envs)):
            yield _title(label, place), data, np.flatnonzero((data.y == y) & (data.env == env))
    for name, ood in task.ood.items():
        if ood.type == kind:
            for env in np.unique(ood.data.env):
                title = _title(name) if env == UNKNOWN else _title(name, task.envs[env])
                yield title, ood.data, np.flatnonzero(ood.data.env == env)


def _title(*names: str) -> str:
    return ", ".join(short(name, 18) for name in names)


def _examples(data: ImageSet, members: np.ndarray, side: int) -> np.ndarray:
    images = data.images
    tiles = np.full((EXAMPLES, side, side, 3), 255, np.uint8)
    for tile, row in zip(tiles, images.rows[members[sample(len(members), EXAMPLES, "sheet")]], strict=False):
        try:
            pixels = images.resizer.apply(images.originals.open(row))
        except BrokenImage:
            raise refusal(describe_broken(images.originals, np.array([row]))) from None
        top, left = ((length - side) // 2 for length in pixels.shape[:2])
        tile[:] = pixels[top : top + side, left : left + side]
    return np.hstack(list(np.pad(tiles, ((0, 0), (0, 0), (0, side // 14), (0, 0)), constant_values=255)))
