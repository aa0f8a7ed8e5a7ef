"""Checking that a task still gives the image sets of a finished run."""

import warnings
from dataclasses import replace

from empirical.data.image_sets import ImageSet
from empirical.store.run import Run, StoredSet
from empirical.tasks.task import TaskData
from theory.support.errors import InputError

AGAIN = "repeat the command that made it, with all the --detectors that you want"


def with_stored_sets(task: TaskData, run: Run) -> TaskData:
    """Release 0.1.0 had other weights for tiny groups, and no sources but copies. Its runs keep both."""
    if task.training_fingerprint == run.data.fingerprint and _same_scored_sets(task, run):
        return task
    if "code" in run.record:
        raise InputError(f"The data has changed since {run.path} was made. Restore it, or make the run anew.")
    ood = {
        name: replace(each, data=_labelled(each.data, then), control=_labelled(each.control, then.control))
        for name, each in task.ood.items()
        if (then := run.ood.get(name))
    }
    val = _labelled(task.val, run.val) if task.val and run.val else task.val
    task = replace(task, val=val, test=_labelled(task.test, run.test), ood=ood)
    same_val = (val and val.fingerprint) == (run.val and run.val.fingerprint)  # and so the training images too
    if not (same_val and task.origin == run.data.origin and _same_scored_sets(task, run)):
        raise InputError(
            f"{run.path} was made by spood 0.1.0, and its splits cannot be made again: either the data has changed, or "
            f"it has near-duplicates or patients, which spood now keeps in one split. To add detectors, {AGAIN}. That "
            "makes a new run, and leaves this one as it is."
        )
    kept = "keeps the sources and weights that spood 0.1.0 gave its images"
    warnings.warn(f"{run.path} {kept}. For today's, {AGAIN}.", stacklevel=2)
    return task


def _same_scored_sets(task: TaskData, run: Run) -> bool:
    same_ood = {ood.data.fingerprint for ood in task.ood.values()} == {ood.fingerprint for ood in run.ood.values()}
    return same_ood and task.test.fingerprint == run.test.fingerprint


def _labelled(images: ImageSet, stored: StoredSet) -> ImageSet:
    """Its fingerprint is then the stored one if its images, classes and environments are unchanged."""
    return replace(images, weight=stored.outputs.weight, source=stored.outputs.source)
