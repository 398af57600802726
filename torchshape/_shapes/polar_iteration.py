"""The rotation ``U Vᵀ`` of a batch of matrices ``U Σ Vᵀ``, in float32, from batched products and Cholesky factors.

Multiplying ``X`` from the left by a function ``f`` of ``X Xᵀ`` keeps ``U`` and ``V``, and takes each singular value
``s`` to ``s f(s²)``. A few such steps take them all to 1. That is several times faster than an SVD on a CPU. On a GPU,
which would factorize a batch one matrix at a time, it needs no float64 products and never waits for the host.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from .._core.precise_products import precise_gram, precise_product
from .._core.products import symmetric_product

Step = Callable[[Tensor], Tensor]
_SQUARINGS = 7


def _plus_identity(matrices: Tensor, times: float) -> Tensor:
    matrices.diagonal(dim1=1, dim2=2).add_(times)
    return matrices


def _gram(rows: Tensor) -> Tensor:
    return precise_gram(rows, torch.float32) if rows.dtype == torch.float64 else symmetric_product(rows.mT)


def _product(a: Tensor, b: Tensor) -> Tensor:
    """``a @ b``, for float32 matrices or float64 ones that came from them."""
    return precise_product(a, b, torch.float32) if a.dtype == torch.float64 else a @ b


def _halley(a: float, gram: Tensor) -> Tensor:
    """``(a + b s²) / (1 + c s²)``, which makes small values ``a`` times larger (Nakatsukasa, Bai and Gygi, 2010)."""
    b = (a - 1) ** 2 / 4
    c = a + b - 1
    lower, failed = torch.linalg.cholesky_ex(_plus_identity(c * gram, 1))
    identity = torch.eye(gram.shape[1], dtype=gram.dtype, device=gram.device)
    inverse = torch.linalg.solve_triangular(lower, identity, upper=False)
    weight = torch.where(failed == 0, a - b / c, torch.nan).to(gram.dtype)
    return _plus_identity(_gram(inverse.mT).mul_(weight[:, None, None]), b / c)


def _quintic(a: float, b: float, c: float, gram: Tensor) -> Tensor:
    return _plus_identity(symmetric_product(gram).mul_(c).add_(gram, alpha=b), a)


# Each is the polynomial nearest to 1 on the range that the one before leaves. The first takes 0.155 to 1.03, and they
# leave 1 ± 0.32, 1 ± 0.02 and 1 ± 5e-6.
_QUINTICS: list[Step] = [
    partial(_quintic, 4.6647156, -9.9056845, 6.3253744),
    partial(_quintic, 1.987015, -1.3695218, 0.3871385),
    partial(_quintic, 1.8754167, -1.250463, 0.3750464),
]
_LAST_DIGITS = partial(_quintic, 15 / 8, -10 / 8, 3 / 8)

# Rounds of steps. A round starts from a new Gram matrix, since the old one's rounding grows with each step.
# This reaches singular values down to 2.5e-4 of the greatest. It fades out those below 3e-5.
_QUICK: list[list[Step]] = [[partial(_halley, 635.0)], _QUINTICS]
# This reaches 1e-7, where float32 ends, in steps that magnify less of the rounding.
_SHORT_STEP: list[Step] = [partial(_halley, 121.0)]
_CAREFUL: list[list[Step]] = [_SHORT_STEP, _SHORT_STEP, _SHORT_STEP, _QUINTICS, [_LAST_DIGITS]]
# The rotation from those still jitters by 1e-5 or more. That does no harm to an overlap, but it would keep a mean of
# close shapes from settling. So a float64 matrix takes these long steps in float64 first.
_IN_FLOAT64: list[list[Step]] = [[partial(_halley, 1e4)], [partial(_halley, 635.0)]]


def _factor(gram: Tensor, steps: list[Step]) -> Tensor:
    """What the ``steps`` together multiply by. Functions of one symmetric matrix have symmetric products."""
    factor = last = steps[0](gram)
    for step in steps[1:]:
        gram = symmetric_product(last, symmetric_product(gram, last))
        last = step(gram)
        factor = symmetric_product(last, factor)
    return factor


def _unit_size(matrices: Tensor) -> Tensor:
    return matrices / matrices.abs().amax((1, 2), keepdim=True).clamp(min=1e-30)


def _direction_to_reflect(square: Tensor) -> Tensor:
    """``(B, D, 1)``: the left singular vector of the least value where the determinant is negative, and else 0."""
    is_reflection = torch.linalg.slogdet(square).sign < 0
    if square.is_cpu and not is_reflection.any():  # an accelerator would have to be waited for
        return torch.zeros_like(square[..., :1])
    inverse = torch.linalg.inv_ex(square).inverse.nan_to_num(0.0, 0.0, 0.0)
    power = symmetric_product(_unit_size(inverse))
    for _ in range(_SQUARINGS):
        power = _unit_size(power)
        power = symmetric_product(power.masked_fill_(power.abs() < 1e-12, 0))  # subnormal numbers are slow
    longest = power.diagonal(dim1=1, dim2=2).argmax(1)[:, None, None]
    direction = torch.nn.functional.normalize(power.gather(2, longest.expand(-1, power.shape[1], 1)), dim=1)
    return direction * is_reflection[:, None, None]


def rotation_factors(cross: Tensor, *, quick: bool = False) -> tuple[Tensor, Tensor]:
    """Two matrices whose product is ``polar_factor(cross)``, but for directions in which ``cross`` has next to nothing.

    Those may come back shortened, or as zero. A matrix that rounding has made too hard comes back as NaN.
    """
    if cross.shape[1] > cross.shape[2]:
        left, right = rotation_factors(cross.mT, quick=quick)
        return right.mT, left.mT
    rounds = _QUICK if quick else _CAREFUL
    if cross.dtype == torch.float64:
        rounds = [*_IN_FLOAT64, _QUINTICS, [_LAST_DIGITS]]
    gram = _gram(cross)
    size = torch.linalg.matrix_norm(gram, keepdim=True).clamp(min=1e-30)
    left, right = _factor(gram.div_(size), rounds[0]).mul_(size.rsqrt()), cross
    for steps in rounds[1:]:
        right = _product(left, right)
        if steps is _QUINTICS:
            right = right.float()
        left = _factor(_gram(right), steps)
    if cross.shape[1] == cross.shape[2]:
        direction = _direction_to_reflect(cross.float())
        left = torch.baddbmm(left, direction, direction.mT @ left, alpha=-2)
    return left, right
