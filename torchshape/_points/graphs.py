"""Nearest-neighbour graphs within each sequence of a padded batch."""

import torch
from torch import Tensor

from .._core.precise_products import SPLIT_ERROR, precise_gram, splits_gram
from .shortlists import least

# What is left of the squared distance between equal rows, as a share of the greatest squared norm.
_NOISE = 2e-14
_EXTRA_BITS = 29  # of float64's mantissa over float32's
FAR = 2.0**1000  # the key of a row that is no candidate


def edge_choices(lengths: Tensor, size: int, min_separation: int) -> Tensor:
    """``(B, L)``: from how many rows each row picks its neighbours."""
    position = torch.arange(size, device=lengths.device)
    before, after = position + 1 - min_separation, lengths[:, None] - position - min_separation
    return (before.clamp(min=0) + after.clamp(min=0)) * (position < lengths[:, None])


def squared_distances_within(points: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """``(B, L, L)`` in float64 and infinite to padding, and for each sequence the value that counts as zero."""
    if points.dtype == torch.float64:  # squares of float32 cannot overflow
        size = points.detach().abs().amax((1, 2), keepdim=True)
        points = points * torch.ldexp(torch.ones_like(size), -torch.frexp(size).exponent)
    noise = 4 * SPLIT_ERROR if splits_gram(points, points.dtype) else _NOISE
    squared = precise_gram(points.double().sub_(points[:, :1].detach().clone()), points.dtype)
    norms = squared.diagonal(dim1=1, dim2=2).clone()
    padding = torch.arange(points.shape[1], device=points.device) >= lengths[:, None]
    zero = noise * norms.detach().masked_fill(padding, 0).amax(1)[:, None, None]
    return squared.mul_(-2).add_(norms[:, :, None]).add_(norms.masked_fill(padding, torch.inf)[:, None]), zero


def neighbor_keys(squared: Tensor, zero: Tensor) -> Tensor:
    """Numbers that sort as the distances do, with ties to the lower index.

    Rounding to float32's digits makes distances that differ by float64's noise tie exactly. It also frees
    the last bits for the index. ``squared`` is overwritten.
    """
    bits = squared.clamp_(zero + 1e-300, torch.full_like(zero, FAR)).view(torch.int64)
    keys = bits.add_(1 << _EXTRA_BITS - 1).bitwise_and_(-1 << _EXTRA_BITS)
    return keys.add_(torch.arange(keys.shape[-1], device=keys.device)).view(torch.float64)


def rounded_distances(keys: Tensor) -> Tensor:
    return (keys.view(torch.int64) & -1 << _EXTRA_BITS).view(torch.float64)


def ranked_neighbors(keys: Tensor, count: int, min_separation: int) -> Tensor:
    """Each row's ``count`` nearest. Rows too near in the sequence come last, and stay ``FAR`` in ``keys``."""
    reach = min(min_separation, keys.shape[-1])
    for offset in range(1 - reach, reach):
        keys.diagonal(offset, 1, 2).fill_(FAR)
    return least(keys.flatten(0, 1), count)[1].unflatten(0, keys.shape[:2])


def far_in_sequence(neighbors: Tensor, count: int, min_separation: int) -> Tensor:
    """The first ``count`` of each row's ``neighbors``, once those too near in the sequence have gone to the end."""
    is_near = (neighbors - torch.arange(neighbors.shape[1], device=neighbors.device)[:, None]).abs() < min_separation
    return neighbors.gather(2, is_near.byte().argsort(dim=2, stable=True)[..., :count])


def neighbor_ranks(neighbors: Tensor) -> Tensor:
    """``(B, L, L)``: each row's place in every other's list, from 0, or the list's length where it is not on it."""
    batch, size, count = neighbors.shape
    dtype = torch.uint8 if count < 256 else torch.int32
    places = torch.arange(count, dtype=dtype, device=neighbors.device).expand_as(neighbors)
    return places.new_full((batch, size, size), count).scatter_(2, neighbors, places)
