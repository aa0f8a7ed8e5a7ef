"""The one command that is most worth running after an audit."""

import csv
import io
import shlex
from pathlib import Path
from typing import Any

from empirical.analysis.audit_findings import AuditFindings
from empirical.analysis.calibration import has_threshold
from empirical.auditing.scope import OUT, Scope
from empirical.guarding.obstacles import obstacle
from empirical.in_memory import InMemory
from empirical.models.loader import WholeLoader, loader_for
from empirical.report.audit_words import NextStep
from empirical.settings import DECLARED, Settings, option
from empirical.store.run import Run
from empirical.tasks.task import TaskData

MORE_IMAGES = 4  # times as many
MORE_DETECTORS = ("presence", "contrast", "knn@k=1", "mahalanobis")


def next_step(scope: Scope, findings: AuditFindings, task: TaskData, out: Path) -> NextStep:
    run, answer, settings = findings.run, findings.verdict.answer, scope.settings
    report = NextStep("Write the full report, with every figure and its interval.", _command("report", _path(run.path)))
    if isinstance(settings.arch, InMemory):  # no command can name it
        return report
    best = findings.recommended if has_threshold(run) else None
    mendable = answer == "relies" and bool(task.train) and _can_get_new_head(run)
    if best and not obstacle(run, best, run.needs(best)):
        return _as_guard(run, best, out, mendable)
    if mendable:
        return _with_new_head(scope, task, out)
    if answer == "cannot_tell" and scope.is_sampled:
        return _with_more_images(scope, out)
    image = task.test.images.originals.name(task.test.images.rows[0])
    if best and Path(image).is_file():
        reason = f"Have {best} accept or reject new images. Name a folder of them in place of this test image."
        return NextStep(reason, _command("empirical", "detect", _path(run.path), image, "--detectors", best))
    if scope.is_sampled:
        return _with_more_images(scope, out)
    untried = tuple(name for name in MORE_DETECTORS if name not in settings.detectors)
    if run.ood and untried and not findings.recommended:
        return NextStep("Try more detectors.", _again(scope, out, detectors=settings.detectors + untried))
    return report


def _as_guard(run: Run, detector: str, out: Path, mendable: bool) -> NextStep:
    reason = f"Export the model with {detector} as a guard that can be shipped."
    if mendable:
        reason += " The guard keeps the short-cut: to weaken that first, audit again with --probe --objective reweight."
    options = "--detector", detector, "--out", _path(out / "guards" / run.path.name)
    return NextStep(reason, _command("empirical", "export", _path(run.path), *options))


def _can_get_new_head(run: Run) -> bool:
    """Not if it cannot be trained, or has just been given one."""
    is_fixed = isinstance(loader_for(run.settings.arch), WholeLoader)
    return not is_fixed and bool(run.test.outputs.features.size) and run.settings.objective == Settings.objective


def _with_new_head(scope: Scope, task: TaskData, out: Path) -> NextStep:
    """The classes keep their order, so that the discovery is reused. Those that the data lacks cannot be trained."""
    classes = [name for name, count in zip(task.classes, task.train_counts.sum(axis=1), strict=True) if count]
    changes: dict[str, Any] = {"classes": None if classes == sorted(classes) else classes, "logits": None}
    changes |= {"probe": scope.names_model or None, "objective": "reweight"}
    reason = "Train a new last layer in which every group weighs the same, and audit that."
    return NextStep(reason, _again(scope, out, **changes))


def _with_more_images(scope: Scope, out: Path) -> NextStep:
    assert scope.listed and scope.settings.sample
    sample = min(MORE_IMAGES * scope.settings.sample, scope.listed)
    return NextStep(f"Audit {sample:,} images, for a firmer answer.", _again(scope, out, sample=sample))


def _again(scope: Scope, out: Path, **changes: Any) -> str:
    given: dict[str, Any] = scope.given | changes | {"out": None if out == Path(OUT) else out}
    data, model = given.pop("dataset"), given.pop("arch", None)
    return _command("audit", _path(data), *(["--model", str(model)] if model else []), *_options(given))


def _command(*words: str) -> str:
    return shlex.join(["spood", *words])


def _path(path: str | Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)


def _options(values: dict[str, Any]) -> list[str]:
    """Settings as they are typed.

    >>> _options({"classes": ("a, b", "c"), "fast": False, "spurious_ood": ("x", "y"), "nonspurious_ood": ()})
    ['--classes', '"a, b",c', '--no-fast', '--spurious-ood', 'x', '--spurious-ood', 'y', '--nonspurious-ood', 'none']
    """
    words = []
    for name, value in values.items():
        if isinstance(value, bool):
            words.append(option(name if value else f"no_{name}"))
        elif not isinstance(value, tuple | list):
            words += [] if value is None else [option(name), str(value)]
        elif not value:
            words += [option(name), "none"] if DECLARED[name].may_be_empty else []
        elif DECLARED[name].repeated:
            words += [word for each in value for word in (option(name), str(each))]
        else:
            csv.writer(line := io.StringIO(), lineterminator="").writerow(value)
            words += [option(name), line.getvalue()]
    return words
