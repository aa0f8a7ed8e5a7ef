"""From stored logits and scores to a run's figures."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from empirical.runs.folder import OOD, Evaluation, Folder, Outputs, Result, Run, read_json, write_json
from empirical.runs.job import Job, native_size
from empirical.tasks.task import UNKNOWN
from theory.bootstrap import bootstrap, interval
from theory.metrics import auroc, ood_metrics, threshold

EVALUATION_SETTINGS = ("dataset", "data_dir", "ood_digits", "skip_broken")  # may change without any training


def measure(job: Job) -> Run:
    """Add the job's detectors and OOD sets to its evaluation file, and return the run with those alone."""
    folder, task, file = job.folder, job.task, job.folder.evaluation_file(job.settings.half)
    stored = read_json(file) if file.exists() else None
    swaps = {name: images.fingerprint for name, images in task.swaps.items()}
    same_images = stored and (stored["test"], stored["swaps"]) == (task.test.fingerprint, swaps)
    old: Any = stored if same_images else {"ood": {}, "detectors": {}, "results": []}
    val = folder.outputs(task.val.fingerprint) if task.val else None
    detectors = {name: fitted.copy() for name, fitted in job.detectors.items() if name not in job.ruled_out}
    if task.val and val:
        for fitted in detectors.values():
            fitted["threshold"] = threshold(folder.read_scores(fitted["key"], task.val.fingerprint), val.weight)
    ood = {
        name: OOD(
            type=found.type,
            spec=found.spec,
            set=found.data.fingerprint,
            control=found.control.fingerprint,
            native_size=native_size(found.data),
        )
        for name, found in task.ood.items()
    }
    test = folder.outputs(task.test.fingerprint)
    evaluation = Evaluation(
        half=job.settings.half,
        settings=json.loads(json.dumps({name: getattr(job.settings, name) for name in EVALUATION_SETTINGS})),
        as_in_paper=task.as_in_paper,
        val=task.val.fingerprint if task.val else None,
        test=task.test.fingerprint,
        swaps=swaps,
        ood=old["ood"] | ood,
        detectors=old["detectors"] | detectors,
        ruled_out=job.ruled_out,
        val_loss=cross_entropy(val) if val else None,
        accuracy=float(np.average(test.logits.argmax(axis=1) == test.y, weights=test.weight)),
        worst_group_accuracy=worst_group_accuracy(test),
        follow_rate=None,
        results=[],
    )
    evaluation["follow_rate"] = follow_rate(folder, evaluation["ood"], task.favours)
    known = {
        (result["detector"], result["ood_set"]): result
        for result in old["results"]
        if old["detectors"][result["detector"]] == evaluation["detectors"][result["detector"]]
        and old["ood"][result["ood_set"]] == evaluation["ood"][result["ood_set"]]
    }
    evaluation["results"] = [
        known.get((detector, name)) or _result(folder, evaluation, detector, name)
        for detector, fitted in evaluation["detectors"].items()
        for name, entry in evaluation["ood"].items()
        if all(folder.scores_file(fitted["key"], key).exists() for key in (entry["set"], entry["control"]))
    ]
    if evaluation != stored:
        write_json(file, evaluation)

    run = Run(folder.path, folder.read_record(), evaluation)
    results = {(result["detector"], result["ood_set"]): result for result in evaluation["results"]}
    asked = evaluation.copy()
    asked["ood"], asked["detectors"], asked["follow_rate"] = ood, detectors, follow_rate(folder, ood, task.favours)
    asked["results"] = [results[detector, name] for detector in detectors for name in ood]
    return replace(run, evaluation=asked)


def cross_entropy(outputs: Outputs) -> float:
    logits = outputs.logits.astype(np.float64)
    losses = np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(logits)), outputs.y]
    return float(np.average(losses, weights=outputs.weight))


def worst_group_accuracy(outputs: Outputs) -> float:
    _, group = np.unique(outputs.y * (outputs.env.max() + 2) + outputs.env, return_inverse=True)
    return float((np.bincount(group, outputs.logits.argmax(axis=1) == outputs.y) / np.bincount(group)).min())


def follow_rate(folder: Folder, ood: dict[str, OOD], favours: tuple[int, ...]) -> float | None:
    """The share of spurious OOD images predicted as the class that their environment favours, where that is known."""
    follows = []
    for outputs in (folder.outputs(entry["set"]) for entry in ood.values() if entry["type"] == "spurious"):
        favoured = np.where(outputs.env == UNKNOWN, UNKNOWN, np.take(favours, outputs.env))
        follows += (outputs.logits.argmax(axis=1) == favoured)[favoured != UNKNOWN].tolist()
    return float(np.mean(follows)) if follows else None


def _result(folder: Folder, evaluation: Evaluation, detector: str, name: str) -> Result:
    entry = evaluation["ood"][name]
    sets = evaluation["test"], entry["set"], entry["control"]
    inside, outside, resized = (folder.read_scores(evaluation["detectors"][detector]["key"], key) for key in sets)
    test, ood, control = map(folder.outputs, sets)
    metrics = ood_metrics(inside, outside, test.weight, ood.weight)
    resampled = bootstrap(inside, outside, test.weight, ood.weight, id_sources=test.source, ood_sources=ood.source)
    return Result(
        detector=detector,
        ood_set=name,
        ood_type=entry["type"],
        fpr95=metrics.fpr95,
        auroc=metrics.auroc,
        fpr95_ci=list(interval(resampled.fpr95)),
        auroc_ci=list(interval(resampled.auroc)),
        fpr95_ood_positive=metrics.fpr95_ood_positive,
        aupr_in=metrics.aupr_in,
        aupr_out=metrics.aupr_out,
        n_id=metrics.n_id,
        n_ood=metrics.n_ood,
        control_auroc=auroc(inside, resized, test.weight, control.weight),
    )
