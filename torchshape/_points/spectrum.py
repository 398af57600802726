"""Over how many directions points spread, and the warning that a few rows hold nearly all of their variance."""

from functools import reduce

import torch
from torch import Tensor

from .._core.blocks import slices
from .._core.errors import warn
from .._core.precise_products import precise_gram
from .._core.precise_spectra import eigenvalues
from .._core.sharing import shared
from .cloud import Cloud, check_points, check_varies

# In fewer features, ordinary heavy tails would be taken for it.
_FEWEST_FEATURES = 8
_FEWEST_ROWS = 10


def effective_rank_of(scatter: Tensor, given: torch.dtype) -> Tensor:
    shares = eigenvalues(scatter / scatter.trace(), given)
    shares = shares[shares > 1e-14]
    return (-shares @ shares.log()).exp()


def participation_ratio_of(scatter: Tensor) -> Tensor:
    return 1 / (scatter / scatter.trace()).square().sum()


def smaller_scatter(cloud: Cloud, estimator: str) -> Tensor:
    """The smaller of ``XᵀX`` and ``XXᵀ``, which have the same eigenvalues but for zeros."""
    check_points(len(cloud), 2, estimator, cloud.name)
    count, width = cloud.points.shape
    blocks = slices(count, width, least=256, device=cloud.points.device)
    parts = [cloud.centred().mT] if count < width else map(cloud.centred, blocks)
    scatter = reduce(Tensor.add_, (precise_gram(part.mT, cloud.given) for part in parts))
    check_varies(scatter.trace() / count, cloud.centre, cloud.points, cloud.name)
    warn_of_dominant_rows(cloud)
    return scatter


def _warn_if_dominated(count: float, second: Tensor, third: Tensor, fourth: Tensor, name: str) -> None:
    """From ``Σ |x|²``, ``Σ |x|² x`` and ``Σ |x|⁴`` over centred rows ``x``."""
    if len(third) < _FEWEST_FEATURES or count < _FEWEST_ROWS:
        return
    # The kurtosis is 1 for rows of one size, and about 1 / p if a share p of them holds all the variance.
    kurtosis = float(count * (fourth / second) / second)
    squared_skew = float(count * (third / second).square().sum() / second)
    # Short sequences make p large. Two tight groups have a kurtosis of skew² + 1, and skew² is 1.3 at p = 1/4.
    if kurtosis > 10 or (squared_skew > 1.3 and kurtosis - squared_skew < 1.3):
        warn(
            f"a few rows of {name} (about {100 / (kurtosis + 1):.2g}%) are so far from the others that they dominate "
            "its variance, so this value mostly describes them. In a language model that is often each sequence's "
            "first token. Leave it out with a mask that is false there: a metric's mask=, probe.set_batch(mask=...), "
            "or points[mask] for a function"
        )


def warn_of_dominant_sums(sums: Tensor, name: str) -> None:
    """From one side's :func:`moments` about its mean."""
    _warn_if_dominated(float(sums[-1, -1]), sums[-2, -1], sums[:-2, -2], sums[-2, -2], name)


def warn_of_dominant_rows(*clouds: Cloud) -> None:
    for cloud in clouds:
        norms = cloud.norms.detach()
        _warn_if_dominated(len(cloud), norms.sum(), _third_moment(cloud), norms.square().sum(), cloud.name)


def _third_moment(cloud: Cloud) -> Tensor:
    @torch.no_grad()
    def work() -> Tensor:
        blocks = slices(len(cloud), 8 * cloud.points.shape[1], device=cloud.points.device)
        return sum((cloud.norms[rows] @ cloud.centred(rows) for rows in blocks), torch.zeros_like(cloud.centre))

    return shared("third moment", work, cloud)
