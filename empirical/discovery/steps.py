"""What `--discover-envs` and `--spurious-ood emptied` do to a task."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from empirical.data.control import control
from empirical.data.groups import balanced_weights, favoured_classes, realised_r
from empirical.data.image_sets import UNKNOWN, ImageSet
from empirical.data.resolution import resolution
from empirical.discovery.edited import Editor
from empirical.discovery.objects import Regions
from empirical.discovery.survey import Discovery, discover
from empirical.settings import Settings
from empirical.tasks import load_task
from empirical.tasks.ood import EMPTIED
from empirical.tasks.regions import masks_in
from empirical.tasks.task import OODSet, TaskData
from theory.support.errors import InputError

PASTED = "pasted"  # its name among a task's swaps
ADVICE = "Say where the objects are with --masks, or give a folder of spurious OOD images."


def load_with_discovery(settings: Settings, *, audit: bool = False) -> TaskData:
    return with_discovery(load_task(settings, audit=audit), settings)


def with_discovery(task: TaskData, settings: Settings) -> TaskData:
    """The task with found environments and emptied images, as far as the settings ask for them."""
    empties = EMPTIED in (settings.spurious_ood or ())
    if not (settings.discover_envs or empties):
        return task
    if empties and EMPTIED in task.ood:
        raise InputError(f"Another OOD set is also called {EMPTIED!r}. Rename its folder.")
    discovery = discover(task.train or task.test, _given_regions(task, settings), settings.device)
    if settings.discover_envs:
        task = _with_found_environments(task, settings, discovery)
    editor = None
    if discovery.separable:
        editor = Editor(task.test, discovery.survey(task.test.images).scores, task.preprocessing)
    if editor is None or not len(editor.rows):
        if empties:
            warnings.warn(f"No object can be separated in these images, so none is emptied. {ADVICE}", stacklevel=2)
        return task
    ood = {EMPTIED: _emptied(task, editor)} if empties else {}
    return replace(task, ood=ood | task.ood, swaps=task.swaps | {PASTED: editor.pasted()})


def _given_regions(task: TaskData, settings: Settings) -> Regions:
    if not settings.masks:
        return task.regions()
    names = [name for each in (task.train, task.val, task.test) if each for name in each.images.names()]
    return task.regions() | masks_in(Path(settings.masks).expanduser().resolve(), names)


def _with_found_environments(task: TaskData, settings: Settings, discovery: Discovery) -> TaskData:
    def relabelled(images: ImageSet, balance: bool = False) -> ImageSet:
        env = discovery.survey(images.images).env
        weight = balanced_weights(images.y, env) if balance else np.ones(len(images))
        return replace(images, env=env, weight=weight)

    controlled = settings.protocol == "controlled"
    train, val = task.train and relabelled(task.train), task.val and relabelled(task.val, controlled)
    test = relabelled(task.test, controlled)

    def relabelled_ood(ood: OODSet) -> OODSet:
        unknown = replace(ood.data, env=np.full(len(ood.data), UNKNOWN))
        data, resizer = relabelled(ood.data) if ood.type == "spurious" else unknown, ood.data.images.resizer
        reduced = ood.reduced and control(data, test.images.sizes(), resizer)
        return replace(ood, data=data, control=control(test, data.images.sizes(), resizer), reduced=reduced)

    envs = tuple(f"{number}: {words}" for number, words in enumerate(discovery.descriptions, 1))
    fitted_on = train or test
    favours = favoured_classes(fitted_on.y, fitted_on.env, len(task.classes), len(envs))
    return replace(
        task,
        envs=envs,
        favours=favours,
        realised_r=realised_r(train.y, train.env, favours) if train else None,
        as_in_paper=False,
        train=train,
        val=val,
        test=test,
        ood={name: relabelled_ood(ood) for name, ood in task.ood.items()},
        swaps={},  # they show each source in each of the task's own environments, which no longer count
    )


def _emptied(task: TaskData, editor: Editor) -> OODSet:
    emptied = editor.emptied()
    seen = resolution(emptied.images.sizes(), task.test.images.sizes(), task.preprocessing)
    return OODSet(type="spurious", spec=EMPTIED, data=emptied, control=editor.patched(), resolution=seen, reduced=None)
