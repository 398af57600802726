"""Distances and cosines from precise products, with float64's digits also for rows that nearly coincide.

A split product errs by about 1e-12 of its rows' lengths, which is all there is between such rows. They are few, so each
pair of them is measured again, without a matrix product. Gradients stay those of the product.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from .blocks import slices
from .precise_products import precise_product, splits_products

# Rows are close if their squared distance is below this share of their squared lengths.
_CLOSE = 1e-6


def _measure_again(result: Tensor, close: Tensor, a: Tensor, b: Tensor, terms: Callable[..., Tensor]) -> None:
    """Where ``close``, overwrite ``result`` with the sum of the ``terms`` of a row of ``a`` and a row of ``b``."""
    places, a, b = close.nonzero(), a.detach(), b.detach()
    for some in slices(len(places), 8 * a.shape[-1], device=a.device):
        *batch, i, j = places[some].unbind(1)
        result.detach()[*batch, i, j] = terms(a[*batch, i], b[*batch, j]).sum(1)


def precise_squared_distances(a: Tensor, b: Tensor, a_norms: Tensor, b_norms: Tensor, given: torch.dtype) -> Tensor:
    """Between the centred float64 rows of two matrices, whose squared lengths are the ``norms``."""
    squared = precise_product(a, b.mT, given).mul_(-2).add_(a_norms[:, None]).add_(b_norms)
    if splits_products(a.device, given):
        close = squared < _CLOSE * a_norms[:, None]
        _measure_again(squared, close, a, b, lambda x, y: (x - y).square())
    return squared


def precise_inner_products(a: Tensor, b: Tensor, given: torch.dtype) -> Tensor:
    """``a @ b.mT`` for batches of float64 rows, for a caller that takes 1 less their cosines."""
    products = precise_product(a, b.mT, given)
    if splits_products(a.device, given):
        a_lengths, b_lengths = (rows.detach().norm(dim=-1, keepdim=True) for rows in (a, b))
        _measure_again(products, products > (1 - _CLOSE) * a_lengths * b_lengths.mT, a, b, torch.mul)
    return products
