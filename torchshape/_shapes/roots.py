"""Roots of Gram matrices in float64, which on a CPU carry the digits of a float32 SVD at a fraction of its cost."""

import torch
from torch import Tensor

# Eigenvalues below this share of the norm are rounding noise. Adding it keeps their inverse roots finite.
_FLOOR = 1e-14


def root_trace(gram: Tensor) -> Tensor:
    """The trace of ``gram^(1/2)``, for a batch."""
    values, size = torch.linalg.eigvalsh(gram), torch.linalg.matrix_norm(gram).clamp(min=1e-200)
    return (values * (values.clamp(min=0) + _FLOOR * size[:, None]).rsqrt()).sum(1)


def cholesky_root(gram: Tensor) -> Tensor:
    """The lower triangular rows that have these inner products, to float32's rounding, at any rank."""
    diagonal = gram.diagonal(dim1=1, dim2=2)
    empty = diagonal == 0
    lifted = gram + torch.diag_embed(diagonal * (_FLOOR * max(1, gram.shape[1] / 64)) + empty)
    return torch.linalg.cholesky(lifted).masked_fill_(empty[..., None], 0)
