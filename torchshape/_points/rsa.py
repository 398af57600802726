"""Representational similarity analysis, RSA (Kriegeskorte et al., 2008)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from .._core.close_pairs import precise_squared_distances
from .._core.errors import UndefinedValueError, check_choice
from .._core.memory import require
from .._core.precision import eps
from .._core.sharing import shared, shared_work
from .cloud import Cloud, like_both
from .kernels import Kernel, kernel_sums, kernel_terms, squared_tile
from .spectrum import warn_of_dominant_rows

# What rounding leaves of 1 - r, for two rows that correlate fully.
_NOISE = 1e-12


def _standardized(cloud: Cloud) -> tuple[Tensor, Tensor]:
    """Centred rows whose squared distances are ``1 - r``, and their squared lengths."""
    points = cloud.points.double()
    centred = points - points.mean(1, keepdim=True)
    spread = centred.norm(dim=1, keepdim=True)
    if not (varies := spread[:, 0] > 2 * eps(cloud.points) * points.norm(dim=1)).all():
        raise UndefinedValueError(
            f"all features of row {int((~varies).nonzero()[0])} of {cloud.name} are equal, so it has no correlation "
            'with another row; use dissimilarity="euclidean"'
        )
    rows = centred / (2**0.5 * spread)
    rows = rows.sub_(rows.detach().mean(0))
    return rows, rows.norm(dim=1).square()


@dataclass(frozen=True)
class RSAOptions:
    dissimilarity: str
    method: str

    def __post_init__(self) -> None:
        check_choice("dissimilarity", self.dissimilarity, ("correlation", "euclidean"))
        check_choice("method", self.method, ("pearson", "spearman", "cosine"))

    def kernel_of(self, cloud: Cloud) -> Kernel:
        cloud.check(3, "RSA")
        if self.dissimilarity == "euclidean":
            return partial(squared_tile, cloud)
        points, norms = shared("standardized rows", partial(_standardized, cloud), cloud)
        return lambda i, j: precise_squared_distances(points[i], points[j], norms[i], norms[j], cloud.given)


def _products(kernels: Sequence[Kernel], cloud: Cloud, centred: bool) -> tuple[Tensor, Tensor]:
    """Of each two kernels, over all pairs of different rows: about their means if ``centred``, and as they are."""
    products, row_sums = kernel_sums(kernels, cloud, diagonal=False)
    totals, pairs = row_sums.sum(1), len(cloud) * (len(cloud) - 1)
    return products - totals.outer(totals) / pairs if centred else products, products


@torch.no_grad()
def _centred_ranks(cloud: Cloud, options: RSAOptions) -> Tensor:
    """Of the dissimilarities above the diagonal. Ties share the mean of their ranks."""
    kernel, count, device = options.kernel_of(cloud), len(cloud), cloud.points.device
    require(40 * count**2, device, f"ranking all pairs of {count:,} points", 'take fewer points, or method="pearson"')
    # Read at each row's first copy, so that repeated rows tie exactly.
    first, second = cloud.copies[torch.triu_indices(count, count, 1, device=device)].aminmax(dim=0)
    values = kernel(slice(None), slice(None)).fill_diagonal_(0)[first, second]
    _, places, ties = values.unique(return_inverse=True, return_counts=True)
    return (ties.cumsum(0) - (ties.double() + len(values)) / 2)[places]


@shared_work()
def rsa_of(x: Cloud, y: Cloud, among: Sequence[Cloud], options: RSAOptions) -> Tensor:
    if options.method == "spearman":
        a, b = (shared(("ranks", options), partial(_centred_ranks, cloud, options), cloud) for cloud in (x, y))
        xy, xx, yy = a @ b, a @ a, b @ b
    else:
        products = partial(_products, centred=options.method == "pearson")
        xy, xx, yy = kernel_terms(x, y, among, options.kernel_of, products, options)
    for own, cloud in ((xx, x), (yy, y)):
        if not own > (_NOISE * len(x)) ** 2 * (options.dissimilarity == "correlation"):
            raise UndefinedValueError(f"all pairs of rows in {cloud.name} are equally far apart, so RSA has no value")
    if options.dissimilarity == "euclidean" and options.method != "spearman":
        warn_of_dominant_rows(x, y)
    return like_both(xy / (xx.sqrt() * yy.sqrt()), x, y)
