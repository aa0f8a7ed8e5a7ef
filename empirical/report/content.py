"""What a report is made of, before it takes the form of a page or a file."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from empirical.analysis.spread import Spread

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Number:
    """A table's cell: `text` for people, and `parts` (fractions, unrounded) as the columns of a CSV file."""

    text: str
    parts: dict[str, float | None]
    shade: float = 0.0  # from 0 to 1, how much the page should draw the eye to it
    bold: bool = False

    def __str__(self) -> str:
        return self.text


MISSING = Number("-", {})


@dataclass(frozen=True)
class ReportTable:
    name: str  # of its files
    title: str
    columns: list[str]
    rows: Sequence[Sequence[str | Number]]
    note: str = ""
    folded: bool = False  # the page shows only its title until asked
    breaks: Sequence[int] = ()  # rows that start a block

    @property
    def labels(self) -> int:
        """How many of the first columns hold words."""
        numeric = (i for i in range(len(self.columns)) if any(isinstance(row[i], Number) for row in self.rows))
        return next(numeric, len(self.columns))


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    size: tuple[float, float]  # inches
    draw: "Callable[[Figure], None]"


@dataclass(frozen=True)
class Section:
    title: str
    items: Sequence[str | ReportTable | Plot]


def percent_spread(spread: Spread | None, mark: str = "", shade: float = 0.0, bold: bool = False) -> Number:
    return MISSING if spread is None else Number(f"{spread}{mark}", {"mean": spread.mean, "sd": spread.sd}, shade, bold)


def mean_percent(by_seed: list[float] | None, darkest: float = math.inf) -> Number:
    """Shaded in proportion, up to a mean of `darkest`."""
    return percent_spread(spread := Spread.of(by_seed), shade=spread.mean / darkest) if by_seed else MISSING


def plain(value: float | None, form: str = "g") -> Number:
    return MISSING if value is None or math.isnan(value) else Number(format(value, form), {"": value})


def count(n: int, noun: str) -> str:
    """
    >>> count(1, "seed"), count(1200, "run")
    ('1 seed', '1,200 runs')
    """
    return f"{n:,} {noun}" + ("" if n == 1 else "s")
