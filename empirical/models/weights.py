"""Reading and writing weights. Only tensors are ever read from a file, never objects."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from empirical.models.extras import STAND_INS
from empirical.models.loader import split_weights
from theory.support.errors import InputError, listing
from theory.support.files import atomic

WRAPPERS = ("module", "_orig_mod")  # what DataParallel and torch.compile put into names
BOOKKEEPING = re.compile(r"(^|\.)(num_batches_tracked|n_averaged)$")
LOSSES = re.compile(r"loss|criterion")  # which Lightning saves beside a network
CUT_IN_TWO = ("featurizer", "classifier", "network", "model")  # the two parts, and the sequences of both
AVERAGED = re.compile(r"(^|[._])(ema|swa)([._]|$)", re.IGNORECASE)


def load_weights(
    model: nn.Module,
    source: str | Path,
    *,
    new_head: str | None = None,
    ignored: Collection[str] = (),
    contents: Any = None,
) -> None:
    """Fill `model` from the part of `source` that has exactly its keys, under whatever prefix.

    `new_head` keeps its own values, as does any other layer of its width that the file has for other classes.
    `ignored` layers play no part in the logits. `contents` is what `source` holds, if that has been read already.
    """
    file, asked = split_weights(str(source))
    own = model.state_dict()
    if len(set(map(_plain, own))) < len(own):
        raise InputError(f"Some of the network's keys differ only by a layer called {listing(WRAPPERS)}. Rename it.")
    heads = _layers_like(model, new_head) if new_head else []
    dicts = dict(_state_dicts(read_weights(file) if contents is None else contents))
    if not dicts:
        raise InputError(f"{file} holds no tensors. Save it with torch.save(model.state_dict(), ...).")
    dicts = {path: _rejoined(state, own) for path, state in dicts.items()}
    kept = [*ignored, *([new_head] if new_head else [])]
    wanted = {key: value for key, value in own.items() if not _within(_plain(key), kept)}
    optional = [key for key in wanted if _within(_plain(key), heads) or BOOKKEEPING.search(key)]
    part = _choose(file, asked, _matching_parts(dicts, wanted, optional, kept), dicts)
    if part.problems:
        raise InputError(f"The weights in {file} do not fit the network. Keys {part.problems}.")
    if part.beside and not asked and not new_head:
        raise InputError(
            f"{file} also holds {listing(part.beside)}, which the network lacks. If they play no part in its logits, "
            f"give --weights {file}@{part.name}"
        )
    model.load_state_dict(own | part.tensors)


def read_weights(source: str | Path) -> Any:
    """What a safetensors file, a `torch.save` file or `hf:REPO` on the Hugging Face hub holds."""
    path = _download(str(source).removeprefix("hf:")) if str(source).startswith("hf:") else Path(source)
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals(STAND_INS):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        found = re.search(r"GLOBAL (\S+)", str(error))
        what = f"it holds a {found[1]}" if found else type(error).__name__
        raise InputError(
            f"{source} is not a file of plain tensors ({what}), and other objects are never "
            "unpickled. Save it with torch.save(model.state_dict(), ...) or as safetensors."
        ) from error


def rows_of(layer: str, contents: Any) -> int | None:
    """How many outputs a file's weights give that layer, under whatever prefix."""
    states, ending = (state for _, state in _state_dicts(contents)), f".{_plain(layer)}.weight"
    return next((len(value) for state in states for key, value in state.items() if f".{key}".endswith(ending)), None)


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    copies = {name: tensor.detach().contiguous().to("cpu", copy=True) for name, tensor in tensors.items()}
    with atomic(path) as partial:
        partial.write_bytes(safetensors.torch.save(copies))


@dataclass(frozen=True)
class _Part:
    """The keys of a file that share a prefix, matched with a network's."""

    name: str
    tensors: dict[str, Tensor]  # under the network's own keys
    problems: str
    beside: list[str]  # the other keys of its state dict


def _state_dicts(contents: Any, path: str = "") -> Iterator[tuple[str, dict[str, Tensor]]]:
    """Each dict or list that holds tensors, at any depth, with its path."""
    if isinstance(contents, list | tuple):
        contents = dict(enumerate(contents))
    if isinstance(contents, Mapping):
        if tensors := {_plain(str(key)): value for key, value in contents.items() if isinstance(value, Tensor)}:
            yield path, tensors
        for key, value in contents.items():
            yield from _state_dicts(value, f"{path}{key}.")


def _rejoined(state: dict[str, Tensor], own: dict[str, Tensor]) -> dict[str, Tensor]:
    """DomainBed and WILDS cut a network into `featurizer` and `classifier`, and list both again in a sequence."""
    if "classifier.weight" not in state or any("featurizer" in key for key in own):
        return state
    body = "featurizer.network." if any(key.startswith("featurizer.network.") for key in state) else "featurizer."
    rejoined = {_plain(key.removeprefix(body)): value for key, value in state.items() if key.startswith(body)}
    lacking = {
        key.rpartition(".")[0] for key in map(_plain, own) if key not in rejoined and not BOOKKEEPING.search(key)
    }
    if not rejoined or len(lacking) != 1:
        return state
    (head,) = lacking
    rejoined |= {head + key.removeprefix("classifier"): v for key, v in state.items() if key.startswith("classifier.")}
    others = {key: value for key, value in state.items() if key.partition(".")[0] not in CUT_IN_TWO}
    return {body + key: value for key, value in rejoined.items()} | others


