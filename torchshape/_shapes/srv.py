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

from .._core.blocks import block_elements, buckets, widen, widest
from .._core.errors import UndefinedValueError, warn
from .._core.precision import eps
from .._core.threads import in_parallel
from .._core.waits import holds
from .polar import best_overlap, polar_factor, procrustes
from .spline import Band, spline


def srv(velocity: Band, coefficients: Tensor, unit_speed: bool) -> tuple[Band, Tensor]:
    """``q = v / √|v|``, scaled to norm 1, for the splines' velocities ``v = velocity @ coefficients``.

    Returns the band for which ``q = band @ coefficients``, and ``|q|²``. That is 1, unless ``unit_speed`` asks for
    geomstats' scale: a root-mean-square speed of 1.
    """
    speed = _speed(velocity, coefficients)
    length = speed.sum(1)
    size = speed.norm(dim=1) * speed.shape[1] ** 0.5 if unit_speed else length
    moving = speed > 0
    scale = torch.where(moving, speed * size[:, None], 1.0).rsqrt() * moving
    return Band(velocity.columns, velocity.weights * scale[..., None]), length / size


def _speed(velocity: Band, coefficients: Tensor) -> Tensor:
    """``|v|``, ``(B, T)``, with 0 where it is rounding noise."""
    speed = (velocity @ coefficients).norm(dim=-1)
    # Steps are at most 1 long, so the summed weights bound the speed, and scale its rounding noise.
    moving = speed > 4 * eps(speed) * velocity.weights.sum(-1)
    return speed * moving


class ShapeBlock(ABC):
    """The SRVs of several curves, as a linear map of ``coefficients``. ``members`` are their places in the input."""

    members: list[int]
    coefficients: Tensor
    squared_norms: Tensor
    # The last target, with what aligning to it gave. The descent's last step so serves the distances and the PCA.
    _last: tuple[Tensor, Tensor, Tensor] | None = None

    @abstractmethod
    def expand(self, coefficients: Tensor, times: slice = slice(None)) -> Tensor:
        """The ``(B, T, width)`` SRVs that have these coefficients, at ``times``."""

    @abstractmethod
    def total(self, coefficients: Tensor) -> Tensor:
        """``expand(coefficients).sum(0)``."""

    @abstractmethod
    def cross(self, target: Tensor) -> Tensor:
        """``srvs().mT @ target``."""

    @abstractmethod
    def _aligned(self, target: Tensor, quick: bool) -> tuple[Tensor, Tensor]: ...

    def srvs(self) -> Tensor:
        return self.expand(self.coefficients)

    def scatter(self) -> Tensor:
        """``Σ q qᵀ``, ``(T, T)``."""
        return self.total(self.coefficients @ self.srvs().mT)

    def align(self, target: Tensor, quick: bool = False) -> tuple[Tensor, Tensor]:
        """The coefficients rotated onto ``target`` ``(T, width)``, and each shape's inner product with it there.

        A ``quick`` result is kept, and the next ``quick`` one is written over it.
        """
        if self._last is not None and self._last[0] is target:
            return self._last[1:]
        if not quick:
            self._last = None
            return self._aligned(target, quick)
        aligned, cosine = self._aligned(target, quick)
        if self._last is not None:  # new blocks between the temporaries would split the heap
            aligned, cosine = self._last[1].copy_(aligned), self._last[2].copy_(cosine)
        self._last = target, aligned, cosine
        return aligned, cosine

    def aligned_sum(self, target: Tensor, quick: bool) -> tuple[Callable[[Tensor], Tensor], Tensor]:
        """As :meth:`align`, with a function from weights ``(B,)`` to the weighted sum of the aligned shapes."""
        aligned, cosine = self.align(target, quick)
        return lambda weights: self.total(aligned * weights[:, None, None]), cosine

    def squared_chords(self, target: Tensor) -> Tensor:
        """Squared shape distances to ``target``, as ``2 - 2 cos``, which loses the digits of small ones."""
        if self._last is not None and self._last[0] is target:
            overlap = self._last[2]
        else:
            overlap = best_overlap(self.cross(target), target.dtype)
        return self.squared_norms + norms(target).square() - 2 * overlap

    def chords_by_subtraction(self, target: Tensor) -> Tensor:
        return norms(self.expand(self.coefficients @ polar_factor(self.cross(target))) - target)


