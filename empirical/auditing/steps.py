"""The steps of an audit, in order."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from empirical.analysis.audit_findings import AuditFindings
from empirical.analysis.studies import without_paths
from empirical.auditing.next_step import next_step
from empirical.auditing.scope import OUT, Scope, scope_of
from empirical.report.audit_page import write_audit_page, write_environments
from empirical.report.audit_words import NextStep, model_name
from empirical.runs.execute import execute
from empirical.runs.plan import plan
from empirical.store.run import Run
from empirical.tasks.task import TaskData
from theory.support.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Audit:
    findings: AuditFindings
    notes: list[str]  # on what was audited: the probe, the sample, the splits
    next_step: NextStep
    page: Path
    environments: Path  # a CSV file with each image's environment

    @property
    def verdict(self) -> str:
        """`relies`, `no_evidence` or `cannot_tell`."""
        return self.findings.verdict.answer

    @property
    def recommended(self) -> str | None:
        """The best detector that is fit to ship, if any is."""
        return self.findings.recommended

    @property
    def run(self) -> Run:
        return self.findings.run

    def to_json(self) -> dict[str, Any]:
        files = {"environments": str(self.environments), "page": str(self.page)}
        return self.findings.to_json() | {"notes": self.notes, "next": asdict(self.next_step)} | files


def audit(
    data: str | Path,
    model: Any = None,
    *,
    out: str | Path = OUT,
    pictures: bool = False,
    **settings: Any,
) -> Audit:
    """Test whether `model` takes a short-cut on `data`, score detectors, and write a page under `out`.

    `model` is what `--model` takes, or a module. Without one, the data is audited through a probe. `pictures`
    puts the pictures inside the page, and not in a folder beside it. `settings` are any of `Settings`.
    """
    out, given = Path(out), {"dataset": data, "arch": model} | settings
    _refuse_writing_into(Path(data).expanduser(), out)
    scope = scope_of({name: value for name, value in given.items() if value is not None})
    job = plan(scope.settings, out / "runs", audit=not scope.settings.probe)
    (run,) = execute([job])
    if isinstance(run, Exception):
        raise run
    assert run

    findings = AuditFindings.of(run)
    notes, step, folder = _notes(scope, job.task, run), next_step(scope, findings, job.task, out), out / job.name
    environments = write_environments(job.task, folder)
    page = write_audit_page(findings, job.task, notes, step, folder, pictures)
    return Audit(findings=findings, notes=notes, next_step=step, page=page, environments=environments)


def _refuse_writing_into(data: Path, out: Path) -> None:
    if data.is_dir() and out.resolve().is_relative_to(data.resolve()):
        raise InputError(f"{out} lies inside {data}, where its pictures would pass for a class. Give another --out.")


def _notes(scope: Scope, task: TaskData, run: Run) -> list[str]:
    notes, used = [], sum(len(images) for images in (task.train, task.val, task.test) if images)
    if not run.audit:
        how = f"on a frozen {model_name(run)} (--objective {without_paths(run.settings.objective)})"
        notes.append(f"The model here is a last layer that spood trained on your images, {how}.")
    if not scope.names_model:
        notes.append("To audit your own, add --model.")
    if scope.is_sampled:
        notes.append(
            f"This is a sample of {used:,} of the {scope.listed:,} images, {len(task.test):,} of them for testing. "
            f"For all, add --sample {scope.listed}."
        )
    else:
        notes.append(f"Of its {used:,} images, {len(task.test):,} were used for testing.")
    if scope.names_model and not scope.has_splits:
        notes.append("The data has no test split. If the model was trained on these images, it looks too good here.")
    return notes
