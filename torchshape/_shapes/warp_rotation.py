"""The rotation that goes with a warp, found by improving each in turn."""

import torch
from torch import Tensor

from .._core.close_pairs import precise_inner_products
from .._core.precise_products import precise_product
from .polar import best_overlap, polar_factor
from .srv import norms
from .step_pairs import Block
from .warping import Table, even_warp

_MOST_ROUNDS = 10
_SETTLED = 1e-3  # a new warp must shorten the distance by this much
# A warp that skips steps leaves some directions free to turn. This share of the even warp decides them.
_TIE_BREAK = 1e-6


def _cross(a: Tensor, b: Tensor, warp: Tensor, given: torch.dtype) -> Tensor:
    return precise_product(a.mT, precise_product(warp, b, given), given)


def _first_warp(a: Tensor, b: Tensor, lengths: Tensor, even: Tensor, given: torch.dtype) -> Tensor:
    """The best of three: the curves matched evenly, or step for step from their starts, or from their ends."""
    short, long = lengths[:, :, None, None]
    if short.equal(long):
        return even.clone()
    i, j = (torch.arange(size, device=even.device) for size in even.shape[1:])
    shifted = [((j - i[:, None] == shift) & (i[:, None] < short)).to(even) for shift in (0, long - short)]
    warps = torch.stack([even, *shifted])
    overlaps = torch.stack([best_overlap(_cross(a, b, warp, given), torch.float64) for warp in warps])
    return warps[overlaps.argmax(0), torch.arange(len(even), device=even.device)]


def _products(a: Tensor, b: Tensor, warp: Tensor, even: Tensor, given: torch.dtype) -> Tensor:
    """The shorter curve is the one to turn, since it has no more columns than the other, and so loses none."""
    turned = precise_product(a, polar_factor(_cross(a, b, warp.add(even, alpha=_TIE_BREAK), given)), given)
    # What a split product changes of the curve's norm would be the whole distance between two copies.
    return precise_inner_products(turned / norms(turned.detach())[:, None, None], b, given)


@torch.no_grad()
def _settled_warp(a: Tensor, b: Tensor, block: Block, even: Tensor, stretch: int) -> Tensor:
    """Each pair stops when its own distance stops falling, so the other pairs of a block do not change its result."""
    given = block.steps.dtype
    warps, active = _first_warp(a, b, block.lengths, even, given), torch.arange(len(even), device=even.device)
    for _ in range(_MOST_ROUNDS):
        warp, lengths = warps[active], block.lengths[:, active]
        products = _products(a[active], b[active], warp, even[active], given)
        table = Table(products.to(given), stretch)
        gains = torch.stack([(warp * products).sum((1, 2)), table.gains(lengths)])
        before, after = (2 - 2 * gains).clamp(min=0).sqrt()
        falling = before - after > _SETTLED
        if not falling.any():
            break
        active = active[falling]
        warps[active] = table.best_warp(lengths)[falling].double()
    return warps


def turned_products(block: Block, stretch: int) -> Tensor:
    """``G`` in float64, with each first curve turned to the second. The steps must come from ``reduce_width``.

    The warp changes only by jumps, so the gradient is that of its Procrustes rotation.
    """
    # Beyond one more column than it has steps, a reduced curve holds zeros alone.
    a, b = (block.steps[:, : rows.shape[1] + 1][rows].double() for rows in (block.a, block.b))
    a, b = a / norms(a)[:, None, None], b / norms(b)[:, None, None]
    even = even_warp(block.lengths, a.shape[1], b.shape[1])
    return _products(a, b, _settled_warp(a, b, block, even, stretch), even, block.steps.dtype)
