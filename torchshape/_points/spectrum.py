"""Over how many directions points spread, from the eigenvalues of their covariance."""

from functools import reduce

import torch
from torch import Tensor

from .._core.blocks import slices
from .._core.products import symmetric_product
from .cloud import Cloud, check_points, check_varies
from .dominance import warn_of_dominant_rows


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
