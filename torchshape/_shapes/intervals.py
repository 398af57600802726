"""Intervals of the radius and the effective dimension, and the dimension corrected for the sample's size.

All come from the curves' distances to their mean and the Gram matrix of their tangent vectors, with no new descent.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.errors import MissingValueWarning, warn
from .._core.intervals import FEWEST_PROTEINS, Interval, around, skewness, too_few, unbounded, warn_of_narrowness


class GramSums(NamedTuple):
    """Of the centred Gram matrix ``G`` of ``size`` vectors: ``tr G``, ``Σ G_ij²`` and ``Σ G_ii²``."""

    size: int
    trace: Tensor
    squares: Tensor
    diagonal_squares: Tensor


def gram_sums(gram: Tensor) -> GramSums:
    return GramSums(len(gram), gram.trace(), gram.square().sum(), gram.diagonal().square().sum())


def sums_without_each(gram: Tensor) -> GramSums:
    """Leaving out vector ``i`` moves the others by ``x_i / (n - 1)``, and takes a term of rank 1 off the scatter."""
    rest, own = len(gram) - 1, gram.diagonal()
    lost = own * len(gram) / rest
    row_squares = gram.square().sum(1)
    norms = (own + 2 * gram / rest + own[:, None] / rest**2).fill_diagonal_(0)
    squares = row_squares.sum() - 2 * row_squares * len(gram) / rest + lost.square()
    return GramSums(rest, own.sum() - lost, squares, norms.square().sum(1))


def plain_dimension(sums: GramSums) -> Tensor:
    return sums.trace.square() / sums.squares


def corrected_dimension(sums: GramSums) -> Tensor:
    """``(tr Σ)² / tr Σ²`` of the population, from the unbiased estimate (a U-statistic) of each; NaN if unbounded."""
    n, trace, squares, diagonal_squares = sums
    shared = n * (n - 1) * diagonal_squares
    above = 2 * squares + (n * n - 3 * n + 1) * trace.square() - shared
    below = (n - 1) * (n - 2) * squares + trace.square() - shared
    # Equidistant shapes fit any number of dimensions: what is then left below the line is rounding.
    return above / torch.where((below > 1e-9 * shared) & (above > 1e-9 * shared), below, torch.nan)


def _from_influences(value: Tensor, influences: Tensor) -> Interval:
    """For a ``value`` whose logarithm errs as the average of the curves' ``influences`` does."""
    count, centred = len(influences), influences - influences.mean()
    skew = skewness(centred.square().sum(), centred.pow(3).sum())
    return around(value, centred.var() / count, count - 1, skew, log=True)


def radius_interval(distances: Tensor, is_aligned: bool) -> Interval:
    """``is_aligned`` says that the mean is the Karcher mean, whose own error hardly changes the radius."""
    count, radius = len(distances), distances.mean()
    if count < FEWEST_PROTEINS:
        return unbounded(radius, too_few(count))
    if not is_aligned:
        warn_of_narrowness(
            "in the geomstats convention the mean shape is itself noisy, and the radius's interval does not allow for "
            "that"
        )
    # Each curve draws the mean towards itself. That shrinks the distances' spread by (n - 2) / n, but their
    # average's by (n - 1) / n only.
    return _from_influences(radius, distances.double() / radius * (count - 1) / (count - 2))


def _jackknife(value: Tensor, gram: Tensor, dimension: Callable[[GramSums], Tensor]) -> Interval:
    count = len(gram)
    if count < FEWEST_PROTEINS:
        return unbounded(value, too_few(count))
    logs = dimension(sums_without_each(gram.detach())).log()
    if not logs.isfinite().all():
        return unbounded(value, "it leaves out each curve in turn, and without one of them the dimension has no value")
    return _from_influences(value, (1 - count) * logs)


def dimension_fields(dimension: Tensor, gram: Tensor, *, interval: bool, corrected: bool) -> dict[str, Any]:
    """What the two options add to the effective ``dimension`` of the centred ``gram``."""
    fields = _jackknife(dimension, gram, plain_dimension).named("effective_dimension") if interval else {}
    if not corrected:
        return fields
    value = corrected_dimension(gram_sums(gram)).to(dimension)
    if len(gram) < 4 or value.isnan():
        warn(
            "the corrected dimension needs at least 4 different shapes, which are not all equally far apart",
            MissingValueWarning,
        )
        value = torch.full_like(value, torch.nan)
    if interval:
        return fields | _jackknife(value, gram, corrected_dimension).named("corrected_dimension")
    return {"corrected_dimension": value}
