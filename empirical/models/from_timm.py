"""timm's models, as `timm:NAME` or `timm:NAME.TAG`."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from empirical.models.labels import Labels, imagenet_labels
from empirical.models.loader import Loader, OwnInput
from empirical.models.remembering import remembered
from theory.support.errors import InputError, listing


class FromTimm(Loader):
    @property
    def name(self) -> str:
        return self.spec.name.removeprefix("timm:")

    def claims(self) -> bool:
        return self.arch.startswith("timm:")

    def network(self, n_classes: int, device: Any) -> Any:
        self._configs()
        with self.building():
            return self._create(n_classes, pretrained=False).to(device)

    def identity(self) -> Any:
        return [self.spec.name, repr(sorted(self.spec.options.items()))] if self.spec.options else self.arch

    def pretrained_weights(self) -> str | None:
        repo = remembered(["repo", self.name], lambda: self._configs()[0].hf_hub_id) if "." in self.name else None
        return repo and f"hf:{repo}"

    def own_input(self) -> OwnInput:
        return OwnInput.from_json(remembered(["input", self.arch], lambda: asdict(self._input())))

    def labels(self) -> Labels | None:
        if "num_classes" in self.spec.options:
            raise InputError(f"@num_classes would give {self.name} an untrained head. Leave it out, or give --weights.")
        return remembered(["labels", self.name], self._labels)

    def converted_weights(self, source: str, n_classes: int) -> Any:
        """timm renames the keys of other publishers' files, and fits position embeddings to `img_size`."""
        if source != self.pretrained_weights():
            return None
        from empirical.models.randomness import RandomStream

        try:
            with RandomStream(0).drawing():
                return self._create(n_classes, pretrained=True).state_dict()
        except Exception as error:
            raise InputError(
                f"timm could not load {source} from the Hugging Face hub ({type(error).__name__}). "
                "Give --weights FILE, or --weights none to train from scratch."
            ) from error

    def _labels(self) -> Labels | None:
        from timm.data import infer_imagenet_subset

        (config,) = self._configs()
        if subset := infer_imagenet_subset(config.to_dict()):
            return imagenet_labels(subset)
        return [[f"LABEL_{index}"] for index in range(config.num_classes)] or None

    def _input(self) -> OwnInput:
        """What its tag says; without a tag, what all of its tags agree on."""
        configs = self._configs()
        sizes = ((self._size(config), config.interpolation) for config in configs)
        sizing, interpolation = _agreed(sizes) or (None, None)
        size, resize, cropping = sizing or (None, None, None)
        return OwnInput(
            mean=_agreed(tuple(config.mean) for config in configs),
            std=_agreed(tuple(config.std) for config in configs),
            input_size=size,
            resize=resize,
            cropping=cropping,
            interpolation=interpolation,
            only_that_size="img_size" in self.spec.options or any(config.fixed_input_size for config in configs),
        )

    def _create(self, n_classes: int, pretrained: bool) -> Any:
        import timm

        options: dict[str, Any] = {"num_classes": n_classes, "pretrained": pretrained} | self.spec.options
        return timm.create_model(self.name, **options)

    def _configs(self) -> list[Any]:
        """That of its tag, or else those of all its tags."""
        from timm import models

        if not models.is_model(self.name):
            raise InputError(f"timm has no model {self.name!r}; timm.list_models() names those that it has.")
        if "." not in self.name:
            return list(models.get_arch_pretrained_cfgs(self.name).values())
        try:
            return [models.get_pretrained_cfg(self.name, allow_unregistered=False)]
        except RuntimeError as error:
            tags = listing(models.get_arch_pretrained_cfgs(self.name.partition(".")[0]), most=20)
            raise InputError(f"timm has no tag {self.name!r}. Choose from: {tags}.") from error

    def _size(self, config: Any) -> tuple[int, int | None, str | None] | None:
        """The input's side, the side before cropping, and how to crop. None if spood's options cannot say the same."""
        size = self.spec.options.get("img_size", config.input_size[1:])
        height, width = size if isinstance(size, tuple | list) else (size, size)
        if height != width or not isinstance(height, int):
            return None
        if config.crop_mode == "squash" and config.crop_pct == 1:
            return height, None, None
        cropping = {"center": "torchvision", "squash": "stretched"}.get(config.crop_mode)
        return (height, int(height / config.crop_pct), cropping) if cropping and config.crop_pct <= 1 else None


def _agreed(values: Iterable[Any]) -> Any:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None
