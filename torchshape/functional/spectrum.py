"""Over how many directions points spread, from the eigenvalues of their covariance."""

from torch import Tensor

from .._core.inputs import as_points
from .._core.precision import full_precision
from .._points.cloud import Cloud
from .._points.spectrum import _scatter, effective_rank_of, participation_ratio_of


@full_precision()
def effective_rank(points: Tensor) -> Tensor:
    """``exp(-Σ p log p)``, with ``p = λ / Σλ`` over the eigenvalues of the covariance of ``(N, D)`` points.

    Raises:
        UndefinedValueError: the rows are all the same.

    >>> import torch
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
