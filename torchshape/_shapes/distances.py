"""The shape distance of pairs of curves, and the matrix of all of them."""

from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement, product
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from .._core.blocks import in_input_order, widest
from .._core.devices import upload
from .._core.errors import UndefinedValueError
from .._core.inputs import Sequences, as_sequences
from .._core.memory import require
from .._core.precise_products import precise_product
from .._core.threads import in_parallel
from .._core.waits import holds
from .curves import curve_steps, reduce_width
from .polar import best_overlap, polar_factor
from .sphere import arc_of_chord
from .srv import BandedBlock, norms, shape_blocks, shape_buckets, warn_of_length

T = TypeVar("T")

# Below this squared chord, 2 - 2 cos has lost three digits, and the distance is taken by subtraction.
_CLOSE = 1e-3


def check_pairs(a: Sequence[Tensor], b: Sequence[Tensor], name_a: str, name_b: str) -> None:
    if len(a) != len(b):
        raise ValueError(f"{name_a} has {len(a)} sequences but {name_b} has {len(b)}")
    if a and a[0].device != b[0].device:
        raise ValueError(f"{name_a} is on {a[0].device} but {name_b} is on {b[0].device}")


def queries_and_targets(
    queries: Sequences, mask: Tensor | None, targets: Sequences | None, mask_targets: Tensor | None, name: str
) -> tuple[list[Tensor], list[Tensor]]:
    """The curves of a distance matrix's rows, and those of its columns: none, if they are the rows' own."""
    rows = as_sequences(queries, mask, name)
    if not rows:
        raise UndefinedValueError("there are no curves")
    if targets is None:
        if mask_targets is not None:
            raise ValueError("mask_targets was given without targets")
        return rows, []
    columns = as_sequences(targets, mask_targets, "targets")
    if not columns:
        raise UndefinedValueError("there are no curves in targets")
    check_pairs(rows[:1], columns[:1], name, "targets")
    dtype = torch.promote_types(rows[0].dtype, columns[0].dtype)
    return [curve.to(dtype) for curve in rows], [curve.to(dtype) for curve in columns]


class Pairs(NamedTuple):
    """The SRVs ``a[i]`` and ``b[j]`` for each ``(i, j)`` in ``places`` ``(2, P)``, and ``cross = a[i].mT @ b[j]``."""

    a: Tensor
    b: Tensor
    places: Tensor
    cross: Tensor


def _by_subtraction(pairs: Pairs, chosen: Tensor, precision: torch.dtype) -> Tensor:
    a, b, places, cross = pairs
    if a.shape[2] < b.shape[2]:
        a, b, places, cross = b, a, places.flip(0), cross.mT

    def chords(some: Tensor) -> Tensor:
        rotation = polar_factor(cross[some].detach().mT)  # at its optimum it adds nothing to the gradient
        return norms(a[places[0, some]] - precise_product(b[places[1, some]], rotation, precision))

    return torch.cat([chords(some) for some in chosen.split(len(a))])


def chords_of(
    tiles: Sequence[T], pairs_of: Callable[[T], Pairs], inputs: Sequence[Tensor], precision: torch.dtype
) -> list[Tensor]:
    """``min |a - b @ R|`` for the pairs of each tile. A tile with close pairs is made again, after one wait for all."""
    squared = in_parallel(lambda tile: 2 - 2 * best_overlap(pairs_of(tile).cross, precision), tiles, inputs)
    if holds(torch.cat(squared) >= _CLOSE):
        return [part.sqrt() for part in squared]
    are_far = (torch.cat(squared) >= _CLOSE).cpu().split([len(part) for part in squared])

    def chords(i: int) -> Tensor:
        found = squared[i].clamp(min=_CLOSE).sqrt()
        if are_far[i].all():
            return found
        close = upload((~are_far[i]).nonzero()[:, 0], found.device)
        return found.index_put((close,), _by_subtraction(pairs_of(tiles[i]), close, precision))

    return in_parallel(chords, range(len(tiles)), inputs)


