"""torchvision's classifiers, by name."""

from typing import Any

from empirical.models.labels import Labels, imagenet_labels
from empirical.models.loader import Loader, OwnInput
from empirical.models.remembering import remembered
from theory.support.errors import InputError

# The hub holds torchvision's ImageNet weights for these, under torchvision's own keys.
ON_THE_HUB = (
    *("resnet18", "resnet34", "resnet50", "resnet101", "resnet152"),
    *("resnext50_32x4d", "resnext101_32x8d", "wide_resnet50_2", "wide_resnet101_2", "densenet121"),
)
# These have auxiliary heads, and normalise their input again if they were built with their ImageNet weights.
INCEPTIONS = ("googlenet", "inception_v3")


class FromTorchvision(Loader):
    def claims(self) -> bool:
        return True

    def network(self, n_classes: int, device: Any) -> Any:
        import torchvision

        name, options = self.spec.name, {"num_classes": n_classes}
        if name not in torchvision.models.list_models(torchvision.models):
            raise InputError(
                f"Unknown architecture {name!r}. Give a torchvision classifier (resnet18, resnet50, densenet121, "
                "vit_b_16, ...), timm:NAME, hf:REPO, a model's folder or file, or module:function."
            )
        if name in INCEPTIONS:
            options |= {"aux_logits": False, "init_weights": True}
        with device, self.building():
            return torchvision.models.get_model(name, **options | self.spec.options)

    def pretrained_weights(self) -> str | None:
        return f"hf:timm/{self.spec.name}.tv_in1k" if self.spec.name in ON_THE_HUB else None

    def pretrained_input(self) -> OwnInput:
        mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
        return OwnInput(
            mean=mean, std=std, input_size=224, resize=256, cropping="torchvision", interpolation="bilinear"
        )

    def labels(self) -> Labels | None:
        return remembered("imagenet-1k", lambda: imagenet_labels("imagenet-1k"))

    def check_told(self) -> None:
        if self.spec.name in INCEPTIONS and "transform_input" not in self.spec.options:
            raise InputError(
                f"Weights do not record how {self.spec.name} was built. Give --arch {self.arch}@transform_input=true "
                f"if they began as torchvision's ImageNet weights, and {self.arch}@transform_input=false otherwise."
            )

    def training_only_layers(self) -> tuple[str, ...]:
        return ("aux1", "aux2", "AuxLogits") if self.spec.name in INCEPTIONS else ()
