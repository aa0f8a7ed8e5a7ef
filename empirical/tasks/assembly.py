"""From a task's splits to the sets of a run: the steps that are the same for every data set."""

import warnings
from dataclasses import fields, replace

import numpy as np

from empirical.data.control import control
from empirical.data.decoding import decode, describe_broken, sample_digest
from empirical.data.depth import COLOUR, FULL, Depth, white_for
from empirical.data.duplicates import find_duplicates
from empirical.data.groups import balanced_weights, count_groups, realised_r
from empirical.data.image_sets import UNKNOWN, Images, ImageSet
from empirical.data.preprocessing import Resizer, as_asked, input_side, override, resizer
from empirical.data.resolution import resolution
from empirical.data.sampling import sample
from empirical.settings import Settings
from empirical.tasks.base import Task
from empirical.tasks.examples import given_classes
from empirical.tasks.ood import Request, gather
from empirical.tasks.splits import Selection, Splits
from empirical.tasks.task import Description, OODSet, TaskData
from theory.support.errors import InputError, listing

RELEASED_OOD_SIZE = 2000


def assemble(task: Task, splits: Splits, asked: list[Request], as_listed: bool) -> TaskData:
    settings = task.settings
    half, controlled = settings.half, settings.protocol == "controlled"
    classes = given_classes(settings) or splits.classes
    if sorted(classes) != sorted(splits.classes):
        raise InputError(f"--classes must put {listing(splits.classes, 10)} in order, not {listing(classes, 10)}.")
    place = {name: index for index, name in enumerate(classes)}
    new_label = np.array([*map(place.get, splits.classes), UNKNOWN])  # UNKNOWN indexes the last entry
    splits = replace(splits, classes=classes, favours=tuple(new_label[list(splits.favours)].tolist()))
    inside = [chosen for chosen in (splits.train, splits.val, splits.test) if chosen]
    depth = _depth(inside, settings)
    preprocessing = override(task.preprocessing, settings, depth)
    if not as_listed:
        preprocessing = as_asked(preprocessing, settings, by_default=task.augmented)
    usual = resizer(preprocessing, splits.test.originals.sizes[0])

    def image_set(what: str, chosen: Selection, half: str, balance: bool = False, resize: Resizer = usual) -> ImageSet:
        peak = chosen.originals.deep(chosen.rows)[:, 1].max(initial=0)
        white = depth.white_of(peak, f"The {what} set") if peak else depth.white or FULL
        originals = chosen.originals.at_depth(depth, white, chosen.rows)
        chosen = replace(chosen, originals=originals, y=new_label[chosen.y]).half(half)
        if settings.skip_broken and not (chosen.originals.draw or chosen.originals.vectors):
            chosen = _without_broken(chosen, resize)
        if not len(chosen):
            raise InputError(f"The {what} set has no images{'' if half == 'all' else f' in its {half} half'}.")
        rare_by_design = what == "validation" and task.r is not None  # r thins out groups that the test set has in full
        weight = balanced_weights(chosen.y, chosen.env, rare_by_design) if balance else np.ones(len(chosen))
        images = Images(chosen.originals, chosen.rows, resize)
        if not images.sizes().all():
            images.pixels()  # a header is broken: refuse that file now, along with those that only decoding reveals
        y, env, source = chosen.y, chosen.env.copy(), chosen.source.copy()
        return ImageSet(images=images, y=y, env=env, weight=weight, source=source, attributes=chosen.attributes)

    train = None if splits.train is None else image_set("training", splits.train, "all")
    val = None if splits.val is None else image_set("validation", splits.val, "all", balance=controlled)
    test = image_set("test", splits.test, half, balance=controlled)
    swaps = {name: image_set(f"swapped {name}", chosen, half) for name, chosen in splits.swaps.items()}
    _warn_of_empty_groups(splits, {"train": train, "val": val, "test": swaps.get("id", test)})

    ood = {}
    for name, (request, chosen) in gather(task, splits, asked).items():
        if request.folder:
            _refuse_id_images(name, chosen, inside)
        size = splits.ood_resize.get(request.type)
        for_ood = resizer(replace(preprocessing, resize=size)) if size else usual
        if not controlled:
            chosen = chosen[sample(len(chosen), RELEASED_OOD_SIZE, "released")]
        if splits.largest_ood:
            chosen = chosen[sample(len(chosen), splits.largest_ood, "largest")].alone()
        data = image_set(f"OOD {name!r}", chosen, half, resize=for_ood)
        seen = resolution(data.images.sizes(), test.images.sizes(), preprocessing)
        ood[name] = OODSet(
            type=request.type,
            spec=request.spec,
            data=data,
            control=control(test, data.images.sizes(), for_ood),
            resolution=seen,
            reduced=control(data, test.images.sizes(), for_ood) if controlled and seen == "higher" else None,
        )

    if usual.is_transform:
        known = (train or test).images
        preprocessing = replace(preprocessing, transform_digest=sample_digest(known.originals, known.rows, usual))
    described = {each.name: getattr(splits, each.name) for each in fields(Description)}
    described["as_in_paper"] &= input_side(preprocessing) == input_side(task.preprocessing)
    described["public"] &= all(request.spec in splits.own_ood for request in asked)
    return TaskData(
        **described,
        name=task.name,
        dataset=settings.dataset,
        r=task.r,
        realised_r=realised_r(train.y, train.env, splits.favours) if train else None,
        preprocessing=preprocessing,
        pretrained=task.pretrained,
        train=train,
        val=val,
        test=test,
        ood=ood,
        swaps={name: test if swap.fingerprint == test.fingerprint else swap for name, swap in swaps.items()},
    )


