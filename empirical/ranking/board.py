"""A finished leaderboard, in words, tables and files."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from empirical.ranking.cells import BoardCell
from empirical.ranking.standings import FIGURES, PLACE, Standing, by_place
from empirical.report.content import MISSING, Number, ReportTable, count, plain
from empirical.report.formats import frame_as_csv, template, write_table, write_text
from theory.support.errors import listing


@dataclass(frozen=True, eq=False)
class Leaderboard:
    results: pd.DataFrame  # a row for each task, backbone, seed, detector and OOD set
    standings: list[Standing]  # best first
    cells: list[BoardCell]
    skipped: dict[str, str]  # tasks, each with the data that it lacks
    ruled_out: dict[str, str]  # detectors, each with the reason
    page: Path | None = None

    @property
    def answer(self) -> str:
        first, *others = self.standings
        sizes = (
            count(self.results[key].nunique(), noun) for key, noun in zip(PLACE, ["task", "backbone"], strict=True)
        )
        text = f"{first.detector} accepts {first.spurious:.1%} of spurious OOD images, over {' and '.join(sizes)}."
        if not others:
            return text
        text = f"{first.detector} ranks first. It{text.removeprefix(first.detector)}"
        if close := [each.detector for each in others if each.behind and each.behind.ci[0] <= 0]:
            return f"{text} That is not clearly fewer than {listing(close, 10)}."
        return f"{text} Every other detector accepts clearly more."

    @property
    def caveats(self) -> list[str]:
        lines = [f"{name} is skipped. {why}" for name, why in self.skipped.items()]
        lines += [f"{name} is ruled out: {why}." for name, why in self.ruled_out.items()]
        tasks = {name: cell.task for name, cell in self._tasks.items()}
        if lacking := [name for name, task in tasks.items() if all(o.type == "spurious" for o in task.ood.values())]:
            advice = "Give --nonspurious-ood FOLDER, or run `spood data prepare textures`."
            lines.append(f"There is no non-spurious set for {listing(lacking, 10)}. {advice}")
        for name, task in tasks.items():
            if blurred := [ood for ood, each in task.ood.items() if each.resolution == "lower"]:
                lines.append(f"In {name}, a detector may tell {listing(blurred)} by their lower resolution alone.")
        return lines

    def tables(self) -> list[ReportTable]:
        return [self._ranking(), self._by_task(), self._data()]

    def to_json(self) -> dict[str, Any]:
        return {
            "results": self.results.astype(object).where(self.results.notna(), None).to_dict("records"),
            "ranking": [asdict(standing) for standing in self.standings],
            "tasks": {name: _facts(cell) for name, cell in self._tasks.items()},
            "skipped": self.skipped,
            "ruled_out": self.ruled_out,
            "page": self.page,
        }

    def write(self, out: Path) -> Path:
        """Write `leaderboard.html`, `results.csv` and each table's files, and return the page's path."""
        write_text(out / "results.csv", frame_as_csv(self.results))
        blocks = [
            {"kind": "table", "item": table, "files": [path.name for path in write_table(table, out / table.name)]}
            for table in self.tables()
        ]
        page = template("leaderboard.html").render(board=self, blocks=blocks, most_rows=len(self.results))
        return write_text(out / "leaderboard.html", page)

    @property
    def _tasks(self) -> dict[str, BoardCell]:
        return {cell.dataset: cell for cell in self.cells}

    def _ranking(self) -> ReportTable:
        def line(standing: Standing) -> list[str | Number]:
            spurious, *others = (_percent(getattr(standing, figure)) for figure in FIGURES)
            behind = MISSING
            if gap := standing.behind:
                behind = Number(str(gap), {"mean": gap.mean, "low": gap.ci[0], "high": gap.ci[1]})
            return [standing.detector, plain(standing.mean_rank, ".2f"), spurious, behind, *others]

        half = self.cells[0].settings.half
        title = f"Means over tasks, backbones and {count(self.results.seed.nunique(), 'seed')}, in percent"
        columns = ["detector", "mean rank", "spurious FPR95", "minus the first's", "non-spurious FPR95"]
        columns += ["worst ID group rejected", "off-centre rejected"]
        note = (
            "Lower is better. Ranks go by spurious FPR95. The 95% intervals are paired, and cover the seeds and the "
            f"test images. Data: {'; '.join(dict.fromkeys(cell.task.variant for cell in self.cells))}."
        )
        title += "" if half == "all" else f", on the {half} half"
        return ReportTable("ranking", title, columns, list(map(line, self.standings)), note)

    def _by_task(self) -> ReportTable:
        names, places = [standing.detector for standing in self.standings], by_place(self.results)
        backbones, rows = self.results.arch.unique(), []
        for dataset in self._tasks:
            for arch in backbones:
                here = [places.loc[dataset, arch, name][FIGURES[:3]] for name in names]
                best = min(figures.spurious for figures in here)
                rows.append([dataset, arch, *(_three(figures, figures.spurious == best) for figures in here)])
        title = "Spurious FPR95 / non-spurious FPR95 / worst ID group rejected, in percent"
        note = "Means over the seeds. The lowest spurious FPR95 of each line is bold."
        breaks = range(len(backbones), len(rows), len(backbones))
        return ReportTable("by-task", title, ["task", "backbone", *names], rows, note, breaks=breaks)

    def _data(self) -> ReportTable:
        def line(name: str, facts: dict[str, Any]) -> list[str | Number]:
            sets = ", ".join(f"{ood} ({each['images']:,})" for ood, each in facts["ood"].items())
            return [name, facts["variant"], sets, *(plain(facts[key]) for key in ("r", "train", "val", "test"))]

        rows = [line(name, _facts(cell)) for name, cell in self._tasks.items()]
        note = "The built-in tasks are samples, and their figures are not those of the paper's tables."
        return ReportTable("data", "The data", ["task", "data", "OOD sets", "r", "train", "val", "test"], rows, note)


def _facts(cell: BoardCell) -> dict[str, Any]:
    task = cell.task
    ood = {name: {"type": each.type, "from": each.spec, "images": len(each.data)} for name, each in task.ood.items()}
    sizes = {split: len(cell.sets[split]) for split in ("train", "val", "test")}
    return {"variant": task.variant, "r": task.r, "half": cell.settings.half, **sizes, "ood": ood}


def _percent(share: float | None) -> Number:
    return MISSING if share is None else Number(f"{100 * share:.1f}", {"": share})


def _three(figures: pd.Series, bold: bool) -> Number:
    parts = {str(name): None if math.isnan(share) else float(share) for name, share in figures.items()}
    text = " / ".join("-" if share is None else f"{100 * share:2.0f}" for share in parts.values())
    return Number(text, parts, shade=figures.spurious, bold=bold)
