"""SRVs in factored form: a banded ``(T, L - 1)`` matrix times ``(L - 1, width)`` spline coefficients.

A rotation acts on the coefficients alone, so shapes are aligned, summed and compared without ever holding
their ``T`` rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from math import isqrt

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from .._core.blocks import block_elements, buckets, stack_padded, widen, widest
from .._core.errors import UndefinedValueError, warn
from .._core.precision import divide_or_zero, eps
from .._core.threads import in_parallel
from .polar import best_overlap, polar_factor, rotated
from .spline import Band, coefficient_band, stack_bands, velocity_band

# Nearer than this share of their squared norms, shapes are compared by subtraction: 2 - 2 cos loses their digits.
_FAR = 0.02


class ShapeBlock(ABC):
    """The SRVs of several curves, as a linear map of ``coefficients``. ``members`` are their places in the input."""

    members: list[int]
    coefficients: Tensor
    squared_norms: Tensor

    @abstractmethod
    def expand(self, coefficients: Tensor, times: slice = slice(None)) -> Tensor:
        """The ``(B, T, width)`` SRVs that have these coefficients, at ``times``."""

    @abstractmethod
    def total(self, coefficients: Tensor) -> Tensor:
        """``expand(coefficients).sum(0)``."""

    @abstractmethod
    def cross(self, target: Tensor) -> Tensor:
        """``srvs().mT @ target``."""

    def srvs(self) -> Tensor:
        return self.expand(self.coefficients)

    def scatter(self) -> Tensor:
        """``Σ q qᵀ``, ``(T, T)``."""
        return self.total(self.coefficients @ self.srvs().mT)

    def align(self, target: Tensor) -> tuple[Tensor, Tensor]:
        """The coefficients rotated onto ``target`` ``(T, width)``, and each shape's inner product with it there."""
        return rotated(self.coefficients, self.cross(target))

    def aligned_total(self, target: Tensor, weight: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """The sum of the aligned shapes, each times ``weight`` of its inner product with ``target``, and those."""
        aligned, overlap = self.align(target)
        return self.total(aligned * weight(overlap)[:, None, None]), overlap

    def chords(self, target: Tensor) -> Tensor:
        """Shape distances to ``target``."""
        cross, both = self.cross(target), self.squared_norms + norms(target).square()
        squared = both - 2 * best_overlap(cross, cross.dtype)
        if (squared > _FAR * both).all():
            return squared.sqrt()
        return norms(self.expand(self.coefficients @ polar_factor(cross)) - target)


class BandedBlock(ShapeBlock):
    """Curves of like length. They have norm 1 or, with ``unit_speed``, geomstats' root-mean-square speed of 1."""

    def __init__(self, members: list[int], steps: list[Tensor], resolution: int, order: int, unit_speed: bool) -> None:
        self.members = members
        padded = stack_padded(steps)
        lengths = [len(step) + 1 for step in steps]
        self.coefficients = stack_bands([coefficient_band(length, order) for length in lengths], padded) @ padded
        band = stack_bands([velocity_band(length, order, resolution) for length in lengths], padded)
        speed = (band @ self.coefficients).norm(dim=-1)
        # Steps are at most 1 long, so the summed weights bound the speed, and scale its rounding noise.
        moving = speed > 4 * eps(speed) * band.weights.sum(-1)
        if not moving.any(1).all():
            raise UndefinedValueError(f"a curve is constant at its {resolution} samples; raise the resolution")
        speed = speed * moving
        total = speed.norm(dim=1) * speed.shape[1] ** 0.5 if unit_speed else speed.sum(1)
        scale = torch.where(moving, speed * total[:, None], 1.0).rsqrt() * moving
        self.squared_norms = speed.sum(1) / total
        self.band = Band(band.columns, band.weights * scale[..., None])

        # The same entries by time, and by coefficient, for the two products that sum over them.
        self._by_time = Band(*(part.transpose(0, 1).flatten(1) for part in self.band))
        columns, order_by_column = self.band.columns.flatten().sort(stable=True)
        self._entry_times = order_by_column // band.columns.shape[2] % band.columns.shape[1]
        self._entry_weights = self.band.weights.flatten()[order_by_column]
        self._first_entries = torch.searchsorted(columns, torch.arange(padded.shape[:2].numel(), device=padded.device))

    def expand(self, coefficients: Tensor, times: slice = slice(None)) -> Tensor:
        return Band(self.band.columns[:, times], self.band.weights[:, times]) @ coefficients

    def total(self, coefficients: Tensor) -> Tensor:
        return self._by_time @ coefficients

    def cross(self, target: Tensor) -> Tensor:
        projected = embedding_bag(
            self._entry_times,
            target.contiguous(),
            self._first_entries,
            per_sample_weights=self._entry_weights,
            mode="sum",
        )
        return self.coefficients.mT @ projected.view(*self.coefficients.shape[:2], -1)


class DenseBlock(ShapeBlock):
    """Narrow curves of any lengths, whose SRVs are their own coefficients."""

    def __init__(self, blocks: Sequence[ShapeBlock]) -> None:
        width = max(block.coefficients.shape[2] for block in blocks)
        self.members = [i for block in blocks for i in block.members]
        self.squared_norms = torch.cat([block.squared_norms for block in blocks])
        # With time last in memory, the products below run over long rows.
        self.coefficients = torch.cat([widen(block.srvs(), width) for block in blocks]).mT.contiguous().mT

    def expand(self, coefficients: Tensor, times: slice = slice(None)) -> Tensor:
        return coefficients[:, times]

    def total(self, coefficients: Tensor) -> Tensor:
        return coefficients.sum(0)

    def cross(self, target: Tensor) -> Tensor:
        return (target.mT @ self.coefficients.mT.flatten(0, 1).mT).mT.unflatten(0, (len(self.members), -1))

    def aligned_total(self, target: Tensor, weight: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """One product, of all curves' columns with all rotations."""
        cross = self.cross(target)
        rotation = polar_factor(cross)
        overlap = (cross * rotation.detach()).sum((1, 2))
        weighted = (rotation * weight(overlap)[:, None, None]).flatten(0, 1)
        return (weighted.mT @ self.coefficients.mT.flatten(0, 1)).mT, overlap

    def scatter(self) -> Tensor:
        columns = self.coefficients.mT.flatten(0, 1)
        return columns.mT @ columns


def norms(shapes: Tensor) -> Tensor:
    """Frobenius norms of ``(..., T, D)``. Row by row, since one long float32 sum drifts by 1e-4."""
    return shapes.norm(dim=-1).norm(dim=-1)


def unit_rows(rows: Tensor) -> Tensor:
    return divide_or_zero(rows, rows.norm(dim=-1, keepdim=True))


def warn_of_length(longest: int, resolution: int) -> None:
    if longest > resolution:
        warn(f"a curve has more points than resolution={resolution}, so it loses detail; raise the resolution")


def shape_blocks(
    steps: Sequence[Tensor],
    resolution: int,
    order: int,
    *,
    unit_speed: bool = False,
    groups: list[list[int]] | None = None,
    width: int = 0,
) -> list[BandedBlock]:
    """Factor the curves' SRVs, in the given ``groups`` of indices or else in buckets of like length.

    ``width`` is that of the targets that they will be aligned to.
    """
    if not steps:
        raise UndefinedValueError("there are no curves")
    if groups is None:
        groups = shape_buckets([len(step) for step in steps], max(width, widest(steps)), resolution, steps[0].device)

    def block(group: list[int]) -> BandedBlock:
        return BandedBlock(group, [steps[i] for i in group], resolution, order, unit_speed)

    return in_parallel(block, groups, steps)


def shape_buckets(
    lengths: Sequence[int], width: int, resolution: int, device: torch.device, *, tiled: bool = False
) -> list[list[int]]:
    """With ``tiled``, small enough for a cross-covariance of every pair of curves from two buckets."""

    side = 2 * isqrt(block_elements(device))

    def cost(length: int) -> int:
        return max(length, resolution) * width if not tiled else max(resolution, side) * min(length + 1, width)

    return buckets(lengths, cost, device)
