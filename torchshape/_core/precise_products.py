"""Products of float64 matrices that spare an accelerator's float64 units, which on most are 32 or 64 times slower.

Scale each row to a length of about 2¹², and round it to integers. The sums in a product of such rows stay below 2²⁴, so
float32 gets them exactly. What the rounding left is treated the same way once more, and the rest is small enough for
float32's own digits. That is six float32 products (Ozaki et al., 2012).
"""

from typing import Any

import torch
from torch import Tensor

from .precision import full_precision
from .products import symmetric_product

# The most that a split product errs by, as a share of the product of its two vectors' lengths. Mostly it is 1e-12.
SPLIT_ERROR = 2e-10
# The most terms in one float32 sum. The longer a row is, the fewer digits its integers get.
_TERMS = 2048
# Rounding adds up to half the root of ``_TERMS`` to a row's length, which must stay below 2¹².
_LENGTH = 4000
# With fewer rows on one side, a product waits for memory and not for arithmetic.
_FEWEST_ROWS = 16


def splits_products(device: torch.device, given: torch.dtype) -> bool:
    """Whether work on input of the dtype ``given`` takes split products. A CPU's float64 is only half as fast."""
    return device.type != "cpu" and given != torch.float64


def _leading_digits(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Integers in float32, and for each row the unit in which they are nearest to it."""
    unit = (rows.norm(dim=-1, keepdim=True) / _LENGTH).clamp_(min=1e-150)
    return (rows / unit).round_().float(), unit


def _split(rows: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """``high, middle, low, unit, finer``, for which ``rows = unit * (high + finer * (middle + low))``."""
    high, unit = _leading_digits(rows)
    rest = (rows / unit).sub_(high)
    middle, finer = _leading_digits(rest)
    return high, middle, rest.div_(finer).sub_(middle).float(), unit, finer


def _split_product(a: Tensor, b: Tensor) -> Tensor:
    """``a @ b.mT``."""
    a_high, a_middle, a_low, a_unit, a_finer = parts = _split(a)
    b_high, b_middle, b_low, b_unit, b_finer = parts if b is a else _split(b)
    b_rest = (b_high @ a_middle.mT).double().add_(b_high @ a_low.mT).mT.mul_(a_finer)
    a_rest = b_rest.mT if b is a else (a_high @ b_middle.mT).double().add_(a_high @ b_low.mT).mul_(b_finer.mT)
    product = ((a_middle + a_low) @ (b_middle + b_low).mT).double().mul_(a_finer).mul_(b_finer.mT)
    return product.add_(a_rest).add_(b_rest).add_(a_high @ b_high.mT).mul_(a_unit).mul_(b_unit.mT)


class _SplitProduct(torch.autograd.Function):
    """``a @ b.mT``, or ``a @ a.mT`` where ``b`` is None."""

    @staticmethod
    @full_precision()
    def forward(ctx: Any, a: Tensor, b: Tensor | None) -> Tensor:
        ctx.save_for_backward(a, b)
        pieces = a.split(_TERMS, dim=-1)
        pairs = zip(pieces, pieces if b is None else b.split(_TERMS, dim=-1), strict=True)
        product = _split_product(*next(pairs))
        for pair in pairs:
            product += _split_product(*pair)
        return product

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        a, b = ctx.saved_tensors
        if b is None:
            return _SplitProduct.apply(grad + grad.mT, a.mT), None
        of_a = _SplitProduct.apply(grad, b.mT) if ctx.needs_input_grad[0] else None
        return of_a, _SplitProduct.apply(grad.mT, a.mT) if ctx.needs_input_grad[1] else None


def precise_product(a: Tensor, b: Tensor, given: torch.dtype) -> Tensor:
    """``a @ b`` for float64 matrices, or batches of one size, that came from input of the dtype ``given``."""
    if splits_products(a.device, given) and min(*a.shape[-2:], b.shape[-1]) >= _FEWEST_ROWS:
        return _SplitProduct.apply(a, b.mT)
    return a @ b


def splits_gram(rows: Tensor, given: torch.dtype) -> bool:
    return splits_products(rows.device, given) and min(rows.shape[-2:]) >= _FEWEST_ROWS


def precise_gram(rows: Tensor, given: torch.dtype) -> Tensor:
    """As ``precise_product(rows, rows.mT, given)``, for less work."""
    if splits_gram(rows, given):
        return _SplitProduct.apply(rows, None)
    return symmetric_product(rows.mT)
