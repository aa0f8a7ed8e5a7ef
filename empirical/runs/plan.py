"""From settings to a job: the folder that is theirs alone. Planning loads torch only to try a user's stored network."""

import re
from collections.abc import Iterator
from itertools import chain, count
from pathlib import Path
from typing import Any

from empirical.code_files import code_digest
from empirical.discovery.steps import load_with_discovery
from empirical.fingerprint import fingerprint
from empirical.models.backbones import backbone_identity, named_in, with_absolute_backbone
from empirical.models.from_embeddings import with_stored_network
from empirical.models.loader import loader_for
from empirical.names import DETECTOR_REVISIONS, DETECTORS
from empirical.runs.audited import with_weights_and_classes
from empirical.runs.job import Job
from empirical.runs.recipe import (
    recipe,
    weights_identity,
    with_network_defaults,
    with_objective_defaults,
    with_protocol_defaults,
)
from empirical.runs.stored_code import changed, settings_here
from empirical.runs.stored_sets import with_stored_sets
from empirical.runs.users_code import changed_reads, code_in, shaping_code
from empirical.settings import Settings
from empirical.specs import Spec
from empirical.store.folder import Folder
from empirical.store.run import Run
from empirical.store.schema import FittedDetector
from empirical.tasks.embeddings import holds_embeddings
from empirical.tasks.task import TaskData
from empirical.trust import trust
from theory.support.errors import InputError


def plan(asked: Settings, out: str | Path, *, audit: bool = False, tuning: bool = False) -> Job:
    asked = with_stored_network(asked, audit)
    trust(*code_in(asked, ["arch", "transform", "dataset"]).values(), *map(Spec.parse, asked.detectors))
    if asked.probe and (asked.flip or asked.random_crop):
        raise InputError("A probe embeds each image once, so --flip and --random-crop cannot go with --probe.")
    if asked.logits and not audit:
        raise InputError("--logits applies to an audit alone, since training makes a new head. Leave it out.")
    if audit and not holds_embeddings(asked):
        asked = with_weights_and_classes(asked)
    asked = with_network_defaults(asked, audit)
    task = load_with_discovery(asked, audit=audit)
    usual = with_protocol_defaults(asked, task)
    settings, weights = with_objective_defaults(asked, usual), weights_identity(usual)
    transform = asked.transform and Spec.parse(asked.transform).identity()
    preprocessing = task.preprocessing.key() | {"transform": transform}

    key: list[Any] = [recipe(settings, weights), preprocessing]
    key += [task.training_fingerprint, task.classes, task.envs, task.r]
    words = [task.name] if task.r is None else [task.name, f"r{task.r:g}"]
    if audit:
        key += [task.origin, settings.head]
        if settings.logits:
            key += [settings.logits]
        words += ["audit"]
    else:
        objective = Spec.parse(settings.objective)
        key += [objective.identity(), settings.seed]
        words += [objective.short_name, f"seed{settings.seed}"]
    shared = fingerprint(recipe(usual, weights), preprocessing)
    for name in _fingerprints(*key):
        folder = Folder(Path(out) / _slug(*words, name[:10]))
        if not changed_reads(folder.path, shaping_code(settings, audit)):
            if not behaves_otherwise(folder, settings, task):
                break
            shared = fingerprint(shared, "another network")  # so that the two are never averaged
    if audit and folder.record_file.exists() and "code" not in folder.read_record():
        from empirical.runs.behaviour import check_given_weights

        check_given_weights(settings, task)
    return Job(
        asked=asked,
        settings=settings,
        task=task,
        folder=folder,
        detectors={} if tuning else _detectors(settings, folder),
        recipe=shared,
        initial_weights=weights,
        audit=audit,
        tuning=tuning,
    )


def reopen(run: Run, trust_code: bool = False, **changes: Any) -> Job:
    """A job that adds to a finished run, with the very network and images that it was evaluated on."""
    settings = settings_here(run, ["arch", "transform", "dataset"], trust_code, **{"detectors": ()} | changes)
    trust(*map(Spec.parse, settings.detectors))
    task = with_stored_sets(load_with_discovery(settings, audit=run.audit), run)
    if behaves_otherwise(run, settings, task):
        raise changed(run, f"What {' or '.join(filter(None, [settings.arch, settings.transform]))} computes")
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


def behaves_otherwise(folder: Folder, settings: Settings, task: TaskData) -> bool:
    """Does a user's transform no longer give the pixels, or their network the logits, that the folder was made of?"""
    if settings.transform and folder.record_file.exists():
        then = folder.read_record()["preprocessing"].get("transform_digest")
        if then not in (None, task.preprocessing.transform_digest):
            return True
    stored = folder.record_file.exists() and folder.weights_file.exists()
    if not (stored and loader_for(settings.arch).may_change_unseen()):
        return False
    from empirical.runs.behaviour import gives_stored_logits

    return not gives_stored_logits(folder, settings, task)


def _detectors(settings: Settings, folder: Folder) -> dict[str, FittedDetector]:
    """The detectors asked for, by the name that tables show."""
    stored = [item for evaluation in folder.read_evaluations().values() for item in evaluation["detectors"].items()]
    found: dict[str, FittedDetector] = {}
    for spec in map(Spec.parse, settings.detectors):
        name = spec.short_name + spec.typed_options
        code = f"revision {DETECTOR_REVISIONS.get(spec.name, 1)}" if spec.built_in else code_digest(spec.name)
        if backbone := named_in(spec):
            code += f" on {backbone_identity(backbone)}"
        meaning: dict[str, Any] = {"source": code, "taps": list(settings.taps or ()) or None, "head": settings.head}
        keys = (_slug(name, each[:8]) for each in _fingerprints(spec.identity(), meaning))
        if spec.built_in:  # one that the folder already has keeps its key, however that was made
            known = (entry["key"] for other, entry in stored if other == name and meaning.items() <= entry.items())
            key = next(chain(known, keys))
        else:
            key = next(key for key in keys if not changed_reads(folder.fitted_file(key).parent, {"detector": spec}))
        if (name in found and found[name].key != key) or (not spec.built_in and name in DETECTORS):
            raise InputError(f"Two different detectors are called {name!r}. Rename one.")
        found[name] = FittedDetector(key=key, spec=with_absolute_backbone(spec), **meaning)
    return found


def _fingerprints(*key: Any) -> Iterator[str]:
    """The key's own, and then others for when what lies under it is outdated. That is never overwritten."""
    yield fingerprint(*key)
    for number in count(2):
        yield fingerprint(*key, number)


def _slug(*words: str) -> str:
    return "-".join(re.sub(r"[^\w.+]+", "_", word)[:40] for word in words).lstrip(".")
