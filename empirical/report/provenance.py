"""What was run, on what. Paths and file names are left out, so that a report can be passed on."""

from collections.abc import Iterable, Sequence
from typing import Any

from empirical.analysis.studies import OPTIMIZER_SETTINGS, TYPE_NAMES, Cell, Study, grouped, seed_of, without_paths
from empirical.report.answers import reference_detector
from empirical.report.content import Number, Section, Table, percent_spread, plain
from theory.support.errors import listing

SETTINGS = ("epochs", *OPTIMIZER_SETTINGS)
RATES = ("fpr95", "auroc", "fpr95_ood_positive", "aupr_in", "aupr_out", "control_auroc", "n_id", "n_ood")


def provenance(study: Study) -> Section:
    return Section("What was run", [_facts(study), *([_ood_sets(study)] if study.ood_sets else []), _runs(study)])


def overview(studies: Sequence[Study]) -> Table:
    """A line for each study, at its focus."""

    def row(study: Study) -> list[str | Number]:
        cell = study.focus
        detector, ood_set = reference_detector(cell), next(iter(study.ood_sets), "")
        rates = cell.rates.get((detector, ood_set))
        numbers = map(percent_spread, (cell.accuracy, cell.worst_group_accuracy, rates.fpr95 if rates else None))
        return [study.title, cell.label, f"{detector} on {ood_set}" if rates else "", plain(len(study.runs)), *numbers]

    columns = ["study", "shown at", "FPR95 of", "runs", "accuracy", "worst group", "FPR95"]
    note = "Studies differ in data, protocol, half or training recipe, and are never averaged together."
    return Table("studies", "The studies, %", columns, [row(study) for study in studies], note)


def every_result(studies: Sequence[Study]) -> Table:
    def numbers(r: float | None, seed: int, result: Any) -> Iterable[Number]:
        return map(plain, (r, seed, *(result[key] for key in RATES), *result["fpr95_ci"], *result["auroc_ci"]))

    rows: list[list[str | Number]] = [
        [study.title, cell.objective, detector, name, study.ood_sets[name], *numbers(cell.r, seed, result)]
        for study in studies
        for cell in study.cells
        for (detector, name), rates in cell.rates.items()
        for seed, result in rates.results.items()
    ]
    columns = ["study", "objective", "detector", "ood_set", "ood_type", "r", "seed", *RATES]
    return Table("results", "Every result", [*columns, "fpr95_low", "fpr95_high", "auroc_low", "auroc_high"], rows)


def _facts(study: Study) -> Table:
    records = [run.record for run in study.runs]
    record, data = records[0], records[0]["data"]
    half = study.runs[0].evaluation["half"]
    trained = grouped(study.cells, lambda cell: _pairs({k: cell.runs[0].record["settings"].get(k) for k in SETTINGS}))
    for_some = {
        how: f" ({listing(dict.fromkeys(cell.objective for cell in cells), 9)})" for how, cells in trained.items()
    }
    ruled_out = (f"{name}: {why}" for run in study.runs for name, why in run.evaluation["ruled_out"].items())
    facts = {
        "data": data["variant"],
        "the paper's data": "yes" if all(run.evaluation["as_in_paper"] for run in study.runs) else "no",
        "classes": listing(data["classes"], 30),
        "environments": listing(data["envs"], 30),
        "median image size": " × ".join(map(str, data["native_size"])),
        "protocol": record["settings"]["protocol"],
        "evaluated on": "all test images" if half == "all" else f"the {half} half",
        "network": without_paths(str(record["network"]["arch"])),
        "training": "elsewhere" if record["audit"] else "; ".join(how + for_some[how] for how in trained),
        "detectors": ", ".join(study.detectors),
        "ruled out": _distinct(map(without_paths, ruled_out)),
        "device": _distinct(", ".join(each["execution"].values()) for each in records),
        "versions": _distinct(_pairs(each["versions"]) for each in records),
        "fingerprints": _pairs({"data": data["origin"], "recipe": record["recipe"]}),
    }
    return Table("setting", "The setting", ["what", "value"], [[key, value] for key, value in facts.items() if value])


def _ood_sets(study: Study) -> Table:
    rows: dict[str, list[str | Number]] = {}
    for (_, name), rates in (item for cell in study.cells for item in cell.rates.items()):
        seed, result = next(iter(rates.results.items()))
        ood = rates.runs[seed].evaluation["ood"][result["ood_set"]]
        size = " × ".join(map(str, ood["native_size"]))
        rows[name] = [name, TYPE_NAMES[ood["type"]], ood["set"], size, plain(result["n_ood"], ",")]
    columns = ["OOD set", "type", "fingerprint", "median size", "images"]
    return Table("ood-sets", "The OOD sets", columns, [rows[name] for name in study.ood_sets])


def _runs(study: Study) -> Table:
    def row(cell: Cell) -> list[str | Number]:
        first = cell.runs[0].record["data"]
        trained_on = sum(map(sum, first["train_counts"])) if first["train_counts"] else None
        seeds = listing(map(seed_of, cell.runs), 10)
        return [cell.objective, seeds, plain(cell.r), plain(first["realised_r"], ".3f"), plain(trained_on, ",")]

    columns = ["objective", "seeds", "r", "realised r", "training images"]
    note = "The last two columns are those of the first seed." * (len(study.runs) > len(study.cells))
    return Table("runs", "The runs", columns, [row(cell) for cell in study.cells], note)


def _pairs(values: dict[str, object] | dict[str, str]) -> str:
    return ", ".join(f"{key.replace('_', ' ')} {value}" for key, value in values.items() if value is not None)


def _distinct(texts: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(texts))
