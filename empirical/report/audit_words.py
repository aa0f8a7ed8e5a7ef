"""An audit's findings in everyday words, for its page and for the terminal."""

from dataclasses import dataclass
from pathlib import Path

from empirical.analysis.accuracy import GroupAccuracy
from empirical.analysis.audit_findings import AuditFindings
from empirical.analysis.findings import MOST_ACCEPTED
from empirical.analysis.fitness import MOST_EMPTIED, MOST_REJECTED, TOO_FEW, UNCONFIRMED, Fitness, Rejection
from empirical.analysis.studies import grouped, without_paths
from empirical.report.content import MISSING, Number, ReportTable, count
from empirical.settings import Settings
from empirical.store.run import Run
from empirical.tasks.ood import EMPTIED
from theory.support.errors import listing

MOST_GROUPS = 24
CONFIRM = (
    "Edited images are easier to stop than real ones, so confirm that on real images of your environments without "
    "any of the classes: add --spurious-ood FOLDER."
)
NOT_CLEARED = (
    "That does not clear it. If you know each image's site, device or style, list the images in a table with the "
    "columns path, label and env, and audit that."
)
ON_A_MODEL = {"relies": "The model takes a short-cut", "no_evidence": "No short-cut found in the model"}
ON_DATA = {"relies": "The data teaches a short-cut", "no_evidence": "No short-cut found in the data"}


@dataclass(frozen=True)
class NextStep:
    reason: str
    command: str


def headline(findings: AuditFindings) -> str:
    """What a plain probe learns is what the data teaches."""
    on_data = not findings.run.audit and findings.run.settings.objective == Settings.objective
    return (ON_DATA if on_data else ON_A_MODEL).get(findings.verdict.answer, "No verdict yet")


def on_verdict(findings: AuditFindings) -> list[str]:
    run, sentence, pull = findings.run, findings.verdict.sentence, findings.verdict.decisive
    if pull:
        return [sentence, f"That happens in {listing([env_name(run, env) for env in pull.envs], 3)}."]
    if findings.verdict.answer == "cannot_tell" and run.settings.discover_envs:
        return [sentence, NOT_CLEARED]
    return [sentence]


def model_name(run: Run) -> str:
    """Without the folders around it."""
    arch = run.network.arch
    return without_paths(Path(arch).name if Path(arch).is_absolute() and "@" not in arch else arch)


def env_name(run: Run, env: str) -> str:
    """One that was found goes by its number and its looks."""
    number, _, looks = env.partition(": ")
    return f"environment {number} ({looks})" if run.settings.discover_envs else env


def set_name(run: Run, ood_set: str) -> str:
    return "emptied images" if run.ood[ood_set].spec == EMPTIED else ood_set


def on_accuracy(findings: AuditFindings) -> list[str]:
    run, worst, usual, unusual = findings.run, findings.worst_group, findings.in_place, findings.out_of_place
    if worst is None or len(run.data.envs) < 2:
        return [f"Accuracy is {run.accuracy:.0%}."]
    sentences = [
        f"The worst group is {worst.label} in {env_name(run, worst.env)}: {worst.accuracy:.0%} right, of "
        f"{count(worst.count, 'image')}."
    ]
    if usual and unusual:
        sentences.append(
            f"Accuracy is {usual.accuracy:.0%} where the environment is usual for the class "
            f"({count(usual.images, 'image')}), and {unusual.accuracy:.0%} where it is usual for another "
            f"({unusual.images:,})."
        )
    return sentences


def on_detectors(findings: AuditFindings) -> list[str]:
    """The first sentence says whether any is fit to ship."""
    run, tested = findings.run, [each for each in findings.detectors if each.accepted]
    if not findings.detectors:
        return ["No detector was tried."]
    if not tested:
        return [
            "No detector could be tested, since that takes images which show none of the classes.",
            "Give a folder of them with --spurious-ood, or say where the objects are with --masks.",
        ]
    best = tested[0]
    if findings.recommended:
        only_emptied = all(each.emptied for each in best.accepted.values() if each.spurious)
        return [
            f"{best.detector} is fit to ship.",
            f"It {_performance(run, best)}.",
            *([CONFIRM] if only_emptied else []),
        ]
    nearest = f"The nearest, {best.detector}, {_performance(run, best)}."
    if best.objection in (TOO_FEW, UNCONFIRMED):
        remedy = CONFIRM if best.objection == UNCONFIRMED else "More test images would settle it."
        return ["No detector is shown to be fit to ship.", nearest, remedy]
    remedy = "Collect images of each class in every environment and train on them, or try other detectors."
    return ["No detector is fit to ship.", nearest, remedy]


