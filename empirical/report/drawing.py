"""Small pieces that the report's plots share."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from theory.support.style import MARKERS, PALETTE, short

WIDTH = 10.5  # inches; text is then as large on the page as the page's own


def look(index: int) -> dict[str, Any]:
    """A colour and a marker. Yellow is too faint for lines, and leaving it out makes 56 distinct pairs."""
    return {"color": PALETTE[index % (len(PALETTE) - 1)], "marker": MARKERS[index % len(MARKERS)]}


def grid_size(n: int, row_height: float, most_columns: int = 4) -> tuple[float, float]:
    rows, columns = _shape(n, most_columns)
    return min(WIDTH, 3.6 * columns + 1.5), row_height * rows + 0.5


def grid(figure: Figure, n: int, most_columns: int = 4) -> list[Axes]:
    """`n` panels, in rows of nearly equal length."""
    return [figure.add_subplot(*_shape(n, most_columns), index + 1) for index in range(n)]


def legend(figure: Figure, handles: Sequence[Any], labels: Sequence[str]) -> None:
    """One legend below all panels."""
    texts = [short(label, 34) for label in labels]
    fitting = int(figure.get_figwidth() / (0.7 + 0.075 * max(map(len, texts))))
    figure.legend(handles, texts, loc="outside lower center", ncols=_shape(len(texts), max(fitting, 1))[1])


def _shape(n: int, most_columns: int) -> tuple[int, int]:
    rows = math.ceil(n / most_columns)
    return rows, math.ceil(n / rows)
