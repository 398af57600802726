"""The angular Procrustes distance between paired points (Williams et al., 2021), and each row's part in it."""

from functools import partial

import torch
from torch import Tensor

from .._core.blocks import widen
from .._core.precise_products import precise_product
from .._core.precise_spectra import singular_values
from .alignment import cross_moments
from .cloud import Cloud, given_both, like_both, root
from .spectrum import warn_of_dominant_rows


def procrustes_angle(cross: Tensor, squares_x: Tensor, squares_y: Tensor, given: torch.dtype) -> Tensor:
    """From ``XᵀY``, ``‖X‖²`` and ``‖Y‖²`` of centred rows."""
    cosine = singular_values(cross, given).sum() / (squares_x.sqrt() * squares_y.sqrt())
    return 2 * root((1 - cosine) / 2).asin()  # the arccosine, with a gradient of 0 where that has none


def procrustes_distance_of(x: Cloud, y: Cloud) -> Tensor:
    for cloud in (x, y):
        cloud.check(3, "the Procrustes distance")
    value = procrustes_angle(cross_moments(x, y)[:-2, :-2], x.norms.sum(), y.norms.sum(), given_both(x, y))
    warn_of_dominant_rows(x, y)
    return like_both(value, x, y)


@torch.no_grad()
def pointwise_drift_of(x: Cloud, y: Cloud) -> Tensor:
    for cloud in (x, y):
        cloud.check(3, "the drift of each row")
    width = max(x.points.shape[1], y.points.shape[1])
    first, second = (widen(cloud.centred() / cloud.norms.mean().sqrt(), width) for cloud in (x, y))
    product = partial(precise_product, given=given_both(x, y))
    left, _, right = torch.linalg.svd(product(first.mT, second))
    warn_of_dominant_rows(x, y)
    return like_both((product(first, product(left, right)) - second).norm(dim=1), x, y)
