"""Which runs may be compared, and which averaged."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import pandas as pd

from empirical.analysis.figures import CONTROL_TOLERANCE
from empirical.analysis.results import ACCURACIES, AUDIT, METRICS, over_seeds, results_frame, where
from empirical.fingerprint import fingerprint
from empirical.settings import DECLARED, NETWORK, PIXELS, WEIGHTS, affecting
from empirical.store.run import Run

TYPE_NAMES = {"spurious": "spurious", "nonspurious": "non-spurious"}
CONDITION = ["condition", "objective", "r"]
WITH_INTERVALS = [f"{metric}{part}" for metric in METRICS for part in ("", "_low", "_high")]

_PATH = re.compile(r"(?<!\S)(~|\.\.?|[A-Za-z]:)?[/\\]\S.*|(?<==)[^@]*[/\\][^@]*")  # rooted, or an option's value

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Study:
    """Runs that share their data, protocol, half and recipe, so that r and the objective can be compared.

    `frame` has their rows of the results frame, with a `study` and a `condition`: an objective at one r, such as
    "erm, r = 0.9". The runs of one condition differ in their seed alone. ERM comes first, and r rises.

    An OOD set is `matched` if all its rows have figures at one resolution. The columns that start with `fair_` hold
    those figures for such a set, and the plain ones for any other. Whatever compares or recommends uses these.
    """

    title: str
    frame: pd.DataFrame

    @cached_property
    def networks(self) -> pd.DataFrame:
        """A row for each run."""
        return self.frame.drop_duplicates(["condition", "seed"])

    @cached_property
    def results(self) -> pd.DataFrame:
        return self.frame.dropna(subset="detector")

    @cached_property
    def accuracies(self) -> pd.DataFrame:
        """A row for each condition. Its follow rate is over the seeds that share the first one's spurious sets."""
        sets = self.networks.run.map(_spurious_sets)
        shared = sets == sets.groupby(self.networks.condition).transform("first")
        return over_seeds(self.networks.assign(follow_rate=self.networks.follow_rate[shared]), CONDITION, ACCURACIES)

    @cached_property
    def means(self) -> pd.DataFrame:
        """A row for each condition, detector and OOD set; `confounded` if resizing may be behind its fair figures."""
        by = [*CONDITION, "detector", "ood_set", "ood_type", "matched"]
        means = over_seeds(self.results, by, [*METRICS, "control_auroc", *(f"fair_{name}" for name in WITH_INTERVALS)])
        reacts = (means.control_auroc - 0.5).abs() > CONTROL_TOLERANCE
        sharper = means.ood_set.isin(where(self.results, resolution="higher").ood_set)  # which no control shows
        return means.assign(confounded=(reacts | sharper) & ~means.matched)

    @cached_property
    def matched_sets(self) -> list[str]:
        return list(self.results.ood_set[self.results.matched].unique())

    @cached_property
    def runs(self) -> list[Run]:
        return list(self.networks.run)

    @cached_property
    def detectors(self) -> list[str]:
        return list(self.results.detector.unique())

    @cached_property
    def objectives(self) -> list[str]:
        return list(self.networks.objective.unique())

    @cached_property
    def ood_sets(self) -> dict[str, str]:
        """Each set's type, spurious first."""
        types = dict(zip(self.results.ood_set, self.results.ood_type, strict=True))
        return dict(sorted(types.items(), key=lambda item: item[1] != "spurious"))

    @cached_property
    def focus(self) -> "Study":
        """The part to look at closely, titled by its condition: the first objective at its highest r."""
        condition = where(self.networks, objective=self.objectives[0]).condition.iloc[-1]
        return Study(condition, where(self.frame, condition=condition))

    @property
    def reference_detector(self) -> str:
        """Energy, as in the paper's headline tables, if the focus has it."""
        return "energy" if "energy" in self.focus.detectors else next(iter(self.focus.detectors), "")

    @property
    def first_run(self) -> str:
        """The first run of the focus, in words. Whatever needs a single network takes that one."""
        return f"{self.focus.title}, seed {self.focus.runs[0].settings.seed}"

    @property
    def several_seeds(self) -> bool:
        return len(self.runs) > self.networks.condition.nunique()

    def sets_of(self, ood_type: str) -> list[str]:
        return [name for name, kind in self.ood_sets.items() if kind == ood_type]


