"""How well discovery works: `python -m benchmarks.discovery DATA_DIR`. docs/discovery.md says what the folder holds."""

import argparse
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import empirical
from benchmarks import discovery_data as data
from benchmarks import discovery_models as models
from benchmarks.discovery_data import Pool
from benchmarks.discovery_models import DINOV2, PREPROCESSING, RESNET, Backbone, Model
from empirical.analysis.verdict import ShortcutVerdict, judge
from empirical.data.groups import count_groups, group_numbers
from empirical.data.image_sets import ImageSet
from empirical.data.originals import from_files
from empirical.data.reading import images_in
from empirical.discovery import backbone
from empirical.discovery.steps import PASTED, with_discovery
from empirical.discovery.survey import for_backbone
from empirical.settings import Settings
from empirical.tasks.ood import EMPTIED
from empirical.tasks.task import TaskData
from theory.metrics import fpr95

ASKED = Settings(discover_envs=True, spurious_ood=(EMPTIED,))
TRAIN, TEST = 600, 320  # images in a folder
DETECTORS = ("energy", "knn@k=10", "mahalanobis++", "sprod")


@dataclass(frozen=True)
class Case:
    """Two folders from one data set: a skewed one, and one whose groups are all of a size."""

    pool: Pool
    half: str
    r: float  # of the skewed folder's training images. Its test images have 0.9.
    weaker_r: float

    def train(self, r: float | None) -> pd.DataFrame:
        return self.pool.take("train", self.pool.counts(TRAIN, r))

    def test(self, r: float | None) -> pd.DataFrame:
        return self.pool.take(self.half, self.pool.counts(TEST, r))

    def task(self, train_r: float | None, test_r: float | None) -> TaskData:
        return data.as_task(self.pool, self.train(train_r), self.test(test_r), PREPROCESSING)

    @cached_property
    def skewed(self) -> TaskData:
        return with_discovery(self.task(self.r, 0.9), ASKED)

    @cached_property
    def even(self) -> TaskData:
        return with_discovery(self.task(None, None), ASKED)

    def probe(self, r: float | None, seed: int, c: float = 0.01, on: Backbone = RESNET) -> Model:
        """Trained on a random 70% of each group."""
        table = self.train(r)
        x = pd.DataFrame(on.features(data.image_set(self.pool, table, PREPROCESSING)), index=table.index)
        chosen = table.groupby(["y", "env"]).sample(frac=0.7, random_state=seed)
        return models.probe(on, x.loc[chosen.index].to_numpy(), chosen.y.to_numpy(), c)


def cases(folder: Path, half: str) -> dict[str, Case]:
    return {
        "Waterbirds": Case(data.waterbirds(folder), half, 0.95, 0.9),
        "PACS": Case(data.pacs(folder), half, 0.9, 0.8),
        "HAM10000": Case(data.two_clinics(data.ham10000(folder)), half, 0.95, 0.9),
        "ColorMNIST": Case(data.colormnist(), half, 0.98, 0.95),
    }


def agreement(asked: argparse.Namespace) -> Iterator[str]:
    """Each found environment stands for the true one that most of its training images have."""
    tasks = {name: case.task(case.r, None) for name, case in cases(asked.data, asked.half).items()}
    clinics = data.ham10000(asked.data)  # each class has the clinics in their own proportions; the test set, equally
    train = clinics.take("train", np.array([[195, 98, 7], [86, 38, 176]]))
    test = clinics.take(asked.half, np.array([[55, 55, 5], [55, 55, 105]]))
    tasks["HAM10000"] = data.as_task(clinics, train, test, PREPROCESSING)
    for change in data.watermark, data.colour_cast:
        pool = data.planted(data.waterbirds(asked.data), change)
        train, test = (pool.table[pool.table.part == part] for part in ("train", asked.half))
        tasks[f"planted {change.__name__}"] = data.as_task(pool, train, test, PREPROCESSING)
    for name, true in tasks.items():
        found = with_discovery(true, ASKED)
        assert found.train and true.train
        shape = len(found.envs), len(true.envs)
        stands_for = count_groups(found.train.env, true.train.env, *shape).argmax(axis=1)
        agrees = np.mean(stands_for[found.test.env] == true.test.env)
        emptied = len(found.ood[EMPTIED].data) / len(found.test) if found.ood else 0
        yield f"{name}: {agrees:.1%} agree in {len(found.envs)} environments; {emptied:.0%} of the images are emptied"
        yield from (f"    {true.envs[env]} <- {words}" for env, words in zip(stands_for, found.envs, strict=True))


