"""Over how many directions points spread, from the eigenvalues of their covariance."""

from functools import reduce

import torch
from torch import Tensor

from .._core.blocks import slices
from .._core.inputs import as_points
from .._core.precision import full_precision
from .._core.products import symmetric_product
from .._points.cloud import Cloud, check_points, check_varies
from .._points.dominance import warn_of_dominant_rows


def effective_rank_of(scatter: Tensor) -> Tensor:
    shares = torch.linalg.eigvalsh(scatter / scatter.trace())
    shares = shares[shares > 1e-14]
    return (-shares @ shares.log()).exp()


def participation_ratio_of(scatter: Tensor) -> Tensor:
    return 1 / (scatter / scatter.trace()).square().sum()


def _scatter(cloud: Cloud, estimator: str) -> Tensor:
    """The smaller of ``XᵀX`` and ``XXᵀ``, which have the same eigenvalues but for zeros."""
    check_points(len(cloud), 2, estimator, cloud.name)
    count, width = cloud.points.shape
    blocks = slices(count, width, least=256, device=cloud.points.device)
    parts = [cloud.centred().mT] if count < width else map(cloud.centred, blocks)
    scatter = reduce(Tensor.add_, map(symmetric_product, parts))
    check_varies(scatter.trace() / count, cloud.centre, cloud.points, cloud.name)
    warn_of_dominant_rows(cloud)
    return scatter


@full_precision()
def effective_rank(points: Tensor) -> Tensor:
    """``exp(-Σ p log p)``, with ``p = λ / Σλ`` over the eigenvalues of the covariance of ``(N, D)`` points.

    Raises:
        UndefinedValueError: the rows are all the same.

    >>> effective_rank(torch.eye(4))
    tensor(3.)
    """
    cloud = Cloud(as_points(points))
    return effective_rank_of(_scatter(cloud, "the effective rank")).to(cloud.points.dtype)


@full_precision()
def participation_ratio(points: Tensor) -> Tensor:
    """``(Σλ)² / Σλ²`` over the eigenvalues of the covariance of ``(N, D)`` points. At most :func:`effective_rank`.

    Raises:
        UndefinedValueError: the rows are all the same.
    """
    cloud = Cloud(as_points(points))
    return participation_ratio_of(_scatter(cloud, "the participation ratio")).to(cloud.points.dtype)