def compare(runs: Sequence[Run]) -> list[Study]:
    """Sort runs into studies. Nothing is averaged except over the seeds of one condition.

    Where one name stands for two objectives, detectors or OOD sets, each gets a short fingerprint added. A seed that
    is present twice counts once.
    """
    groups = [part for group in grouped(runs, _setting).values() for part in _by_test_set(group)]
    titles = _titles([group[0] for group in groups])
    title_of = {id(run): title for title, group in zip(titles, groups, strict=True) for run in group}
    frame = results_frame(runs)
    frame["study"] = [title_of[id(run)] for run in frame.run]
    frame["objective"] = _named(frame, "objective", frame.run.map(_objective))
    scored = frame.dropna(subset="comparison")
    frame["detector"] = _named(scored, "detector", (_detector(each.run, each.detector) for each in scored.comparison))
    frame["ood_set"] = _named(scored, "ood_set", (each.ood.fingerprint for each in scored.comparison))
    frame["condition"] = list(map(_condition, frame.objective, frame.r))

    frame["matched"] = frame.matched_fpr95.notna().groupby([frame.study, frame.ood_set], dropna=False).transform("all")
    for name in WITH_INTERVALS:
        frame[f"fair_{name}"] = frame[f"matched_{name}"].where(frame.matched, frame[name])
    pairs = zip(frame.comparison, frame.matched, strict=True)
    frame["fair_comparison"] = [replace(each, matched=True) if matched else each for each, matched in pairs]

    order = frame.assign(other=frame.objective != "erm").sort_values(["other", "objective", "r", "seed"]).index
    rows = frame.loc[order].drop_duplicates(["study", "condition", "seed", "detector", "ood_set"]).groupby("study")
    return [Study(title, rows.get_group(title)) for title in titles]


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def without_paths(text: object) -> str:
    """A component's name, or a message, less the files and folders in it.

    >>> without_paths("/home/a b/mine.py:Mine@k=3@bank=~/x/bank.npy")
    'Mine@k=3@bank=...'
    """
    return _PATH.sub("...", str(text).rpartition(".py:")[2])


def hyperparameters(run: Run) -> dict[str, Any]:
    """The training's settings, apart from its switches."""
    values = {name: getattr(run.settings, name) for name in affecting(WEIGHTS)}
    return {name: value for name, value in values.items() if not isinstance(value, bool | None)}


def _setting(run: Run) -> Hashable:
    network = run.path if run.audit else run.recipe
    return run.data.name, run.data.origin, run.data.variant, run.settings.protocol, run.settings.half, network


def _by_test_set(runs: list[Run]) -> list[list[Run]]:
    """Split runs so that each r has one test set. Between values of r it may differ, as under `released`."""
    seen: dict[float | None, dict[str, int]] = defaultdict(dict)

    def place(run: Run) -> int:
        tests = seen[run.data.r]
        return tests.setdefault(run.test.fingerprint, len(tests))

    return list(grouped(runs, place).values())


def _condition(objective: str, r: float) -> str:
    if objective == AUDIT:
        return "the audited network"
    return objective if pd.isna(r) else f"{objective}, r = {r:.15g}"


def _objective(run: Run) -> str:
    """An objective may bring its own optimiser settings, which the recipe leaves out."""
    return "" if run.audit else f"{(run.record['training'] or {}).get('objective_source')} {hyperparameters(run)}"


def _detector(run: Run, name: str) -> str:
    fitted = run.detectors[name]
    return f"{fitted.source} {fitted.taps} {fitted.head}"


def _named(rows: pd.DataFrame, column: str, identities: Iterable[str]) -> pd.Series:
    """A column's names without their paths, and with a fingerprint where a study has two things of one name."""
    things = list(zip(rows.study, rows[column], identities, strict=True))
    names = {thing: without_paths(thing[1]) for thing in set(things)}
    uses = Counter((thing[0], name) for thing, name in names.items())
    for thing, name in names.items():
        if uses[thing[0], name] > 1:
            names[thing] = f"{name} [{fingerprint(thing[1:])[:4]}]"
    return pd.Series([names[thing] for thing in things], rows.index, object)


def _titles(runs: list[Run]) -> list[str]:
    """Title studies, given a run of each, adding the settings that tell namesakes apart."""
    task_options = [name for name, declared in DECLARED.items() if declared.per_task and name != "r"]
    titles = [_title(run) for run in runs]
    for namesakes in grouped(range(len(runs)), titles.__getitem__).values():
        for name in [*task_options, *affecting(PIXELS, NETWORK, WEIGHTS)]:
            values = {index: without_paths(getattr(runs[index].settings, name)) for index in namesakes}
            if len(set(values.values())) > 1:
                for index, value in values.items():
                    titles[index] += f", default {name}" if value == "None" else f", {name} {value}"
    for namesakes in grouped(range(len(runs)), titles.__getitem__).values():
        if len(namesakes) > 1:
            for number, index in enumerate(namesakes, start=1):
                titles[index] += f" ({number})"
    return titles


def _title(run: Run) -> str:
    data, settings = run.data, run.settings
    name = data.variant if data.variant.lower().startswith(data.name) else f"{data.name} ({data.variant})"
    how = AUDIT if run.audit else f"{settings.protocol} protocol"
    if run.network.head == "probe":
        how += ", probes"
    return f"{name}, {how}" if settings.half == "all" else f"{name}, {how}, {settings.half} half"


def _spurious_sets(run: Run) -> frozenset[str]:
    return frozenset(ood.fingerprint for ood in run.ood.values() if ood.type == "spurious")
