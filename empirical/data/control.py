"""The preprocessing control: ID test images that have been through an OOD set's sizes and resizing."""

from dataclasses import replace

import numpy as np

from empirical.data.depth import resized
from empirical.data.image_sets import Images, ImageSet
from empirical.data.originals import Originals
from empirical.data.preprocessing import Resizer
from empirical.data.sampling import generator, sample
from empirical.fingerprint import fingerprint

CONTROL_SIZE = 1000


def control(test: ImageSet, ood_sizes: np.ndarray, resizer: Resizer) -> ImageSet:
    """It depends only on how the sizes are distributed, so OOD sets of one size share a control."""
    chosen = sample(len(test), CONTROL_SIZE, "control")
    images = replace(test.images, rows=test.images.rows[chosen])
    quantiles = (generator("control sizes").permutation(len(chosen)) + 0.5) / len(chosen)
    sizes = ood_sizes[np.lexsort(ood_sizes.T)[(quantiles * len(ood_sizes)).astype(int)]]
    if not resizer.stretches:  # such resizing distorts no OOD image, so it must distort no control
        own = images.sizes()
        sizes = np.rint(own * (sizes.min(axis=1) / own.min(axis=1))[:, None]).astype(np.int64)
    if resizer.key != images.resizer.key or not np.array_equal(sizes, images.sizes()):
        images = Images(_at_sizes(images.originals, images.rows, sizes), np.arange(len(chosen)), resizer)
    y, env, weight, source = (values[chosen] for values in (test.y, test.env, test.weight, test.source))
    attributes = {name: values[chosen] for name, values in test.attributes.items()}
    return ImageSet(images=images, y=y, env=env, weight=weight, source=source, attributes=attributes)


def _at_sizes(originals: Originals, rows: np.ndarray, sizes: np.ndarray) -> Originals:
    return Originals(
        kind=fingerprint("control", originals.kind),
        ids=np.column_stack([originals.ids[rows], sizes]),
        sizes=sizes,
        read=lambda row: resized(originals.open(rows[row]), *sizes[row, ::-1].tolist()),
        name=lambda row: originals.name(rows[row]),
    )
