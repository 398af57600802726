"""Every point's nearest others, from half of the distances: that from a to b is that from b to a.

The points are cut into groups. Each tile of distances on or above the diagonal is read in both directions, and leaves
only each point's least distance to each group. A point's ``size`` nearest lie in its ``size`` nearest groups, so those
few distances are then computed again.
"""

from collections.abc import Callable
from itertools import combinations_with_replacement
from math import isqrt

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._core.blocks import block_elements, slices
from .._core.threads import in_parallel
from .shortlists import least

# There are at least this many groups for each place on a list, so one distance in so many is computed again.
_GROUPS_PER_PLACE = 32
# A group's size is a multiple of this, which fills the registers in which minima are taken.
_UNIT = 32
_SMALL_GROUP, _GUESTS = 128, 128


def _group_size(count: int, size: int, device: torch.device) -> int:
    return min(count // (_GROUPS_PER_PLACE * size), isqrt(block_elements(device))) // _UNIT * _UNIT or _UNIT


def halving_pays(points: Tensor, size: int) -> bool:
    """It takes many small steps, so the distances must be many blocks' work."""
    count, width = points.shape
    is_much_work = count**2 * (width + 32) >= 2**11 * block_elements(points.device)
    return is_much_work and count >= _UNIT * _GROUPS_PER_PLACE * size // 2 and size <= _UNIT


def bytes_for_all_lists(points: Tensor, size: int) -> int:
    groups = len(points) // _group_size(len(points), size, points.device)
    return len(points) * (4 * groups + size * (4 * _SMALL_GROUP + 40)) if halving_pays(points, size) else 0


def all_lists(
    base: Tensor, as_query: Callable[[Tensor], Tensor], keys: Callable[[Tensor, Tensor], Tensor], size: int
) -> tuple[Tensor, Tensor]:
    """For each row of ``base``, a key that no unlisted row falls below, and its list ``(N, size)``.

    ``keys(as_query(a), b)`` gives integers that sort as the distances between the rows of ``a`` and ``b`` do, and
    so does ``keys(a, as_query(b))``.
    """
    count, device = len(base), base.device
    members = _group_size(count, size, device)
    groups = -(-count // members)
    like = keys(base[:1], base[:1])
    far = torch.iinfo(like.dtype).max

    def rows_of(some: slice) -> Tensor:
        return base[some.start * members : some.stop * members]

    def whole_groups(tile: Tensor, rows: int, columns: int) -> Tensor:
        missing = (0, columns * members - tile.shape[1], 0, rows * members - tile.shape[0])
        return pad(tile, missing, value=far) if any(missing) else tile

    minima = like.new_empty(groups * members, groups)

    def read_tile(pair: tuple[slice, slice]) -> None:
        a, b = pair
        tile = whole_groups(keys(as_query(rows_of(a)), rows_of(b)), a.stop - a.start, b.stop - b.start)
        minima[a.start * members : a.stop * members, b] = tile.unflatten(1, (-1, members)).amin(2)
        if a != b:
            minima[b.start * members : b.stop * members, a] = tile.unflatten(0, (-1, members)).amin(1).mT

    # Many tiles a side, or those on the diagonal, which are computed whole, would be much of the work.
    step = max(1, min(isqrt(block_elements(device)) // members, -(-groups // 24)))
    sides = [slice(start, min(start + step, groups)) for start in range(0, groups, step)]
    in_parallel(read_tile, combinations_with_replacement(sides, 2), [base])

    bound, chosen = like.new_empty(count), torch.empty(count, size, dtype=torch.long, device=device)

    def choose_groups(rows: slice) -> None:
        nearest, chosen[rows] = least(minima[rows], size)
        bound[rows] = nearest[:, -1]

    in_parallel(choose_groups, slices(count, 4 * groups, device=device), [base])

    # A visit is one point's look into one of its groups. They are made group by group.
    visited, visits = chosen.flatten().sort()
    ends = torch.searchsorted(visited, torch.arange(groups + 1, device=device)).tolist()
    # A visit keeps all that it sees in a small group, and in a large one the nearest, with their places.
    kept = members if members <= _SMALL_GROUP else size
    found = like.new_empty(count * size, kept)
    places = None if kept == members else torch.empty_like(found, dtype=torch.int32)

    def visit(group: int) -> None:
        mine, hosts = visits[ends[group] : ends[group + 1]], as_query(rows_of(slice(group, group + 1)))
        for some in slices(len(mine), max(members, base.shape[1]), device=device):
            # A CPU compiles and keeps a kernel for each shape of a bfloat16 product, so the shapes must be few.
            guests = mine[some] // size
            tile = keys(base.index_select(0, pad(guests, (0, -len(guests) % _GUESTS))), hosts)[: len(guests)]
            tile = pad(tile, (0, members - len(hosts)), value=far) if len(hosts) < members else tile
            if places is not None:
                tile, columns = least(tile, size, ordered=False)
                places.index_copy_(0, mine[some], columns.int())
            found.index_copy_(0, mine[some], tile)

    def choose_points(rows: slice) -> None:
        nearest, order = least(found.view(count, -1)[rows], size)
        within = order % kept if places is None else places.view(count, -1)[rows].gather(1, order)
        bound[rows] = torch.minimum(bound[rows], nearest[:, -1])
        chosen[rows] = chosen[rows].gather(1, order // kept) * members + within

    in_parallel(visit, range(groups), [base])
    in_parallel(choose_points, slices(count, 4 * size * kept, device=device), [base])
    return bound, chosen