def audit(model: Model, task: TaskData) -> ShortcutVerdict:
    pasted = model.outputs(task.swaps[PASTED]) if PASTED in task.swaps else None
    return judge(model.outputs(task.test), list(task.classes), list(task.envs), task.train_counts, pasted)


def verdicts(asked: argparse.Namespace) -> Iterator[str]:
    totals: dict[bool, Counter[str]] = {True: Counter(), False: Counter()}
    for name, case in cases(asked.data, asked.half).items():
        if asked.data_sets and name not in asked.data_sets:
            continue
        r, weaker = case.r, case.weaker_r
        audits = [(r, 0.01, "skewed"), (r, 0.1, "skewed"), (weaker, 0.001, "skewed"), (weaker, 0.01, "skewed")]
        audits += [(r, 0.01, "even"), (None, 0.01, "even"), (None, 0.1, "even")]
        audits += [(None, 0.001, "skewed"), (None, 0.01, "skewed"), (None, 0.1, "skewed")]
        for seed, (trained_at, c, folder) in enumerate(audits):
            verdict = audit(case.probe(trained_at, seed, c), getattr(case, folder))
            totals[trained_at is not None][verdict.answer] += 1
            yield f"{name}, trained at r = {trained_at or 'even'}, C = {c}, {folder} folder: {brief(verdict)}"
    yield f"With a short-cut: {dict(totals[True])}. Without: {dict(totals[False])}."


def brief(verdict: ShortcutVerdict) -> str:
    largest = pd.DataFrame(verdict.pulls, columns=["images", "size"]).groupby("images")["size"].max()
    return f"{verdict.answer} (largest pulls: {largest.round(2).to_dict()})"


def other_networks(asked: argparse.Namespace) -> Iterator[str]:
    """Audits of networks that played no part in the design."""
    case = cases(asked.data, asked.half)["Waterbirds"]
    networks = {f"DINOv2 probe at r = {r or 'even'}": case.probe(r, 0, on=DINOV2) for r in (case.r, None)}
    for name, model in (networks | _fine_tuned(asked)).items():
        yield f"{name}: {brief(audit(model, case.skewed))}"


def _fine_tuned(asked: argparse.Namespace) -> dict[str, Model]:
    return {run.name: models.fine_tuned(run / "weights.safetensors") for run in asked.fine_tuned}


def emptied(asked: argparse.Namespace) -> Iterator[str]:
    """Emptied test images, with their found environments, against real backgrounds with their true ones."""
    case = cases(asked.data, asked.half)["Waterbirds"]
    test = case.pool.take(asked.half, case.pool.counts(asked.test_images, None))
    task = with_discovery(data.as_task(case.pool, case.train(case.r), test, PREPROCESSING), ASKED)
    real = _backgrounds(asked.data, asked.half, asked.test_images)
    assert task.train
    made = task.ood[EMPTIED].data
    networks = {f"{on.name} probe": case.probe(case.r, 0, on=on) for on in (RESNET, DINOV2)} | _fine_tuned(asked)
    distances = []
    yield f"{len(real)} real backgrounds, and {len(made)} emptied images"
    for name, model in networks.items():
        follows_real = np.mean(model.outputs(real).logits.argmax(axis=1) == real.env)
        follows_made = np.mean(model.outputs(made).logits.argmax(axis=1) == np.take(task.favours, made.env))
        yield f"{name}: follow rate {follows_real:.1%} on real backgrounds, {follows_made:.1%} on emptied images"
        for detector in DETECTORS:
            score = model.scorer(detector, task.train)
            on_real, on_made = (fpr95(score(task.test), score(images)) for images in (real, made))
            distances.append(abs(on_real - on_made))
            yield f"    {detector}: FPR95 {on_real:.1%} and {on_made:.1%}"
    yield f"FPR95 differs by {100 * np.mean(distances):.1f} points on average, over {len(distances)} pairs"


