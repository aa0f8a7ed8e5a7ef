"""`--sample` for a task that makes its own splits. One that lists examples samples those, before it reads any."""

from dataclasses import replace

import numpy as np

from empirical.data.sampling import pick, ranks
from empirical.fingerprint import fingerprint
from empirical.tasks.splits import Selection, Splits

SHARES = {"train": 0.35, "val": 0.2, "test": 0.45}


def sampled(splits: Splits, most: int) -> Splits:
    """About `most` ID images, in whole sources. Training keeps its correlation; the rest keeps its rare groups."""
    train, val, test = splits.train, splits.val, splits.test
    if splits.size <= most:
        return splits
    size = {split: share * most for split, share in SHARES.items()}
    return replace(
        splits,
        origin=fingerprint(splits.origin, most),
        as_in_paper=False,
        train=train and train[train.by_source(lambda group: pick(group, size["train"] / len(train), "sample"))].alone(),
        val=val and _across_environments(val, size["val"]),
        test=_across_environments(test, size["test"]),
        swaps={name: _across_environments(each, size["test"]) for name, each in splits.swaps.items()},
    )


def _across_environments(chosen: Selection, size: float) -> Selection:
    """Each class keeps its share, and takes sources from its environments in turn."""

    def in_turn(group: np.ndarray) -> np.ndarray:
        place = np.argsort(np.argsort(ranks(group, "sample"), kind="stable"))
        return place < len(group) * size / len(chosen)

    kept = np.zeros(len(chosen), bool)
    for rows in (chosen.y == label for label in np.unique(chosen.y)):
        kept[rows] = chosen[rows].by_source(in_turn)
    return chosen[kept].alone()
