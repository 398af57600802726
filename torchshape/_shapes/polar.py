"""The rotation that maximizes ``<cross, R>``, and that maximum, from the singular value decomposition.

A square ``cross`` is held to SO(D). A rectangular one stands for a square one with spare zero rows or columns,
where any reflection can be made proper at no cost. Where that holds, and neither a gradient nor more than float32's
digits are wanted, the roots of ``cross``'s Gram matrix give the same answers faster.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .._core.precision import divide_or_zero, eps, full_precision
from .._core.products import symmetric_product
from .roots import root_trace, times_inverse_root

# Up to this size an SVD is cheap, and a GPU does a batch of them at once.
_SMALL = 32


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


def _roots_suffice(cross: Tensor, precision: torch.dtype) -> bool:
    if precision == torch.float64 or cross.requires_grad or max(cross.shape[1:]) <= _SMALL:
        return False
    return cross.shape[1] != cross.shape[2] or not bool((cross[:, -1].any(1) & cross[:, :, -1].any(1)).any())


def procrustes(source: Tensor, cross: Tensor) -> tuple[Tensor, Tensor]:
    """``source @ R`` for ``R = U Vᵀ``, where ``U Σ Vᵀ`` is ``cross = sourceᵀ target``: as near to ``target`` as can be.

    Also returns ``tr Σ``, the inner product of the two there. Both are batches.
    """
    if _roots_suffice(cross, cross.dtype):
        return _procrustes_by_roots(source, cross)
    rotation = polar_factor(cross)
    # The rotation maximizes this product, so its own change adds nothing to the gradient.
    return source @ rotation, (cross * rotation.detach()).sum((1, 2))


def _procrustes_by_roots(source: Tensor, cross: Tensor) -> tuple[Tensor, Tensor]:
    """``U Vᵀ = C (Cᵀ C)^(-1/2)``. A direction of ``source`` in which the target has nothing may come back as zero."""
    precise = cross.double()
    if cross.shape[1] > cross.shape[2]:
        rotation, overlap = times_inverse_root(precise, symmetric_product(precise))
        return source @ rotation.to(source.dtype), overlap.to(source.dtype)
    turned, overlap = times_inverse_root(source.double(), symmetric_product(precise.mT))
    return (turned @ precise).to(source.dtype), overlap.to(source.dtype)


def best_overlap(cross: Tensor, precision: torch.dtype) -> Tensor:
    """``<cross, polar_factor(cross)>`` for a batch, from the singular values alone, to the digits of ``precision``."""
    if _roots_suffice(cross, precision):
        wide = (cross if cross.shape[1] <= cross.shape[2] else cross.mT).double()
        return root_trace(symmetric_product(wide.mT)).to(cross.dtype)
    s = torch.linalg.svdvals(cross)
    if cross.shape[-2] != cross.shape[-1]:
        return s.sum(-1)
    reflected = torch.linalg.slogdet(cross.detach()).sign < 0
    return s.sum(-1) - 2 * s[..., -1] * reflected
