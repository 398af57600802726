"""Nearest distances among the rows ``[x, y[pairing]]``, for many pairings at the price of one.

Squared distances add: ``d²(joint) = d²(x) + d²(y)``, re-indexed. A point that is on neither side's list of
nearest is at least as far as the two lists' cut-offs together, so two listed points that beat that sum are the
true two nearest. The other rows are searched in full.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding

from .._core.blocks import slices
from .._core.close_pairs import precise_squared_distances
from .._core.threads import in_parallel
from .duplicates import is_first, joint_copies
from .shortlists import least, squared_distances
from .shuffles import MOST_ROWS

# Lists of this many times √N prove most rows.
_LISTED = 2
# A squared distance under this share of the squared norm has lost too many digits in float32.
_CANCELLED = 1e-2


class _Side(NamedTuple):
    """Squared distances from a stratum's rows to all rows, infinite to themselves, and the nearest of them."""

    squared: Tensor
    near: Tensor
    near_index: Tensor


class _Distances:
    """One side's squared distances, a stratum at a time, each in the place of the last."""

    def __init__(self, points: Tensor, copies: Tensor, most_rows: int) -> None:
        self.points, self.copies, self.repeats = points, copies, not is_first(copies).all()
        self.centre = points.mean(0)
        self.centred = points - self.centre
        self.norms = self.centred.norm(dim=1).square()
        listed = min(len(points), max(32, int(_LISTED * len(points) ** 0.5)))
        near = points.new_empty(most_rows, listed)
        self.side = _Side(points.new_empty(most_rows, len(points)), near, torch.empty_like(near, dtype=torch.long))

    def _precisely(self, rows: Tensor) -> Tensor:
        queries, dtype, parts = self.points[rows].double() - self.centre, self.points.dtype, []
        for some in slices(len(self.points), max(queries.shape), device=rows.device):
            points = self.points[some].double() - self.centre
            norms = queries.square().sum(1), points.square().sum(1)
            parts.append(precise_squared_distances(queries, points, *norms, dtype).to(dtype))
        return torch.cat(parts, dim=1)

    def _fill(self, rows: slice, places: slice) -> None:
        def without_copies(squared: Tensor, index: Tensor, value: float) -> Tensor:
            if self.repeats:
                squared.masked_fill_(self.copies[index, None] == self.copies, value)
            return squared.scatter_(1, index[:, None], torch.inf)

        index = torch.arange(rows.start + places.start, rows.start + places.stop, device=self.points.device)
        squared = without_copies(squared_distances(self.centred[index], self.centred, self.norms), index, torch.inf)
        rough = (squared.amin(1) < _CANCELLED * self.norms[index]).nonzero()[:, 0]
        if len(rough) and squared.dtype != torch.float64:
            squared[rough] = self._precisely(index[rough])
        kept = self.side.squared[places].copy_(squared.clamp_(min=torch.finfo(squared.dtype).tiny))
        near = least(without_copies(kept, index, 0), self.side.near.shape[1], ordered=False)
        self.side.near[places], self.side.near_index[places] = near

    def of(self, rows: slice) -> _Side:
        count = rows.stop - rows.start
        blocks = slices(count, len(self.points), least=256, device=self.points.device)
        in_parallel(partial(self._fill, rows), blocks, [self.points])
        return _Side(*(part[:count] for part in self.side))


def _two_least(values: Tensor) -> Tensor:
    """Overwrites ``values``. Two plain minima are several times faster than ``topk``."""
    first, where = values.min(-1, keepdim=True)
    return torch.cat([first, values.scatter_(-1, where, torch.inf).amin(-1, keepdim=True)], dim=-1)


