"""In how many dimensions points lie: by TwoNN (Facco et al., 2017), or by their covariance's eigenvalues."""

from typing import Literal, overload

from torch import Tensor

from .._core.entry import estimator
from .._core.errors import check_choice, warn_unused
from .._core.inputs import Groups, as_points
from .._core.intervals import Interval
from .._core.ragged import row_labels
from .._points.cloud import Cloud
from .._points.neighbors import BACKENDS
from .._points.spectrum import effective_rank_of, participation_ratio_of, smaller_scatter
from .._points.twonn import twonn_interval, twonn_of


@overload
def twonn(points: Tensor, *, backend: str = ..., interval: Literal[False] = ..., groups: Groups = ...) -> Tensor: ...
@overload
def twonn(points: Tensor, *, backend: str = ..., interval: Literal[True], groups: Groups = ...) -> Interval: ...
@estimator
def twonn(points: Tensor, *, backend: str = "auto", interval: bool = False, groups: Groups = None) -> Tensor | Interval:
    """The ``d`` that fits ``-log(1 - i/N) = d log μ_i``, for the lowest 90% of the sorted ratios ``μ = r2 / r1``.

    ``r1`` and ``r2`` are a point's distances to its two nearest neighbours, found exactly by either
    ``backend`` (see :func:`knn`). Points that coincide up to the precision that they were computed in count as one
    (see :func:`~torchshape.computed_in`), with a warning when that removes over a tenth of them.

    In float32, points coincide if they are within 2 ulp of their norm plus ``8 + 4 √D`` ulp of their distance from the
    centre. That covers one protein run in two batches.

    In half precision no tolerance will do, so repeats are known by a gap: they are at least 7 times nearer to each
    other than to any other row, and hardly any rows lie in between. A sample of 512 rows, or a twentieth of all,
    decides this. If there are rows in between, all stay, with a warning. If the precision is known, there is also a
    warning when neighbours are within 8% of their norm in bfloat16 or 1% in float16 (5% and 0.6% for means and under
    autocast).

    Groups of more than 16 inexact copies are taken for a cluster. If the precision is unknown, so are most groups of
    more than 8, and repeats of under 0.3% of the rows are missed.

    Args:
        interval: return ``.value``, with the ends ``.low`` and ``.high`` of its 95% interval.
        groups: the protein of each row, for the interval. Without it, rows are taken to be independent.

    Raises:
        UndefinedValueError: there are fewer than 3 distinct points, or they lie on a regular grid.

    >>> import torch
    >>> plane = torch.rand(2000, 2, generator=torch.Generator().manual_seed(0))
    >>> twonn(torch.cat([plane, plane.sin()], dim=1)).round()
    tensor(2.)
    """
    check_choice("backend", backend, BACKENDS)
    cloud = Cloud(as_points(points))
    labels = None if groups is None else row_labels(groups, len(cloud), "groups")
    if groups is not None and not interval:
        warn_unused("groups", "without interval=True")
    return twonn_interval(cloud, labels, backend) if interval else twonn_of(cloud, backend)


@estimator
def effective_rank(points: Tensor) -> Tensor:
    """``exp(-Σ p log p)``, with ``p = λ / Σλ`` over the eigenvalues of the covariance of ``(N, D)`` points.

    It counts the directions over which the points spread. Roy and Vetterli's effective rank of the data matrix uses
    ``√λ``, and is larger.

    From 8 features and 10 rows on, there is a warning if a few rows hold nearly all the variance: if the rows'
    distances from their mean have a kurtosis above 10, or up to a quarter of the rows lie together far from the rest.

    Raises:
        UndefinedValueError: the rows are all the same.

    >>> import torch
    >>> effective_rank(torch.eye(4))
    tensor(3.)
    """
    cloud = Cloud(as_points(points))
    return effective_rank_of(smaller_scatter(cloud, "the effective rank"), cloud.given).to(cloud.points.dtype)


@estimator
def participation_ratio(points: Tensor) -> Tensor:
    """``(Σλ)² / Σλ²`` over the eigenvalues of the covariance of ``(N, D)`` points. At most :func:`effective_rank`.

    Raises:
        UndefinedValueError: the rows are all the same.

    >>> import torch
    >>> round(participation_ratio(torch.eye(4)).item(), 3)  # four corners span three directions
    3.0
    """
    cloud = Cloud(as_points(points))
    return participation_ratio_of(smaller_scatter(cloud, "the participation ratio")).to(cloud.points.dtype)