class BandedBlock(ShapeBlock):
    """Curves of like length."""

    def __init__(self, members: list[int], steps: list[Tensor], resolution: int, order: int, unit_speed: bool) -> None:
        self.members = members
        velocity, self.coefficients = spline(steps, resolution, order)
        self.band, self.squared_norms = srv(velocity, self.coefficients, unit_speed)

        # The same entries by time, and by coefficient, for the two products that sum over them.
        self._by_time = Band(*(part.transpose(0, 1).flatten(1) for part in self.band))
        columns, order_by_column = self.band.columns.flatten().sort(stable=True)
        self._entry_times = order_by_column // velocity.columns.shape[2] % velocity.columns.shape[1]
        self._entry_weights = self.band.weights.flatten()[order_by_column]
        self._first_entries = torch.searchsorted(
            columns, torch.arange(self.coefficients.shape[:2].numel(), device=columns.device)
        )

    def expand(self, coefficients: Tensor, times: slice = slice(None)) -> Tensor:
        return self.band.at(times) @ coefficients

    def total(self, coefficients: Tensor) -> Tensor:
        return self._by_time @ coefficients

    def projected(self, target: Tensor) -> Tensor:
        """``target`` times the band, so that ``cross(target)`` is ``coefficients.mT`` times this."""
        projected = embedding_bag(
            self._entry_times,
            target.contiguous(),
            self._first_entries,
            per_sample_weights=self._entry_weights,
            mode="sum",
        )
        return projected.view(*self.coefficients.shape[:2], -1)

    def cross(self, target: Tensor) -> Tensor:
        return self.coefficients.mT @ self.projected(target)

    def _aligned(self, target: Tensor, quick: bool) -> tuple[Tensor, Tensor]:
        return procrustes(self.coefficients, self.projected(target), quick=quick)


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

    def _rotations(self, target: Tensor) -> tuple[Tensor, Tensor]:
        cross = self.cross(target)
        return procrustes(torch.eye(cross.shape[1], dtype=cross.dtype, device=cross.device), cross)

    def _aligned(self, target: Tensor, quick: bool) -> tuple[Tensor, Tensor]:
        rotations, cosine = self._rotations(target)
        return self.coefficients @ rotations, cosine

    def aligned_sum(self, target: Tensor, quick: bool) -> tuple[Callable[[Tensor], Tensor], Tensor]:
        """The sum is one product, of all curves' columns with all rotations."""
        rotations, cosine = self._rotations(target)
        columns = self.coefficients.mT.flatten(0, 1)
        return lambda weights: ((rotations * weights[:, None, None]).flatten(0, 1).mT @ columns).mT, cosine

    def scatter(self) -> Tensor:
        columns = self.coefficients.mT.flatten(0, 1)
        return columns.mT @ columns


def norms(shapes: Tensor) -> Tensor:
    """Frobenius norms of ``(..., T, D)``. Row by row, since one long float32 sum drifts by 1e-4."""
    return shapes.norm(dim=-1).norm(dim=-1)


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

    blocks = in_parallel(block, groups, steps)
    if not holds(torch.cat([block.squared_norms for block in blocks]) > 0):
        raise UndefinedValueError(
            f"a curve is constant at the {resolution} places where it is sampled, so it has no shape; raise the "
            "resolution"
        )
    return blocks


def shape_buckets(
    lengths: Sequence[int], width: int, resolution: int, device: torch.device, *, tiled: bool = False
) -> list[list[int]]:
    """With ``tiled``, small enough for a cross-covariance of every pair of curves from two buckets."""

    side = 2 * isqrt(block_elements(device))

    def cost(length: int) -> int:
        return max(length, resolution) * width if not tiled else max(resolution, side) * min(length + 1, width)

    return buckets(lengths, cost, device)
