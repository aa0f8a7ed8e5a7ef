"""Which images make up each batch of an epoch."""

import numpy as np


def draw_batches(strata: np.ndarray, batch_size: int, rng: np.random.Generator) -> np.ndarray:
    """Row numbers, steps x batch size, with the strata taking turns so that each fills an equal part of every batch.

    A stratum is shuffled and used up before any of its images comes again. With one stratum this is plain shuffling,
    without the last incomplete batch.
    """
    kinds = np.unique(strata)
    order = np.empty(len(strata) // batch_size * batch_size, dtype=np.int64)
    for turn, kind in enumerate(kinds):
        rows, places = np.flatnonzero(strata == kind), order[turn :: len(kinds)]
        rounds = np.tile(rows, (-(-len(places) // len(rows)), 1))
        places[:] = rng.permuted(rounds, axis=1).ravel()[: len(places)]
    return order.reshape(-1, batch_size)
