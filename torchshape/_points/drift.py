"""How a tuned layer differs from its base on the same rows, with intervals over the proteins that they came from.

An interval comes from each protein's influence: by how much the value moves, to first order, with its rows' weight.
"""

import torch
from torch import Tensor

from .._core.errors import MissingValueWarning, UndefinedValueError, warn
from .._core.intervals import FEWEST_PROTEINS, Interval, around, skewness, too_few, unbounded
from .._core.precise_products import precise_product
from .._core.sharing import shared_work
from .alignment import CKAOptions, cka_of, cross_moments
from .cloud import Cloud, given_both, like_both
from .neighborhoods import NeighborOptions, overlap_of
from .spectrum import effective_rank_of

FIELDS = ("cka", "overlap", "rank", "base_rank", "rank_ratio")


def _scatter(x: Cloud, y: Cloud) -> Tensor:
    return cross_moments(x, y)[:-2, :-2]


def _log_cka_influence(x: Cloud, y: Cloud) -> Tensor:
    """Of each row, on ``log(‖XᵀY‖² / (‖XᵀX‖ ‖YᵀY‖))``."""

    def share(a: Cloud, b: Cloud) -> Tensor:
        scatter = _scatter(a, b)
        return (precise_product(a.centred(), scatter, given_both(a, b)) * b.centred()).sum(1) / scatter.square().sum()

    return 2 * share(x, y) - share(x, x) - share(y, y)


def _log_rank_influence(cloud: Cloud) -> Tensor:
    """Of each row, on the entropy of the covariance's eigenvalues."""
    values, axes = torch.linalg.eigh(_scatter(cloud, cloud))
    shares = (values / values.sum()).clamp(min=1e-14)
    entropy = -shares @ shares.log()
    return -precise_product(cloud.centred(), axes, cloud.given).square() @ (shares.log() + entropy) / values.sum()


def _overlap_influence(near_x: Tensor, near_y: Tensor, owners: Tensor) -> Tensor:
    """Of each row. An edge of either graph counts for both of its ends, and once if they are in one protein."""
    same = near_x[:, :, None] == near_y[:, None, :]
    influence = torch.zeros(len(owners), dtype=torch.float64, device=owners.device)
    for near, is_shared in ((near_x, same.any(2).double()), (near_y, same.any(1).double())):
        excess = (is_shared - is_shared.mean()) / (2 * near.numel())
        influence += excess.sum(1)
        influence.index_add_(0, near.flatten(), (excess * (owners[near] != owners[:, None])).flatten())
    return influence


def _interval(value: Tensor, influence: Tensor, owners: Tensor, *, log: bool) -> Interval:
    count = int(owners.max()) + 1
    if count < FEWEST_PROTEINS:
        return unbounded(value, too_few(count))
    parts = influence.new_zeros(count).index_add_(0, owners, influence)
    parts = parts - parts.mean()
    squares = parts.square().sum()
    variance = squares * (count / (count - 1)) ** 2  # as if each protein were left out in turn
    return around(value, variance, count - 1, skewness(squares, parts.pow(3).sum()), log=log)


@torch.no_grad()
@shared_work()
def drift_of(x: Cloud, y: Cloud, options: NeighborOptions, groups: Tensor | None) -> dict[str, Tensor]:
    """:data:`FIELDS` of the tuned ``x`` and the base ``y``. With ``groups``, each has the ends of its interval."""
    cka = cka_of(x, y, (x, y), CKAOptions(True, "linear", 1.0))
    rank, base_rank = (like_both(effective_rank_of(_scatter(cloud, cloud), cloud.given), x, y) for cloud in (x, y))
    try:
        overlap = overlap_of(x, y, options)
    except UndefinedValueError as error:
        warn(str(error), MissingValueWarning)
        overlap = torch.full_like(cka, torch.nan)
    if groups is None:
        return dict(zip(FIELDS, (cka, overlap, rank, base_rank, rank / base_rank), strict=True))

    owners = groups.to(cka.device).unique(return_inverse=True)[1]
    of_rank, of_base_rank = _log_rank_influence(x), _log_rank_influence(y)
    of_overlap = torch.zeros_like(of_rank)
    if not overlap.isnan():
        near_x, near_y = (options.neighbors(cloud, "the overlap") for cloud in (x, y))
        of_overlap = _overlap_influence(near_x, near_y, owners)
    plain_cka = cka_of(x, y, (x, y), CKAOptions(False, "linear", 1.0))
    of_cka = _interval(cka, plain_cka * _log_cka_influence(x, y), owners, log=False)
    intervals = (
        of_cka._replace(high=of_cka.high.clamp(max=max(1.0, float(cka)))),
        Interval(*(end.clamp(0, 1) for end in _interval(overlap, of_overlap, owners, log=False))),
        _interval(rank, of_rank, owners, log=True),
        _interval(base_rank, of_base_rank, owners, log=True),
        _interval(rank / base_rank, of_rank - of_base_rank, owners, log=True),
    )
    return {key: end for name, found in zip(FIELDS, intervals, strict=True) for key, end in found.named(name).items()}
