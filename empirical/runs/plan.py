"""From settings to a job: the folder that is theirs alone. Planning decodes nothing and loads no torch."""

import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from empirical.fingerprint import fingerprint
from empirical.importing import code_digest
from empirical.names import DETECTOR_REVISIONS, DETECTORS
from empirical.runs.job import Job
from empirical.runs.recipe import recipe, weights_identity, with_objective_defaults, with_protocol_defaults
from empirical.settings import Settings
from empirical.specs import Spec
from empirical.store.folder import Folder
from empirical.store.run import Run
from empirical.store.schema import FittedDetector
from empirical.tasks import load_task
from theory.support.errors import InputError


def plan(asked: Settings, out: str | Path, *, audit: bool = False, tuning: bool = False) -> Job:
    if audit and asked.weights in (None, "none"):
        raise InputError("An audit needs the network's weights: give --weights FILE.")
    task = load_task(asked, audit=audit)
    usual = with_protocol_defaults(asked, task)
    settings, weights = with_objective_defaults(asked, usual), weights_identity(usual)
    transform = asked.transform and Spec.parse(asked.transform).identity()
    preprocessing = asdict(task.preprocessing) | {"transform": transform}

    key: list[Any] = [recipe(settings, weights), preprocessing]
    key += [task.training_fingerprint, task.classes, task.envs, task.r]
    words = [task.name] if task.r is None else [task.name, f"r{task.r:g}"]
    if audit:
        key += [task.origin, settings.head]
        words += ["audit"]
    else:
        objective = Spec.parse(settings.objective)
        key += [objective.identity(), settings.seed]
        words += [objective.short_name, f"seed{settings.seed}"]
    folder = Folder(Path(out) / _slug(*words, fingerprint(*key)[:10]))
    return Job(
        asked=asked,
        settings=settings,
        task=task,
        folder=folder,
        detectors={} if tuning else _detectors(settings, folder),
        recipe=fingerprint(recipe(usual, weights), preprocessing),
        initial_weights=weights,
        audit=audit,
        tuning=tuning,
    )


def reopen(run: Run, **changes: Any) -> Job:
    """A job that adds to a finished run, on the very images that it was evaluated on."""
    settings = replace(run.settings, **changes)
    task = load_task(settings, audit=run.audit)
    then = run.data.fingerprint, run.test.fingerprint, {ood.fingerprint for ood in run.ood.values()}
    now = task.training_fingerprint, task.test.fingerprint, {ood.data.fingerprint for ood in task.ood.values()}
    if now != then:
        raise InputError(f"The data has changed since {run.path} was made. Restore it, or make the run anew.")
    return Job(
        asked=settings,
        settings=settings,
        task=task,
        folder=Folder(run.path),
        detectors=_detectors(settings, run),
        recipe=run.record["recipe"],
        initial_weights=run.network.initial_weights,
        audit=run.audit,
    )


def _detectors(settings: Settings, folder: Folder) -> dict[str, FittedDetector]:
    """The detectors asked for. One that the folder already has keeps its key, however that was made."""
    stored = [item for evaluation in folder.read_evaluations().values() for item in evaluation["detectors"].items()]
    found: dict[str, FittedDetector] = {}
    for spec in map(Spec.parse, settings.detectors):
        name = spec.short_name + spec.typed_options
        code = f"revision {DETECTOR_REVISIONS.get(spec.name, 1)}" if spec.built_in else code_digest(spec.name)
        meaning: dict[str, Any] = {"source": code, "taps": list(settings.taps or ()) or None, "head": settings.head}
        keys = (entry["key"] for known, entry in stored if known == name and meaning.items() <= entry.items())
        key = next(keys, _slug(name, fingerprint(spec.identity(), meaning)[:8]))
        if (name in found and found[name].key != key) or (not spec.built_in and name in DETECTORS):
            raise InputError(f"Two different detectors are called {name!r}. Rename one.")
        found[name] = FittedDetector(key=key, spec=spec.absolute(), **meaning)
    return found


def _slug(*words: str) -> str:
    return "-".join(re.sub(r"[^\w.+]+", "_", word)[:40] for word in words).lstrip(".")
