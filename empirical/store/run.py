"""A finished run, read without torch or the data."""

from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from empirical.data.preprocessing import Preprocessing
from empirical.data.resolution import resolution
from empirical.settings import Settings
from empirical.store.folder import Folder, read_json
from empirical.store.results import Sides, completed
from empirical.store.schema import DataFacts, Evaluation, FittedDetector, NetworkFacts, Record, Result
from empirical.store.sets import StoredOOD, StoredSet
from empirical.tasks.ood import EMPTIED
from theory.support.errors import InputError, listing


@dataclass(frozen=True)
class Run(Folder):
    """A run as evaluated on one half. `record` and `evaluation` are its JSON files; the rest is a typed view."""

    record: Record
    evaluation: Evaluation

    @cached_property
    def settings(self) -> Settings:
        """Those of the first request, resolved; but the images are those of this evaluation, where last found."""
        latest = self.evaluation["settings"] | {"half": self.evaluation["half"]}
        for kind in ("spurious", "nonspurious"):
            latest[f"{kind}_ood"] = [ood.spec for ood in self.ood.values() if ood.type == kind]
        return Settings.from_dict(self.record["settings"] | latest)

    @property
    def audit(self) -> bool:
        """Was the network trained elsewhere?"""
        return self.record["audit"]

    @property
    def recipe(self) -> str:
        return self.record["recipe"]

    @property
    def as_in_paper(self) -> bool:
        return self.evaluation["as_in_paper"]

    @property
    def attributes(self) -> dict[str, list[str]]:
        """The values that each attribute can take."""
        return self.evaluation["attributes"]

    @cached_property
    def data(self) -> DataFacts:
        return DataFacts(**self.record["data"])

    @cached_property
    def network(self) -> NetworkFacts:
        return NetworkFacts(**self.record["network"])

    @cached_property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing.from_json(self.record["preprocessing"])

    @cached_property
    def detectors(self) -> dict[str, FittedDetector]:
        return {name: FittedDetector(**entry) for name, entry in self.evaluation["detectors"].items()}

    @property
    def val(self) -> StoredSet | None:
        return self._set(self.evaluation["val"]) if self.evaluation["val"] else None

    @cached_property
    def test(self) -> StoredSet:
        return self._set(self.evaluation["test"])

    @cached_property
    def swaps(self) -> dict[str, StoredSet]:
        """Under "id" and "spurious", the same originals in every environment, where the task can show them so."""
        return {kind: self._set(fingerprint) for kind, fingerprint in self.evaluation["swaps"].items()}

    @cached_property
    def ood(self) -> dict[str, StoredOOD]:
        def stored(set: str, control: str, reduced: str | None = None, **facts: Any) -> StoredOOD:
            if "resolution" not in facts:  # stored by 0.1.0
                facts["resolution"] = resolution([facts["native_size"]], [self.data.native_size], self.preprocessing)
            facts |= {"control": self._set(control), "reduced": self._set(reduced) if reduced else None}
            return StoredOOD(Folder(self.path), self.detectors, set, **facts)

        return {name: stored(**entry) for name, entry in self.evaluation["ood"].items()}

    @cached_property
    def results(self) -> list[Result]:
        def result(entry: dict[str, Any]) -> Result:
            if "matched_fpr95" not in entry:  # stored by 0.1.0
                name = entry["ood_set"]
                entry = completed(entry, (self.test, self.ood[name]), self.matched(entry["detector"], name))
            return Result(**entry)

        return [result(entry) for entry in self.evaluation["results"]]

    @property
    def accuracy(self) -> float:
        return self.evaluation["accuracy"]

    @property
    def worst_group_accuracy(self) -> float:
        return self.evaluation["worst_group_accuracy"]

    @property
    def follow_rate(self) -> float | None:
        return self.evaluation["follow_rate"]

    @property
    def ruled_out(self) -> dict[str, str]:
        """Why each detector of the last request that could not be fitted could not be."""
        return self.evaluation["ruled_out"]

    def matched(self, detector: str, ood_set: str) -> Sides | None:
        """ID and OOD images at one resolution, the sharper having been reduced; None where that does not apply."""
        ood = self.ood[ood_set]
        if self.settings.protocol != "controlled":
            return None
        if ood.resolution == "lower":
            return ood.control, ood
        return (self.test, ood.reduced) if ood.reduced and ood.reduced.has_scores(detector) else None

    def needs(self, detector: str) -> list[str]:
        """What the detector's class lists under that name. Of 0.1.0's detectors it is known only which read "val"."""
        fitted = self.detectors[detector]
        if (file := self.needs_file(fitted.key)).exists():
            return read_json(file)
        return ["val"] if fitted.spec.partition("@")[0] in ("mahalanobis", "gram") else []

    def may_judge(self, detector: str, ood_set: str) -> bool:
        """A detector that was fitted against emptied images has learnt the traces of removal, so those may not."""
        return not (self.ood[ood_set].spec == EMPTIED and EMPTIED in self.needs(detector))

    @property
    def unjudged_on_emptied(self) -> list[str]:
        return [name for name in self.detectors if not all(self.may_judge(name, each) for each in self.ood)]

    def scores(self, detector: str, image_set: str) -> np.ndarray:
        return self._set(image_set).scores(detector)

    def summary(self) -> dict[str, Any]:
        """The row that `--json` prints."""
        return {
            "path": str(self.path),
            "dataset": self.data.name,
            "variant": self.data.variant,
            "r": self.data.r,
            "realised_r": self.data.realised_r,
            "objective": None if self.audit else self.settings.objective,
            "seed": self.settings.seed,
            "protocol": self.settings.protocol,
            "half": self.settings.half,
            "accuracy": self.accuracy,
            "worst_group_accuracy": self.worst_group_accuracy,
            "follow_rate": self.follow_rate,
            "ruled_out": self.ruled_out,
            "results": [asdict(result) for result in self.results],
        }

    def _set(self, fingerprint: str) -> StoredSet:
        return StoredSet(Folder(self.path), self.detectors, fingerprint)


def open_runs(*paths: str | Path) -> list[Run]:
    """Every finished run in or below the given folders, once for each half that it was evaluated on."""
    for path in paths:
        if not Path(path).is_dir():
            raise InputError(f"{path} is not a folder. Give a run folder, or a folder that holds some.")
    records = {file.resolve(): file for path in paths for file in sorted(Path(path).rglob("run.json"))}
    runs = []
    for folder in (Folder(file.parent) for file in records.values()):
        if any(folder.path.glob("evaluation-*.json")):
            record = folder.read_record()  # first, since it tells the format
            runs += [Run(folder.path, record, evaluation) for evaluation in folder.read_evaluations().values()]
    if not runs:
        raise InputError(f"No finished run in {listing(paths)}. Make one with `spood empirical run`.")
    return runs


def open_run(path: str | Path) -> Run:
    """The one run in or below a folder, on the half that has the most detectors."""
    runs = open_runs(path)
    if len(folders := {run.path for run in runs}) > 1:
        raise InputError(f"{path} holds {len(folders)} runs. Name one: {listing(sorted(folders), 3)}.")
    return max(runs, key=lambda run: len(run.detectors))
