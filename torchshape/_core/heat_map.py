"""A matrix of layers against layers, drawn for a report or a notebook."""

from collections.abc import Sequence
from typing import Any

from .errors import import_extra

_MOST_TICKS = 12
_MOST_WRITTEN = 8


def number(value: float) -> str:
    return "n/a" if value != value else f"{value:z.2f}"


def heat_map(
    ax: Any, values: Any, rows: Sequence[str], columns: Sequence[str], low: float, high: float, *, reverse: bool
) -> None:
    """Bright is high, or low with ``reverse``. NaN is grey. A small matrix also has its numbers written in."""
    colours = import_extra("matplotlib", "proteins").colormaps["viridis_r" if reverse else "viridis"]
    image = ax.imshow(values, colours.with_extremes(bad="#cccccc"), vmin=low, vmax=high, origin="lower", aspect="auto")
    ax.figure.colorbar(image, ax=ax)
    for axis, labels in ((ax.xaxis, columns), (ax.yaxis, rows)):
        places = range(0, len(labels), -(-len(labels) // _MOST_TICKS))
        axis.set_ticks(places, [labels[i][:12] for i in places], parse_math=False)
    for i, row in enumerate(values if max(len(rows), len(columns)) <= _MOST_WRITTEN else ()):
        for j, value in enumerate(row):
            dark = value == value and (image.norm(value) < 0.6) != reverse
            ax.text(j, i, number(value), ha="center", va="center", size=7, color="white" if dark else "black")
