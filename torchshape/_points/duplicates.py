"""Finding rows that repeat, exactly or up to rounding noise, in about the time of a sort."""

import torch
from torch import Tensor
from torch.nn.functional import embedding

from .._core.blocks import fill_rows
from .._core.devices import upload
from .._core.precision import eps

_SKETCH_WIDTH, _OFFSETS = 8, 8


def sketch(points: Tensor) -> Tensor:
    """Project onto a few fixed orthonormal directions, in float64. No distance grows by it."""
    width = points.shape[1]
    generator = torch.Generator().manual_seed(0)
    random = torch.randn(width, min(width, _SKETCH_WIDTH), generator=generator, dtype=torch.float64, device="cpu")
    directions = upload(torch.linalg.qr(random).Q, points.device)
    result = directions.new_empty(len(points), directions.shape[1])
    return fill_rows(result, 16 * width, lambda rows: points[rows].double() @ directions)


def pair_distances(points: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Distances by subtraction, from the rows ``first`` ``(n,)`` to the rows ``second`` ``(n, k)``."""

    def block(rows: slice) -> Tensor:
        return embedding(second[rows], points).sub_(embedding(first[rows, None], points)).norm(dim=-1)

    return fill_rows(points.new_empty(second.shape), 16 * second.shape[1] * points.shape[1], block)


def _next_near(sketched: Tensor, window: Tensor, after: int) -> tuple[int, Tensor] | None:
    """The least offset ``after`` this one at which rows lie within an earlier row's ``window``, and those earlier rows.

    The rows are in the order of their first column. Several offsets are tried for each wait for an accelerator.
    """
    for start in range(after + 1, len(sketched), _OFFSETS):
        offsets = range(start, min(start + _OFFSETS, len(sketched)))
        near = [(sketched[offset:] - sketched[:-offset]).norm(dim=1) <= window[:-offset] for offset in offsets]
        reaches = sketched[offsets[-1] :, 0] - sketched[: -offsets[-1], 0] <= window[: -offsets[-1]]
        *found, goes_on = torch.stack([flags.any() for flags in (*near, reaches)]).tolist()
        if any(found):
            return offsets[found.index(True)], near[found.index(True)].nonzero()[:, 0]
        if not goes_on:
            break
    return None


@torch.no_grad()
def first_copies(points: Tensor, *, exact: bool = False) -> Tensor:
    """For each row, the lowest index among the rows that coincide with it."""
    count = len(points)
    index = torch.arange(count, device=points.device)
    size = points.norm(dim=1)
    tolerance = torch.zeros_like(size)
    if not exact:
        centre = points[:: max(1, count // 128)].median(0).values  # one wild row would drag a mean away from all
        spread = fill_rows(
            size.new_empty(count), 16 * points.shape[1], lambda rows: (points[rows] - centre).norm(dim=1)
        )
        # Storing a row rounds it in proportion to its size. Computing it, from sums of D products, adds noise
        # that a shift does not change. That is float32's for float64 rows too, which were mostly float32 once.
        arithmetic = (8 + 4 * points.shape[1] ** 0.5) * torch.finfo(torch.float32).eps
        tolerance = 2 * eps(points) * size + arithmetic * spread
    sketched = sketch(points)
    window = tolerance.double() + 1e-14 * size.double()

    # In the order of one projection, a row's copies follow within its window. Sweep until none is left.
    parent, alive, before = index.clone(), sketched[:, 0].argsort(), count + 1
    while len(alive) < before:
        before, offset = len(alive), 0
        while found := _next_near(sketched[alive], window[alive], offset):
            offset, places = found
            a, b = alive[places], alive[places + offset]
            same = pair_distances(points, a, b[:, None])[:, 0] <= tolerance[a]
            parent[b] = torch.where(same, a, b)
            alive = alive[parent[alive] == alive]
    if len(alive) == count:
        return index
    for _ in range(count.bit_length()):  # each round halves the longest chain of parents
        parent = parent[parent]
    return lowest_index(parent)


def lowest_index(labels: Tensor) -> Tensor:
    """For each label, where it first occurs along the last axis."""
    ordered, order = labels.sort(stable=True)
    return order.gather(-1, torch.searchsorted(ordered, labels.contiguous()))


def is_first(copies: Tensor) -> Tensor:
    return copies == torch.arange(copies.shape[-1], device=copies.device)


def joint_copies(x_copies: Tensor, y_copies: Tensor) -> Tensor:
    """``first_copies`` of the rows ``[x, y]``, which coincide where both halves do."""
    return lowest_index(x_copies * y_copies.shape[-1] + y_copies)


def occurrence(labels: Tensor) -> Tensor:
    """For each label, how many equal ones come before it."""
    ordered, order = labels.sort(stable=True)
    earlier = torch.arange(len(labels), device=labels.device) - torch.searchsorted(ordered, ordered)
    return torch.empty_like(earlier).scatter(0, order, earlier)
