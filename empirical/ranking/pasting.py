"""Moving an object away from the centre without its mask: the whole picture is shrunk and pasted on another."""

from dataclasses import replace

import numpy as np
from PIL import Image

from empirical.data.depth import Picture
from empirical.data.originals import Originals
from empirical.data.sampling import generator, ranks
from empirical.tasks.splits import Selection

SIDE, SHRUNK = 224, 140  # pixels: 5/8


def pasted(pictures: Selection, canvases: Selection) -> Selection:
    """Each picture at a random place on a canvas of its own environment. The canvases take turns."""
    corners = generator("corners", pictures.ids).randint(SIDE - SHRUNK + 1, size=(len(pictures), 2))
    canvas, turn = np.empty(len(pictures), np.int64), ranks(pictures.env, "turns")
    for env in np.unique(pictures.env):
        here = pictures.env == env
        canvas[here] = canvases.rows[canvases.env == env].take(turn[here], mode="wrap")

    def paste(row: int) -> Image.Image:
        scene = _square(canvases.originals.open(canvas[row]), SIDE)
        scene.paste(_square(pictures.originals.open(pictures.rows[row]), SHRUNK), tuple(corners[row].tolist()))
        return scene

    originals = Originals(
        kind=f"pasted at {SHRUNK} on {SIDE}",
        ids=np.column_stack([pictures.ids, canvases.originals.ids[canvas], corners]),
        sizes=np.broadcast_to(SIDE, (len(pictures), 2)),
        read=paste,
        name=lambda row: f"{pictures.originals.name(pictures.rows[row])} (on {canvases.originals.name(canvas[row])})",
    )
    return replace(pictures, originals=originals, rows=np.arange(len(pictures)))


def _square(picture: Picture, side: int) -> Image.Image:
    assert isinstance(picture, Image.Image)  # only a user's transform is given arrays
    return picture.resize((side, side), Image.Resampling.BILINEAR)
