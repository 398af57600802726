"""Cheap guesses at the nearest neighbours, each with a bound on what it can have missed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from math import isqrt

import torch
from torch import Tensor

from .._core.blocks import fill_rows, slices
from .._core.close_pairs import precise_squared_distances
from .._core.precise_products import SPLIT_ERROR
from .._core.products import inner_products

_GROUP = 32


def squared_distances(queries: Tensor, points: Tensor, squared_norms: Tensor) -> Tensor:
    """By matrix product: wrong by up to ``rounding(...) * (|query| + |point|)²``, so centre the input first."""
    return inner_products(-2 * queries, points).add_(squared_norms).add_(queries.square().sum(1, keepdim=True))


def rounding(width: int, dtype: torch.dtype) -> float:
    # Errors in a sum of D products grow as the root of D. The constant covers the centring and the norms.
    return (width**0.5 + 4) * torch.finfo(dtype).eps


def least(values: Tensor, count: int, *, ordered: bool = True) -> tuple[Tensor, Tensor]:
    """The ``count`` least values of each row, and their columns.

    They lie in the ``count`` groups of columns that have the least minima, and minima are far cheaper than ``topk``.
    """
    size = min(_GROUP, isqrt(values.shape[1] // count))
    if size < 4:
        return values.topk(count, largest=False, sorted=ordered)
    groups = values.shape[1] // size
    minima = values[:, : groups * size].unflatten(1, (size, groups)).amin(1)
    chosen = minima.topk(count, largest=False, sorted=False).indices
    members = (chosen[:, None, :] + groups * torch.arange(size, device=values.device)[:, None]).flatten(1)
    rest = torch.arange(groups * size, values.shape[1], device=values.device).expand(len(values), -1)
    columns = torch.cat([members, rest], dim=1)
    found, places = values.gather(1, columns).topk(count, largest=False, sorted=ordered)
    return found, columns.gather(1, places)


class Shortlist(ABC):
    """Candidates among ``points[eligible]``, in the precision ``dtype``."""

    dtype = torch.float32

    def __init__(self, points: Tensor, eligible: Tensor) -> None:
        self.points, self.eligible, self.centre = points, eligible, points.mean(0)
        self.error = rounding(points.shape[1], self.dtype)

    def copied(self, stored: Callable[[Tensor], Tensor]) -> Tensor:
        """``stored`` of all centred points, made a block at a time."""
        first = stored(self.centred(self.eligible[:1]))
        base = first.new_empty(len(self.eligible), first.shape[1])
        return fill_rows(base, 8 * base.shape[1], lambda rows: stored(self.centred(self.eligible[rows])))

    def query_blocks(self, count: int, size: int) -> Iterable[slice]:
        return slices(count, max(len(self.eligible), self.points.shape[1]), least=256, device=self.points.device)

    def centred(self, rows: Tensor) -> Tensor:
        chosen = self.points.index_select(0, rows).to(torch.promote_types(self.dtype, self.points.dtype))
        return chosen.sub_(self.centre).to(self.dtype)

    @abstractmethod
    def search(self, queries: Tensor, size: int) -> tuple[Tensor, Tensor]:
        """The greatest squared distance on each query's list, as far as it is known, and the lists."""

    def search_all(self, size: int) -> tuple[Tensor, Tensor] | None:
        """:meth:`search` with every point as a query, if there is a faster way to that."""
        return None

    def vouches(self, queries: Tensor, cutoff: Tensor, reach: Tensor) -> Tensor:
        """Whether every point within ``reach`` of a query is on its list, whatever the rounding."""
        return reach.square() + self.error * (2 * queries.norm(dim=1) + reach).square() < cutoff


class Float32Shortlist(Shortlist):
    """It centres a block of points at a time, and keeps no copy of them."""

    def query_blocks(self, count: int, size: int) -> Iterable[slice]:
        cost = max(min(len(self.eligible), 4096), self.points.shape[1], 4 * size)
        return slices(count, cost, device=self.points.device)

    def _squared(self, queries: Tensor, base: Tensor) -> Tensor:
        return squared_distances(queries, base, base.norm(dim=1).square())

    def search(self, queries: Tensor, size: int) -> tuple[Tensor, Tensor]:
        squared, columns = queries[:, :0], self.eligible.new_empty(len(queries), 0)
        for part in slices(len(self.eligible), max(queries.shape), device=queries.device):
            base = self.centred(self.eligible[part])
            found, places = least(self._squared(queries, base), min(size, len(base)))
            squared, order = torch.cat([squared, found], dim=1).sort()
            squared, columns = (
                squared[:, :size],
                torch.cat([columns, places + part.start], dim=1).gather(1, order[:, :size]),
            )
        return squared[:, -1], columns


class Float64Shortlist(Float32Shortlist):
    dtype = torch.float64


class SplitShortlist(Float64Shortlist):
    """Most of float64's digits from float32 products, for an accelerator."""

    def __init__(self, points: Tensor, eligible: Tensor) -> None:
        super().__init__(points, eligible)
        self.error += SPLIT_ERROR

    def _squared(self, queries: Tensor, base: Tensor) -> Tensor:
        norms = queries.square().sum(1), base.square().sum(1)
        return precise_squared_distances(queries, base, *norms, self.points.dtype)
