"""Run folders with invented logits and scores, for testing what reads them. No network is trained."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from empirical.data.groups import group_numbers
from empirical.fingerprint import fingerprint
from empirical.names import OBJECTIVES
from empirical.settings import Settings
from empirical.store.folder import Folder, write_json
from empirical.store.run import Run
from empirical.store.schema import FORMAT, SetOutputs
from theory.bootstrap import bootstrap, interval
from theory.metrics import ood_metrics


@dataclass(frozen=True, kw_only=True)
class Plan:
    """With two classes the logit difference is `y * margin + (+-shift, by environment) + N(0, noise^2)`."""

    classes: tuple[str, ...] = ("landbird", "waterbird")
    envs: tuple[str, ...] = ("land", "water")
    counts: object = 100  # test images per group: a number, or classes x environments
    val_counts: object = None  # the same for validation images, if there are any
    margin: float = 4.0
    shift: float = 1.0
    noise: float = 2.0
    swaps: bool = False
    n_ood: int = 150
    ood: tuple[tuple[str, str], ...] = (("backgrounds", "spurious"), ("textures", "nonspurious"))
    detectors: tuple[tuple[str, float], ...] = (("msp", 0.0), ("energy", 0.3), ("mahalanobis", 3.0))  # name, skill
    control_auroc: float = 0.5
    r: float | None = 0.9
    seed: int = 0
    objective: str = "erm"
    protocol: str = "controlled"
    half: str = "all"
    audit: bool = False
    name: str = "made-up"
    origin: str = "origin"
    recipe: str = "recipe"
    source: str = "source"  # of every detector
    images: str = "images"  # changes the OOD sets' fingerprints
    blur: float | None = None  # makes "textures" small images, which lowers their scores and the control's by this
    first_release: bool = False  # the results are as 0.1.0 stored them


def made_up_outputs(plan, rng, counts, margin, swaps=False):
    """Environment g raises the logit of class g (modulo the number of classes). A margin of 0 makes an OOD set."""
    n_classes, n_envs = len(plan.classes), len(plan.envs)
    y, env = np.divmod(
        np.repeat(np.arange(n_classes * n_envs), np.broadcast_to(counts, (n_classes, n_envs)).ravel()), n_envs
    )
    source = np.arange(len(y))
    content = margin * np.eye(n_classes)[y] + rng.normal(0, plan.noise / np.sqrt(2), (len(y), n_classes))
    if swaps:
        source, env = np.repeat(source, n_envs), np.tile(np.arange(n_envs), len(y))
    logits = content[source] + plan.shift * np.eye(n_classes)[env % n_classes]
    sampled = np.arange(len(logits))[:: max(1, len(logits) // 200)]
    features = np.c_[logits[sampled], env[sampled], rng.normal(size=(len(sampled), 4))].astype(np.float32)
    y = y[source] if margin else np.full(len(env), -1)
    return SetOutputs(logits.astype(np.float32), y, env, np.ones(len(y)), source, sampled, features)


def write_run(folder: Path, **changes) -> Run:
    plan = Plan(**changes)
    rng = np.random.default_rng([plan.seed, int(fingerprint(plan.r, plan.objective), 16)])
    per_group = max(1, plan.n_ood // (len(plan.classes) * len(plan.envs)))
    test = fingerprint("test", plan.origin, plan.half, np.asarray(plan.counts))
    sets, ood = {test: made_up_outputs(plan, rng, plan.counts, plan.margin)}, {}
    for name, kind in plan.ood:
        key = fingerprint(name, plan.images, plan.half)
        ood[name] = {"type": kind, "spec": f"/home/private/{name}", "set": key, "control": key, "native_size": [32, 32]}
        sets[key] = made_up_outputs(
            plan if kind == "spurious" else replace(plan, shift=0, noise=0.5), rng, per_group, 0
        )
        if kind != "spurious":
            sets[key].env[:] = -1
    if plan.blur is not None:
        ood["textures"] |= {"control": "blurred", "native_size": [8, 8]}
        sets["blurred"] = sets[test]
    if plan.val_counts is not None:
        sets["val"] = made_up_outputs(plan, rng, plan.val_counts, plan.margin)
    results = _score(Folder(folder), plan, rng, sets, test, ood)

    swaps = {"id": "swaps-id", "spurious": "swaps-spurious"} if plan.swaps else {}
    for kind, key in swaps.items():
        counts, margin = (plan.counts, plan.margin) if kind == "id" else (per_group, 0)
        sets[key] = made_up_outputs(plan, rng, counts, margin, swaps=True)
    for key, outputs in sets.items():
        Folder(folder).write_outputs(key, outputs)

    right, groups = sets[test].logits.argmax(axis=1) == sets[test].y, group_numbers(sets[test].y, sets[test].env)
    followed = [
        np.mean(sets[each["set"]].logits.argmax(axis=1) == sets[each["set"]].env)
        for each in ood.values()
        if each["type"] == "spurious"
    ]
    evaluation = {
        "half": plan.half,
        "val": "val" if "val" in sets else None,
        "test": test,
        "swaps": swaps,
        "ood": ood,
        "detectors": {
            name: {
                "key": fingerprint(name),
                "spec": name,
                "source": plan.source,
                "taps": None,
                "head": None,
                "threshold": None,
            }
            for name, _ in plan.detectors
        },
        "settings": {},
        "as_in_paper": False,
        "attributes": {},
        "ruled_out": {},
        "val_loss": None,
        "accuracy": right.mean(),
        "worst_group_accuracy": min(right[groups == group].mean() for group in set(groups)),
        "follow_rate": np.mean(followed) if followed else None,
        "results": results,
    }
    record = _record(plan)
    if not plan.first_release:
        run = Run(folder, record, evaluation)
        evaluation["results"] = run.summary()["results"]
        for name, each in ood.items():
            each["resolution"] = run.ood[name].resolution
    write_json(Folder(folder).record_file, record)
    write_json(Folder(folder).evaluation_file(plan.half), evaluation)
    return Run(folder, record, evaluation)


def write_sweep(root: Path, rs=(0.5, 0.7, 0.9), seeds=3, objectives=("erm",), **changes) -> list[Run]:
    """Reliance grows with r, unless `shift` is given."""
    plans = [
        {"r": r, "seed": seed, "objective": objective, "shift": 10 * (r - 0.5) / (1 + number), **changes}
        for number, objective in enumerate(objectives)
        for r in rs
        for seed in range(seeds)
    ]
    return [write_run(root / f"run-{index}", **plan) for index, plan in enumerate(plans)]


def _score(folder, plan, rng, sets, test, ood):
    """A detector's score is the gap between the top two logits, plus its skill on ID images and some noise."""
    results = []
    for detector, skill in plan.detectors:
        scores = {}
        for key, outputs in sets.items():
            top = np.sort(outputs.logits, axis=1)
            scores[key] = top[:, -1] - top[:, -2] + skill * ((key in (test, "val")) + rng.normal(0, 0.1, len(top)))
            if plan.blur is not None and key in (ood["textures"]["set"], "blurred"):
                scores[key] -= plan.blur
            folder.write_scores(fingerprint(detector), key, scores[key])
        for name, each in ood.items():
            pair = scores[test], scores[each["set"]]
            resampled = bootstrap(*pair, resamples=32)
            results.append(
                {"detector": detector, "ood_set": name, "ood_type": each["type"], **asdict(ood_metrics(*pair))}
                | {"fpr95_ci": interval(resampled.fpr95), "auroc_ci": interval(resampled.auroc)}
                | {"control_auroc": plan.control_auroc}
            )
    return results


