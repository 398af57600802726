"""Intrinsic dimension beyond the two nearest: Levina and Bickel's MLE, Gride (Denti et al., 2022) and decimation."""

from collections.abc import Iterable

from torch import Tensor

from .._core.entry import estimator
from .._core.errors import MOST_SEED, check_choice, check_count
from .._core.inputs import as_points
from .._points.cloud import Cloud
from .._points.neighbors import BACKENDS
from .._points.scales import FACTORS, GRIDE_K, MLEResult, ScalesResult, as_scales, decimation_of, gride_of, mle_of


@estimator
def mle_dimension(points: Tensor, k: int = 20, *, backend: str = "auto") -> MLEResult:
    """``(k - 1) / Σ log(r_k / r_j)`` at each of ``(N, D)`` points, from the distances to its ``k`` nearest.

    This is Levina and Bickel's maximum-likelihood estimate, as in scikit-dimension.

    Points that coincide count as one, as in :func:`twonn`, and share its value.

    Returns:
        ``pointwise`` ``(N,)``, infinite where all ``k`` are equally far, and ``dimension``, their harmonic mean.

    Raises:
        UndefinedValueError: there are not more than ``k`` distinct points.

    >>> import torch
    >>> plane = torch.rand(2000, 2, generator=torch.Generator().manual_seed(0))
    >>> mle_dimension(torch.cat([plane, plane.sin()], dim=1)).dimension.round()
    tensor(2.)
    """
    check_count("k", k, least=2)
    check_choice("backend", backend, BACKENDS)
    return mle_of(Cloud(as_points(points)), k, backend)


@estimator
def gride(points: Tensor, k: int | Iterable[int] = GRIDE_K, *, backend: str = "auto") -> ScalesResult:
    """The dimension of ``(N, D)`` points against scale: for each even ``k``, the likeliest given ``μ = r_k / r_{k/2}``.

    That is the ``d`` that maximizes ``(N - 1) log d + Σ [(k/2 - 1) log(μ^d - 1) - (k - 1) d log μ]``, where ``r_k`` is
    a point's distance to its ``k``-th nearest. The default ``k`` is 2, 4, 8 and so on to 64.

    Ratios beyond their median by 20 times its gap to the 95th percentile are left out, as in DADApy. Points that
    coincide count as one, as in :func:`twonn`.

    Returns:
        ``dimension`` and ``scale``, the mean of those two distances, each ``(K,)``.

    Raises:
        UndefinedValueError: at some ``k``, there are not more than ``k`` distinct points, or they lie on a grid.

    >>> import torch
    >>> plane = torch.rand(1000, 2, generator=torch.Generator().manual_seed(0))
    >>> gride(torch.cat([plane, plane.sin()], dim=1), k=[2, 8]).dimension.round()
    tensor([2., 2.])
    """
    check_choice("backend", backend, BACKENDS)
    return gride_of(Cloud(as_points(points)), as_scales(k, "k", even=True), backend)


@estimator
def twonn_decimation(
    points: Tensor, factors: int | Iterable[int] = FACTORS, *, seed: int = 0, backend: str = "auto"
) -> ScalesResult:
    """The dimension of ``(N, D)`` points against scale: ``mean(twonn(subset))`` over ever thinner subsets.

    For each factor, the distinct points are dealt at random into that many subsets of one size, whose values are
    averaged. The subsets depend on ``seed`` and on the rows' content, and not on their order.

    They are disjoint, where DADApy draws each anew. The default factors, 1, 2, 4 and so on to 64, need 704 points.

    Returns:
        ``dimension`` and ``scale``, the mean distance to the two nearest, each with an entry for each factor.

    Raises:
        UndefinedValueError: at some factor, the subsets would have 10 points or fewer.

    >>> import torch
    >>> plane = torch.rand(1000, 2, generator=torch.Generator().manual_seed(0))
    >>> twonn_decimation(torch.cat([plane, plane.sin()], dim=1), factors=[1, 4]).dimension.round()
    tensor([2., 2.])
    """
    check_count("seed", seed, least=0, most=MOST_SEED)
    check_choice("backend", backend, BACKENDS)
    return decimation_of(Cloud(as_points(points)), as_scales(factors, "factors"), seed, backend)
