"""From settings to a task: the steps that are the same for every data set."""

import importlib
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType

import numpy as np

from empirical.data.control import control
from empirical.data.decoding import Resized, decode, describe_broken
from empirical.data.groups import balanced_weights, count_groups, realised_r
from empirical.data.image_sets import UNKNOWN, ImageSet
from empirical.data.originals import FILES
from empirical.data.preprocessing import Resizer, check_told, input_side, override, resizer
from empirical.data.sampling import sample
from empirical.names import TASKS
from empirical.settings import Settings
from empirical.tasks import ood
from empirical.tasks.draft import Draft, Part
from empirical.tasks.task import OODSet, TaskData
from theory.support.errors import InputError, listing

RELEASED_OOD_SIZE = 2000
OTHER_SETS = " To use other OOD sets, name them with --spurious-ood and --nonspurious-ood."
TASK_OPTIONS = ("r", "variant", "id_digits", "ood_digits", "holdout_class")  # each task lists those that it takes


def load_task(settings: Settings, *, audit: bool = False) -> TaskData:
    """Describe every set of a run, and refuse all that can be found wrong without decoding.

    `audit` says that the network was trained elsewhere, so that its classes and preprocessing must be given.
    """
    if audit:
        check_told(settings)
    return finish_task(load_draft(settings, as_listed=audit), settings)


def load_draft(settings: Settings, as_listed: bool) -> Draft:
    """`as_listed` takes a manifest's splits as they are: none is required but test, and none is held out."""
    module = task_module(settings.dataset)
    for option in TASK_OPTIONS:
        if option not in module.OPTIONS and getattr(settings, option) not in (None, ()):
            raise InputError(f"--{option.replace('_', '-')} does not apply to {settings.dataset}. Leave it out.")
    if settings.r is not None and not module.R_RANGE[0] <= settings.r <= module.R_RANGE[1]:
        least, most = module.R_RANGE
        raise InputError(f"r must lie between {least} and {most} for {settings.dataset}, not {settings.r:g}.")
    if settings.dataset in TASKS and (lines := missing_data(settings)):
        for_ood = lines != missing_data(replace(settings, spurious_ood=(), nonspurious_ood=()))
        raise InputError(" ".join(lines) + (OTHER_SETS if for_ood else ""))
    draft = module.load(settings, as_listed)
    return _order_classes(draft, settings.classes) if settings.dataset in TASKS else draft


def missing_data(settings: Settings) -> list[str]:
    """One line for each thing that a run needs and that is not on disk, with how to get it."""
    try:
        module = task_module(settings.dataset)
        own, defaults = module.ood_sets(settings)
        asked = ood.requests(settings, own, defaults)
        sources = module.needs(settings, [request.spec for request in asked])
    except InputError as error:
        return [str(error)]
    lines = [source.advice(settings.data_dir) for source in sources if not source.find(settings.data_dir)]
    return lines + [line for request in asked if (line := ood.missing(request, own, settings.data_dir))]


def task_module(dataset: str) -> ModuleType:
    """A task's file. It defines `OPTIONS` (with `R_RANGE` if r is one), `ood_sets`, `needs` and `load`."""
    if dataset in TASKS:
        return importlib.import_module(TASKS[dataset].partition(":")[0])
    if not Path(dataset).expanduser().is_file():
        raise InputError(f"Unknown dataset {dataset!r}. Choose from: {', '.join(TASKS)}, or give a manifest's path.")
    return importlib.import_module("empirical.tasks.manifest")


def _order_classes(draft: Draft, classes: tuple[str, ...] | None) -> Draft:
    if classes is None or (names := tuple(map(str, classes))) == draft.classes:
        return draft
    if sorted(names) != sorted(draft.classes):
        raise InputError(f"--classes must put {listing(draft.classes, 10)} in order, not {listing(names, 10)}.")
    moved = np.array([*map(names.index, draft.classes), UNKNOWN])  # UNKNOWN indexes the last entry

    def relabel(part: Part) -> Part:
        return replace(part, y=moved[part.y])

    return replace(
        draft,
        classes=names,
        favours=tuple(moved[list(draft.favours)].tolist()),
        train=draft.train and relabel(draft.train),
        val=draft.val and relabel(draft.val),
        test=relabel(draft.test),
        swaps={name: relabel(part) for name, part in draft.swaps.items()},
    )