def _record(plan):
    n_classes = len(plan.classes)
    favours = [env % n_classes for env in range(len(plan.envs))]
    agrees = np.arange(n_classes)[:, None] == np.array(favours)
    objective = plan.objective if plan.objective in OBJECTIVES else f"/home/private/mine.py:{plan.objective}"
    settings = Settings(
        dataset="/home/private/manifest.csv", data_dir="/home/private/data", r=plan.r, seed=plan.seed, half=plan.half
    )
    return {
        "format": FORMAT,
        "audit": plan.audit,
        "settings": asdict(settings) | {"objective": objective, "protocol": plan.protocol, "lr": 0.01},
        "recipe": plan.recipe,
        "data": {
            "name": plan.name,
            "variant": "invented",
            "origin": plan.origin,
            "fingerprint": fingerprint(plan.r, plan.seed),
            "public": False,
            "classes": list(plan.classes),
            "envs": list(plan.envs),
            "favours": favours if plan.r else [-1] * len(favours),
            "r": plan.r,
            "realised_r": plan.r,
            "train_counts": np.rint(1000 * np.where(agrees, plan.r, 1 - plan.r)).astype(int).tolist()
            if plan.r
            else None,
            "native_size": [32, 32],
        },
        "preprocessing": {"resize": [32, 32], "augmentation": None},
        "network": {"arch": "resnet18", "head": "linear", "initial_weights": "/home/private/start.safetensors"},
        "execution": {"device": "cpu", "mode": "plain"},
        "versions": {"spood": "0.1.0"},
        "training": None if plan.audit else {"optimiser": "sgd", "losses": [0.5, 0.1], "seconds": 1.0},
    }
