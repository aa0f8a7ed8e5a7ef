"""The paper's ten tables: the runs that they need, and the measured figures beside the published ones."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.resources import files
from math import prod
from pathlib import Path

import pandas as pd

from empirical.analysis.results import results_frame, where
from empirical.analysis.spread import Spread
from empirical.runs.execute import execute
from empirical.runs.plan import plan
from empirical.runs.sweep import GRID, Launcher, Sweep, sweep
from empirical.settings import Settings
from empirical.tasks import missing_data
from theory.support.errors import choose

SEEDS = (0, 1, 2, 3)
TABLES = [str(number) for number in range(1, 11)]
SPURIOUS = {"colormnist": "unseen-digits", "waterbirds": "places", "celeba": "bald-men"}
NONSPURIOUS = {
    "colormnist": ("textures", "isun", "lsun"),
    "waterbirds": ("isun", "lsun", "svhn"),
    "celeba": ("isun", "lsun", "svhn"),
}
AS_IN_PAPER, SUBSTITUTE, PROBE, NOT_RUN = "as in the paper", "substitute data", "probe", "not run"


@dataclass(frozen=True)
class Cell:
    """One figure of a table, as a fraction."""

    table: int
    dataset: str
    r: float
    objective: str
    detector: str
    ood: str  # a set's name, or "spurious" or "nonspurious" for the mean over that type
    metric: str
    published: Spread | None  # None for a set that stands in for the paper's
    measured: Spread | None = None
    status: str = NOT_RUN


@dataclass(frozen=True)
class Workload:
    tables: list[int]
    runs_needed: int
    runs_trained: int  # of those, the ones whose weights are already there
    runs_blocked: int  # of those, the ones whose data is missing
    tuning_runs: int
    missing: list[str]


class Reproduction:
    """The work behind some of the tables. A run that several of them need is made once."""

    def __init__(
        self, tables: Iterable[int | str], settings: Settings, seeds: Sequence[int] = SEEDS, out: str | Path = "runs"
    ) -> None:
        wanted = {choose("table", str(table).strip().lower(), [*TABLES, "all"]) for table in tables}
        self.cells = [cell for cell in published() if wanted & {str(cell.table), "all"}]
        self.settings, self.seeds, self.out = settings, list(dict.fromkeys(seeds)), out
        self.missing: dict[str, None] = {}

    def plan(self, tune: bool = False) -> Workload:
        needed = {(cell.dataset, cell.r, cell.objective) for cell in self.cells}
        return Workload(
            tables=sorted({cell.table for cell in self.cells}),
            runs_needed=len(needed) * len(self.seeds),
            runs_trained=0 if tune else sum(plan(settings, self.out).has_weights for settings in self.requests),
            runs_blocked=len(needed) * len(self.seeds) - len(self.requests),
            tuning_runs=len(self.requests) // len(self.seeds) * prod(map(len, GRID.values())) if tune else 0,
            missing=list(self.missing),
        )

    def measure(self, tune: bool = False, launcher: Launcher = execute) -> tuple[list[Cell], Sweep]:
        done = sweep(self.requests, self.out, tune=tune, launcher=launcher)
        frame = results_frame(done.runs)
        cells: dict[Cell, None] = {}
        for cell in self.cells:
            rows = where(frame, dataset=cell.dataset, r=cell.r, objective=cell.objective)
            filled = [cell] if rows.empty else [_fill(each, rows) for each in [cell, *_stand_ins(cell, rows)]]
            cells |= dict.fromkeys(filled)
        return list(cells), done

    @cached_property
    def requests(self) -> list[Settings]:
        """The runs that can be made with the data at hand."""
        requests = []
        for dataset in dict.fromkeys(cell.dataset for cell in self.cells):
            cells = [cell for cell in self.cells if cell.dataset == dataset]
            if (base := self._with_data(dataset, cells)) is None:
                continue
            for r, objective in dict.fromkeys((cell.r, cell.objective) for cell in cells):
                own = [cell for cell in cells if (cell.r, cell.objective) == (r, objective) and cell.ood]
                settings = replace(
                    base,
                    r=r,
                    objective=objective,
                    detectors=tuple(dict.fromkeys(cell.detector for cell in own)),
                    spurious_ood=base.spurious_ood if own else (),
                    nonspurious_ood=base.nonspurious_ood if any(cell.ood != "spurious" for cell in own) else (),
                )
                requests += [replace(settings, seed=seed) for seed in self.seeds]
        return requests

    def _with_data(self, dataset: str, cells: Sequence[Cell]) -> Settings | None:
        """Choose the paper's OOD sets where they are on disk. Only Waterbirds takes a stand-in for its spurious set."""
        waterbirds = dataset == "waterbirds"
        bare = replace(
            self.settings,
            dataset=dataset,
            variant=self.settings.variant if waterbirds else None,
            spurious_ood=(),
            nonspurious_ood=(),
        )

        def present(settings: Settings) -> bool:
            lines = missing_data(settings)
            self.missing |= dict.fromkeys(lines)
            return not lines

        if waterbirds and bare.variant is None and not missing_data(replace(bare, variant="composed")):
            bare = replace(bare, variant="composed")
        has_task = present(bare)
        spurious, nonspurious = self.settings.spurious_ood if waterbirds else None, self.settings.nonspurious_ood
        if spurious is None and any(cell.ood for cell in cells):
            papers = (SPURIOUS[dataset],)
            spurious = papers if present(replace(bare, spurious_ood=papers)) else ()
        if nonspurious is None and any(cell.ood not in ("", "spurious") for cell in cells):
            nonspurious = tuple(
                name for name in NONSPURIOUS[dataset] if present(replace(bare, nonspurious_ood=(name,)))
            )
            if dataset == "colormnist" and not nonspurious:
                nonspurious = None  # its built-in sets
        return replace(bare, spurious_ood=spurious, nonspurious_ood=nonspurious) if has_task else None


