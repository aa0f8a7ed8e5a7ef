"""A model's own names for its logits, and which of them speak for the data's classes."""

import re
import unicodedata
from collections.abc import Collection, Sequence

from theory.support.errors import InputError, listing

Labels = Sequence[Sequence[str]]  # for each logit, its label and then any other names, such as a WordNet id

PLACEHOLDER = re.compile(r"LABEL_\d+")  # what transformers writes if it is given no labels


def with_wordnet_ids(labels: Sequence[str]) -> Labels:
    """ImageNet's labels are often given as text alone, and its folders are named by ids."""
    if len(labels) == 1000:
        known = imagenet_labels("imagenet-1k")
        if sum(label in names for label, names in zip(labels, known, strict=True)) > 990:  # a few spellings differ
            return [[label, *names] for label, names in zip(labels, known, strict=True)]
    return [[label] for label in labels]


def imagenet_labels(subset: str) -> Labels:
    from timm.data import ImageNetInfo

    info = ImageNetInfo(subset)
    return [[info.label_name_to_description(name), name] for name in info.label_names()]


def logits_named(name: str, labels: Labels) -> list[int]:
    """Those that go by this name, or failing that, those that list it among their synonyms.

    >>> logits_named("Tinca_tinca", [["goldfish"], ["tench, Tinca tinca", "n01440764"]])
    [1]
    """
    wanted = _plain(name)
    whole = [index for index, names in enumerate(labels) if wanted in map(_plain, names)]
    synonyms = [index for index, names in enumerate(labels) if wanted in map(_plain, names[0].split(","))]
    return synonyms if whole and len(synonyms) > 1 else whole or synonyms


def match(classes: Sequence[str], labels: Labels, in_data: Collection[str], told: bool) -> dict[str, int] | None:
    """Each class with its logit, in the order of the logits. None if `classes` were `told` as just that order.

    An entry is a class that the model knows by the same name, or `class=label`, or `class=index`.
    """
    pairs = [entry.rpartition("=")[::2] if "=" in entry and entry not in in_data else (entry, "") for entry in classes]
    found = [_indices(name, meant, labels) for name, meant in pairs]
    only_an_order = told and not any(meant for _, meant in pairs) and len(labels) in (0, 1, len(classes))
    if only_an_order and all(len(indices) != 1 or indices == [place] for place, indices in enumerate(found)):
        return None
    for (name, meant), indices in zip(pairs, found, strict=True):
        if len(indices) > 1:
            choices = " or ".join(f"{name}={index} ({labels[index][0]})" for index in indices)
            raise InputError(f"The model has several labels {meant or name!r}. In --classes, give {choices}.")
    if unknown := [meant or name for (name, meant), indices in zip(pairs, found, strict=True) if not indices]:
        raise _not_known(unknown, [name for name, _ in pairs], labels)
    logits = {name: index for (index,), (name, _) in sorted(zip(found, pairs, strict=True))}
    if len(set(logits.values())) < len(pairs):
        raise InputError(f"Each class needs a logit of its own, but {listing(classes, 10)} do not each have one.")
    return logits


def _indices(name: str, meant: str, labels: Labels) -> list[int]:
    if meant.isdecimal():
        return [int(meant)] if not labels or int(meant) < len(labels) else []
    return logits_named(meant or name, labels)


def _not_known(unknown: list[str], classes: list[str], labels: Labels) -> InputError:
    own = [names[0] for names in labels]
    if not own or all(map(PLACEHOLDER.fullmatch, own)):
        problem = "The model does not say what its logits stand for."
    else:
        problem = f"The model has no label {listing(map(repr, unknown))}, only {listing(map(repr, own))}."
    if len(own) in (1, len(classes)):
        return InputError(f"{problem} Give --classes, with {listing(classes, 10)} in the order of its logits.")
    return InputError(
        f"{problem} In --classes, give each class with the name or index of its logit, as in {classes[0]}=0,"
        f"{classes[-1]}=1; or train a new head with `spood empirical run --probe`."
    )


def _plain(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()