def _depth(inside: list[Selection], settings: Settings) -> Depth:
    """One range for all of a task's images: the least usual one that holds them, unless it is given."""
    storage, peaks = np.concatenate([chosen.originals.deep(chosen.rows) for chosen in inside]).T
    white = 2**settings.bit_depth - 1 if settings.bit_depth else None
    if not len(peaks):
        return Depth(white)
    if white and peaks.max() > white:
        raise InputError(f"The images have levels up to {peaks.max():,}, which needs a greater --bit-depth.")
    white = white or white_for(peaks.max())
    if white < FULL and not settings.bit_depth:
        reason = f"none goes beyond {white:,}. Give --bit-depth for another range"
        warnings.warn(f"Reading the 16-bit files as {white.bit_length()}-bit images, since {reason}.", stacklevel=2)
    if settings.transform and 2 * len(peaks) > sum(map(len, inside)):  # a few deep files do not change what it takes
        return Depth(white, deep_channels=3 if COLOUR in storage else 1)
    return Depth(white)


def _without_broken(chosen: Selection, resize: Resizer) -> Selection:
    broken = decode(chosen.originals, resize)[1][chosen.rows]
    if names := describe_broken(chosen.originals, chosen.rows[broken]):
        warnings.warn(f"Left out {len(names)} broken image(s): {listing(names)}.", stacklevel=2)
    return chosen[~broken]


def _refuse_id_images(name: str, chosen: Selection, inside: list[Selection]) -> None:
    """Only a task whose images come from a user's files or arrays can share one with a folder."""
    originals = inside[0].originals
    if originals.depths is None or not np.isin(chosen.originals.sizes.prod(axis=1), originals.sizes.prod(axis=1)).any():
        return
    same, _ = find_duplicates([originals, chosen.originals])
    id_rows = np.concatenate([each.rows for each in inside if each.originals is originals])
    if both := chosen[np.isin(same[len(originals) + chosen.rows], same[id_rows])]:
        names = listing(map(both.originals.name, both.rows))
        raise InputError(f"The OOD set {name!r} holds {len(both)} of the task's ID images: {names}. Remove them.")


def _warn_of_empty_groups(splits: Splits, sets: dict[str, ImageSet | None]) -> None:
    """A network may know many more classes than the data shows."""
    shown = np.isin(np.arange(len(splits.classes)), np.concatenate([each.y for each in sets.values() if each]))
    for name, split in sets.items():
        if split is not None:
            counts = count_groups(split.y, split.env, len(splits.classes), len(splits.envs))
            empty = np.argwhere((counts == 0) & shown[:, None])
            if names := [f"{splits.classes[y]} in {splits.envs[env]}" for y, env in empty]:
                warnings.warn(f"The {name} split has no image of {listing(names)}.", stacklevel=2)
