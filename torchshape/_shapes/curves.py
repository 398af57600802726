"""Curves as the steps between their points, which is all that a shape depends on."""

from collections.abc import Sequence
from math import isqrt

import torch
from torch import Tensor
from torch.nn.functional import normalize

from .._core.blocks import buckets, in_input_order, stack_padded, widen, widest
from .._core.devices import upload
from .._core.errors import UndefinedValueError, check_count
from .._core.precise_products import splits_products
from .._core.precision import eps
from .._core.products import symmetric_product
from .._core.threads import in_parallel
from .._core.waits import holds
from .polar_iteration import rotation_factors
from .roots import cholesky_root

_LOW_RANK = 32


def check_spline(resolution: int, order: int) -> None:
    check_count("resolution", resolution, least=2, most=10**6)
    check_count("order", order, most=5)


def check_lengths(curves: Sequence[Tensor], names: Sequence[object]) -> None:
    for name, curve in zip(names, curves, strict=True):
        if len(curve) < 2:
            raise UndefinedValueError(f"curve {name} has too few points ({len(curve)}): a shape needs at least 2")


def curve_steps(curves: Sequence[Tensor], names: Sequence[object] | None = None) -> list[Tensor]:
    """Each curve's ``(L - 1, D)`` steps, scaled to at most 1, with those that are rounding noise set to 0."""
    names = range(len(curves)) if names is None else names
    check_lengths(curves, names)
    if not curves:
        return []
    width, device = widest(curves), curves[0].device
    groups = buckets(list(map(len, curves)), lambda length: 8 * length * width, device)
    batches = in_parallel(lambda group: _steps([curves[i] for i in group], width), groups, curves)
    moving = in_input_order([moves for _, moves in batches], groups)
    if not holds(moving):
        name = names[moving.tolist().index(False)]
        raise UndefinedValueError(f"curve {name} is constant (all its points coincide), so it has no shape")
    return _ungrouped([steps for steps, _ in batches], groups)


def _ungrouped(batches: Sequence[Sequence[Tensor]], groups: Sequence[Sequence[int]]) -> list[Tensor]:
    found: dict[int, Tensor] = {}
    for group, batch in zip(groups, batches, strict=True):
        found.update(zip(group, batch, strict=True))
    return [found[i] for i in range(len(found))]


def _steps(curves: Sequence[Tensor], width: int) -> tuple[list[Tensor], Tensor]:
    """The steps of curves of like length, and whether each curve moves."""
    points = widen(stack_padded(curves), width)
    counts = [len(curve) - 1 for curve in curves]
    ends = upload(torch.tensor(counts, device="cpu"), points.device)
    inside = torch.arange(max(counts), device=points.device) < ends[:, None]
    largest = torch.maximum(points.detach().amax((1, 2)), -points.detach().amin((1, 2)))[:, None, None]
    points = points * torch.ldexp(torch.ones_like(largest), -torch.frexp(largest).exponent)
    steps = points.diff(dim=1)
    size = steps.detach().norm(dim=2) * inside
    real = size > 2 * eps(points) * points.detach()[:, 1:].norm(dim=2)
    scale = 1 / size.amax(1)[:, None, None]
    if steps.requires_grad:  # subtracting the noise, not masking it, leaves a repeated point its gradient
        steps = (steps - steps.detach() * ~real[..., None]) * scale
    else:
        steps.mul_(real[..., None] * scale)
    return [rows[:count] for rows, count in zip(steps, counts, strict=True)], real.any(1)


def _low_rank_form(steps: Tensor) -> tuple[Tensor, list[bool]]:
    """A batch in ``_LOW_RANK`` columns, and for which curves that loses nothing, as for an embedding table's."""
    generator = torch.Generator().manual_seed(0)
    mixtures = (torch.randn(_LOW_RANK, steps.shape[1], generator=generator, device="cpu").to(steps) @ steps).double()
    basis = torch.linalg.solve_triangular(cholesky_root(mixtures @ mixtures.mT), mixtures, upper=False).to(steps)
    reduced = steps @ basis.mT
    lost = torch.baddbmm(steps, reduced, basis, alpha=-1).norm(dim=(1, 2))
    return reduced, (lost <= 32 * eps(steps) * steps.norm(dim=(1, 2))).tolist()


def _reduced(steps: Sequence[Tensor]) -> list[Tensor]:
    """For curves of like length, which are all shorter than wide or all not."""
    batch = stack_padded(steps)
    precise = batch.requires_grad or batch.dtype == torch.float64
    low, is_low = batch, [False] * len(steps)
    # Looking for a low rank would make an accelerator wait.
    if not precise and batch.is_cpu and min(batch.shape[1:]) > 2 * _LOW_RANK:
        low, is_low = _low_rank_form(batch)
    if all(is_low) or not _is_short(steps[0]):
        lower = None
    elif precise:
        # The gradient of a rotation-invariant value lies in the span of the rows, so the basis may be held
        # fixed. Differentiating the QR itself is unstable at repeated rows.
        lower = batch @ torch.linalg.qr(batch.detach().mT).Q
    elif splits_products(batch.device, batch.dtype):
        left, right = rotation_factors(normalize(batch, dim=2, eps=1e-30))  # an orthonormal basis of the steps
        lower = batch @ right.mT @ left.mT
    else:
        lower = cholesky_root(symmetric_product(batch.double().mT)).to(batch)

    def form(i: int, count: int) -> Tensor:
        if is_low[i]:
            return widen(low[i, :count], _LOW_RANK + 1)
        return steps[i].clone() if lower is None else widen(lower[i, :count, :count], count + 1)

    return [form(i, len(step)) for i, step in enumerate(steps)]


def _is_short(steps: Tensor) -> bool:
    return len(steps) + 1 < steps.shape[1]


def reduce_width(steps: Sequence[Tensor]) -> list[Tensor]:
    """Rotate each curve of ``L < D`` points into at most ``L`` columns, which keeps its shape.

    The last of those columns is zero. That spare direction turns any reflection into a rotation, as the
    dropped ones did, so the rule for SO(D) holds unchanged at the reduced width.
    """
    if not steps:
        return []
    width, groups = widest(steps), []
    for group in buckets([len(step) for step in steps], lambda n: 4 * n * width, steps[0].device):
        short, long = [i for i in group if _is_short(steps[i])], [i for i in group if not _is_short(steps[i])]
        groups += [part for part in (short, long) if part]
    return _ungrouped(in_parallel(lambda group: _reduced([steps[i] for i in group]), groups, steps), groups)


def packed(steps: Tensor) -> Tensor:
    """For keeping: on the CPU, :func:`reduce_width` mostly gives a triangle, whose zeros this flat form leaves out."""
    if not steps.is_cpu or steps.shape[1] != len(steps) + 1 or steps.triu(1).any():
        return steps
    return steps.masked_select(torch.ones_like(steps, dtype=torch.bool).tril_())


def unpacked(steps: Tensor) -> Tensor:
    if steps.ndim == 2:
        return steps
    count = isqrt(2 * len(steps))
    whole = steps.new_zeros(count, count + 1)
    return whole.masked_scatter_(torch.ones_like(whole, dtype=torch.bool).tril_(), steps)
