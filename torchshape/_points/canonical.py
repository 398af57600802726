"""Singular vector canonical correlation analysis, SVCCA (Raghu et al., 2017)."""

import torch
from torch import Tensor

from .._core.errors import warn
from .._core.precise_products import precise_gram, precise_product
from .._core.precise_spectra import singular_values
from .._core.precision import divide_or_zero
from .._core.sharing import shared
from .alignment import cross_moments
from .cloud import Cloud, given_both, like_both
from .spectrum import warn_of_dominant_rows

# A direction with less of the variance than this holds rounding noise, which whitening would blow up.
_NOISE = 1e-10


def check_variance(variance: float) -> None:
    if not 0 < variance <= 1:
        raise ValueError(f"variance is the share to keep, above 0 and at most 1, got {variance!r}")


def _leading(scatter: Tensor, variance: float, given: torch.dtype) -> tuple[Tensor, Tensor]:
    """The fewest leading directions that hold the share ``variance``, and their variances, which have no gradient."""
    values, axes = (part.flip(-1) for part in torch.linalg.eigh(scatter.detach()))
    shares = values / values.sum()
    count = int(((shares.cumsum(0) - shares < variance) & (shares > _NOISE)).sum())
    kept, rest = axes[:, :count], axes[:, count:]
    if scatter.requires_grad:
        # Only the span matters. Its derivative needs no gaps within it, which eigh's own would divide by.
        turn = between(rest, scatter - scatter.detach(), kept, given)
        turn = divide_or_zero(turn, values[:count] - values[count:, None], _NOISE * values[0])
        kept = kept + precise_product(rest, turn, given)
    return kept, values[:count]


def between(left: Tensor, matrix: Tensor, right: Tensor, given: torch.dtype) -> Tensor:
    """``leftᵀ matrix right``."""
    return precise_product(left.mT, precise_product(matrix, right, given), given)


def whitening(scatter: Tensor, variance: float, given: torch.dtype) -> Tensor:
    """``W`` with ``Wᵀ scatter W = I``, on the fewest leading directions that hold the share ``variance``."""
    axes, values = _leading(scatter, variance, given)
    white = axes / values.sqrt()
    if not scatter.requires_grad:
        return white
    # To first order, (I + E)^(-1/2) is I - E / 2. This E is zero, and carries the gradient.
    change = between(white.detach(), scatter - scatter.detach(), white.detach(), given)
    return white - precise_product(white.detach(), change, given) / 2


def mean_correlation(whitened_cross: Tensor, count: int, given: torch.dtype) -> Tensor:
    if sum(whitened_cross.shape) >= count:
        warn(
            f"SVCCA keeps more directions than {count} points can tell apart, so some correlate fully by chance and "
            "the value is too high; use more points"
        )
    return singular_values(whitened_cross, given).mean()


def _basis(cloud: Cloud, variance: float) -> Tensor:
    """Orthonormal columns ``(N, kept)`` that span the leading principal components."""
    centred, given = cloud.centred(), cloud.given
    if len(cloud) >= centred.shape[1]:
        return precise_product(centred, whitening(cross_moments(cloud, cloud)[:-2, :-2], variance, given), given)
    return _leading(precise_gram(centred, given), variance, given)[0]


def svcca_of(x: Cloud, y: Cloud, variance: float) -> Tensor:
    def basis(cloud: Cloud) -> Tensor:
        cloud.check(2, "SVCCA")
        return shared(("basis", variance), lambda: _basis(cloud, variance), cloud)

    given = given_both(x, y)
    value = mean_correlation(precise_product(basis(x).mT, basis(y), given), len(x), given)
    warn_of_dominant_rows(x, y)
    return like_both(value, x, y)
