"""Elastic distances and matched points, for any set of pairs of curves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._core.blocks import widen, widest
from .._core.errors import UndefinedValueError, check_count, check_temperature
from .._core.memory import require
from .._core.waits import holds
from .curves import curve_steps, reduce_width
from .step_pairs import Block, StepPairs, square_root_steps
from .warp_rotation import turned_products
from .warping import Table, log_sum_of_paths

_MOST_STRETCH = 12
BYTES_PER_CELL = 48  # of one pair's products, table and warp
# float32 errs by less than 1e-4 in the distances above this, which grows with the number of steps that are summed.
_CLOSE, _CLOSE_PER_STEP = 0.01, 2e-4
# Below this squared distance, 2 - 2 g holds nothing but float64's rounding.
_NOTHING = 1e-13


@dataclass(frozen=True)
class Warping:
    """The checked options of the elastic distance."""

    max_stretch: int = 4
    rotate: bool = False
    temperature: float | None = None
    free_ends: bool = False

    def __post_init__(self) -> None:
        check_count("max_stretch", self.max_stretch, most=_MOST_STRETCH)
        check_temperature(self.temperature)
        if self.rotate and self.free_ends:
            raise ValueError("free_ends looks for one curve along the other in a shared frame, so it excludes rotate")


def step_pairs(
    curves: Sequence[Tensor], pairs: Tensor, warping: Warping, names: Sequence[object] | None = None
) -> StepPairs:
    """``pairs`` ``(2, P)``, on the CPU, are indices into the checked ``curves``. ``names`` are for errors."""
    if not curves:
        raise UndefinedValueError("there are no curves")
    widths = sorted({curve.shape[1] for curve in curves})
    if len(widths) > 1 and not warping.rotate:
        raise ValueError(
            f"curves of {widths[0]} and {widths[-1]} features share no frame; pass rotate=True to compare their shapes"
        )
    if any(curve.dtype == torch.float64 for curve in curves):
        curves = [curve.double() for curve in curves]
    _require_memory(curves, pairs, warping)
    steps = [square_root_steps(step) for step in curve_steps(curves, names)]
    return StepPairs.of(reduce_width([widen(step, widths[-1]) for step in steps]) if warping.rotate else steps, pairs)


def _require_memory(curves: Sequence[Tensor], pairs: Tensor, warping: Warping) -> None:
    """A pair's table is never cut, and a backward pass needs something of every pair."""
    width, number = widest(curves), curves[0].element_size()
    lengths = torch.tensor([len(curve) for curve in curves], device="cpu")
    cells = lengths[pairs].prod(0)
    per_cell = 80 if warping.rotate else BYTES_PER_CELL
    need = 3 * number * width * int(lengths.sum()) + per_cell * (int(cells.max()) if len(cells) else 0)
    if torch.is_grad_enabled() and any(curve.requires_grad for curve in curves):
        kept = number + 48 * warping.rotate + 8 * (warping.temperature is not None) * (8 + warping.max_stretch**2)
        need += kept * int(cells.sum()) + 2 * number * width * int(lengths[pairs].sum())
    job = f"warping {len(cells):,} pairs of curves of up to {int(lengths.max()):,} points"
    require(need, curves[0].device, job, "use fewer or shorter curves")


def _window(block: Block, masses: Tensor, stretch: int) -> Tensor:
    """``(P, 2)``: the first step and the number of steps of the part of ``b`` that is most like ``a``.

    That is the part of the greatest ``gain / sqrt(mass)``, its mass being the sum of its steps' squared norms. Near
    the best part, this ratio rises and falls with ``gain - price * mass`` at ``price = gain / (2 mass)``, which a table
    can maximize. The first price supposes that the whole gain comes from a part as long as ``a``.
    """
    products, (short, long) = block.products(block.steps.dtype), block.lengths
    mass = pad(masses[block.b].cumsum(1), (1, 0))
    points = torch.arange(mass.shape[1], device=mass.device)
    gain, window = Table(products, stretch).gains(block.lengths), torch.stack([torch.zeros_like(long), long], 1)
    best, size = gain / mass[:, -1].sqrt(), mass[:, -1] * short / long
    for _ in range(2):
        paid = mass * (gain / (2 * size)).nan_to_num(0, 0)[:, None]
        table = Table(products, stretch, head_start=paid)
        end = (table.row(short) - paid).masked_fill(points > long[:, None], -torch.inf).argmax(1)
        warp = table.best_warp(torch.stack([short, end]))
        start = warp.any(1).int().argmax(1)
        gain, size = (warp * products).sum((1, 2)), mass.gather(1, torch.stack([start, end], 1)).diff()[:, 0]
        better = (gain / size.sqrt() > best) & (short < long)
        window = torch.where(better[:, None], torch.stack([start, end - start], 1), window)
        best = torch.where(better, gain / size.sqrt(), best)
    return window


@torch.no_grad()
def _cropped(pairs: StepPairs, warping: Warping) -> StepPairs:
    """With free ends, the longer curve of each pair is cut to the part that the shorter one matches."""
    if not warping.free_ends:
        return pairs
    masses = pairs.steps.norm(dim=1).square()
    start, length = pairs.map(partial(_window, masses=masses, stretch=warping.max_stretch)).cpu().T
    starts, lengths = torch.stack([pairs.starts[0], pairs.starts[1] + start]), torch.stack([pairs.lengths[0], length])
    return replace(pairs, starts=starts, lengths=lengths)


