"""A pretrained network that a detector names, as in `knn@frozen=hf:facebook/dinov2-small`. It needs no torch."""

from empirical.fingerprint import fingerprint
from empirical.models.loader import Loader, WholeLoader, loader_for
from empirical.specs import Spec
from theory.support.errors import InputError


def named_in(spec: Spec) -> str | None:
    value = spec.options.get("frozen")
    return value if isinstance(value, str) else None


def with_absolute_backbone(spec: Spec) -> str:
    """Text that names the same detector, and the same backbone, from any working folder."""
    text, name = spec.absolute(), named_in(spec)
    return text.replace(f"@frozen={name}", f"@frozen={loader_for(name).absolute()}") if name else text


def backbone_loader(name: str) -> Loader:
    loader = loader_for(name)
    has_weights = loader.pretrained_weights() and not isinstance(loader, WholeLoader)
    if not (has_weights and (own := loader.pretrained_input()).mean and own.input_size):
        raise InputError(
            f"@frozen takes a backbone that brings its weights and its preprocessing, which {name!r} does not: hf:REPO "
            "or its folder, timm:NAME.TAG, or one of torchvision's ResNets."
        )
    return loader


def backbone_identity(name: str) -> str:
    loader = backbone_loader(name)
    return fingerprint(loader.identity(), loader.pretrained_weights(), vars(loader.pretrained_input()))
