"""What was run, on what. Paths and file names are left out, so that a report can be passed on."""

from collections.abc import Iterable, Mapping

import numpy as np

from empirical.analysis.studies import TYPE_NAMES, Study, grouped, hyperparameters, without_paths
from empirical.report.content import Number, ReportTable, Section, plain
from theory.support.errors import listing


def provenance(study: Study) -> Section:
    return Section("What was run", [_facts(study), *([_ood_sets(study)] if study.ood_sets else []), _runs(study)])


def _facts(study: Study) -> ReportTable:
    runs, first = study.runs, study.runs[0]
    trained = grouped(study.networks.itertuples(), lambda row: _pairs(hyperparameters(row.run)))
    objectives = {how: listing(dict.fromkeys(row.objective for row in rows), 9) for how, rows in trained.items()}
    facts = {
        "data": first.data.variant,
        "the paper's data": "yes" if all(run.as_in_paper for run in runs) else "no",
        "classes": listing(first.data.classes, 30),
        "environments": listing(first.data.envs, 30),
        "median image size": " × ".join(map(str, first.data.native_size)),
        "protocol": first.settings.protocol,
        "evaluated on": "all test images" if first.settings.half == "all" else f"the {first.settings.half} half",
        "network": without_paths(first.network.arch),
        "training": "elsewhere" if first.audit else "; ".join(f"{how} ({names})" for how, names in objectives.items()),
        "detectors": ", ".join(study.detectors),
        "ruled out": _distinct(without_paths(f"{name}: {why}") for run in runs for name, why in run.ruled_out.items()),
        "device": _distinct(", ".join(run.record["execution"].values()) for run in runs),
        "versions": _distinct(_pairs(run.record["versions"]) for run in runs),
        "fingerprints": _pairs({"data": first.data.origin, "recipe": first.recipe}),
    }
    return ReportTable("setting", "The setting", ["what", "value"], [fact for fact in facts.items() if fact[1]])


def _ood_sets(study: Study) -> ReportTable:
    rows: dict[str, list[str | Number]] = {}
    for row in study.results.drop_duplicates("ood_set").itertuples():
        ood = row.comparison.ood
        size = " × ".join(map(str, ood.native_size))
        rows[row.ood_set] = [row.ood_set, TYPE_NAMES[ood.type], ood.fingerprint, size, plain(int(row.n_ood), ",")]
    columns = ["OOD set", "type", "fingerprint", "median size", "images"]
    return ReportTable("ood-sets", "The OOD sets", columns, [rows[name] for name in study.ood_sets])


def _runs(study: Study) -> ReportTable:
    rows = []
    for same in grouped(study.networks.itertuples(), lambda row: row.condition).values():
        data, seeds = same[0].run.data, listing((row.seed for row in same), 10)
        trained_on = int(np.sum(data.train_counts)) + data.train_without_env if data.train_counts else None
        rows.append([same[0].objective, seeds, plain(data.r), plain(data.realised_r, ".3f"), plain(trained_on, ",")])
    note = "The last two columns are those of the first seed." if study.several_seeds else ""
    return ReportTable("runs", "The runs", ["objective", "seeds", "r", "realised r", "training images"], rows, note)


def _pairs(values: Mapping[str, object]) -> str:
    return ", ".join(f"{key.replace('_', ' ')} {value}" for key, value in values.items())


def _distinct(texts: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(texts))
