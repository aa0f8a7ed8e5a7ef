"""DINOv2-small, which describes each patch of an image by a token. The only file of this package that needs torch."""

from functools import cache

import numpy as np
import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from empirical.models.onednn import fast_linear_layers
from theory.support.errors import InputError

NAME = "vit_small_patch14_dinov2.lvd142m"
CPU_BATCH = 16  # a larger one outgrows the processor's cache


def tokens(pixels: np.ndarray, device: str) -> np.ndarray:
    """From uint8 `n x side x side x 3` to float16 `n x patches x 384`. `device` is the setting of that name."""
    first = device.split(",")[0]
    place = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if first == "auto" else first)
    network = _network(pixels.shape[1], place)
    mean, std = (torch.tensor(values, device=place) for values in (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD))
    with torch.inference_mode():
        x = (torch.from_numpy(pixels).to(place) / 255 - mean) / std
        with fast_linear_layers(x):
            parts = x.permute(0, 3, 1, 2).split(CPU_BATCH if x.is_cpu else len(x))
            found = torch.cat([network.forward_features(part) for part in parts])
        return found[:, network.num_prefix_tokens :].half().cpu().numpy()


@cache
def _network(side: int, device: torch.device) -> timm.models.VisionTransformer:
    try:
        with torch.random.fork_rng(devices=[]):  # building it draws weights, which must not shift the caller's stream
            network = timm.create_model(NAME, pretrained=True, img_size=side)
    except OSError as error:
        raise InputError(
            f"Discovery needs timm/{NAME} from Hugging Face (88 MB), which could not be loaded: {error} "
            "Connect once, or copy it into the Hugging Face cache."
        ) from error
    assert isinstance(network, timm.models.VisionTransformer)
    return network.eval().to(device)
