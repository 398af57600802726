"""Exact k nearest neighbours."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._core.entry import estimator
from .._core.errors import UndefinedValueError, check_choice, check_count
from .._core.inputs import as_points
from .._core.precision import rescaled
from .._points.duplicates import first_copies, pair_distances
from .._points.neighbors import BACKENDS, nearest


class KnnResult(NamedTuple):
    distances: Tensor
    indices: Tensor


@estimator
def knn(points: Tensor, k: int, *, backend: str = "auto") -> KnnResult:
    """Each point's ``k`` nearest other points by ``‖x_i - x_j‖``, nearest first, ties to the lower index.

    The ``backend`` (``"torch"``, ``"faiss"``, or ``"auto"`` for torch) only draws up a shortlist. Distances
    are then taken by subtraction, so both give the same exact answer, with gradients.

    It takes ``128 + 24 k`` bytes a point whatever the memory budget, and a copy of the distinct points if some repeat.

    Returns:
        Euclidean ``distances`` and ``indices``, each ``(N, k)``.

    Raises:
        UndefinedValueError: there are not more than ``k`` points.

    >>> knn(torch.tensor([[0.0], [1.0], [3.0]]), 1).indices[:, 0]
    tensor([1, 0, 1])
    """
    check_count("k", k)
    check_choice("backend", backend, BACKENDS)
    points = as_points(points)
    if len(points) <= k:
        raise UndefinedValueError(f"too few points: {k} neighbours need at least {k + 1}, got {len(points)}")
    points, unit = rescaled(points)
    indices = nearest(points, k, backend, first_copies(points, exact=True))
    return KnnResult(unit * pair_distances(points, torch.arange(len(points), device=points.device), indices), indices)
