"""IdCor from its three dimensions: plain, rescaled by its null, and with intervals."""

import torch
from torch import Tensor

from .._core.errors import MissingValueWarning, UndefinedValueError, warn
from .._core.intervals import unbounded
from .halves import Halves, NeighborLists
from .twonn import twonn_fit

DIMENSIONS = ("id_x", "id_y", "id_joint")


def id_correlation(id_x: Tensor, id_y: Tensor, id_joint: Tensor) -> Tensor:
    return (id_x + id_y - id_joint) / torch.maximum(id_x, id_y)


def corrected_correlation(correlation: Tensor, null_mean: Tensor) -> Tensor:
    if null_mean >= 1:
        warn("the shuffles score an IdCor of 1 or more, which leaves no range to rescale", MissingValueWarning)
        return torch.full_like(correlation, torch.nan)
    return (correlation - null_mean) / (1 - null_mean)


def _corrected_fits(fields: dict[str, Tensor], fits: dict[str, Tensor]) -> Tensor:
    """The corrected value is ``(id_null - id_joint) / (id_null - min(id_x, id_y))``: its first-order change.

    ``id_null``, the shuffles' dimension, is an average over many pairings, and is held fixed.
    """
    id_x, id_y, null_mean, value = (
        fields[name].detach().cpu() for name in ("id_x", "id_y", "null_mean", "corrected_correlation")
    )
    lesser = fits["id_x" if id_x < id_y else "id_y"]
    return (value * lesser - fits["id_joint"]) / ((1 - null_mean) * torch.maximum(id_x, id_y))


def correlation_intervals(
    fields: dict[str, Tensor], lists: list[NeighborLists], groups: Tensor | None
) -> dict[str, Tensor]:
    """The ends for IdCor's ``fields``. All three ``lists``, in the order of ``DIMENSIONS``, share their splits."""
    names = [name for name in fields if name not in ("p_value", "null_mean")]
    try:
        halves = Halves(lists[-1], groups)
        fits = {name: halves.fits(found, twonn_fit) for name, found in zip(DIMENSIONS, lists, strict=True)}
    except UndefinedValueError as error:
        intervals = {name: unbounded(fields[name], str(error)) for name in names}
    else:
        fits["correlation"] = id_correlation(**fits)
        if "corrected_correlation" in fields:
            fits["corrected_correlation"] = _corrected_fits(fields, fits)
        intervals = {name: halves.interval(fields[name], fits[name], log=name in DIMENSIONS) for name in names}
    return {key: end for name, interval in intervals.items() for key, end in interval.named(name).items()}
