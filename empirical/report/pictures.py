"""The spurious inputs that a detector accepts most confidently. The only part of a report that needs the data."""

import numpy as np
from matplotlib.figure import Figure
from scipy import special

from empirical.report.answers import reference_detector
from empirical.report.content import Plot, Section
from empirical.report.drawing import WIDTH, short
from empirical.report.tables import Study, seed_of
from empirical.runs.folder import Run
from empirical.settings import Settings
from theory.errors import InputError
from theory.metrics import threshold

COLUMNS, ROWS = 10, 2


def pictures(study: Study, private_too: bool) -> Section:
    detector, ood_set = reference_detector(study.focus), next(iter(study.sets_of("spurious")), "")
    if not (rates := study.focus.rates.get((detector, ood_set))):
        return Section("", [])
    seed, run = next(iter(rates.runs.items()))
    subject = f"{ood_set} by {detector}" + f" ({study.focus.label}, seed {seed_of(run)})" * (len(study.runs) > 1)
    item: str | Plot = "These images may be private or restricted, so they are left out. Add --pictures to show them."
    if private_too or run.record["data"]["public"]:
        item = _sheet(run, rates.results[seed]["detector"], rates.results[seed]["ood_set"], subject)
    return Section("Spurious inputs accepted most confidently", [item])


def _sheet(run: Run, detector: str, ood_set: str, subject: str) -> str | Plot:
    images, test = run.evaluation["ood"][ood_set]["set"], run.evaluation["test"]
    scores, outputs = run.scores(detector, images).astype(np.float64), run.outputs(images)
    ranked = np.argsort(-scores, kind="stable")
    ranked = ranked[scores[ranked] >= threshold(run.scores(detector, test), run.outputs(test).weight)]
    top = ranked[np.sort(np.unique(outputs.source[ranked], return_index=True)[1])][: COLUMNS * ROWS]
    if not len(top):
        return f"None is accepted from {subject}."
    pixels = _pixels(run, ood_set, top)
    if pixels is None:
        return "There are no pictures: the images have moved or changed since the run."
    logits = outputs.logits[top].astype(np.float64)
    rows = -(-len(top) // COLUMNS)

    def draw(figure: Figure) -> None:
        for index, (image, row) in enumerate(zip(pixels, logits, strict=True)):
            axes = figure.add_subplot(rows, COLUMNS, index + 1)
            axes.imshow(image if image.dtype == np.uint8 else (image - image.min()) / (np.ptp(image) or 1))
            label = short(run.record["data"]["classes"][row.argmax()], 12)
            axes.set_title(f"as {label}\n{special.softmax(row).max():.2%}", loc="center", fontsize=8.5)
            axes.set_axis_off()

    caption = f"The highest-scoring images of {subject}, each with the class predicted and its probability."
    return Plot("accepted-pictures", caption, (WIDTH, 1.45 * rows), draw)


def _pixels(run: Run, ood_set: str, rows: np.ndarray) -> np.ndarray | None:
    """The images, if the data still gives the very set that was scored."""
    from empirical.tasks import load_task

    ood = run.evaluation["ood"][ood_set]
    asked = {"half": run.evaluation["half"], "spurious_ood": [ood["spec"]], "nonspurious_ood": [], "detectors": []}
    try:
        task = load_task(Settings.from_dict(run.record["settings"] | asked | {"objective": "erm"}))
        same = [each.data for each in task.ood.values() if each.data.fingerprint == ood["set"]]
        return np.asarray(same[0].images.pixels()[rows]) if same else None
    except (InputError, OSError):
        return None
