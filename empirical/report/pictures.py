"""The spurious inputs that a detector accepts most confidently. The only part of a report that needs the data."""

import warnings
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure
from scipy import special

from empirical.analysis.studies import Study
from empirical.report.answers import reference_detector
from empirical.report.content import Plot, Section
from empirical.report.drawing import WIDTH, short
from empirical.store.run import Run
from empirical.tasks import load_task
from theory.metrics import threshold
from theory.support.errors import InputError

COLUMNS, MOST_ROWS = 10, 4
PRIVATE = "These images may be private or restricted, so they are left out. Add --pictures to show them."
GONE = "There are no pictures: the images have moved or changed since the run."


def pictures(study: Study, private_too: bool) -> Section:
    detector, ood_set = reference_detector(study.focus), next(iter(study.sets_of("spurious")), "")
    if not (rates := study.focus.rates.get((detector, ood_set))):
        return Section("", [])
    seed, run = next(iter(rates.runs.items()))
    which = f" ({study.focus.label}, seed {seed})" * (len(study.runs) > 1)
    subject = f"{ood_set}, scored by {detector}{which}"
    result = rates.results[seed]
    item = _sheet(run, result["detector"], result["ood_set"], subject, private_too)
    return Section("Spurious inputs accepted most confidently", [item])


def _sheet(run: Run, detector: str, ood_set: str, subject: str, private_too: bool) -> str | Plot:
    images, test = run.evaluation["ood"][ood_set]["set"], run.evaluation["test"]
    scores, outputs = run.scores(detector, images).astype(np.float64), run.outputs(images)
    ranked = np.argsort(-scores, kind="stable")
    ranked = ranked[scores[ranked] >= threshold(run.scores(detector, test), run.outputs(test).weight)]
    ranked = ranked[np.sort(np.unique(outputs.source[ranked], return_index=True)[1])]
    if not len(ranked):
        return f"No image of {subject}, is accepted."
    by_env = [ranked[outputs.env[ranked] == env] for env in list(dict.fromkeys(outputs.env[ranked]))[:MOST_ROWS]]
    rows = [row[:COLUMNS] for row in (by_env if len(by_env) > 1 else [ranked, ranked[COLUMNS:]]) if len(row)]
    if isinstance(pixels := _pixels(run, ood_set, np.concatenate(rows), private_too), str):
        return pixels
    places = [(down * COLUMNS + across, index) for down, row in enumerate(rows) for across, index in enumerate(row)]

    def draw(figure: Figure) -> None:
        for image, (place, index) in zip(pixels, places, strict=True):
            axes = figure.add_subplot(len(rows), COLUMNS, place + 1)
            axes.imshow(image if image.dtype == np.uint8 else (image - image.min()) / (np.ptp(image) or 1))
            chances = special.softmax(outputs.logits[index].astype(np.float64))
            label = short(run.record["data"]["classes"][chances.argmax()], 12)
            axes.set_title(f"as {label}\n{chances.max():.2%}", loc="center", fontsize=8.5)
            axes.set_axis_off()

    caption = f"The highest-scoring images of {subject}, each with the class predicted and its probability."
    caption += " Each row is one environment." * (len(by_env) > 1)
    return Plot("accepted-pictures", caption, (WIDTH, 1.45 * len(rows)), draw)


def _pixels(run: Run, ood_set: str, rows: np.ndarray, private_too: bool) -> np.ndarray | str:
    """The images if the data still gives the very set that was scored, or else the reason."""
    settings, ood = run.record["settings"], run.evaluation["ood"][ood_set]
    if not (private_too or (run.record["data"]["public"] and not settings["transform"])):  # a transform is code
        return PRIVATE
    try:
        with warnings.catch_warnings(action="ignore"):
            task = load_task(
                replace(run.settings, spurious_ood=(ood["spec"],), nonspurious_ood=()), audit=run.record["audit"]
            )
        if not (private_too or task.public):  # this set was added to the run later
            return PRIVATE
        same = [each.data for each in task.ood.values() if each.data.fingerprint == ood["set"]]
        return np.asarray(same[0].images.pixels()[rows]) if same else GONE
    except (InputError, OSError):
        return GONE
