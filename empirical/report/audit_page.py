"""Write an audit's page. Its pictures lie in a folder beside it, so that the page alone shows no private image."""

import base64
import hashlib
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

import pandas as pd
from PIL import Image

from empirical.analysis.audit_findings import AuditFindings
from empirical.report import audit_words
from empirical.report.audit_pictures import classless_galleries, environment_galleries
from empirical.report.formats import frame_as_csv, template, write_text
from empirical.tasks.task import TaskData
from theory.support.files import atomic

PICTURES = "pictures"


def write_audit_page(
    findings: AuditFindings,
    task: TaskData,
    notes: Sequence[str],
    next_step: audit_words.NextStep,
    folder: Path,
    embed_pictures: bool,
) -> Path:
    run, stale = findings.run, set(folder.glob(f"{PICTURES}/audit-*.jpg"))

    def address(picture: Image.Image) -> str:
        picture.save(content := BytesIO(), "JPEG", quality=85)
        if embed_pictures:
            return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
        name = f"{PICTURES}/audit-{hashlib.sha256(content.getvalue()).hexdigest()[:16]}.jpg"
        with atomic(folder / name) as partial:
            partial.write_bytes(content.getvalue())
        stale.discard(folder / name)
        return name

    page = template("audit.html").render(
        run=run,
        model=audit_words.model_name(run),
        headline=audit_words.headline(findings),
        verdict=findings.verdict,
        on_verdict=audit_words.on_verdict(findings),
        on_accuracy=audit_words.on_accuracy(findings),
        on_detectors=audit_words.on_detectors(findings),
        environments=environment_galleries(run, task),
        classless=classless_galleries(run, task),
        groups=audit_words.groups_table(findings),
        detectors=audit_words.detectors_table(findings),
        next_step=next_step,
        notes=notes,
        embedded=embed_pictures,
        address=address,
    )
    path = write_text(folder / "audit.html", page)
    for file in stale:
        file.unlink()
    return path


def write_environments(task: TaskData, folder: Path) -> Path:
    """A row for each ID image that was used. An environment that is not known is left empty."""
    classes, envs = pd.Index(task.classes), pd.Index([*task.envs, ""])
    frames = [
        pd.DataFrame({"path": each.images.names(), "env": envs[each.env], "label": classes[each.y], "split": split})
        for split, each in (("train", task.train), ("val", task.val), ("test", task.test))
        if each
    ]
    return write_text(folder / "environments.csv", frame_as_csv(pd.concat(frames)))
