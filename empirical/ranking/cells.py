"""The cells of a leaderboard: a task on a backbone, with a seed. Describing them decodes no image."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from empirical.data.image_sets import ImageSet
from empirical.data.preprocessing import input_side
from empirical.importing import load
from empirical.names import ROWS
from empirical.ranking.rows import Row
from empirical.runs.recipe import with_network_defaults, with_protocol_defaults
from empirical.settings import DECLARED, Settings
from empirical.tasks.base import Task
from empirical.tasks.loading import find_task, load_sets, missing_files
from empirical.tasks.ood import requests, why_missing
from empirical.tasks.task import TaskData
from theory.support.errors import InputError

DINO, DINO_SIDE = "dinov2-small", 168  # 12 x 12 patches, which cost about as much as ResNet-50 at 224 pixels
FOR_OWN_DATA = ["spurious_ood", *(name for name, declared in DECLARED.items() if declared.per_task)]


@dataclass(frozen=True, eq=False)
class BoardCell:
    dataset: str  # these two as the tables show them
    arch: str
    settings: Settings
    task: TaskData

    @cached_property
    def sets(self) -> dict[str, ImageSet]:
        """An OOD set may have any name, so its key is "OOD NAME". One sharper than the ID images is reduced."""
        task = self.task
        assert task.train and task.val
        ood = {f"OOD {name}": each.reduced or each.data for name, each in task.ood.items()}
        shifted = task.swaps if self.dataset in ROWS else {}
        return {"train": task.train, "val": task.val, "test": task.test} | shifted | ood


def load_cells(requested: list[Settings], backgrounds: Path | None) -> tuple[list[BoardCell], dict[str, str]]:
    """Also the tasks that are skipped, each with the public data that it lacks."""
    rows = {name: load(entry)(backgrounds) for name, entry in ROWS.items()}  # each reads its data once
    cells, skipped = [], {}
    for asked in requested:
        task = _as_probe(asked, rows.get(asked.dataset))
        spurious = [request for request in requests(task) if request.type == "spurious"]
        if not spurious:
            raise InputError(f"{asked.dataset} has no spurious OOD set. Give --spurious-ood FOLDER or --holdout-class.")
        if lines := missing_files(task, [request for request in spurious if not request.folder]):
            skipped[asked.dataset] = " ".join(lines)
        else:
            cells.append(_cell(asked, task))
    return cells, skipped


def _as_probe(asked: Settings, row: Row | None) -> Task:
    """Any task but a row is taken as it is."""
    asked = replace(asked, probe=True)
    if asked.arch == DINO:
        side = asked.input_size or min(DINO_SIDE, input_side(row.preprocessing) if row else DINO_SIDE)
        asked = replace(asked, arch=f"timm:vit_small_patch14_dinov2.lvd142m@img_size={side}")
    if row is None:
        return find_task(with_network_defaults(asked, audit=False))
    asked = replace(asked, dataset=row.base, **{name: getattr(Settings, name) for name in FOR_OWN_DATA})
    if row.nonspurious and asked.nonspurious_ood:
        asked = replace(asked, nonspurious_ood=None)
    row.settings = replace(with_network_defaults(asked, audit=False), resize=None, cropping=None)
    return row


def _cell(asked: Settings, task: Task) -> BoardCell:
    """A standard non-spurious set that was not asked for, and is not on disk, is left out."""
    wanted = requests(task)
    if task.settings.nonspurious_ood is None:
        wanted = [request for request in wanted if request.type == "spurious" or not why_missing(request, task)]
    data = load_sets(task, wanted, as_listed=False)
    if data.vectors or not data.val:
        raise InputError(f"The leaderboard needs training and validation images, which {asked.dataset} lacks.")
    return BoardCell(asked.dataset, asked.arch, with_protocol_defaults(task.settings, data), data)
