"""Singular vector canonical correlation analysis, SVCCA (Raghu et al., 2017)."""

import torch
from torch import Tensor

from .._core.errors import warn
from .._core.moments import symmetric_product
from .._core.precision import divide_or_zero
from .._core.sharing import shared
from .alignment import cross_moments
from .cloud import Cloud, like_both
from .spectrum import warn_of_dominant_rows

# A direction with less of the variance than this holds rounding noise, which whitening would blow up.
_NOISE = 1e-10


def check_variance(variance: float) -> None:
    if not 0 < variance <= 1:
        raise ValueError(f"variance is the share to keep, above 0 and at most 1, got {variance!r}")


def whitening(scatter: Tensor, variance: float) -> Tensor:
    """``W`` with ``Wᵀ scatter W = I``, on the fewest leading directions that hold the share ``variance``."""
    values, axes = (part.flip(-1) for part in torch.linalg.eigh(scatter.detach()))
    shares = values / values.sum()
    count = int(((shares.cumsum(0) - shares < variance) & (shares > _NOISE)).sum())
    kept, rest = axes[:, :count], axes[:, count:]
    if not scatter.requires_grad:
        return kept / values[:count].sqrt()
    # Only the span matters. Its derivative needs no gaps within it, which eigh's own would divide by.
    turn = rest.mT @ (scatter - scatter.detach()) @ kept
    kept = kept + rest @ divide_or_zero(turn, values[:count] - values[count:, None], _NOISE * values[0])
    factor = torch.linalg.cholesky(kept.mT @ scatter @ kept)
    return torch.linalg.solve_triangular(factor.mT, kept, upper=True, left=False)


def mean_correlation(whitened_cross: Tensor, count: int) -> Tensor:
    if sum(whitened_cross.shape) >= count:
        warn(
            f"SVCCA keeps more directions than {count} points can tell apart, so some correlate fully by chance and "
            "the value is too high; use more points"
        )
    return torch.linalg.svdvals(whitened_cross).mean()


def _basis(cloud: Cloud, variance: float) -> Tensor:
    """Orthonormal columns ``(N, kept)`` that span the leading principal components."""
    centred = cloud.centred()
    if len(cloud) >= centred.shape[1]:
        return centred @ whitening(cross_moments(cloud, cloud)[:-2, :-2], variance)
    gram = symmetric_product(centred.mT)
    return torch.linalg.qr(whitening(gram, variance)).Q


def svcca_of(x: Cloud, y: Cloud, variance: float) -> Tensor:
    def basis(cloud: Cloud) -> Tensor:
        cloud.check(2, "SVCCA")
        return shared(("basis", variance), lambda: _basis(cloud, variance), cloud)

    value = mean_correlation(basis(x).mT @ basis(y), len(x))
    warn_of_dominant_rows(x, y)
    return like_both(value, x, y)
