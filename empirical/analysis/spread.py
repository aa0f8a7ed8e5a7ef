"""A figure over several seeds."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Spread:
    """Mean and sample standard deviation over seeds, which prints in percent.

    >>> print(Spread.of([0.1, 0.2, 0.3]), "|", Spread.of([0.1]))
    20.0 ± 10.0 | 10.0
    """

    mean: float
    sd: float | None  # None for one seed
    n: int

    @classmethod
    def of(cls, values: Iterable[float]) -> Self:
        listed = list(values)
        return cls(statistics.fmean(listed), statistics.stdev(listed) if len(listed) > 1 else None, len(listed))

    def __str__(self) -> str:
        return f"{100 * self.mean:.1f}" + ("" if self.sd is None else f" ± {100 * self.sd:.1f}")
