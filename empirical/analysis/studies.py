"""Which runs may be averaged, and their mean and spread over seeds. Imports neither pandas nor matplotlib."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeVar, cast

from empirical.fingerprint import fingerprint
from empirical.store.run import Run

AUDIT = "audit"  # stands in for the objective of a network that was trained elsewhere
TYPE_NAMES = {"spurious": "spurious", "nonspurious": "non-spurious"}
CONTROL_TOLERANCE = 0.1
OPTIMIZER_SETTINGS = ("optimizer", "lr", "weight_decay", "batch_size")
NOT_RECIPE = {"dataset", "r", "seed", "objective", "protocol", "half", "variant", "data_dir", "device", "detectors"}
NOT_RECIPE |= {"spurious_ood", "nonspurious_ood", "weights", "transform"}  # the last two may be private paths

_PATH = re.compile(r"(?<!\S)(~|\.\.?|[A-Za-z]:)?[/\\]\S[^@]*|(?<==)[^@]*[/\\][^@]*")  # rooted, or an option's value

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Spread:
    """Mean and sample standard deviation over seeds, which prints in percent.

    >>> print(Spread.of([0.1, 0.2, 0.3]), "|", Spread.of([0.1]))
    20.0 ± 10.0 | 10.0
    """

    mean: float
    sd: float | None  # None for one seed
    n: int

    @classmethod
    def of(cls, values: Iterable[float]) -> Self:
        listed = list(values)
        return cls(statistics.fmean(listed), statistics.stdev(listed) if len(listed) > 1 else None, len(listed))

    def __str__(self) -> str:
        return f"{100 * self.mean:.1f}" + ("" if self.sd is None else f" ± {100 * self.sd:.1f}")


@dataclass(frozen=True)
class Rates:
    """One detector on one OOD set, over the seeds that have it."""

    runs: dict[int, Run]  # by seed
    results: dict[int, dict[str, Any]]

    def spread(self, metric: str) -> Spread:
        return Spread.of(cast(dict[str, float], result)[metric] for result in self.results.values())

    @property
    def fpr95(self) -> Spread:
        return self.spread("fpr95")

    @property
    def auroc(self) -> Spread:
        return self.spread("auroc")

    @property
    def control_auroc(self) -> Spread:
        return self.spread("control_auroc")

    @property
    def confounded(self) -> bool:
        """Does the detector tell ID images from themselves once they are resized as this set was?"""
        return abs(self.control_auroc.mean - 0.5) > CONTROL_TOLERANCE


@dataclass(frozen=True)
class Cell:
    """Runs that differ in their seed alone."""

    r: float | None
    objective: str
    runs: list[Run]  # one per seed
    rates: dict[tuple[str, str], Rates]  # by detector and OOD set, as the study names them

    @property
    def label(self) -> str:
        if self.objective == AUDIT:
            return "the audited network"
        return self.objective + ("" if self.r is None else f", r = {self.r:g}")

    @property
    def detectors(self) -> list[str]:
        return list(dict.fromkeys(detector for detector, _ in self.rates))

    @property
    def accuracy(self) -> Spread:
        return Spread.of(run.evaluation["accuracy"] for run in self.runs)

    @property
    def worst_group_accuracy(self) -> Spread:
        return Spread.of(run.evaluation["worst_group_accuracy"] for run in self.runs)

    @property
    def follow_rate(self) -> Spread | None:
        """Over the seeds that share the first one's spurious sets."""
        sets = _spurious_sets(self.runs[0])
        rates = [run.evaluation["follow_rate"] for run in self.runs if _spurious_sets(run) == sets]
        known = [rate for rate in rates if rate is not None]
        return Spread.of(known) if known else None


@dataclass(frozen=True)
class Study:
    """Runs that share their data, protocol, half and recipe, so that r and the objective can be compared."""

    title: str
    cells: list[Cell]  # by objective, ERM first, then by r
    ood_sets: dict[str, str]  # name: type, spurious first

    @cached_property
    def runs(self) -> list[Run]:
        return [run for cell in self.cells for run in cell.runs]

    @cached_property
    def detectors(self) -> list[str]:
        return list(dict.fromkeys(detector for cell in self.cells for detector, _ in cell.rates))

    @cached_property
    def objectives(self) -> list[str]:
        return list(dict.fromkeys(cell.objective for cell in self.cells))

    @cached_property
    def focus(self) -> Cell:
        """The cell to look at closely: the first objective at its highest r."""
        return self.cells_of(self.objectives[0])[-1]

    def cells_of(self, objective: str) -> list[Cell]:
        return [cell for cell in self.cells if cell.objective == objective]

    def sets_of(self, ood_type: str) -> list[str]:
        return [name for name, kind in self.ood_sets.items() if kind == ood_type]


