"""Does a network classify at all? If it does not, nothing that it fails to rely on is to its credit."""

import numpy as np
from scipy import special

from empirical.analysis.shifts import Partition
from empirical.store.schema import SetOutputs

LUCK = 0.01  # the chance that guessing is taken for better, or for worse, than guessing
CHECK_INPUT = "Check --weights and the preprocessing (--mean, --std, --input-size or --transform), or train it longer."
CHECK_ORDER = "Check that --classes lists the classes in the order of the logits."


def misbehaviour(test: SetOutputs, classes: list[str]) -> str | None:
    """Why no verdict can be trusted, and the way out."""
    predicted = np.unique(test.logits.argmax(axis=1))
    if len(predicted) == 1 and np.any(test.y != predicted[0]):
        return f"it predicts {classes[predicted[0]]} for every test image. {CHECK_INPUT}"
    # Chance is taken within each environment, so that following the environment alone is not below it.
    overall, by_class = _luck(test, test.env, better=False)
    if overall < LUCK or np.sum(by_class < LUCK / len(classes)) > 1:  # a wrong order moves two classes at least
        return f"it is right less often than chance{'' if overall < LUCK else ' on some classes'}. {CHECK_ORDER}"
    return None


def guessing(test: SetOutputs, classes: list[str]) -> str | None:
    """Why the lack of a finding means nothing, and the way out."""
    overall, by_class = _luck(test, np.zeros_like(test.env), better=True)
    if len(by_class) == 1 or overall < LUCK or by_class.min() < LUCK / len(classes):
        return None
    return f"on these images it is not clearly better than chance. {CHECK_ORDER} {CHECK_INPUT}"


def _luck(test: SetOutputs, within: np.ndarray, better: bool) -> tuple[float, np.ndarray]:
    """The chance of so many hits (or misses) if predictions were shuffled `within` parts: in all, and by true class."""
    predicted, parts = test.logits.argmax(axis=1), Partition(within)
    shares = np.zeros((len(parts.sizes), test.logits.shape[1]))
    np.add.at(shares, (parts.part, predicted), 1 / parts.sizes[parts.part])
    rates = np.column_stack([predicted == test.y, shares[parts.part, test.y].clip(0, 1)])

    def tails(pool: np.ndarray) -> np.ndarray:
        sources = Partition(pool, test.source)
        pools = Partition(pool[sources.first])
        seen, expected = pools.mean(sources.mean(rates if better else 1 - rates)).clip(0, 1).T
        count = seen * pools.sizes
        return np.where(count > 0, special.betainc(count, pools.sizes - count + 1, expected), 1)  # a binomial's tail

    return float(tails(np.zeros_like(test.y))[0]), tails(test.y)
