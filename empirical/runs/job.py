"""One requested run: where it belongs, and what of it is still to do. Planning decodes nothing and loads no torch."""

import platform
import re
from dataclasses import asdict, dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from empirical import names
from empirical.fingerprint import fingerprint
from empirical.runs import recipe
from empirical.runs.folder import FORMAT, Data, Fitted, Folder, Record, Run
from empirical.settings import Settings
from empirical.tasks import load_task
from empirical.tasks.sampling import train_counts
from empirical.tasks.task import ImageSet, Task
from theory.errors import InputError


@dataclass(frozen=True, eq=False)
class Job:
    asked: Settings
    settings: Settings  # resolved
    task: Task
    folder: Folder
    recipe: str
    audit: bool = False
    tuning: bool = False  # a candidate of a grid search, which sees the validation set and no other
    ruled_out: dict[str, str] = field(default_factory=dict)  # filled in once the network is known

    @property
    def name(self) -> str:
        return self.folder.path.name

    @property
    def has_weights(self) -> bool:
        return self.folder.record_file.exists()

    @property
    def finished(self) -> bool:
        """Is all that needs the network stored?"""
        return self.has_weights and not self.work_left()

    @cached_property
    def lock(self) -> FileLock:
        """Held while the folder is written to. The system releases it if the process dies."""
        return FileLock(self.folder.path / ".lock")

    @cached_property
    def detectors(self) -> dict[str, Fitted]:
        """The detectors asked for, by the name that tables show."""
        found: dict[str, Fitted] = {}
        for text in () if self.tuning else self.settings.detectors:
            spec = names.Spec.parse(text)
            name = spec.name.rpartition(":")[2] + text.strip().removeprefix(spec.name)
            source = names.source_digest(spec.entry("detector", names.DETECTORS))
            taps, head = self.settings.taps and list(self.settings.taps), self.settings.head
            key = _slug(name, fingerprint(recipe.identity(text), source, taps, head, version("spood"))[:8])
            if (name in found and found[name]["key"] != key) or (":" in spec.name and name in names.DETECTORS):
                raise InputError(f"Two different detectors are called {name!r}. Rename one.")
            found[name] = Fitted(
                key=key, spec=recipe.absolute(text), source=source, taps=taps or None, head=head, threshold=None
            )
        return found

    @cached_property
    def scored_sets(self) -> dict[str, ImageSet]:
        """The sets that every detector scores, by fingerprint."""
        task = self.task
        tested = [task.test, *(images for ood in task.ood.values() for images in (ood.data, ood.control))]
        return {images.fingerprint: images for images in [task.val, *([] if self.tuning else tested)] if images}

    def work_left(self) -> list[tuple[ImageSet, list[str]]]:
        """Each set that needs a forward pass, with the detectors that have yet to score it."""
        swaps = {} if self.tuning else {images.fingerprint: images for images in self.task.swaps.values()}
        work = []
        for key, images in (self.scored_sets | swaps).items():
            wanted = [name for name in self.detectors if key in self.scored_sets and name not in self.ruled_out]
            missing = [
                name for name in wanted if not self.folder.scores_file(self.detectors[name]["key"], key).exists()
            ]
            if missing or not self.folder.outputs_file(key).exists():
                work.append((images, missing))
        return work

    def record(self, head: str, execution: dict[str, str], training: dict[str, Any] | None) -> Record:
        task = self.task
        data = Data(
            name=task.name,
            variant=task.variant,
            origin=task.origin,
            fingerprint=data_fingerprint(task),
            public=task.public,
            classes=list(task.classes),
            envs=list(task.envs),
            favours=list(task.favours),
            r=task.r,
            realised_r=task.realised_r,
            train_counts=train_counts(task).tolist() if task.train else None,
            native_size=native_size(task.test),
        )
        packages = {name: version(name) for name in ("spood", "torch", "torchvision", "numpy", "pillow")}
        return Record(
            format=FORMAT,
            audit=self.audit,
            settings=asdict(self.settings),
            recipe=self.recipe,
            data=data,
            preprocessing=asdict(task.preprocessing),
            network={
                "arch": self.settings.arch,
                "head": head,
                "initial_weights": recipe.weights_identity(self.settings),
            },
            execution=execution,
            versions=packages | {"python": platform.python_version()},
            training=training,
        )


def plan(settings: Settings, out: str | Path, *, audit: bool = False, tuning: bool = False) -> Job:
    """Check the settings against the data, and find the folder that is theirs alone."""
    if audit and settings.weights in (None, "none"):
        raise InputError("An audit needs the network's weights: give --weights FILE.")
    task = load_task(settings, audit=audit)
    resolved = recipe.resolve(settings, task)
    transform = settings.transform and recipe.identity(settings.transform)
    preprocessing = asdict(task.preprocessing) | {"transform": transform}
    weights = recipe.weights_identity(resolved)
    shared = fingerprint(recipe.recipe(recipe.resolve(settings, task, own_defaults=False), weights), preprocessing)
    objective = recipe.identity(settings.objective)
    own = recipe.recipe(resolved, weights)
    key: list[Any] = [own, preprocessing, data_fingerprint(task), task.classes, task.envs, task.r]
    key += [task.origin, settings.head] if audit else [objective, settings.seed]
    words = [task.name, *([] if task.r is None else [f"r{task.r:g}"])]
    words += ["audit"] if audit else [objective[0], f"seed{settings.seed}"]
    folder = Folder(Path(out) / _slug(*words, fingerprint(*key)[:10]))
    job = Job(settings, resolved, task, folder, shared, audit, tuning)
    job.work_left()  # refuses detectors whose names clash
    return job


def reopen(run: Run, **changes: Any) -> Job:
    """A job that adds to a finished run, on the very images that it was evaluated on."""
    settings, evaluation = run.settings(**changes), run.evaluation
    task = load_task(settings, audit=run.record["audit"])
    then = [run.record["data"]["fingerprint"], evaluation["test"], {e["set"] for e in evaluation["ood"].values()}]
    if then != [data_fingerprint(task), task.test.fingerprint, {ood.data.fingerprint for ood in task.ood.values()}]:
        raise InputError(f"The data has changed since {run.path} was made. Restore it, or make the run anew.")
    return Job(settings, settings, task, Folder(run.path), run.record["recipe"], run.record["audit"])


def data_fingerprint(task: Task) -> str:
    return fingerprint([images and images.fingerprint for images in (task.train, task.val)])


def native_size(images: ImageSet) -> list[int]:
    return np.median(images.images.sizes(), axis=0).astype(int).tolist()


def _slug(*words: str) -> str:
    return "-".join(re.sub(r"[^\w.+]+", "_", word)[:40] for word in words).lstrip(".")
