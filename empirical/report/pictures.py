"""The spurious inputs that a detector accepts most confidently. The only part of a report that needs the data."""

import warnings
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure
from scipy import special

from empirical.analysis.figures import Comparison
from empirical.analysis.results import where
from empirical.analysis.studies import Study
from empirical.discovery.steps import load_with_discovery
from empirical.models.from_embeddings import STORED
from empirical.report.content import Plot, Section
from empirical.report.drawing import WIDTH
from empirical.runs.stored_code import Untrusted, found_here, settings_here
from theory.support.errors import InputError
from theory.support.style import short

COLUMNS, MOST_ROWS = 10, 4
PRIVATE = "These images may be private or restricted, so they are left out. Add --pictures to show them."
UNTRUSTED = "There are no pictures: making them would run code that came with the run. Read it, and add --trust-code."
GONE = "There are no pictures: the images have moved or changed since the run."


def pictures(study: Study, private_too: bool) -> Section:
    detector, ood_set = study.reference_detector, next(iter(study.sets_of("spurious")), "")
    if (rows := where(study.focus.results, detector=detector, ood_set=ood_set)).empty:
        return Section("", [])
    which = f" ({study.focus.title}, seed {rows.seed.iloc[0]})" if len(study.runs) > 1 else ""
    item = _sheet(rows.comparison.iloc[0], f"{ood_set}, scored by {detector}{which}", private_too)
    return Section("Spurious inputs accepted most confidently", [item])


def _sheet(comparison: Comparison, subject: str, private_too: bool) -> str | Plot:
    scores, outputs = comparison.ood_scores, comparison.ood.outputs
    ranked = np.argsort(-scores, kind="stable")
    ranked = ranked[scores[ranked] >= comparison.threshold]
    ranked = ranked[np.sort(np.unique(outputs.source[ranked], return_index=True)[1])]
    if not len(ranked):
        return f"No image of {subject}, is accepted."
    by_env = [ranked[outputs.env[ranked] == env] for env in list(dict.fromkeys(outputs.env[ranked]))[:MOST_ROWS]]
    rows = [row[:COLUMNS] for row in (by_env if len(by_env) > 1 else [ranked, ranked[COLUMNS:]]) if len(row)]
    if isinstance(pixels := _pixels(comparison, np.concatenate(rows), private_too), str):
        return pixels
    places = [(down * COLUMNS + across, index) for down, row in enumerate(rows) for across, index in enumerate(row)]

    def draw(figure: Figure) -> None:
        for image, (place, index) in zip(pixels, places, strict=True):
            axes = figure.add_subplot(len(rows), COLUMNS, place + 1)
            axes.imshow(image if image.dtype == np.uint8 else (image - image.min()) / (np.ptp(image) or 1))
            chances = special.softmax(outputs.logits[index].astype(np.float64))
            label = short(comparison.run.data.classes[chances.argmax()], 12)
            axes.set_title(f"as {label}\n{chances.max():.2%}", loc="center", fontsize=8.5)
            axes.set_axis_off()

    caption = f"The highest-scoring images of {subject}, each with the class predicted and its probability."
    if len(by_env) > 1:
        caption += " Each row is one environment."
    return Plot("accepted-pictures", caption, (WIDTH, 1.45 * len(rows)), draw)


def _pixels(comparison: Comparison, rows: np.ndarray, private_too: bool) -> np.ndarray | str:
    """The images if the data still gives the very set that was scored, or else the reason."""
    run, ood = comparison.run, comparison.ood
    if run.network.arch == STORED:
        return "There are no pictures: the run was made from stored embeddings."
    if not (private_too or (run.data.public and not run.settings.transform)):  # a transform is code
        return PRIVATE
    try:
        settings = settings_here(run, ["transform", "dataset"], spurious_ood=(found_here(run, ood.spec),))
        with warnings.catch_warnings(action="ignore"):
            task = load_with_discovery(replace(settings, nonspurious_ood=()), audit=run.audit)
        if not (private_too or task.public):  # this set was added to the run later
            return PRIVATE
        same = [each.data for each in task.ood.values() if each.data.fingerprint == ood.fingerprint]
        return np.asarray(same[0].images.pixels()[rows]) if same else GONE
    except Untrusted:
        return UNTRUSTED
    except (InputError, OSError):
        return GONE
