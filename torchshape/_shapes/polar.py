"""The rotation that maximizes ``<cross, R>``, and that maximum, from the singular value decomposition.

A square ``cross`` is held to SO(D). A rectangular one stands for a square one with spare zero rows or columns,
where any reflection can be made proper at no cost. Where neither a gradient nor more than float32's digits are wanted,
an iteration or the roots of ``cross``'s Gram matrix give the same answers faster.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .._core.devices import is_accelerator
from .._core.precise_products import splits_products
from .._core.precision import divide_or_zero, eps, full_precision
from .._core.products import symmetric_product
from .polar_iteration import rotation_factors
from .roots import root_trace

# Up to this size an SVD is cheaper than the iteration. A GPU does a batch of them at once, but the host waits for it.
_SMALL, _SMALL_ON_ACCELERATOR = 32, 16


def _svd(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    try:
        return torch.linalg.svd(matrix, full_matrices=False)
    except torch.linalg.LinAlgError:
        # LAPACK fails on the odd well-formed matrix. The transpose in float64 takes another route, or raises.
        u, s, vh = torch.linalg.svd(matrix.mT.double(), full_matrices=False)
        return vh.mT.to(matrix.dtype), s.to(matrix.dtype), u.mT.to(matrix.dtype)


class _Polar(torch.autograd.Function):
    """``U Vh`` for a square or wide matrix. Autograd's own backward divides by ``s_i - s_j``; this by ``s_i + s_j``."""

    @staticmethod
    def forward(ctx: Any, cross: Tensor) -> Tensor:
        v, s, uh = _svd(cross.mT)  # LAPACK is faster on the tall side
        u, vh = uh.mT, v.mT
        if cross.shape[-2] == cross.shape[-1]:
            signs = torch.ones_like(s)
            signs[..., -1] = torch.linalg.slogdet(u @ vh).sign
            u, s = u * signs[..., None, :], s * signs
        ctx.save_for_backward(u, s, vh)
        return u @ vh

    @staticmethod
    @once_differentiable
    @full_precision()
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        u, s, vh = ctx.saved_tensors
        s = s[..., None]
        floor = 16 * eps(s) * s[..., :1, :].abs()
        rotated = u.mT @ grad
        inner = rotated @ vh.mT
        result = divide_or_zero(inner - inner.mT, s + s.mT, floor) @ vh
        if vh.shape[-2] < vh.shape[-1]:
            result = result + divide_or_zero(1.0, s, floor) * (rotated - inner @ vh)
        return u @ result


def polar_factor(cross: Tensor) -> Tensor:
    """The ``R`` that takes ``source @ R`` nearest to ``target``, given ``cross = source.mT @ target``."""
    if cross.shape[-2] > cross.shape[-1]:
        return _Polar.apply(cross.mT).mT
    return _Polar.apply(cross)


def _needs_svd(cross: Tensor, precision: torch.dtype) -> bool:
    small = _SMALL_ON_ACCELERATOR if is_accelerator(cross.device) else _SMALL
    return precision == torch.float64 or cross.requires_grad or max(cross.shape[1:]) <= small


def procrustes(source: Tensor, target: Tensor, *, quick: bool = False) -> tuple[Tensor, Tensor]:
    """``source @ R`` for ``R = U Vᵀ``, where ``U Σ Vᵀ`` is ``sourceᵀ target``: as near to ``target`` as can be.

    Also returns ``tr Σ``, the inner product of the two there. Both are batches. ``quick`` is for shapes that are far
    apart, and allows an error of about 1e-5 in that product.
    """
    cross = source.mT @ target
    if _needs_svd(cross, cross.dtype):
        rotation = polar_factor(cross)
        # The rotation maximizes this product, so its own change adds nothing to the gradient.
        return source @ rotation, (cross * rotation.detach()).sum((1, 2))
    left, right = rotation_factors(cross, quick=True) if quick else rotation_factors(cross.double())
    aligned = source @ left @ right
    return aligned, torch.linalg.vecdot(aligned, target).sum(1)


def best_overlap(cross: Tensor, precision: torch.dtype) -> Tensor:
    """``<cross, polar_factor(cross)>`` for a batch, to the digits of ``precision``."""
    if not _needs_svd(cross, precision):
        if splits_products(cross.device, precision):
            rotation = torch.matmul(*rotation_factors(cross.float()))
            return (cross * rotation).sum((1, 2), dtype=torch.float64).to(cross.dtype)
        if cross.shape[1] != cross.shape[2] or not (cross[:, -1].any(1) & cross[:, :, -1].any(1)).any():
            wide = (cross if cross.shape[1] <= cross.shape[2] else cross.mT).double()
            return root_trace(symmetric_product(wide.mT)).to(cross.dtype)
    s = torch.linalg.svdvals(cross)
    if cross.shape[-2] != cross.shape[-1]:
        return s.sum(-1)
    reflected = torch.linalg.slogdet(cross.detach()).sign < 0
    return s.sum(-1) - 2 * s[..., -1] * reflected
