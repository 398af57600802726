"""The variance of a neighbour statistic, from random splits of the proteins into two halves.

Two halves share no protein, so their estimates are independent: the squared difference is on average twice the
variance at half the size, or four times that at full size. That holds however rows depend on their neighbours,
which the jackknife counts twice. A row's two nearest within a half are read off its list among all rows.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._core.devices import CPU
from .._core.errors import UndefinedValueError
from .._core.intervals import FEWEST_PROTEINS, Interval, around, too_few
from .._core.waits import sent, with_one_wait
from .duplicates import is_first

# A list of this length runs out in a half for 1% of independent rows, which that half then leaves out.
LISTED = 10
_SPLITS = 32


class NeighborLists(NamedTuple):
    """The nearest ``indices`` and ``distances`` ``(n, k)`` among the ``n`` distinct rows that ``copies`` names."""

    indices: Tensor
    distances: Tensor
    copies: Tensor


def on_the_cpu(lists: Sequence[NeighborLists]) -> list[NeighborLists]:
    return with_one_wait(lambda: [NeighborLists(*(sent(part.detach(), CPU) for part in one)) for one in lists])


class Halves:
    """Splits of the distinct rows of ``lists`` that keep each of ``groups`` whole. All of it is on the CPU."""

    def __init__(self, lists: NeighborLists, groups: Tensor | None) -> None:
        copies = lists.copies.cpu()
        self._rows = is_first(copies).nonzero()[:, 0]
        labels = self._rows
        if groups is not None:
            # A repeated row goes to one of its groups, so that a repeated protein counts once.
            groups = groups.cpu()
            labels = groups.scatter_reduce(0, copies, groups, "amin")[self._rows]
        found, units = labels.unique(return_inverse=True)
        self.count = len(found)
        if self.count < FEWEST_PROTEINS:
            has_repeats = len(self._rows) < len(copies)
            remark = " once those that only repeat another's embeddings are left out" if has_repeats else ""
            raise UndefinedValueError(too_few(self.count) + remark)
        # Dealt in the order of their content, the splits depend on neither the labels nor the order of the rows.
        content = units.bincount(lists.distances.detach().cpu().double().sum(1))
        generator = torch.Generator().manual_seed(0)
        dealt = torch.rand(_SPLITS, self.count, generator=generator, device="cpu").argsort() < self.count // 2
        self._first = dealt[:, content.argsort().argsort()[units]]

    def fits(self, lists: NeighborLists, fit: Callable[[Tensor], Tensor]) -> Tensor:
        """``(splits, 2)``: ``fit`` of each half's two nearest distances. ``lists`` may be of some features only."""
        indices, distances, copies = (part.detach().cpu() for part in lists)
        points = (is_first(copies).cumsum(0) - 1)[copies[self._rows]]

        def fit_half(chosen: Tensor) -> Tensor:
            present = torch.zeros(len(indices), dtype=torch.bool, device="cpu").index_fill_(0, points[chosen], True)
            rows = present.nonzero()[:, 0]
            met = present.take(indices.index_select(0, rows)).cumsum(1)
            places = torch.searchsorted(met, met.new_tensor([1, 2]).repeat(len(rows), 1))
            listed = met[:, -1] >= 2
            if listed.sum() < 3:
                raise UndefinedValueError(
                    "it compares random halves of the proteins, and one half has fewer than 3 distinct points"
                )
            return fit(distances.take((places + indices.shape[1] * rows[:, None])[listed]))

        return torch.stack([fit_half(half) for first in self._first for half in (first, ~first)]).double().view(-1, 2)

    def interval(self, value: Tensor, fits: Tensor, *, log: bool = False) -> Interval:
        variance = (fits.log() if log else fits).diff().square().mean() / 4
        # The variance is uncertain through the few proteins, and through the few splits.
        return around(value, variance, 1 / (1 / (self.count - 1) + 1 / _SPLITS), log=log)
