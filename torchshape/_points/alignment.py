"""Centred kernel alignment, CKA (Kornblith et al., 2019), and distance correlation (Székely et al., 2007)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from .._core.errors import check_choice, warn_unused
from .._core.moments import moments
from .._core.precise_products import SPLIT_ERROR, splits_products
from .._core.sharing import shared, shared_work
from .cloud import Cloud, like_both, root
from .kernels import (
    Kernel,
    alignment,
    hsic_terms,
    inner_products,
    median_squared_distance,
    squared_tile,
    without_noise,
)
from .spectrum import warn_of_dominant_rows


@dataclass(frozen=True)
class CKAOptions:
    debiased: bool
    kernel: str
    bandwidth: float

    def __post_init__(self) -> None:
        check_choice("kernel", self.kernel, ("linear", "rbf"))
        if not isinstance(self.debiased, bool):
            raise TypeError(f"debiased must be True or False, got {self.debiased!r}")
        if not 0 < self.bandwidth < float("inf"):
            raise ValueError(f"bandwidth must be positive, got {self.bandwidth!r}")
        if self.kernel == "linear" and self.bandwidth != 1:
            warn_unused("bandwidth", 'with the linear kernel; it belongs to kernel="rbf"')

    @property
    def least(self) -> int:
        return 4 if self.debiased else 3

    def kernel_of(self, cloud: Cloud) -> Kernel:
        cloud.check(self.least, "CKA")
        if self.kernel == "linear":
            return partial(inner_products, cloud)
        rate = -0.5 / (self.bandwidth**2 * median_squared_distance(cloud))
        # Centring removes the 1, which would cost a wide kernel its digits.
        return lambda rows, columns: (rate * squared_tile(cloud, rows, columns)).expm1_()


def linear_hsic(sums: Tensor, debiased: bool) -> Tensor:
    """From the :func:`moments` about the means."""
    n, biased = sums[-1, -1], sums[:-2, :-2].square().sum()
    if not debiased:
        return biased
    return biased - n / (n - 2) * sums[-2, -2] + sums[-2, -1] * sums[-1, -2] / ((n - 1) * (n - 2))


def linear_cka(
    xy: Tensor, xx: Tensor, yy: Tensor, debiased: bool, are_split: bool, names: Sequence[str] = ("x", "y")
) -> Tensor:
    """``are_split`` tells whether these moments came from split products."""
    error = SPLIT_ERROR if are_split else 0.0
    own_x, own_y = (without_noise(linear_hsic(own, debiased), linear_hsic(own, False), error) for own in (xx, yy))
    return alignment(linear_hsic(xy, debiased), own_x, own_y, names)


def cross_moments(x: Cloud, y: Cloud) -> Tensor:
    work = partial(moments, x.points, x.centre, y.points, y.centre)
    return shared("moments", work, x) if x is y else work()


@shared_work()
def cka_of(x: Cloud, y: Cloud, among: Sequence[Cloud], options: CKAOptions) -> Tensor:
    # A linear kernel's sums run over pairs of rows or over pairs of features: take whichever are fewer.
    if options.kernel == "linear" and sum(cloud.points.shape[1] for cloud in among) < len(x):
        for cloud in (x, y):
            cloud.check(options.least, "CKA")
        sums = cross_moments(x, y), cross_moments(x, x), cross_moments(y, y)
        are_split = any(splits_products(cloud.points.device, cloud.given) for cloud in (x, y))
        value = linear_cka(*sums, options.debiased, are_split, (x.name, y.name))
    else:
        value = alignment(*hsic_terms(x, y, among, options.kernel_of, options.debiased, options), (x.name, y.name))
    warn_of_dominant_rows(x, y)
    return like_both(value, x, y)


def distance_correlation_of(x: Cloud, y: Cloud, among: Sequence[Cloud], debiased: bool) -> Tensor:
    def kernel_of(cloud: Cloud) -> Kernel:
        cloud.check(4 if debiased else 2, "distance correlation")
        return lambda rows, columns: root(squared_tile(cloud, rows, columns))

    squared = alignment(*hsic_terms(x, y, among, kernel_of, debiased, ("distance", debiased)), (x.name, y.name))
    warn_of_dominant_rows(x, y)
    return like_both(squared.sign() * root(squared.abs()), x, y)
