"""Progress on standard error: a bar on a terminal, an occasional line in a log."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

LOG_EVERY = 10.0  # seconds between lines when there is no terminal

T = TypeVar("T", bound=Sized)


@contextmanager
def progress(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances the work by an amount."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False) as bar:
        task = bar.add_task(escape(description), total=total)
        done, started, logged = 0.0, time.monotonic(), time.monotonic()

        def advance(amount: float) -> None:
            nonlocal done, logged
            bar.advance(task, amount)
            done, now = done + amount, time.monotonic()
            if bar.disable and done and now - logged > LOG_EVERY:
                left, logged = timedelta(seconds=round((now - started) * max(total / done - 1, 0))), now
                print(f"{description}: {done / total:.0%}, {left} left", file=sys.stderr)

        yield advance


def advancing(batches: Iterable[T], advance: Callable[[float], None]) -> Iterator[T]:
    """Pass the batches on, and advance by the length of each."""
    for batch in batches:
        yield batch
        advance(len(batch))
