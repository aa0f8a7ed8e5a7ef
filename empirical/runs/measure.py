"""A job's last stage: its figures, joined with those that the folder already holds."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from empirical.analysis import figures
from empirical.analysis.calibration import enough_sources
from empirical.data.downloads import STANDARD_OOD
from empirical.discovery.steps import load_with_discovery
from empirical.fingerprint import fingerprint
from empirical.runs.job import Job
from empirical.runs.users_code import contents, read_reads
from empirical.settings import DECLARED
from empirical.store.folder import write_json
from empirical.store.run import Run
from empirical.store.schema import Evaluation
from theory.metrics import threshold
from theory.support.errors import InputError


def measure(job: Job, ruled_out: dict[str, str]) -> Run:
    """Add the job's detectors and OOD sets to its evaluation file, and return the run with those alone."""
    asked = _evaluation(job, ruled_out)
    stored = job.folder.read_evaluations().get(job.settings.half)
    same_images = stored and (stored["test"], stored["swaps"]) == (asked["test"], asked["swaps"])
    earlier = stored if stored and same_images else asked

    joined = asked.copy()
    joined["ood"] = {
        name: ood for name, ood in earlier["ood"].items() if name in asked["ood"] or _still_holds(job, ood)
    }
    joined["ood"] |= asked["ood"]
    joined["detectors"] = earlier["detectors"] | asked["detectors"]
    whole = _with_results(job, joined, earlier)
    if whole.evaluation != stored:
        write_json(job.folder.evaluation_file(job.settings.half), whole.evaluation)
    return _with_results(job, asked, whole.evaluation)


def _still_holds(job: Job, earlier: dict[str, Any]) -> bool:
    """Is an OOD set of an earlier request still what the data says? A folder that is out of reach is left in."""
    asked = [ood.data for ood in job.task.ood.values()]
    if any(earlier["set"] in (each.fingerprint, *job.folder.sets_of(each.images.fingerprint)) for each in asked):
        return False  # its images now go by another name or type
    alone: dict[str, Any] = {"spurious_ood": (), "nonspurious_ood": (), f"{earlier['type']}_ood": (earlier["spec"],)}
    try:
        task = load_with_discovery(replace(job.settings, **alone), audit=job.audit)
    except InputError:
        return Path(earlier["spec"]).is_absolute() or earlier["spec"] in STANDARD_OOD
    return any(ood.data.fingerprint == earlier["set"] for ood in task.ood.values())


def _evaluation(job: Job, ruled_out: dict[str, str]) -> Evaluation:
    """What the job asks for, without the figures on OOD sets."""
    task, folder = job.task, job.folder
    test, val = folder.outputs(task.test.fingerprint), task.val and folder.outputs(task.val.fingerprint)
    detectors = {name: fitted for name, fitted in job.detectors.items() if name not in ruled_out}
    for name, fitted in detectors.items():
        if reads := contents(read_reads(folder.fitted_file(fitted.key).parent)):
            detectors[name] = replace(fitted, source=f"{fitted.source} reading {fingerprint(reads)}")
    if task.val and enough_sources(task.val.source):
        for name, fitted in detectors.items():
            scores = folder.read_scores(fitted.key, task.val.fingerprint)
            detectors[name] = replace(fitted, threshold=threshold(scores, task.val.weight))
    latest = {name: getattr(job.settings, name) for name, declared in DECLARED.items() if declared.revisable}
    return Evaluation(
        half=job.settings.half,
        settings=json.loads(json.dumps(latest)),  # as it will be read back, with lists for tuples
        as_in_paper=task.as_in_paper,
        attributes={name: list(values) for name, values in task.attributes.items()},
        val=task.val.fingerprint if task.val else None,
        test=task.test.fingerprint,
        swaps={kind: images.fingerprint for kind, images in task.swaps.items()},
        ood={
            name: {
                "type": ood.type,
                "spec": ood.spec,
                "set": ood.data.fingerprint,
                "control": ood.control.fingerprint,
                "reduced": ood.reduced.fingerprint if ood.reduced else None,
                "native_size": ood.data.native_size,
                "resolution": ood.resolution,
            }
            for name, ood in task.ood.items()
        },
        detectors={name: asdict(fitted) for name, fitted in detectors.items()},
        ruled_out=ruled_out,
        val_loss=figures.cross_entropy(val) if val else None,
        accuracy=figures.accuracy(test),
        worst_group_accuracy=figures.worst_group_accuracy(test),
        follow_rate=None,
        results=[],
    )


def _with_results(job: Job, evaluation: Evaluation, earlier: Evaluation) -> Run:
    """Fill in the figures on OOD sets. One is taken from `earlier` if its detector and its set are the same there."""
    run = Run(job.folder.path, job.folder.read_record(), evaluation)
    known = {}
    for result in earlier["results"]:
        detector, name = result["detector"], result["ood_set"]
        now = evaluation["detectors"].get(detector), evaluation["ood"].get(name)
        same = now == (earlier["detectors"][detector], earlier["ood"][name])
        if same and (result.get("matched_fpr95") is not None or not run.matched(detector, name)):
            known[detector, name] = result
    filled = evaluation.copy()
    filled["results"] = [
        known.get((detector, name)) or asdict(figures.result(run, detector, name))
        for detector in run.detectors
        for name, ood in run.ood.items()
        if ood.has_scores(detector) and ood.control.has_scores(detector) and run.may_judge(detector, name)
    ]
    filled["follow_rate"] = figures.follow_rate(run.ood.values(), job.task.favours)
    return replace(run, evaluation=filled)
