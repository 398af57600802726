"""Drawings of the results that are not scalars."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.blocks import widen
from .._core.devices import working_device
from .._core.errors import import_extra


def _axes(ax: Any, xlabel: str, ylabel: str) -> Any:
    if ax is None:
        _, ax = import_extra("matplotlib.pyplot", "proteins").subplots()
    ax.set(xlabel=xlabel, ylabel=ylabel)
    return ax


def plot_series(values: Any, x: Sequence[int] | None, ax: Any, xlabel: str, ylabel: str) -> tuple[Any, Any]:
    """One line for a vector, or one for each vector of a list or a dict. In those, a dict is a vector with its band."""
    ax = _axes(ax, xlabel, ylabel)
    series = values if isinstance(values, dict) else dict(enumerate([values] if isinstance(values, Tensor) else values))
    for label, vector in series.items():
        parts = vector if isinstance(vector, dict) else {"value": vector}
        places = x or range(len(parts["value"]))
        (line,) = ax.plot(places, parts["value"].tolist(), marker=".", label=str(label))
        if "low" in parts:
            ax.fill_between(places, parts["low"].tolist(), parts["high"].tolist(), color=line.get_color(), alpha=0.2)
    if len(series) > 1:
        ax.legend()
    return ax.figure, ax


def plot_rows(rows: Tensor, ax: Any, *, joined: bool) -> tuple[Any, Any]:
    """Rows on their first two principal axes."""
    ax = _axes(ax, "first principal axis", "second principal axis")
    rows = rows.detach().to(working_device(rows.device))
    centred = rows - rows.mean(0)
    plane = widen(centred @ torch.linalg.eigh(centred.mT @ centred).eigenvectors.flip(1)[:, :2], 2)
    ax.plot(*plane.mT.tolist(), "-" if joined else ".")
    return ax.figure, ax
