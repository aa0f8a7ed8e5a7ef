"""One look for every figure. Nothing here touches pyplot, and text is never read as mathematics."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from cycler import cycler
from matplotlib.figure import Figure

from .files import atomic

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY, BLACK, YELLOW = PALETTE = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#E69F00",
    "#CC79A7",
    "#56B4E9",
    "#222222",
    "#F0E442",
)
GREY = "#777777"
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
COLOURS = {"id": BLUE, "spurious": VERMILION, "nonspurious": GREEN}

_SETTINGS: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.axisbelow": True,
    "axes.formatter.use_mathtext": False,
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "font.size": 10,
    "grid.color": "#E8E8E8",
    "legend.fontsize": 9,
    "legend.frameon": False,
    "lines.linewidth": 1.8,
    "lines.markersize": 5,
    "pdf.fonttype": 42,
    "savefig.dpi": 150,
    "svg.hashsalt": "spood",
    "text.parse_math": False,
    "text.usetex": False,
}
_UNDATED: dict[str, dict[str, Any]] = {".svg": {"Date": None}, ".pdf": {"CreationDate": None}}
_settings_lock = threading.RLock()  # matplotlib's settings belong to the whole process


@contextmanager
def figure(path: Path, width: float = 6.0, height: float = 4.0) -> Iterator[Figure]:
    """Yield a figure (sizes in inches) to draw on, then save it atomically in the format of `path`'s suffix.

    Matplotlib labels a log axis with mathematics, so give such an axis a plain formatter, such as "{x:g}".
    """
    with _settings_lock, matplotlib.rc_context(_SETTINGS):
        drawing = Figure((width, height), layout="constrained")
        yield drawing
        with atomic(path) as partial:
            drawing.savefig(partial, metadata=_UNDATED.get(path.suffix))


def short(label: str, most: int = 26) -> str:
    """A label on one line, without its middle if it is too long.

    >>> short("a label that goes on and on", 12)
    'a labe…nd on'
    """
    line = " ".join(label.split())
    return line if len(line) <= most else f"{line[: most // 2]}…{line[1 - (most + 1) // 2 :]}"