@dataclass(frozen=True)
class _Finisher:
    settings: Settings
    resizer: Resizer

    def __call__(self, what: str, part: Part, half: str = "all", balance: bool = False) -> ImageSet:
        part = self._without_broken(part.half(half))
        if not len(part):
            raise InputError(f"The {what} set has no images{'' if half == 'all' else f' in its {half} half'}.")
        weight = balanced_weights(part.y, part.env) if balance else np.ones(len(part))
        images = Resized(part.originals, part.rows, self.resizer)
        if not images.sizes().all():
            images.pixels()  # a header is broken: refuse that file now, along with those that only decoding reveals
        return ImageSet(images=images, y=part.y.copy(), env=part.env.copy(), weight=weight, source=part.source.copy())

    def _without_broken(self, part: Part) -> Part:
        if not self.settings.skip_broken or part.originals.draw:
            return part
        broken = decode(part.originals, self.resizer)[1][part.rows]
        if names := describe_broken(part.originals, part.rows[broken]):
            warnings.warn(f"Left out {len(names)} broken image(s): {listing(names)}.", stacklevel=2)
        return part[~broken]


def finish_task(draft: Draft, settings: Settings) -> TaskData:
    preprocessing = override(draft.preprocessing, settings)
    asked = ood.gather(draft, settings)
    finish = _Finisher(settings, resizer(preprocessing, draft.test.originals.sizes[0]))
    finish_ood = (
        _Finisher(settings, resizer(replace(preprocessing, resize=draft.ood_resize))) if draft.ood_resize else finish
    )
    half, controlled = settings.half, settings.protocol == "controlled"

    train = None if draft.train is None else finish("training", draft.train)
    val = None if draft.val is None else finish("validation", draft.val, balance=controlled)
    test = finish("test", draft.test, half, balance=controlled)
    swaps = {name: finish(f"swapped {name}", part, half) for name, part in draft.swaps.items()}
    _warn_of_empty_groups(draft, {"train": train, "val": val, "test": swaps.get("id", test)})

    sets = {}
    for name, (request, part) in asked.items():
        if request.folder:
            _refuse_id_images(name, part, draft)
        if not controlled:
            part = part[sample(len(part), RELEASED_OOD_SIZE, "released")]
        data = finish_ood(f"OOD {name!r}", part, half)
        matched = control(test, data.images.sizes(), finish_ood.resizer)
        sets[name] = OODSet(type=request.type, spec=request.spec, data=data, control=matched)

    return TaskData(
        name=draft.name,
        variant=draft.variant,
        as_in_paper=draft.as_in_paper and input_side(preprocessing) == input_side(draft.preprocessing),
        origin=draft.origin,
        public=draft.public and all(request.spec in draft.own_ood for request, _ in asked.values()),
        classes=draft.classes,
        envs=draft.envs,
        favours=draft.favours,
        r=draft.r,
        realised_r=None if train is None else realised_r(train.y, train.env, draft.favours),
        preprocessing=preprocessing,
        pretrained=draft.pretrained,
        train=train,
        val=val,
        test=test,
        ood=sets,
        swaps={name: test if swap.fingerprint == test.fingerprint else swap for name, swap in swaps.items()},
    )


def _refuse_id_images(name: str, part: Part, draft: Draft) -> None:
    if draft.test.originals.kind != FILES:
        return
    inside = np.concatenate(
        [split.originals.ids[split.rows] for split in (draft.train, draft.val, draft.test) if split]
    )
    if both := [part.originals.name(row) for row in part.rows[np.isin(part.originals.ids[part.rows], inside)]]:
        raise InputError(
            f"The OOD set {name!r} holds {len(both)} of the task's ID images: {listing(both)}. Remove them."
        )


def _warn_of_empty_groups(draft: Draft, splits: dict[str, ImageSet | None]) -> None:
    for name, split in splits.items():
        if split is not None:
            empty = np.argwhere(count_groups(split.y, split.env, len(draft.classes), len(draft.envs)) == 0)
            if names := [f"{draft.classes[y]} in {draft.envs[env]}" for y, env in empty]:
                warnings.warn(f"The {name} split has no image of {listing(names)}.", stacklevel=2)
