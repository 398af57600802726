"""What the figures of every study share."""

import io
from typing import Any, NamedTuple

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

# Okabe and Ito's palette, which the colour-blind can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#555555"
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
# ``write_report`` makes every figure in this style, in which users' text stays text.
STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


class Picture(NamedTuple):
    """``name`` is the file's, without its ending. ``caption`` says in one line how to read the figure."""

    name: str
    title: str
    caption: str
    png: bytes


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.set_dpi(130)
    FigureCanvasAgg(figure).print_png(buffer)  # savefig would draw it twice
    return buffer.getvalue()


def look(series: int) -> dict[str, Any]:
    """The ``color`` and ``marker`` of a series. No two of the first 56 have both in common."""
    return {"color": COLOURS[series % len(COLOURS)], "marker": MARKERS[series % len(MARKERS)]}


def line(ax: Any, x: Any, y: Any, low: Any = None, high: Any = None, *, series: int = 0, **options: Any) -> None:
    """A line in the look of its ``series``, over a band from ``low`` to ``high``. Options go to ``plot``."""
    x = np.asarray(x, dtype=float)
    (drawn,) = ax.plot(x, np.asarray(y, dtype=float), **{"markersize": 4} | look(series) | options)
    if low is not None:
        ax.fill_between(x, np.asarray(low, float), np.asarray(high, float), color=drawn.get_color(), alpha=0.18, lw=0)
