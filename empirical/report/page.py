"""Write the report: one self-contained page, with each table and figure beside it."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from empirical.analysis.reliance import reliance
from empirical.analysis.studies import Study, compare
from empirical.progress import progress
from empirical.report import results
from empirical.report.answers import answers
from empirical.report.closeup import closeup
from empirical.report.content import Plot, ReportTable, Section, count
from empirical.report.controls import treatment
from empirical.report.decisions import decisions
from empirical.report.deployed import deployed
from empirical.report.difference import against_baseline
from empirical.report.formats import frame_as_csv, template, write_plot, write_table, write_text
from empirical.report.link import link_section
from empirical.report.pictures import pictures
from empirical.report.provenance import provenance
from empirical.report.reliance import reliance_section
from empirical.report.tables import every_result, overview
from empirical.store.run import Run
from theory.conformal import sources_needed
from theory.metrics import TPR
from theory.support.errors import choose

MOST_STUDIES = 8  # shown in full; any others get a line of the overview, and their rows of results.csv
MOST_ROWS = 1000  # of a table on the page; its files have all
WRITTEN = ".report-files"  # lists what the last report wrote, so that the next leaves nothing stale


def write_report(
    runs: Sequence[Run],
    out: Path,
    *,
    baseline: str | None = None,
    private_pictures: bool = False,
    keep: float = TPR,
    overall: bool = False,
) -> Path:
    """Write `report.html`, `results.csv`, `tables/` and `figures/` in `out`, and return the page's path.

    `keep` and `overall` say which threshold is deployed, as they do for `detect`.
    """
    sources_needed(keep)  # refuses a bad one before anything is written
    studies = sorted(compare(runs), key=lambda study: -len(study.runs))
    if baseline is not None:
        choose("baseline", baseline, dict.fromkeys(name for study in studies for name in study.detectors))
    files = _Files(out)
    files.written.append(write_text(out / "results.csv", frame_as_csv(every_result(studies))))
    chapters = []
    with progress("Writing the report", len(studies[:MOST_STUDIES])) as advance:
        for number, study in enumerate(studies[:MOST_STUDIES], start=1):
            prefix = f"{number}-" if len(studies) > 1 else ""
            chapters.append(_chapter(study, files, prefix, baseline, private_pictures, keep, overall))
            advance(1)
    page = template("page.html").render(
        chapters=chapters,
        overview=files.add(overview(studies), "") if len(studies) > 1 else None,
        n_runs=count(sum(len(study.runs) for study in studies), "run"),
        n_studies=len(studies),
        most_rows=MOST_ROWS,
    )
    path = write_text(out / "report.html", page)
    files.remove_stale()
    return path


def _chapter(
    study: Study, files: "_Files", prefix: str, baseline: str | None, private: bool, keep: float, overall: bool
) -> dict[str, Any]:
    found = reliance(study.focus.runs[0])
    sections: list[Section] = [
        results.against_r(study),
        reliance_section(study, found),
        results.detectors(study, against_baseline(study, baseline) if baseline else []),
        results.objectives(study),
        deployed(study, keep, overall),
        decisions(study),
        closeup(study),
        pictures(study, private),
        link_section(study),
        provenance(study),
    ]
    confounded = sorted(set(study.means.ood_set[study.means.confounded]))
    return {
        "title": study.title,
        "runs": count(len(study.runs), "run"),
        "answers": answers(study, found, keep, overall),
        "matched": study.matched_sets,
        "confounded": confounded,
        "treatment": treatment(study.runs, confounded),
        "sections": {each.title: [files.add(item, prefix) for item in each.items] for each in sections if each.items},
    }


class _Files:
    def __init__(self, out: Path) -> None:
        self.out = out
        self.written: list[Path] = []

    def add(self, item: str | ReportTable | Plot, prefix: str) -> dict[str, Any]:
        """Write an item's files, and return what the page needs to show it."""
        if isinstance(item, str):
            return {"kind": "text", "item": item}
        if isinstance(item, ReportTable):
            paths = write_table(item, self.out / "tables" / f"{prefix}{item.name}")
            shown = {"kind": "table"}
        else:
            paths = write_plot(item, self.out / "figures" / f"{prefix}{item.name}")
            shown = {"kind": "plot", "png": base64.b64encode(paths[0].read_bytes()).decode()}
        self.written += paths
        return {**shown, "item": item, "files": [self._name(path) for path in paths]}

    def remove_stale(self) -> None:
        record, names = self.out / WRITTEN, [self._name(path) for path in self.written]
        stale = set(record.read_text().split()) - set(names) if record.exists() else set()
        for path in (*self.out.glob("tables/*"), *self.out.glob("figures/*")):
            if self._name(path) in stale:
                path.unlink()
        write_text(record, "\n".join(names))

    def _name(self, path: Path) -> str:
        return path.relative_to(self.out).as_posix()
