"""Two simple predictors, each fitted on training rows and applied to test rows.

All is in float64, and ``given`` is the dtype in which the rows came.
"""

from functools import partial

import torch
from torch import Tensor

from .._core.blocks import fill_rows
from .._core.close_pairs import precise_squared_distances
from .._core.devices import upload
from .._core.precise_products import precise_gram, precise_product

PENALTIES = tuple(10.0**power for power in range(-1, 7))
NEIGHBORS = 5


def standardized(train: Tensor, test: Tensor) -> tuple[Tensor, Tensor]:
    """Each feature with mean 0 and variance 1 in the training rows. One that is constant there becomes 0."""
    spread, mean = torch.std_mean(train, dim=0, correction=0)
    scale = torch.where(spread > 1e-6 * mean.abs(), 1 / spread, 0.0)
    return (train - mean) * scale, (test - mean) * scale


def ridge(train: Tensor, targets: Tensor, weights: Tensor, test: Tensor, given: torch.dtype) -> Tensor:
    """Weighted ridge regression of ``targets`` ``(N, C)``, with the penalty of least leave-one-out error."""
    product = partial(precise_product, given=given)
    train, test = standardized(train, test)
    shares, roots = weights / weights.sum(), weights.sqrt()[:, None]
    centre, offset = shares @ train, shares @ targets
    x, y = (train - centre) * roots, (targets - offset) * roots
    # The principal components of the training rows, from the smaller of the two Gram matrices.
    if len(x) > x.shape[1]:
        variances, axes = torch.linalg.eigh(precise_gram(x.mT, given))
        components = product(x, axes)
    else:
        variances, vectors = torch.linalg.eigh(precise_gram(x, given))
        components = vectors * variances.clamp(min=0).sqrt()
    projected, squares = product(components.mT, y), components.square()
    penalties = upload(torch.tensor(PENALTIES, dtype=x.dtype, device="cpu"), x.device)
    shrinkages = 1 / (variances.clamp(min=0)[:, None] + penalties)
    one_less_leverages = 1 - shares[:, None] - squares @ shrinkages

    def residuals(chosen: slice) -> Tensor:
        """``(N, P, C)``, for some of the penalties."""
        fitted = product(components, (shrinkages[:, chosen, None] * projected[:, None]).flatten(1))
        return y[:, None] - fitted.unflatten(1, (-1, y.shape[1]))

    def leave_one_out_errors(chosen: slice) -> Tensor:
        return (residuals(chosen) / one_less_leverages[:, chosen, None]).square().sum((0, 2))

    best = int(fill_rows(x.new_empty(len(PENALTIES)), 8 * y.numel(), leave_one_out_errors).argmin())
    coefficients = product(x.mT, residuals(slice(best, best + 1))[:, 0]) / PENALTIES[best]
    return product(test - centre, coefficients) + offset


def nearest_mean(train: Tensor, targets: Tensor, test: Tensor, given: torch.dtype) -> Tensor:
    """The mean of the ``targets`` ``(N, C)`` of each test row's five nearest, weighted by 1 / distance."""
    centre = train.mean(0)
    train, test = train - centre, test - centre
    train_norms, test_norms = train.square().sum(1), test.square().sum(1)

    def block(rows: slice) -> Tensor:
        squared = precise_squared_distances(test[rows], train, test_norms[rows], train_norms, given)
        nearest = squared.clamp_(min=0).topk(min(NEIGHBORS, len(train)), largest=False).indices
        distances = (train[nearest] - test[rows, None]).norm(dim=2)
        weights = torch.where((distances == 0).any(1, keepdim=True), (distances == 0).double(), 1 / distances)
        return (weights[..., None] * targets[nearest]).sum(1) / weights.sum(1, keepdim=True)

    cost = 2 * (len(train) + NEIGHBORS * (train.shape[1] + targets.shape[1]))
    return fill_rows(test.new_empty(len(test), targets.shape[1]), cost, block)
