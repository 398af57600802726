"""Cheap guesses at the nearest neighbours, each with a bound on what it can have missed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cache
from math import isqrt

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._core.blocks import fill_rows, slices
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


@cache
def fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    if device.type != "cpu":
        return False
    if hasattr(torch.cpu, "get_capabilities"):
        capabilities = torch.cpu.get_capabilities()
        return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
    return getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()  # private, and all there is before 2.11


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

    def vouches(self, queries: Tensor, cutoff: Tensor, reach: Tensor) -> Tensor:
        """Whether every point within ``reach`` of a query is on its list, whatever the rounding."""
        return reach.square() + self.error * (2 * queries.norm(dim=1) + reach).square() < cutoff


class Float32Shortlist(Shortlist):
    """It centres a block of points at a time, and keeps no copy of them."""

    def query_blocks(self, count: int, size: int) -> Iterable[slice]:
        return slices(
            count, max(min(len(self.eligible), 4096), self.points.shape[1], 4 * size), device=self.points.device
        )

    def search(self, queries: Tensor, size: int) -> tuple[Tensor, Tensor]:
        squared, columns = queries[:, :0], self.eligible.new_empty(len(queries), 0)
        for part in slices(len(self.eligible), max(queries.shape), device=queries.device):
            base = self.centred(self.eligible[part])
            found, places = least(squared_distances(queries, base, base.norm(dim=1).square()), min(size, len(base)))
            squared, order = torch.cat([squared, found], dim=1).sort()
            squared, columns = (
                squared[:, :size],
                torch.cat([columns, places + part.start], dim=1).gather(1, order[:, :size]),
            )
        return squared[:, -1], columns


class Float64Shortlist(Float32Shortlist):
    dtype = torch.float64


class BFloat16Shortlist(Shortlist):
    """The true distances between points that were rounded to bfloat16, each moved by ``_moved`` of its norm at most.

    The norms ride along as extra columns, so the product's float32 sum is the squared distance itself, and
    rounding it to bfloat16 costs a relative error only.
    """

    def __init__(self, points: Tensor, eligible: Tensor) -> None:
        super().__init__(points, eligible)
        self._moved = torch.zeros((), device=points.device)
        self.base = self.copied(self._stored)

    def _rounded(self, centred: Tensor) -> tuple[Tensor, Tensor]:
        rounded = centred.bfloat16()
        rest, digits = rounded.float().square().sum(1), []
        for _ in range(3):
            digits.append(rest.bfloat16())
            rest = rest - digits[-1]
        return rounded, torch.stack(digits, dim=1)

    def _stored(self, centred: Tensor) -> Tensor:
        rounded, norms = self._rounded(centred)
        moved = ((centred - rounded).norm(dim=1) / centred.norm(dim=1)).nan_to_num().max()
        self._moved = moved.clamp(min=self._moved)
        return _aligned(torch.cat([-2 * rounded, norms, torch.ones_like(norms)], dim=1))

    def search(self, queries: Tensor, size: int) -> tuple[Tensor, Tensor]:
        rounded, norms = self._rounded(queries)
        squared = _aligned(torch.cat([rounded, torch.ones_like(norms), norms], dim=1)) @ self.base.mT
        # Positive floats sort as their bits do. Negative ones come first either way, and make no usable cutoff.
        bits, columns = least(squared.view(torch.int16), size)
        return bits[:, -1].view(torch.bfloat16).float() * (1 - 2**-8), columns

    def vouches(self, queries: Tensor, cutoff: Tensor, reach: Tensor) -> Tensor:
        return super().vouches(queries, cutoff, reach + self._moved * (2 * queries.norm(dim=1) + reach))


def _aligned(rows: Tensor) -> Tensor:
    return pad(rows, (0, -rows.shape[1] % 8))
