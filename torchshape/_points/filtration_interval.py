"""The interval of the filtration moment and of the excess, each a ratio of two sums over proteins."""

import torch
from torch import Tensor

from .._core.errors import MissingValueWarning, warn
from .._core.intervals import FEWEST_PROTEINS, Interval, around, skewness, warn_if_few


def count_moments(counts: Tensor) -> Tensor:
    """``(3, 3, 3, K)``: the summed products, three at a time, of each protein's distance, its baseline and 1.

    ``counts`` ``(B, 2, K)`` holds the first two. A protein too short for ``k`` adds nothing. Batches' moments add.
    """
    terms = torch.cat([counts.detach(), (counts > 0).any(1, keepdim=True)], dim=1)
    return torch.einsum("bhk,bik,bjk->hijk", terms, terms, terms)


def ratio_interval(ratio: Tensor, moments: Tensor, levels: tuple[int, ...], shortest: str) -> Interval:
    """By the delta method: the ratio errs as the sum of ``distance - ratio * baseline``, over the total baseline."""
    observed, baseline, count = moments[2, 2]
    residual = torch.stack([1 / baseline, -observed / baseline.square(), torch.zeros_like(count)])
    squares = (moments[2] * residual * residual[:, None]).sum((0, 1)).clamp(min=0)
    cubes = (moments * residual * residual[:, None] * residual[:, None, None]).sum((0, 1, 2))
    few = count < FEWEST_PROTEINS
    if short := [str(k) for k, lacking in zip(levels, (few & ~ratio.isnan()).tolist(), strict=True) if lacking]:
        where = "any k" if len(short) == len(levels) else f"k = {', '.join(short)}"
        reason = f"no interval at {where}: it needs at least {FEWEST_PROTEINS} proteins that are longer than {shortest}"
        warn(reason, MissingValueWarning)
    variance = (squares * count / (count - 1)).masked_fill(few, torch.nan)
    warn_if_few(float(count.max()))
    return around(ratio, variance, count - 1, skewness(squares, cubes))


def moment_interval(moment: Tensor, moments: Tensor, levels: tuple[int, ...]) -> Interval:
    _, low, high = ratio_interval(moment, moments, levels, "k + 1")
    return Interval(moment, low.clamp(min=0), high)