def published() -> list[Cell]:
    """Every figure in Tables 1 to 10 of Ming, Yin and Li (AAAI 2022)."""
    with files("empirical.paper").joinpath("published.csv").open() as file:
        return [
            Cell(
                table=int(row["table"]),
                r=float(row["r"]),
                published=Spread(float(row["mean"]) / 100, float(row["sd"]) / 100 if row["sd"] else None, len(SEEDS)),
                **{name: row[name] for name in ("dataset", "objective", "detector", "ood", "metric")},  # type: ignore[arg-type]
            )
            for row in csv.DictReader(file)
        ]


def _stand_ins(cell: Cell, rows: pd.DataFrame) -> list[Cell]:
    """Where a table lists the paper's non-spurious sets, the others that were measured follow its last."""
    papers = NONSPURIOUS[cell.dataset]
    if cell.ood != papers[-1]:
        return []
    return [
        replace(cell, ood=ood.spec if name in papers else name, published=None)
        for name, ood in rows.run.iloc[0].ood.items()
        if ood.type == "nonspurious" and ood.spec not in papers
    ]


def _fill(cell: Cell, rows: pd.DataFrame) -> Cell:
    first = rows.run.iloc[0]
    faithful = first.as_in_paper
    if cell.metric != "accuracy":
        sets = {
            name: ood.spec
            for name, ood in first.ood.items()
            if cell.ood in (ood.type, ood.spec) or (cell.ood == name and cell.published is None)
        }
        papers = {"spurious": [SPURIOUS[cell.dataset]], "nonspurious": NONSPURIOUS[cell.dataset]}
        faithful &= cell.published is not None and set(sets.values()) == set(papers.get(cell.ood, [cell.ood]))
        rows = where(rows, detector=cell.detector, ood_set=list(sets))
        if rows.empty:
            return cell
    measured = Spread.of(rows.groupby("seed")[cell.metric].mean())
    if not faithful:
        return replace(cell, measured=measured, status=SUBSTITUTE)
    return replace(cell, measured=measured, status=PROBE if first.settings.probe else AS_IN_PAPER)
