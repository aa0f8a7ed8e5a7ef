"""The threshold that `detect` and a guard use: what it promises, and what it does to the test and OOD images."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from empirical.analysis.calibration import calibration, group_name, has_threshold, validation_sources
from empirical.analysis.decisions import rejected_by_group
from empirical.analysis.studies import Study
from empirical.report.content import MISSING, Number, ReportTable, Section, mean_percent, plain
from empirical.store.run import Run
from theory.conformal import OVERALL, Calibration, sources_needed

TITLE = "The deployed threshold"


@dataclass(frozen=True)
class _Deployed:
    name: str  # as the study shows it
    run: Run
    detector: str
    calibration: Calibration


def deployed(study: Study, keep: float, overall: bool) -> Section:
    focus, first = study.focus, study.focus.runs[0]
    if not first.detectors:
        return Section("", [])
    if not has_threshold(first, keep):
        words = (
            f"There is none. Keeping {100 * keep:g}% of ID images takes validation images from "
            f"{sources_needed(keep):,} sources, and this run has {validation_sources(first):,}."
        )
        return Section(TITLE, [words])
    shown = {(row.run.path, row.comparison.detector): row.detector for row in focus.results.itertuples()}
    found = [
        _Deployed(shown.get((run.path, name), name), run, name, calibration(run, name, keep, overall=overall))
        for run in focus.runs
        if has_threshold(run, keep)
        for name in run.detectors
    ]
    of_first = [each for each in found if each.run is first]
    which = f" The promise and the thresholds are those of {study.first_run}." if len(study.runs) > 1 else ""
    caveats = " ".join(each.calibration.caveat for each in of_first if each.calibration.caveat)
    items: list[str | ReportTable] = [
        "FPR95 takes its threshold from the ID test images, all together. The one that detect and a guard use comes "
        f"from the validation images.{which}",
        replace(of_first[0].calibration, caveat=caveats).promise,
        _thresholds(of_first),
        _rejected(found),
    ]
    if not focus.results.empty:
        items.append(_accepted(study, found))
    return Section(TITLE, items)


def _thresholds(found: list[_Deployed]) -> ReportTable:
    rows: list[list[str | Number]] = [
        [each.name, each.calibration.set_by, plain(each.calibration.threshold, ".6g")] for each in found
    ]
    return ReportTable("thresholds", "Thresholds", ["detector", "the group that sets it", "threshold"], rows)


def _rejected(found: list[_Deployed]) -> ReportTable:
    shares: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for each in found:
        threshold = each.calibration.threshold
        shares[OVERALL][each.name].append(1 - each.run.test.accepted(each.detector, threshold))
        for group, share in rejected_by_group(each.run, each.detector, threshold).items():
            shares[group][each.name].append(share)
    run, first, names = found[0].run, found[0].calibration, _names(found)
    test, promises = run.test.outputs, {group.name: group for group in first.groups}
    sizes = Counter(group_name(run.data, y, env) for y, env in zip(test.y, test.env, strict=True))
    sizes[OVERALL] = len(test.y)

    def row(group: str) -> list[str | Number]:
        promised = [MISSING, MISSING]
        if promise := promises.get(group):
            promised = [plain(promise.sources, ","), mean_percent([1 - promise.rate]) if promise.sources else MISSING]
        return [group, *promised, plain(sizes[group], ","), *(mean_percent(shares[group][name], 0.3) for name in names)]

    columns = ["group", "validation sources", "promised at most", "test images", *names]
    note = "The promise is an average over validation sets. One of them, or a few test images, can give more or less."
    title = "ID test images rejected at the deployed threshold, %"
    return ReportTable("deployed-rejected", title, columns, list(map(row, shares)), note, breaks=[1])


def _accepted(study: Study, found: list[_Deployed]) -> ReportTable:
    thresholds = {(each.run.path, each.name): each.calibration.threshold for each in found}
    shares: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in study.focus.results.sort_values("ood_type", ascending=False, kind="stable").itertuples():
        if (threshold := thresholds.get((row.run.path, row.detector))) is not None:
            accepted = row.comparison.ood.accepted(row.comparison.detector, threshold)
            shares[row.ood_set, "deployed"][row.detector].append(accepted)
            shares[row.ood_set, "FPR95"][row.detector].append(row.fpr95)
    names = _names(found)
    rows: list[list[str | Number]] = [
        [*key, *(mean_percent(by_name[name], 1.0) for name in names)] for key, by_name in shares.items()
    ]
    return ReportTable(
        "deployed-accepted",
        "OOD images accepted at the deployed threshold, beside FPR95, %",
        ["OOD set", "threshold", *names],
        rows,
        "Resolutions are not matched here." if study.matched_sets else "",
        breaks=range(2, len(rows), 2),
    )


def _names(found: Iterable[_Deployed]) -> list[str]:
    return list(dict.fromkeys(each.name for each in found))