def _among_listed(own: Tensor, other: _Side, partners: Tensor, back: Tensor, distinct: Tensor | None) -> Tensor:
    """``(S, n, 2)``: each row's two nearest among the points that its partner lists, in each of ``S`` pairings.

    ``own`` holds the rows' squared distances, ``partners`` ``(S, n)`` their rows in ``other``, and ``back`` ``(S, N)``
    takes the other side's points to this side's. A few rows meet all pairings at once, so that they stay in the cache.
    """

    def nearest(rows: slice) -> Tensor:
        chosen = partners[:, rows]
        listed = embedding(chosen, other.near_index)
        candidates = back.gather(1, listed.flatten(1))
        sums = own[rows].expand(len(back), -1, -1).gather(2, candidates.view_as(listed))
        if distinct is not None:
            sums.masked_fill_(~distinct.gather(1, candidates).view_as(sums), torch.inf)
        return _two_least(sums.add_(embedding(chosen, other.near)))

    blocks = slices(len(own), 12 * len(back) * other.near.shape[1], device=own.device)
    return torch.cat(in_parallel(nearest, blocks, [own]), dim=1)


def _two_nearest(x: _Side, y: _Side, rows: slice, pairings: Tensor, distinct: Tensor | None) -> Tensor:
    inverse = torch.empty_like(pairings).scatter_(1, pairings, pairings[0].sort().values.expand_as(pairings))
    y_row, x_row = pairings[:, rows] - rows.start, inverse[:, rows] - rows.start
    cutoff = x.near.amax(1, keepdim=True)
    # Count each point once: below the cut-off it comes from x's list, and from there on from y's.
    below = x.near < cutoff
    x_listed = x._replace(near=x.near.masked_fill(~below, torch.inf))
    from_x = _among_listed(
        y.squared, x_listed, x_row, pairings, None if distinct is None else distinct.gather(1, inverse)
    )
    x.squared.scatter_(1, x.near_index, x.near.masked_fill(below, torch.inf))
    from_y = _among_listed(x.squared, y, y_row, inverse, distinct)
    x.squared.scatter_(1, x.near_index, x.near)
    two = _two_least(torch.cat([from_x.gather(1, y_row[..., None].expand_as(from_x)), from_y], dim=2))

    unproven = ~(two[..., 1] <= cutoff[:, 0] + y.near.amax(1)[y_row]) | two[..., 1].isinf()
    doubtful = (unproven if distinct is None else unproven & distinct[:, rows]).nonzero()

    def search_in_full(block: slice) -> None:
        pairing, row = doubtful[block].mT
        full = embedding(y_row[pairing, row], y.squared).gather(1, embedding(pairing, pairings))
        full.add_(embedding(row, x.squared))
        two[pairing, row] = _two_least(full if distinct is None else full.masked_fill_(~distinct[pairing], torch.inf))

    in_parallel(search_in_full, slices(len(doubtful), 12 * pairings.shape[1], device=two.device), [two])
    return two


def bytes_needed(count: int, width: int, permutations: int, size: int) -> int:
    """For :class:`JointDistances` and its arguments, of ``count`` rows of ``size``-byte numbers."""
    return count * (size * (2 * width + 2 * min(count, MOST_ROWS)) + (permutations + 1) * (16 + 4 * size))


class JointDistances:
    """``x`` and ``y`` hold the rows of a ``Shuffles`` in its order, and no stratum has more than ``most_rows``."""

    def __init__(self, x: Tensor, y: Tensor, x_copies: Tensor, y_copies: Tensor, most_rows: int) -> None:
        self._x, self._y = _Distances(x, x_copies, most_rows), _Distances(y, y_copies, most_rows)

    def _distinct(self, pairings: Tensor) -> Tensor | None:
        """Where both sides have repeats, each pairing makes its own set of repeated joint rows."""
        x, y = self._x, self._y
        return is_first(joint_copies(x.copies, y.copies[pairings])) if x.repeats and y.repeats else None

    def fill(self, distances: Tensor, pairings: Tensor, strata: Sequence[slice]) -> None:
        """Write the two nearest distances of these strata's rows into ``(S, N, 2)``; NaN for a repeated joint row."""
        for rows in strata if len(pairings) else ():
            x, y = self._x.of(rows), self._y.of(rows)
            for some in slices(len(pairings), pairings.shape[1], least=128, device=pairings.device):
                distinct = self._distinct(pairings[some])
                two = _two_nearest(x, y, rows, pairings[some], distinct).sqrt_()
                if distinct is not None:
                    two.masked_fill_(~distinct[:, rows, None], torch.nan)
                distances[some, rows] = two
