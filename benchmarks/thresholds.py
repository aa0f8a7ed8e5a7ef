"""How often each group is kept, over random validation sets drawn from the held-out images of finished runs.

python -m benchmarks.thresholds RUNS
"""

import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd

from empirical.analysis.calibration import group_name
from empirical.data.groups import balanced_weights
from empirical.store.run import Run, open_runs
from theory.conformal import calibrate
from theory.metrics import threshold

SPLITS = 200
VALIDATION = {"balanced": 40, "skewed": 800, "skewed, small": 120}  # sources: in each group if balanced, else in all
COLUMNS = [
    *("Data", "Validation", "Detector", "Kept: groups with enough", "any group", "least above its promise"),
    *("any group, old", "Spurious OOD accepted", "old"),
]


def held_out(run: Run) -> pd.DataFrame:
    """The validation and test images, with a column of scores for each detector."""
    parts = []
    for name, stored in ("val", run.val), ("test", run.test):
        assert stored
        outputs = stored.outputs
        labels = {"y": outputs.y, "env": outputs.env, "source": [f"{name} {each}" for each in outputs.source]}
        parts.append(pd.DataFrame(labels | {detector: stored.scores(detector) for detector in run.detectors}))
    images = pd.concat(parts, ignore_index=True)
    images["source"] = pd.factorize(images.source)[0]
    images["group"] = [group_name(run.data, y, env) for y, env in zip(images.y, images.env, strict=True)]
    return images


def draw_validation(run: Run, images: pd.DataFrame, kind: str, rng: np.random.Generator) -> np.ndarray:
    """Which images are drawn, source by source. At least half of each group's sources are left for testing."""
    train = np.array(run.data.train_counts)
    wanted = np.full(train.shape, VALIDATION[kind])
    if kind != "balanced":
        wanted = rng.multinomial(VALIDATION[kind], train.ravel() / train.sum()).reshape(train.shape)
    drawn = [
        rng.choice(sources, min(wanted[pair], len(sources) // 2), replace=False)
        for pair, sources in images.drop_duplicates("source").groupby(["y", "env"]).source
    ]
    return images.source.isin(np.concatenate(drawn)).to_numpy()


def trials(run: Run, kind: str) -> Iterator[dict[str, object]]:
    """A row for each split, detector and group. `old` is 0.1.0's threshold, for 95% of the weighted validation set."""
    images, rng = held_out(run), np.random.default_rng(0)
    spurious = next(ood for ood in run.ood.values() if ood.type == "spurious")
    outside = {detector: spurious.scores(detector) for detector in run.detectors}
    for _ in range(SPLITS):
        drawn = draw_validation(run, images, kind, rng)
        val, test = images[drawn], images[~drawn]
        members = test.groupby("group").indices
        weights = balanced_weights(val.y.to_numpy(), val.env.to_numpy(), tiny_too=True)
        for detector, ood_scores in outside.items():
            found, old = (
                calibrate(val[detector], val.group, val.source, expected=members),
                threshold(val[detector], weights),
            )
            accepted = {"ood": np.mean(ood_scores >= found.threshold), "ood_old": np.mean(ood_scores >= old)}
            for promise in found.groups:
                scores = test[detector].to_numpy()[members[promise.name]]
                kept = {"kept": np.mean(scores >= found.threshold), "kept_old": np.mean(scores >= old)}
                yield {"detector": detector, **vars(promise), "enough": promise.enough, **kept, **accepted}


def summary(rows: pd.DataFrame) -> list[float]:
    """Of one detector. Each group's figure is a mean over the splits, and the table shows the lowest group's."""
    groups = rows.groupby("name").mean(numeric_only=True)
    promised = groups[groups.enough > 0.5]  # in most splits
    margin = (groups.kept - groups.rate).min()
    kept = [promised.kept.min(), groups.kept.min(), margin, groups.kept_old.min()]
    return [*kept, rows.ood.mean(), rows.ood_old.mean()]


def main() -> None:
    print(f"| {' | '.join(COLUMNS)} |\n|---|---|---|{'--:|' * (len(COLUMNS) - 3)}")
    for run in open_runs(*sys.argv[1:]):
        for kind in VALIDATION:
            for detector, rows in pd.DataFrame(trials(run, kind)).groupby("detector", sort=False):
                figures = (f"{100 * each:.1f}" for each in summary(rows))
                print(f"| {' | '.join([run.data.name, kind, detector, *figures])} |", flush=True)


if __name__ == "__main__":
    main()
