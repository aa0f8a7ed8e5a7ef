"""Several small runs at once on one GPU, each with its own graph and stream. None affects another's numbers."""

from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

import torch

from empirical.progress import progress
from empirical.training.trainer import Trainer

MOST_AT_ONCE = 16


class TrainerGroup:
    """Trainers that take turns to queue a step."""

    def __init__(self) -> None:
        self.turns: dict[Trainer, tuple[Iterator[None], torch.cuda.Stream | None]] = {}
        self.largest = 0  # bytes of GPU memory that the hungriest member took

    def admits(self, trainer: Trainer) -> bool:
        """Runs share a GPU only if they draw no random numbers there, since graphs share the generator."""
        return not self.turns or (
            all(member.execution.captured and not member.stochastic for member in (trainer, *self.turns))
            and len(self.turns) < MOST_AT_ONCE
            and torch.cuda.mem_get_info()[0] > 3 * self.largest
        )

    def add(self, trainer: Trainer, checkpoint: Path | None = None) -> None:
        """Set the trainer up: load its data, capture its step, and resume it."""
        stream, before = torch.cuda.Stream() if trainer.execution.captured else None, torch.cuda.memory_reserved()
        if stream:
            stream.wait_stream(torch.cuda.current_stream())
        steps = trainer.steps(checkpoint)
        _resume(steps, stream)
        self.turns[trainer] = steps, stream
        self.largest = max(self.largest, torch.cuda.memory_reserved() - before)

    def turn(self, trainer: Trainer) -> None:
        _resume(*self.turns[trainer])

    def train(self) -> dict[Trainer, Exception]:
        """Train every member to its end, and return the errors of those that did not get there."""
        errors: dict[Trainer, Exception] = {}
        title = "Training" if len(self.turns) == 1 else f"Training {len(self.turns)} runs"
        with progress(title, sum(trainer.total_steps - trainer.done for trainer in self.turns)) as advance:
            while self.turns:
                for trainer in list(self.turns):
                    try:
                        self.turn(trainer)
                        advance(1)
                    except Exception as error:
                        if not isinstance(error, StopIteration):
                            errors[trainer] = error
                        if stream := self.turns.pop(trainer)[1]:
                            stream.synchronize()
        return errors


def _resume(steps: Iterator[None], stream: torch.cuda.Stream | None) -> None:
    with torch.cuda.stream(stream) if stream else nullcontext():
        next(steps)
