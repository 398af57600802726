"""Roots of Gram matrices in float64, which carry the digits of a float32 SVD at a fraction of its cost.

A GPU factorizes a batch one matrix at a time, so there the roots come from batched products alone.
"""

from functools import cache

import torch
from torch import Tensor

# Eigenvalues below this share of the norm are rounding noise. Adding it keeps their inverse roots finite.
_FLOOR = 1e-14


def _by_products(gram: Tensor) -> bool:
    return not gram.is_cpu


def _size(gram: Tensor) -> Tensor:
    return torch.linalg.matrix_norm(gram).clamp(min=1e-200)


@cache
def _scalings() -> list[float]:
    """For each Newton-Schulz step, the scale that lifts the least root most (Chen and Chow, 2014)."""
    least, scales = _FLOOR**0.5 / 2, []
    while least < 1 - 1e-12:
        # At the very optimum the greatest root would fall to the least one's size, and lose its digits.
        scales.append(min(1.65, (3 / (1 + least + least**2)) ** 0.5))
        least = min(x * (3 - x**2) / 2 for x in (scales[-1] * least, scales[-1]))
    return scales


def _newton_schulz(gram: Tensor) -> Tensor:
    size, identity = _size(gram)[:, None, None], torch.eye(gram.shape[1], dtype=gram.dtype, device=gram.device)
    root, inverse = gram / size + _FLOOR * identity, identity.expand_as(gram)
    for scale in _scalings():
        step = torch.baddbmm(identity, inverse, root, beta=1.5 * scale, alpha=-0.5 * scale**3)
        root, inverse = root @ step, step @ inverse
    return inverse * size.rsqrt()


def _floored(values: Tensor, gram: Tensor) -> Tensor:
    return values.clamp(min=0) + _FLOOR * _size(gram)[:, None]


def times_inverse_root(rows: Tensor, gram: Tensor) -> tuple[Tensor, Tensor]:
    """``rows @ gram^(-1/2)`` and ``root_trace(gram)``, for batches."""
    if _by_products(gram):
        inverse = _newton_schulz(gram)
        return rows @ inverse, (gram * inverse).sum((1, 2))
    values, vectors = torch.linalg.eigh(gram)
    inverse = _floored(values, gram).rsqrt()
    return (rows @ vectors).mul_(inverse[:, None]) @ vectors.mT, (values * inverse).sum(1)


def root_trace(gram: Tensor) -> Tensor:
    """The trace of ``gram^(1/2)``, for a batch."""
    if _by_products(gram):
        return (gram * _newton_schulz(gram)).sum((1, 2))
    values = torch.linalg.eigvalsh(gram)
    return (values * _floored(values, gram).rsqrt()).sum(1)


def cholesky_root(gram: Tensor) -> Tensor:
    """The lower triangular rows that have these inner products, to float32's rounding, at any rank."""
    diagonal = gram.diagonal(dim1=1, dim2=2)
    empty = diagonal == 0
    lifted = gram + torch.diag_embed(diagonal * (_FLOOR * max(1, gram.shape[1] / 64)) + empty)
    return torch.linalg.cholesky(lifted).masked_fill_(empty[..., None], 0)