def _reduced(curves: Sequence[Tensor], resolution: int, names: Sequence[object] | None = None) -> list[Tensor]:
    warn_of_length(max(map(len, curves), default=0), resolution)
    # A cross-covariance squares the curves' condition numbers, which float32 cannot afford at small distances.
    return [step.double() for step in reduce_width(curve_steps(curves, names))]


def paired_distances(
    a: Sequence[Tensor],
    b: Sequence[Tensor],
    geodesic: bool,
    resolution: int,
    order: int,
    names: Sequence[object] | None = None,
) -> Tensor:
    if not a:
        raise UndefinedValueError("there are no curves")
    sides = [_reduced(curves, resolution, names) for curves in (a, b)]
    width = max(step.shape[1] for steps in sides for step in steps)
    device, dtype = a[0].device, torch.promote_types(a[0].dtype, b[0].dtype)
    groups = shape_buckets([len(x) + len(y) for x, y in zip(*sides, strict=True)], width, resolution, device)

    blocks = list(zip(*(shape_blocks(steps, resolution, order, groups=groups) for steps in sides), strict=True))

    def pairs_of(both: Sequence[BandedBlock]) -> Pairs:
        left, right = (block.srvs() for block in both)
        places = torch.arange(len(left), device=device).expand(2, -1)
        return Pairs(left, right, places, precise_product(left.mT, right, dtype))

    chords = in_input_order(chords_of(blocks, pairs_of, [*a, *b], dtype), groups)
    return (arc_of_chord(chords) if geodesic else chords).to(dtype)


def distance_matrix(
    queries: Sequence[Tensor], targets: Sequence[Tensor], geodesic: bool, resolution: int, order: int
) -> Tensor:
    """From each query to each target, or between the queries if there are no targets."""
    curves, count, width = [*queries, *targets], len(queries), len(targets or queries)
    device, dtype = curves[0].device, curves[0].dtype
    factored = sum(len(rows) * min(rows.shape) + 5 * (order + 1) * resolution for rows in curves)
    job = f"the distance matrix of {len(curves):,} curves"
    require(16 * factored + 32 * count * width, device, job, "use fewer curves")
    steps = _reduced(curves, resolution, [*range(count), *(f"{j} of the targets" for j in range(len(targets)))])

    def blocks_of(side: list[Tensor]) -> list[BandedBlock]:
        groups = shape_buckets([len(step) for step in side], widest(steps), resolution, device, tiled=True)
        return shape_blocks(side, resolution, order, groups=groups)

    blocks = blocks_of(steps[:count])
    tiles = list(combinations_with_replacement(blocks, 2))
    if targets:
        tiles = list(product(blocks, blocks_of(steps[count:])))

    def places_in(first: BandedBlock, second: BandedBlock) -> Tensor:
        wanted = torch.ones(len(first.members), len(second.members), dtype=torch.bool, device="cpu")
        return (wanted.triu(1) if first is second else wanted).nonzero().mT

    def pairs_of(tile: tuple[BandedBlock, BandedBlock]) -> Pairs:
        first, second = tile
        a, b, places = first.srvs(), second.srvs(), upload(places_in(*tile), device)
        # Against the banded form, the product runs over a curve's points and not over its samples.
        cross = precise_product(first.coefficients.mT, first.projected(b.transpose(0, 1).flatten(1)), dtype)
        return Pairs(a, b, places, cross.unflatten(2, (len(b), -1))[places[0], :, places[1]])

    def members(side: int) -> Tensor:
        found = [torch.tensor(tile[side].members, device="cpu")[places_in(*tile)[side]] for tile in tiles]
        return upload(torch.cat(found), device)

    chords = torch.cat(chords_of(tiles, pairs_of, curves, dtype))
    values = (arc_of_chord(chords) if geodesic else chords).to(dtype)
    matrix = values.new_zeros(count, width).index_put((members(0), members(1)), values)
    return matrix if targets else matrix + matrix.mT
