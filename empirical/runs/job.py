"""One requested run, and what of it is still to do."""

import platform
from collections.abc import Collection
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from importlib.metadata import version
from typing import Any

from filelock import FileLock

from empirical.data.image_sets import ImageSet
from empirical.fingerprint import fingerprint
from empirical.runs.users_code import contents, digests, note_reads, shaping_code
from empirical.settings import Settings
from empirical.store.folder import Folder
from empirical.store.schema import FORMAT, DataFacts, FittedDetector, NetworkFacts, Record
from empirical.tasks.task import TaskData


@dataclass(frozen=True, eq=False, kw_only=True)
class Job:
    asked: Settings
    settings: Settings  # resolved
    task: TaskData
    folder: Folder
    detectors: dict[str, FittedDetector]  # by the name that tables show
    recipe: str  # the fingerprint that the runs of a study share
    initial_weights: str
    audit: bool = False
    tuning: bool = False  # a candidate of a grid search, which sees the validation set and no other

    @property
    def name(self) -> str:
        return self.folder.path.name

    @property
    def has_weights(self) -> bool:
        return self.folder.record_file.exists()

    @property
    def is_probe(self) -> bool:
        return self.settings.probe and not self.audit

    @property
    def needs_training(self) -> bool:
        return not self.audit and not self.has_weights

    @property
    def finished(self) -> bool:
        """Is all that needs the network stored?"""
        return self.has_weights and not self.work_left() and not self.unfitted()

    @cached_property
    def lock(self) -> FileLock:
        """Held while the folder is written to. The system releases it if the process dies."""
        return FileLock(self.folder.path / ".lock")

    @cached_property
    def sets(self) -> list[tuple[ImageSet, list[str]]]:
        """Each set that goes through the network, with the detectors that score it."""
        task = self.task
        if self.tuning:
            return [(task.val, [])] if task.val else []
        scored = [task.val, task.test]
        scored += [images for ood in task.ood.values() for images in (ood.data, ood.control, ood.reduced)]
        found = {images.fingerprint: (images, list(self.detectors)) for images in scored if images}
        for images in task.swaps.values():
            found.setdefault(images.fingerprint, (images, []))
        return list(found.values())

    def work_left(self, ruled_out: Collection[str] = ()) -> list[tuple[ImageSet, list[str]]]:
        """Each set that still needs a forward pass, with the detectors that have yet to score it."""
        work = []
        for images, names in self.sets:
            files = {name: self.folder.scores_file(self.detectors[name].key, images.fingerprint) for name in names}
            missing = [name for name, file in files.items() if name not in ruled_out and not file.exists()]
            if missing or not self.folder.outputs_file(images.fingerprint).exists():
                work.append((images, missing))
        return work

    def unfitted(self, ruled_out: Collection[str] = ()) -> list[str]:
        """The detectors that the folder has no fitted form of, and that could have one."""
        keys = {name: fitted.key for name, fitted in self.detectors.items() if name not in ruled_out}
        folder = self.folder
        return [
            name
            for name, key in keys.items()
            if not (folder.fitted_file(key).exists() or folder.unsaved_file(key).exists())
        ]

    def note_reads(self) -> list[str]:
        """Store which files the user's code has read so far, and return their digests."""
        return contents(note_reads(self.folder.path, shaping_code(self.settings, self.audit)))

    def record(self, head: str, execution: dict[str, str], training: dict[str, Any] | None) -> Record:
        task = self.task
        counted = {
            "fingerprint": task.training_fingerprint,
            "train_counts": task.train_counts.tolist() if task.train else None,
            "train_without_env": task.train_without_env,
            "native_size": task.test.native_size,
        }
        reads = self.note_reads()
        packages = {name: version(name) for name in ("spood", "torch", "torchvision", "numpy", "pillow")}
        return Record(
            format=FORMAT,
            audit=self.audit,
            settings=asdict(self.settings),
            recipe=fingerprint(self.recipe, reads) if reads else self.recipe,
            data={fact.name: (vars(task) | counted)[fact.name] for fact in fields(DataFacts)},
            preprocessing=asdict(task.preprocessing),
            network=asdict(NetworkFacts(arch=self.settings.arch, head=head, initial_weights=self.initial_weights)),
            execution=execution,
            versions=packages | {"python": platform.python_version()},
            training=training,
            folder=str(self.folder.path.resolve()),
            code=digests(shaping_code(self.settings, self.audit)),
        )