def _best_gain(products: Tensor, lengths: Tensor, table: Table) -> Tensor:
    return (table.best_warp(lengths) * products).sum((1, 2)) if products.requires_grad else table.gains(lengths)


def _soft_gain(products: Tensor, lengths: Tensor, stretch: int, temperature: float) -> Tensor:
    """``T log mean exp(gain / T)`` over all paths. A sum in place of the mean could pass 1, and give no distance."""
    unit = temperature / lengths.prod(0).double().sqrt()
    scaled = products.double() / unit[:, None, None]
    log_count = log_sum_of_paths(torch.zeros_like(scaled), lengths, stretch)
    return unit * (log_sum_of_paths(scaled, lengths, stretch) - log_count)


def _chord(gain: Tensor) -> Tensor:
    squared = 2 - 2 * gain
    return torch.where(squared > _NOTHING, squared.clamp(min=_NOTHING).sqrt(), 0.0)


def _products(block: Block, warping: Warping, dtype: torch.dtype) -> Tensor:
    return turned_products(block, warping.max_stretch).to(dtype) if warping.rotate else block.products(dtype)


def _distances(block: Block, products: Tensor, warping: Warping, table: Table | None = None) -> Tensor:
    """``table`` is that of the products, if the caller has it.

    Pairs that are close are done again in float64, since ``2 - 2 g`` has lost its digits.
    """
    if warping.temperature is not None:
        return _chord(_soft_gain(products, block.lengths, warping.max_stretch, warping.temperature)).to(products.dtype)
    distances = _chord(_best_gain(products, block.lengths, table or Table(products, warping.max_stretch)))
    is_close = distances < _CLOSE + _CLOSE_PER_STEP * block.lengths[0]
    if products.dtype == torch.float64 or holds(~is_close):
        return distances
    close = is_close.nonzero()[:, 0]
    again = block.select(close)
    precise = _distances(again, _products(again, warping, torch.float64), warping)
    return distances.index_put((close,), precise.to(distances.dtype))


@torch.no_grad()
def _matches(warp: Tensor, products: Tensor) -> tuple[Tensor, Tensor]:
    """Matched points ``(K, 2)``, in order and one pair of curves after another, and how many each pair has.

    Two steps that the warp matches vote, with their gain, for the pair of points at which they start, and for that at
    which they end. Two points are matched if each has its most votes with the other.
    """
    count, height, width = len(products), products.shape[1] + 1, products.shape[2] + 1
    pair, i, j = warp.nonzero().unbind(1)
    gained = (warp[pair, i, j] * products[pair, i, j]).clamp(min=0)
    starts = (pair * height + i) * width + j
    cells, voted_for = torch.cat([starts, starts + width + 1]).unique(return_inverse=True)
    votes = gained.new_zeros(len(cells)).index_add_(0, voted_for, gained.repeat(2))
    standing = votes.argsort(stable=True).argsort()  # as the votes, without ties
    pair, i, j = cells // (height * width), cells // width % height, cells % width
    kept = votes > 0
    for point in (pair * height + i, pair * width + j):
        best = standing.new_zeros(count * max(height, width)).scatter_reduce_(0, point, standing, "amax")
        kept &= best[point] == standing
    return torch.stack([i, j], 1)[kept], pair[kept].bincount(minlength=count)


def distances_of(pairs: StepPairs, warping: Warping) -> Tensor:
    """``(P,)``."""
    if not len(pairs.swapped):
        return pairs.steps.new_zeros(0)
    dtype = pairs.steps.dtype
    return _cropped(pairs, warping).map(lambda block: _distances(block, _products(block, warping, dtype), warping))


def alignments_of(pairs: StepPairs, warping: Warping) -> tuple[Tensor, list[Tensor]]:
    """The distances, and each pair's matched points, in the caller's order of its two curves."""

    def align(block: Block) -> tuple[Tensor, Tensor, Tensor]:
        products = _products(block, warping, block.steps.dtype)
        table = Table(products, warping.max_stretch)
        return _distances(block, products, warping, table), *_matches(table.best_warp(block.lengths), products)

    cropped = _cropped(pairs, warping)
    results, places = cropped.in_blocks(align)
    distances, points, counts = (torch.cat(parts) for parts in zip(*results, strict=True))
    device = pairs.steps.device
    owners = places.argsort().to(device).repeat_interleave(counts)
    points = points + (cropped.starts - pairs.starts).T.to(device)[owners]
    found = torch.where(pairs.swapped.to(device)[owners, None], points.flip(1), points).split(counts.tolist())
    return distances[places.to(device)], [found[place] for place in places.tolist()]


def side_by_side(
    a: Sequence[Tensor], b: Sequence[Tensor], warping: Warping, names: Sequence[object] | None = None
) -> StepPairs:
    """Each curve of ``a`` with the curve at its place in ``b``."""
    names = range(len(a)) if names is None else names
    return step_pairs([*a, *b], torch.arange(2 * len(a), device="cpu").view(2, -1), warping, [*names, *names])