def _matching_parts(
    dicts: dict[str, dict[str, Tensor]], wanted: dict[str, Tensor], optional: list[str], kept: list[str]
) -> list[_Part]:
    """The parts that have most of the network's keys. The network may itself wrap the one that was saved."""
    counts: Counter[tuple[str, str, str]] = Counter()
    for outer in _shared_prefixes([_plain(key) for key in wanted]):
        needed = {_plain(key).removeprefix(outer) for key in wanted.keys() - optional}
        for path, state in dicts.items():
            counts.update((outer, path, p) for key in state for p in _prefixes(key) if key.removeprefix(p) in needed)
    if not counts:
        counts["", max(dicts, key=lambda path: len(dicts[path])), ""] = 1
    (least_stripped, _, _), most = counts.most_common(1)[0]
    best = [(path, prefix) for (outer, path, prefix), n in counts.items() if (outer, n) == (least_stripped, most)]

    def matched(path: str, prefix: str) -> _Part:
        others = tuple(other for where, other in best if where == path and not prefix.startswith(other))
        state = {key: value for key, value in dicts[path].items() if not key.startswith(others)}
        found = {least_stripped + key.removeprefix(prefix): v for key, v in state.items() if key.startswith(prefix)}
        beside = [key for key in state if not (key.startswith(prefix) or LOSSES.search(key) or BOOKKEEPING.search(key))]
        return _Part((path + prefix).rstrip(".") or ".", *_compare(found, wanted, optional, kept), beside)

    return [matched(path, prefix) for path, prefix in best]


def _compare(
    found: dict[str, Tensor], wanted: dict[str, Tensor], optional: list[str], kept: list[str]
) -> tuple[dict[str, Tensor], str]:
    """The tensors that fit, and what is wrong with the rest."""
    present = {key: found[_plain(key)] for key in wanted if _plain(key) in found}
    fitting = {key: value for key, value in present.items() if value.shape == wanted[key].shape}
    lacking = [key for key in wanted if key not in fitting and key not in optional]
    extra = found.keys() - set(map(_plain, wanted))
    problems = {
        "missing": [key for key in lacking if key not in present],
        "unexpected": sorted(key for key in extra if not (_within(key, kept) or BOOKKEEPING.search(key))),
        "wrong shape": [
            f"{key} {tuple(present[key].shape)} instead of {tuple(wanted[key].shape)}"
            for key in lacking
            if key in present
        ],
    }
    return fitting, "; ".join(f"{kind}: {listing(keys)}" for kind, keys in problems.items() if keys)


def _choose(file: str, asked: str | None, parts: list[_Part], dicts: dict[str, dict[str, Tensor]]) -> _Part:
    """Raw and averaged weights are two networks, and the file does not say which one is in use."""
    if asked:
        named = [part for part in parts if part.name == asked] or [p for p in parts if _within(p.name, [asked])]
        if not named:
            choices = listing(part.name for part in parts)
            raise InputError(f"{file} has no weights for this network under {asked!r}. Choose from: {choices}.")
        parts = named
    first, *others = [part for part in parts if not part.problems] or parts[:1]
    rivals = [part for part in others if not _same(part.tensors, first.tensors)]
    if rivals:
        choices = " or ".join(f"{file}@{part.name}" for part in [first, *rivals])
        raise InputError(f"{file} holds several networks. Say which one you use: --weights {choices}")
    averaged = [path.rstrip(".") for path in dicts if AVERAGED.search(path)]
    if averaged and not (asked or first.problems or any(AVERAGED.search(part.name) for part in [first, *others])):
        raise InputError(
            f"{file} also holds averaged weights, as {averaged[0]!r}, in a form that does not fit the network. Save "
            f"those as a state dict, or take the raw ones with --weights {file}@{first.name}"
        )
    return first


def _same(first: dict[str, Tensor], second: dict[str, Tensor]) -> bool:
    return first.keys() == second.keys() and all(torch.equal(value, second[key]) for key, value in first.items())


def _layers_like(model: nn.Module, head: str) -> list[str]:
    width = model.get_parameter(f"{head}.weight").shape[0]
    linear = {name: layer for name, layer in model.named_modules() if isinstance(layer, nn.Linear)}
    return [_plain(name) for name, layer in linear.items() if layer.out_features == width]


def _plain(key: str) -> str:
    return ".".join(word for word in key.split(".") if word not in WRAPPERS)


def _within(key: str, layers: Collection[str]) -> bool:
    return any(f"{key}.".startswith(f"{_plain(layer)}.") for layer in layers)


def _prefixes(key: str) -> list[str]:
    """
    >>> _prefixes("model.fc.bias")
    ['', 'model.', 'model.fc.']
    """
    return ["", *(key[: dot.end()] for dot in re.finditer(r"\.", key))]


def _shared_prefixes(keys: list[str]) -> list[str]:
    return [prefix for prefix in _prefixes(keys[0] if keys else "") if all(key.startswith(prefix) for key in keys)]


def _download(repo: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repo, "model.safetensors"))
    except Exception as error:
        raise InputError(
            f"Could not get model.safetensors from {repo} on the Hugging Face hub ({type(error).__name__}). "
            "Give --weights FILE, or --weights none to train from scratch."
        ) from error