def compare(runs: Sequence[Run]) -> list[Study]:
    """Sort runs into studies, and each study into cells. Nothing is averaged except over a cell's seeds.

    Where one name stands for two objectives, detectors or OOD sets, each gets a short fingerprint added. A seed that
    is present twice counts once.
    """
    groups = [part for group in grouped(runs, _setting).values() for part in _by_test_set(group)]
    return [_study(title, group) for title, group in zip(_titles([group[0] for group in groups]), groups, strict=True)]


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def without_paths(text: str) -> str:
    """A component's name, or a message, less the files and folders in it.

    >>> without_paths("/home/a b/mine.py:Mine@k=3@bank=~/x/bank.npy")
    'Mine@k=3@bank=...'
    """
    return _PATH.sub("...", text.rpartition(".py:")[2])


def seed_of(run: Run) -> int:
    return run.record["settings"]["seed"]


def _setting(run: Run) -> Hashable:
    record, data = run.record, run.record["data"]
    network = run.path if record["audit"] else record["recipe"]
    return (
        data["name"],
        data["origin"],
        data["variant"],
        record["settings"]["protocol"],
        run.evaluation["half"],
        network,
    )


def _by_test_set(runs: list[Run]) -> list[list[Run]]:
    """Split runs so that each r has one test set. Between values of r it may differ, as under `released`."""
    seen: dict[float | None, dict[str, int]] = defaultdict(dict)

    def place(run: Run) -> int:
        tests = seen[run.record["data"]["r"]]
        return tests.setdefault(run.evaluation["test"], len(tests))

    return list(grouped(runs, place).values())


def _study(title: str, runs: list[Run]) -> Study:
    detectors = _names(_detector(run, name) for run in runs for name in run.evaluation["detectors"])
    objectives = _names(map(_objective, runs))
    sets = _names((name, ood["set"]) for run in runs for name, ood in run.evaluation["ood"].items())
    types, cells = {}, []
    for (objective, r), members in grouped(runs, lambda run: (_objective(run), run.record["data"]["r"])).items():
        rates: dict[tuple[str, str], Rates] = defaultdict(lambda: Rates({}, {}))
        for run in (members := sorted(members, key=seed_of)):
            for result in run.evaluation["results"]:
                detector = detectors[_detector(run, result["detector"])]
                ood_set = sets[result["ood_set"], run.evaluation["ood"][result["ood_set"]]["set"]]
                types[ood_set] = result["ood_type"]
                rates[detector, ood_set].runs.setdefault(seed_of(run), run)
                rates[detector, ood_set].results.setdefault(seed_of(run), result)
        distinct = [same[0] for same in grouped(members, seed_of).values()]
        cells.append(Cell(r, objectives[objective], distinct, dict(rates)))
    cells.sort(key=lambda cell: (cell.objective != "erm", cell.objective, cell.r or 0))
    return Study(title, cells, dict(sorted(types.items(), key=lambda item: item[1] != "spurious")))


def _objective(run: Run) -> tuple[str, str]:
    """An objective may bring its own optimiser settings, which the recipe leaves out."""
    if run.record["audit"]:
        return AUDIT, ""
    settings, source = run.record["settings"], (run.record["training"] or {}).get("objective_source")
    return settings["objective"], f"{source} {[settings.get(name) for name in OPTIMIZER_SETTINGS]}"


def _detector(run: Run, name: str) -> tuple[str, str]:
    fitted = run.evaluation["detectors"][name]
    return name, f"{fitted['source']} {fitted.get('taps')} {fitted.get('head')}"


def _names(things: Iterable[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """Name each (name, fingerprint) so that different things differ."""
    names = {thing: without_paths(thing[0]) for thing in things}
    uses = Counter(names.values())
    return {thing: name if uses[name] == 1 else f"{name} [{fingerprint(thing)[:4]}]" for thing, name in names.items()}


def _titles(runs: list[Run]) -> list[str]:
    """Title studies, given a run of each, adding the settings that tell namesakes apart."""
    titles = [_title(run) for run in runs]
    for indices in grouped(range(len(runs)), titles.__getitem__).values():
        settings = [runs[index].record["settings"] for index in indices]
        differing = [key for key in settings[0] if len({str(each.get(key)) for each in settings}) > 1]
        for index, each in zip(indices, settings, strict=True):
            shown = (f", {key} {without_paths(str(each.get(key)))}" for key in differing if key not in NOT_RECIPE)
            titles[index] += "".join(shown)
    for indices in grouped(range(len(runs)), titles.__getitem__).values():
        for number, index in enumerate(indices if len(indices) > 1 else [], start=1):
            titles[index] += f" ({number})"
    return titles


def _title(run: Run) -> str:
    data, half = run.record["data"], run.evaluation["half"]
    name = (
        data["variant"] if data["variant"].lower().startswith(data["name"]) else f"{data['name']} ({data['variant']})"
    )
    how = AUDIT if run.record["audit"] else f"{run.record['settings']['protocol']} protocol"
    return f"{name}, {how}" + ("" if half == "all" else f", {half} half")


def _spurious_sets(run: Run) -> set[str]:
    return {ood["set"] for ood in run.evaluation["ood"].values() if ood["type"] == "spurious"}
