"""Singular values and eigenvalues of float64 matrices, whose gradients are precise products."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .precise_products import precise_product, splits_products


class _Spectrum(torch.autograd.Function):
    """The ``s`` of ``U diag(s) Vh``. Autograd's own backward is the same, in a plain float64 product."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, is_symmetric: bool, given: torch.dtype) -> Tensor:
        if is_symmetric:
            values, u = torch.linalg.eigh(matrix)
            vh = u.mT
        else:
            u, values, vh = torch.linalg.svd(matrix, full_matrices=False)
        ctx.save_for_backward(u, vh)
        ctx.given = given
        return values

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        u, vh = ctx.saved_tensors
        return precise_product(u * grad, vh, ctx.given), None, None


def singular_values(matrix: Tensor, given: torch.dtype) -> Tensor:
    if matrix.requires_grad and splits_products(matrix.device, given):
        return _Spectrum.apply(matrix, False, given)
    return torch.linalg.svdvals(matrix)


def eigenvalues(symmetric: Tensor, given: torch.dtype) -> Tensor:
    if symmetric.requires_grad and splits_products(symmetric.device, given):
        return _Spectrum.apply(symmetric, True, given)
    return torch.linalg.eigvalsh(symmetric)
