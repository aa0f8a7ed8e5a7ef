"""Reading and writing weights. Only tensors are ever read from a file, never objects."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from theory.support.errors import InputError, listing
from theory.support.files import atomic

WRAPPERS = ("state_dict", "model_state_dict", "model", "net")  # keys under which checkpoints keep the weights
PREFIXES = ("module.", "_orig_mod.")  # what DataParallel and torch.compile put before every name


def read_weights(source: str | Path) -> dict[str, Tensor]:
    """Tensors from a safetensors file, a `torch.save` file or `hf:REPO` on the Hugging Face hub."""
    path = _download(str(source).removeprefix("hf:")) if str(source).startswith("hf:") else Path(source)
    state: object
    try:
        if path.suffix.lower() == ".safetensors":
            state = safetensors.torch.load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise InputError(
            f"{source} is not a file of plain tensors ({type(error).__name__}), and other objects are never "
            "unpickled. Save it with torch.save(model.state_dict(), ...) or as safetensors."
        ) from error
    if isinstance(state, Mapping):
        state = next((state[key] for key in WRAPPERS if isinstance(state.get(key), Mapping)), state)
    if not isinstance(state, Mapping) or not state or not all(isinstance(v, Tensor) for v in state.values()):
        raise InputError(f"{source} holds no state dict, either itself or under one of: {', '.join(WRAPPERS)}.")
    while prefix := next((p for p in PREFIXES if all(key.startswith(p) for key in state)), None):
        state = {key.removeprefix(prefix): value for key, value in state.items()}
    return dict(state)


def load_weights(model: nn.Module, source: str | Path, *, except_layer: str | None = None) -> None:
    """Fill `model` from `source`, which must match it exactly, apart from one layer that keeps its own values."""
    own, state = model.state_dict(), read_weights(source)
    state |= {key: value for key, value in own.items() if key.rpartition(".")[0] == except_layer}
    state = {key: value for key, value in own.items() if key.endswith("num_batches_tracked")} | state
    problems = {
        "missing": [key for key in own if key not in state],
        "unexpected": [key for key in state if key not in own],
        "wrong shape": [
            f"{key} {tuple(state[key].shape)} instead of {tuple(value.shape)}"
            for key, value in own.items()
            if key in state and state[key].shape != value.shape
        ],
    }
    if any(problems.values()):
        found = "; ".join(f"{kind}: {listing(keys)}" for kind, keys in problems.items() if keys)
        raise InputError(f"The weights in {source} do not fit the network. Keys {found}.")
    model.load_state_dict(state)


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    copies = {name: tensor.detach().contiguous().to("cpu", copy=True) for name, tensor in tensors.items()}
    with atomic(path) as partial:
        partial.write_bytes(safetensors.torch.save(copies))


def _download(repo: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repo, "model.safetensors"))
    except Exception as error:
        raise InputError(
            f"Could not get model.safetensors from {repo} on the Hugging Face hub ({type(error).__name__}). "
            "Give --weights FILE, or --weights none to train from scratch."
        ) from error
