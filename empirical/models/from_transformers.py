"""Hugging Face models, as a `save_pretrained` folder or `hf:REPO`. Their own code is never run."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from empirical.models.labels import Labels, imagenet_labels, with_wordnet_ids
from empirical.models.loader import OWN, Loader, OwnInput
from empirical.models.pretrained_folder import CONFIG, PROCESSORS, download, read_object, setting_files, weight_files
from empirical.models.processors import imitation
from empirical.models.remembering import digest, remembered
from theory.support.errors import InputError, choose, first_line

AS_CODE = "To use it, build it in a function of your own, and give --model file.py:function."
CLASSIFIER = "ForImageClassification"
KEPT_AS = "model"


class FromTransformers(Loader):
    def claims(self) -> bool:
        if self.arch.startswith("hf:"):
            return True
        path = Path(self.arch).expanduser()
        if "/" in self.arch or os.sep in self.arch or self.arch == ".":
            return path.is_dir() or ":" not in self.arch.removeprefix(path.drive)
        if not (path / CONFIG).is_file():
            return False
        import torchvision

        return self.arch not in torchvision.models.list_models()  # a name means the same in every working folder

    @property
    def folder(self) -> Path:
        if self.arch.startswith("hf:"):
            options = {choose("option", name, ["revision"]): str(value) for name, value in self.spec.options.items()}
            return download(self.spec.name.removeprefix("hf:"), options.get("revision"))
        folder = Path(self.arch).expanduser()
        if folder.is_file():
            raise InputError(
                f"{folder} is a file. Give the folder that `save_pretrained` wrote, or name the network as --model and "
                "this file as --weights."
            )
        if not folder.is_dir():
            raise InputError(f"There is no folder {folder}. A model on the Hugging Face hub is given as hf:REPO.")
        if not (folder / CONFIG).is_file():
            raise InputError(f"{folder} has no {CONFIG}. Give the folder that `save_pretrained` wrote.")
        return folder

    def absolute(self) -> str:
        return self.arch if self.arch.startswith("hf:") else str(self.folder.resolve())

    def identity(self) -> Any:
        return [digest(file) for file in [self.folder / CONFIG, *weight_files(self.folder)]]

    def pretrained_weights(self) -> str | None:
        return OWN

    def own_input(self) -> OwnInput:
        return OwnInput.from_json(self._remembered("input", lambda: asdict(self._input())))

    def labels(self) -> Labels | None:
        return self._remembered("labels", self._labels)

    def keep_in(self, run: Path) -> None:
        (run / KEPT_AS).mkdir(exist_ok=True)
        for file in setting_files(self.folder):
            shutil.copyfile(file, run / KEPT_AS / file.name)

    def network(self, n_classes: int, device: Any) -> Any:
        with self._reading():
            config = self._config(n_classes)
            return self._class(config)(config).float().to(device)

    def converted_weights(self, source: str, n_classes: int) -> Any:
        """transformers renames the keys of saved files. What they lack is left out, since it would make that up."""
        import torch

        from empirical.models.randomness import RandomStream
        from empirical.models.weights import read_weights

        if source != OWN and not source.endswith(".safetensors") and not source.startswith("hf:"):
            return None
        if not (files := weight_files(self.folder) if source == OWN else [source]):
            raise InputError(f"{self.arch} has no model.safetensors. Give its weights as --weights FILE.")
        saved = {key: value for file in files for key, value in read_weights(file).items()}
        with self._reading(), RandomStream(0).drawing():
            config, options = self._config(n_classes), {"ignore_mismatched_sizes": True, "output_loading_info": True}
            model, found = self._class(config).from_pretrained(
                None, config=config, state_dict=dict(saved), dtype=torch.float32, **options
            )
        if source != OWN and found["unexpected_keys"]:  # they may lie under a prefix, or be of another network
            return saved
        misfits = {key: torch.empty(shape) for key, shape, _ in found["mismatched_keys"]}
        return {key: value for key, value in model.state_dict().items() if key not in found["missing_keys"]} | misfits

    def _remembered(self, what: str, find: Any) -> Any:
        with self._reading(quietly=False):
            return remembered([what, *map(digest, setting_files(self.folder))], find)

    def _config(self, n_classes: int | None = None) -> Any:
        from transformers import CONFIG_MAPPING

        saved = read_object(self.folder / CONFIG)
        kind = saved.get("model_type", "timm_wrapper" if "pretrained_cfg" in saved else "")
        if kind not in CONFIG_MAPPING or any(name.startswith("AutoModel") for name in saved.get("auto_map", ())):
            raise InputError(f"{self.arch} is no model of transformers' own, and its code is never run. {AS_CODE}")
        if saved.get("quantization_config"):
            raise InputError(f"{self.arch} is quantised, which spood does not read. {AS_CODE}")
        config = CONFIG_MAPPING[kind].from_dict(_without_kernels(saved))
        if n_classes is not None:
            config.id2label = {index: str(index) for index in range(n_classes)}
            config.label2id, config.problem_type = None, None
        config.return_dict, config.output_hidden_states, config.output_attentions = True, False, False
        return config

    def _class(self, config: Any) -> Any:
        from transformers import MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING as CLASSIFIERS

        if type(config) not in CLASSIFIERS:
            raise InputError(f"transformers has no image classifier for {self.arch}, a {config.model_type}. {AS_CODE}")
        classes: Any = found if isinstance(found := CLASSIFIERS[type(config)], tuple | list) else [found]
        return next((each for each in classes if each.__name__ in (config.architectures or ())), classes[0])

    def _labels(self) -> Labels | None:
        import transformers

        config = self._config()
        if config.model_type == "timm_wrapper":
            from timm.data import infer_imagenet_subset

            saved = read_object(self.folder / CONFIG)
            if not saved.get("label_names") and (subset := infer_imagenet_subset(saved)):
                return imagenet_labels(subset)
        elif (saved_as := (config.architectures or [CLASSIFIER])[0]) not in (self._class(config).__name__, CLASSIFIER):
            if not hasattr(transformers, saved_as):
                raise InputError(f"{self.arch} was saved from {saved_as}, a class that transformers lacks. {AS_CODE}")
            return None
        return with_wordnet_ids([str(config.id2label[index]) for index in range(config.num_labels)]) or None

    def _input(self) -> OwnInput:
        config = self._config()
        if config.model_type == "timm_wrapper":
            from timm.data import create_transform, resolve_data_config

            timms = resolve_data_config(pretrained_cfg=config.pretrained_cfg)
            transform, side = create_transform(**timms), int(timms["input_size"][1] / timms["crop_pct"])
            found = imitation(lambda image: transform(image).numpy(), [side])
            return replace(found, only_that_size=bool(config.pretrained_cfg.get("fixed_input_size")))
        if not any((self.folder / name).is_file() for name in PROCESSORS):
            return OwnInput()
        from transformers import AutoImageProcessor

        processor = AutoImageProcessor.from_pretrained(self.folder, trust_remote_code=False, local_files_only=True)
        size = dict(processor.size or {})
        side = size.get("shortest_edge") or size.get("height") or 0
        sides = [side, int(side / (getattr(processor, "crop_pct", None) or 1)), side * 256 // 224]
        found = imitation(lambda image: processor(image, return_tensors="pt")["pixel_values"][0].numpy(), sides)
        return replace(found, only_that_size=getattr(config, "image_size", 0) == found.input_size)

    @contextmanager
    def _reading(self, quietly: bool = True) -> Iterator[None]:
        try:
            with _silence(quietly):
                yield
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"transformers cannot read {self.arch}: {first_line(error)}.") from error


@contextmanager
def _silence(wanted: bool) -> Iterator[None]:
    """It reports a new head as a fault, and draws progress bars of its own."""
    if not wanted:
        yield
        return
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def _without_kernels(saved: Any) -> Any:
    """A config can name an implementation of attention that is code on the hub."""
    if not isinstance(saved, dict):
        return saved
    return {key: _without_kernels(value) for key, value in saved.items() if "_implementation" not in key}
