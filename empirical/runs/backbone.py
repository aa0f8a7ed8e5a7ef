"""A probe's frozen backbone: the pretrained network below its head."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from empirical.data.feature_cache import embedded
from empirical.data.image_sets import Images, ImageSet
from empirical.data.preprocessing import Preprocessing
from empirical.data.sampling import generator
from empirical.detectors import Subject, score
from empirical.fingerprint import fingerprint
from empirical.models.classifier import Classifier
from empirical.models.filling import to_train
from empirical.models.loader import loader_for
from empirical.models.randomness import RandomStream
from empirical.models.weights import write_tensors
from empirical.settings import Settings
from empirical.store.folder import Folder
from empirical.tasks.task import OODSet, TaskData
from empirical.training.inputs import Batches, Prepare
from theory.support.errors import InputError

AS_THEY_ARE = Preprocessing(resize=1, transform="features")  # what a transform gives is not normalised or cropped


class Backbone:
    def __init__(self, settings: Settings, n_classes: int, device: torch.device) -> None:
        assert settings.weights
        self.settings, self.device = settings, device
        with RandomStream(0).drawing():  # whatever no weights fill must be the same for every seed
            self.classifier = to_train(settings.arch, settings.weights, n_classes, device)
        model, head = self.classifier.model, self.classifier.last_linear
        self.subject = Subject(self.classifier, head=head, fast=settings.fast)
        self.fingerprints: dict[object, str] = {}
        below = [value for name, value in model.state_dict().items() if name.rpartition(".")[0] != head]
        self.checksums = torch.tensor([float(value.cpu().double().abs().sum()) for value in below], dtype=torch.float32)

    def on_features(self, task: TaskData) -> TaskData:
        """The task with each image replaced by its features."""
        key, width = self.key(task), self.classifier.last_weight.shape[1]

        def embed(images: Images) -> np.ndarray:
            return score({}, self.subject, self.inputs(images, task.preprocessing)).features

        def converted(value: Any) -> Any:
            if isinstance(value, ImageSet):
                return replace(value, images=embedded(value.images, key, width, embed))
            if isinstance(value, TaskData | OODSet):
                return replace(value, **converted(vars(value)))
            return {name: converted(each) for name, each in value.items()} if isinstance(value, dict) else value

        return replace(converted(task), preprocessing=AS_THEY_ARE)

    def key(self, task: TaskData) -> str:
        """Under which the cache keeps what it makes of the task's images."""
        shown = task.preprocessing, task.test.images.resizer.key
        if shown not in self.fingerprints:
            self.fingerprints[shown] = self._fingerprint(task)
        return self.fingerprints[shown]

    def inputs(self, images: Images, preprocessing: Preprocessing) -> Iterator[Tensor]:
        no_labels = dict.fromkeys(["y", "env", "weight", "source"], np.zeros(len(images), np.int64))
        batches = Batches(ImageSet(images=images, attributes={}, **no_labels), preprocessing, self.device)
        return (batch.x for batch in batches)

    def write_head(self, folder: Folder, head: nn.Linear) -> None:
        """The run keeps the head alone, and what is needed to know the backbone again."""
        write_tensors(folder.weights_file, head.state_dict() | {"backbone": self.checksums})

    def with_head(self, folder: Folder) -> Classifier:
        stored = load_file(folder.weights_file)
        checksums = stored.pop("backbone")
        if checksums.shape != self.checksums.shape or not torch.allclose(checksums, self.checksums, rtol=1e-5):
            raise InputError(
                f"{self.settings.weights} is no longer the backbone that {folder.path} was trained on. Restore it, or "
                "delete that run and make it again."
            )
        self.classifier.model.get_submodule(self.classifier.last_linear).load_state_dict(stored)
        return self.classifier

    def _fingerprint(self, task: TaskData) -> str:
        """Its code, its weights, and roughly what it does, which covers its input's crop and normalisation too."""
        resizer = task.test.images.resizer
        noise = generator("backbone").randint(256, size=(2, *resizer.shape)).astype(resizer.dtype)
        pixels = torch.tensor(noise / 255 if resizer.is_transform else noise, device=self.device)
        out = self.subject.forward(Prepare(task.preprocessing, self.device)(pixels))
        self._check_head(out.features, out.logits)
        preprocessing = replace(task.preprocessing, augmentation=None, transform=None).key()
        roughly = out.features.abs().mean(1).cpu().numpy().astype(np.float16)
        return fingerprint(loader_for(self.settings.arch).identity(), self.checksums.numpy(), preprocessing, roughly)

    @torch.no_grad()
    def _check_head(self, features: Tensor, logits: Tensor) -> None:
        name = self.classifier.last_linear
        expected = self.classifier.model.get_submodule(name)(features)
        if expected.shape != logits.shape or not torch.allclose(
            expected, logits, atol=1e-3 * float(logits.abs().max())
        ):
            raise InputError(
                f"To be probed, a network must give the output of its last linear layer, {name}, as it is."
            )
