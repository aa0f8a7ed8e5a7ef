"""The one trainer. All of its state is tensors and every epoch is drawn from the seed, so it resumes exactly."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision.models import ResNet

from empirical.data.groups import group_numbers
from empirical.data.image_sets import ImageSet
from empirical.models.classifier import Classifier, Network
from empirical.models.cutting import cut
from empirical.models.filling import to_train
from empirical.models.randomness import seed_python_and_numpy
from empirical.models.weights import write_tensors
from empirical.objectives.base import Batch, Objective, build_objective
from empirical.settings import Settings
from empirical.specs import Spec
from empirical.tasks.task import TaskData
from empirical.training.devices import Execution
from empirical.training.fast import fast_form
from empirical.training.graphs import capture
from empirical.training.inputs import Feed, Prepare, draw_boxes
from empirical.training.optimizers import build_optimizer
from empirical.training.sampling import draw_batches
from theory.support.errors import InputError


class Diverged(ArithmeticError):
    """The loss or the weights stopped being finite."""


class Trainer:
    """Trains one network with resolved settings. Constructing it checks them; iterating `steps` does the work."""

    def __init__(
        self, settings: Settings, task: TaskData, execution: Execution, start: Classifier | None = None
    ) -> None:
        """`start` is trained in place of the network that the settings name."""
        assert task.train and settings.batch_size and settings.weights
        self.settings, self.task, self.data, self.execution = settings, task, task.train, execution
        device = execution.device
        self.prepare = Prepare(task.preprocessing, device)
        self.example = self.prepare(Feed(self.data, device, resident=False)[:2])

        torch.manual_seed(settings.seed)
        seed_python_and_numpy(settings.seed)
        self.classifier = start or to_train(settings.arch, settings.weights, len(task.classes), device)
        feature_dim = self.classifier.last_weight.shape[1]
        self.objective = build_objective(settings.objective, task.train_counts, feature_dim).to(device)
        if self.objective.standardised_head:
            self.classifier.standardise_head()

        self.batch_size = min(settings.batch_size, len(self.data))
        self.strata = _strata(self.data, self.objective, self.batch_size)
        self.steps_per_epoch = len(self.data) // self.batch_size
        self.total_steps = settings.epochs * self.steps_per_epoch
        self.done = 0
        self.losses = torch.zeros(self.total_steps, device=device)

    def steps(self, checkpoint: Path | None = None) -> Iterator[None]:
        """Train, from the checkpoint if there is one. Yields once when set up, and then after every step."""
        torch.manual_seed(self.settings.seed)  # for dropout
        with ExitStack() as stack:
            network = stack.enter_context(cut(self.classifier, self.example))
            if self.execution.fast:
                stack.enter_context(fast_form(network, self.example, self.execution))
            step, state = self._build_step(network.train())
            feed = Feed(self.data, self.execution.device)
            if self.execution.captured:
                replay = capture(step, next(self._epoch(0, feed)), state.values())
                step, self.execution = replay or step, replace(self.execution, graphs=replay is not None)
            if checkpoint and checkpoint.exists():
                self._resume(checkpoint, state)
            yield
            saved_at, stochastic = time.monotonic(), self.stochastic
            while self.done < self.total_steps:
                for inputs in self._epoch(self.done, feed):
                    if stochastic:  # anew for each step, so that a checkpoint need not hold their states
                        seed_python_and_numpy(self.settings.seed, self.done)
                    step(*inputs)
                    self.done += 1
                    if checkpoint and time.monotonic() - saved_at > self.settings.checkpoint_every:
                        self._check(state)
                        write_tensors(checkpoint, state | self._position())
                        saved_at = time.monotonic()
                    yield
                self._check({})
            self._check(state)

    @property
    def stochastic(self) -> bool:
        """Might a step draw random numbers? Only spood's own objectives on torchvision's ResNets are known not to."""
        return type(self.classifier.model) is not ResNet or not Spec.parse(self.settings.objective).built_in

    def epoch_losses(self) -> list[float]:
        return self.losses.view(-1, self.steps_per_epoch).mean(dim=1).tolist()

    def summary(self, seconds: float) -> dict[str, Any]:
        """What a run records of its training."""
        _, code, _ = Spec.parse(self.settings.objective).identity()
        return {"steps": self.total_steps, "losses": self.epoch_losses(), "seconds": seconds, "objective_source": code}

    def _build_step(self, network: Network) -> tuple[Callable[..., None], dict[str, Tensor]]:
        """The function that takes one step, and every tensor that it changes."""
        trained = nn.ModuleDict({"network": network, "objective": self.objective})
        parameters = [parameter for parameter in trained.parameters() if parameter.requires_grad]
        lr = torch.zeros((), device=self.execution.device)
        optimizer = build_optimizer(self.settings, parameters, lr, self.execution)

        def step(pixels: Tensor, labels: Tensor, numbers: Tensor, boxes: Tensor | None = None) -> None:
            y, env, index = labels
            lr.copy_(numbers[0])
            loss = self.objective.loss(network, Batch(self.prepare(pixels, boxes), y, env), numbers[1])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            self.losses.index_copy_(0, index[:1], loss.detach()[None])

        state = dict(trained.named_buffers()) | {"losses": self.losses}
        for name, parameter in trained.named_parameters():
            if parameter.requires_grad:
                state[name] = parameter.detach()
                state |= {f"{name}/{key}": value for key, value in optimizer.state[parameter].items()}
        return step, state

    def _epoch(self, start: int, feed: Feed) -> Iterator[tuple[Tensor, ...]]:
        """The inputs of every step from `start` to the end of its epoch."""
        epoch, first = divmod(start, self.steps_per_epoch)
        rng = np.random.default_rng([self.settings.seed, epoch])
        order = draw_batches(self.strata, self.batch_size, rng)
        index = epoch * self.steps_per_epoch + np.arange(self.steps_per_epoch)
        progress = index / self.total_steps
        lr = (self.settings.lr or 0) * (1 + np.cos(np.pi * progress)) / 2
        plan = [
            np.stack(np.broadcast_arrays(self.data.y[order], self.data.env[order], index[:, None]), axis=1),
            np.stack([lr, progress], axis=1).astype(np.float32),
        ]
        if augmentation := self.task.preprocessing.augmentation:
            height, width = self.data.images.sizes().T
            squared = isinstance(self.task.preprocessing.resize, int)
            plan.append(draw_boxes(augmentation, np.where(squared, 1.0, width / height)[order], rng))
        on_device = [torch.as_tensor(part[first:], device=self.execution.device) for part in plan]
        for rows, *rest in zip(feed.order(order[first:]), *on_device, strict=True):
            yield feed[rows], *rest

    def _check(self, state: dict[str, Tensor]) -> None:
        weights = [tensor.sum() for name, tensor in state.items() if name.startswith("network")]
        if not math.isfinite(sum(weights, self.losses.sum())):
            raise Diverged(
                f"The loss stopped being finite in epoch {math.ceil(self.done / self.steps_per_epoch)} "
                f"at learning rate {self.settings.lr}. Try a lower --lr."
            )

    def _position(self) -> dict[str, Tensor]:
        device = self.execution.device
        random = torch.cuda.get_rng_state() if device.type == "cuda" else torch.get_rng_state()
        return {"done": torch.tensor(self.done), f"random/{device.type}": random}

    def _resume(self, checkpoint: Path, state: dict[str, Tensor]) -> None:
        try:
            saved, kind = load_file(checkpoint), self.execution.device.type
        except SafetensorError as error:
            raise InputError(f"{checkpoint} is damaged. Delete it, and the run starts anew.") from error
        if f"random/{kind}" not in saved:
            raise InputError(f"{checkpoint} was not made on {kind}. Resume with the other --device, or delete it.")
        for name, tensor in state.items():
            tensor.copy_(saved[name])
        self.done = int(saved["done"])
        (torch.cuda if kind == "cuda" else torch).set_rng_state(saved[f"random/{kind}"])


def _strata(data: ImageSet, objective: Objective, batch_size: int) -> np.ndarray:
    by_balance = {None: np.zeros_like(data.y), "env": data.env, "group": group_numbers(data.y, data.env)}
    strata = by_balance[objective.balance]
    if batch_size < (least := 2 * len(np.unique(strata))):
        raise InputError(f"{type(objective).__name__} needs batches of {least} images or more here, not {batch_size}.")
    return strata