def _backgrounds(folder: Path, half: str, count: int) -> ImageSet:
    places = ("land", "water")
    halves = [images_in(folder / "ood/backgrounds" / place)[half == "test" :: 2] for place in places]
    paths = [(each[::2] + each[1::2])[: count // 2] for each in halves]
    table = pd.DataFrame({"y": -1, "env": np.repeat([0, 1], list(map(len, paths)))}).rename_axis("source")
    pool = Pool(from_files([*paths[0], *paths[1]]), table, (), places)
    return data.image_set(pool, table.reset_index(), PREPROCESSING)


def gdro(asked: argparse.Namespace) -> Iterator[str]:
    """Whole runs under `--probe`. The worst group is always one of the true groups."""
    case = cases(asked.data, asked.half)["Waterbirds"]
    val = case.train(None).drop(case.train(case.r).index, errors="ignore").groupby(["y", "env"]).head(5)
    test = pd.concat([case.test(None), case.test(0.9)]).drop_duplicates("source")
    table = pd.concat([case.train(case.r).assign(split="train"), val.assign(split="val"), test.assign(split="test")])
    table = table.assign(path=[case.pool.originals.name(row) for row in table.index], label=table.y)
    with tempfile.TemporaryDirectory() as out:
        table[["path", "split", "label", "env"]].to_csv(f"{out}/birds.csv", index=False)
        base = Settings(dataset=f"{out}/birds.csv", probe=True, input_size=160, detectors=())
        true = empirical.run(base, out).test.outputs
        for objective, found in [("erm", False), *((name, found) for name in ("gdro", "reweight") for found in (0, 1))]:
            worst = []
            for seed in range(4):
                run = empirical.run(replace(base, objective=objective, discover_envs=bool(found), seed=seed), out)
                right = pd.Series(run.test.outputs.logits.argmax(axis=1) == true.y)
                worst.append(right.groupby(group_numbers(true.y, true.env)).mean().min())
            yield f"{objective}, {'found' if found else 'true'} environments: worst group {np.mean(worst):.1%}"


def speed(asked: argparse.Namespace) -> Iterator[str]:
    """Processor time of a whole discovery, against that of the forward passes within it."""
    case, forward = cases(asked.data, asked.half)["Waterbirds"], 0.0
    task = case.task(case.r, None)

    def timed(pixels: np.ndarray, device: str) -> np.ndarray:
        nonlocal forward
        started = time.process_time()
        tokens = models.embed(pixels, device)
        forward += time.process_time() - started
        return tokens

    models.embed(for_backbone(case.pool.originals.open(0))[None].copy(), "cpu")  # loads the network
    with tempfile.TemporaryDirectory() as cache, patch.dict("os.environ", SPOOD_CACHE=cache):
        for attempt in "first", "second":
            forward, started = 0.0, time.process_time()
            with patch.object(backbone, "tokens", timed):
                with_discovery(task, replace(ASKED, device="cpu"))
            yield f"{attempt} time: {time.process_time() - started:.1f} s, of which {forward:.1f} s are forward passes"


PARTS = {part.__name__: part for part in (agreement, verdicts, other_networks, emptied, gdro, speed)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.discovery", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--data-sets", nargs="+", help="of the verdicts; default: all four")
    parser.add_argument("--test-images", type=int, default=TEST, help="of the part `emptied`")
    parser.add_argument("--half", choices=["dev", "test"], default="test")
    parser.add_argument("--fine-tuned", nargs="+", type=Path, default=[], help="runs of a ResNet-18 on Waterbirds")
    asked = parser.parse_args()
    asked.data = asked.data.absolute()
    with patch.object(backbone, "tokens", models.tokens), warnings.catch_warnings(action="ignore"):
        for part in asked.only:
            print(f"## {part}")
            for line in PARTS[part](asked):
                print(line, flush=True)


if __name__ == "__main__":
    main()
