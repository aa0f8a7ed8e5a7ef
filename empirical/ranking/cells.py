"""A cell of the leaderboard: one row on one backbone."""

from dataclasses import replace
from pathlib import Path

from empirical.data.image_sets import ImageSet
from empirical.data.preprocessing import input_side
from empirical.ranking.rows import ROWS, Row
from empirical.runs.recipe import with_network_defaults, with_protocol_defaults
from empirical.settings import Settings
from empirical.tasks.loading import load_sets
from empirical.tasks.ood import requests
from empirical.tasks.task import TaskData

DINO, DINO_SIDE = "dinov2-small", 168  # 12 x 12 patches, which cost about as much as ResNet-50 at 224 pixels
BACKBONES = ("resnet18", "resnet50", DINO)


def make_row(name: str, asked: Settings, backgrounds: Path | None) -> Row:
    """With the settings of a probe that sees each image whole."""
    row = ROWS[name](backgrounds)
    asked = replace(asked, dataset=row.base, probe=True)
    if asked.arch == DINO:
        side = min(DINO_SIDE, input_side(row.preprocessing))
        asked = replace(asked, arch=f"timm:vit_small_patch14_dinov2.lvd142m@img_size={side}")
    if row.nonspurious:
        asked = replace(asked, nonspurious_ood=None)
    row.settings = replace(with_network_defaults(asked, audit=False), resize=None, cropping=None)
    return row


def load_row(row: Row) -> tuple[Settings, TaskData]:
    task = load_sets(row, requests(row), as_listed=False)
    return with_protocol_defaults(row.settings, task), task


def image_sets(task: TaskData) -> dict[str, ImageSet]:
    """An OOD set that is sharper than the ID images is taken at their size."""
    assert task.train and task.val
    ood = {name: each.reduced or each.data for name, each in task.ood.items()}
    return {"train": task.train, "val": task.val, "test": task.test} | task.swaps | ood
