"""torchvision's classifiers, by name."""

from typing import Any

from empirical.models.loader import Loader
from theory.support.errors import InputError

# The hub holds torchvision's ImageNet weights for these, under torchvision's own keys.
ON_THE_HUB = (
    *("resnet18", "resnet34", "resnet50", "resnet101", "resnet152"),
    *("resnext50_32x4d", "resnext101_32x8d", "wide_resnet50_2", "wide_resnet101_2", "densenet121"),
)


class FromTorchvision(Loader):
    def claims(self) -> bool:
        return True

    def network(self, n_classes: int, device: Any) -> Any:
        import torchvision

        if self.arch not in torchvision.models.list_models(torchvision.models):
            raise InputError(
                f"Unknown architecture {self.arch!r}. Give a torchvision classifier (resnet18, resnet50, densenet121, "
                "vit_b_16, ...), timm:NAME or module:function."
            )
        with device:
            return torchvision.models.get_model(self.arch, num_classes=n_classes)

    def pretrained_weights(self) -> str | None:
        return f"hf:timm/{self.arch}.tv_in1k" if self.arch in ON_THE_HUB else None