def groups_table(findings: AuditFindings) -> ReportTable:
    def row(group: GroupAccuracy) -> list[str | Number]:
        assert group.accuracy is not None and group.accuracy_ci
        low, high = group.accuracy_ci
        right = Number(f"{group.accuracy:.0%}", {}, 0 if group.tiny else 1 - group.accuracy, group is worst)
        images = f"{group.count:,} (too rare in its class to count)" if group.tiny else f"{group.count:,}"
        return [group.label, group.env, right, Number(f"{low:.0%} to {high:.0%}", {}), Number(images, {})]

    worst, shown = findings.worst_group, findings.groups[:MOST_GROUPS]
    if worst and worst not in shown:
        shown[-1] = worst
    note = f"The {len(shown)} least accurate of {len(findings.groups):,} groups." if shown != findings.groups else ""
    columns = ["class", "environment", "right", "95% interval", "test images"]
    return ReportTable("groups", "Accuracy of each class in each environment", columns, list(map(row, shown)), note)


def detectors_table(findings: AuditFindings) -> ReportTable:
    run = findings.run

    def share(value: float, limit: float) -> Number:
        return Number(f"{value:.0%}", {}, value if value > limit else 0)

    def row(each: Fitness) -> list[str | Number]:
        accepted = [
            share(each.accepted[name].share, MOST_ACCEPTED) if name in each.accepted else MISSING for name in run.ood
        ]
        rejected = share(each.rejected.share, MOST_REJECTED) if each.rejected else MISSING
        return [each.detector, f"no: {each.objection}" if each.objection else "yes", *accepted, rejected]

    columns = ["detector", "fit to ship?", *(f"lets through, of\n{set_name(run, name)}" for name in run.ood)]
    threshold = "Each is set to keep 95% of the test images."
    if any(each.promise for each in findings.detectors):
        threshold = (
            "Each is at the threshold that you would deploy. It is set on other images, to keep 95% of each class in "
            "each environment, or as near to that as a rare group's few images allow."
        )
    note = (
        f"{threshold} To be fit, it may let through at most {MOST_ACCEPTED:.0%} of each kind of image without a class "
        f"(of emptied ones, {MOST_EMPTIED:.0%}, unless real ones confirm it), and reject at most {MOST_REJECTED:.0%} "
        "of any group of good ones."
    )
    by_reason = grouped(run.ruled_out, run.ruled_out.__getitem__)
    left_out = [f"Not tried: {', '.join(names)} ({without_paths(why)})." for why, names in by_reason.items()]
    rows = list(map(row, findings.detectors)) if run.ood else []
    return ReportTable(
        "detectors", "Detectors", [*columns, "rejects, of its\nworst group"], rows, " ".join([note, *left_out])
    )


def _performance(run: Run, detector: Fitness) -> str:
    name = max(detector.accepted, key=lambda name: detector.accepted[name].share)
    images = "images with the object removed" if run.ood[name].spec == EMPTIED else name
    words = f"lets through {detector.most_accepted:.0%} of {images}, while keeping {detector.kept:.0%} of good ones"
    if detector.rejected and detector.rejected.share > MOST_REJECTED:
        words += f", and rejects {detector.rejected.share:.0%} of {_group_name(run, detector.rejected)}"
    if not any(each.spurious for each in detector.accepted.values()):
        words += ", but was not tested on your environments without a class"
    return words


def _group_name(run: Run, group: Rejection) -> str:
    return f"{group.label} in {env_name(run, group.env)}" if group.env else "those in another class's usual environment"
