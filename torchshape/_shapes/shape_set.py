"""The shapes that one mean is taken over, which may be spread over several ranks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from .._core.devices import upload
from .._core.errors import UndefinedValueError
from .._core.memory import require
from .._core.ranks import ALONE, Ranks
from .._core.threads import in_parallel, sum_in_parallel
from .srv import BandedBlock, DenseBlock, ShapeBlock, shape_blocks, warn_of_length

T = TypeVar("T")

# Up to this width, SRVs are cheaper to hold whole than factored.
NARROW = 16
# Nearer than this, squared, a shape is compared with the mean by subtraction.
NEAR = 0.04


@dataclass(frozen=True)
class Curves:
    """This rank's curves as steps, and the width that the widest on any rank had before reduction."""

    steps: Sequence[Tensor]
    width: int
    dtype: torch.dtype
    device: torch.device
    ranks: Ranks = ALONE

    @staticmethod
    def local(steps: Sequence[Tensor], width: int) -> "Curves":
        if not steps:
            raise UndefinedValueError("there are no curves")
        return Curves(steps, width, steps[0].dtype, steps[0].device)


def _bytes_needed(curves: Curves, resolution: int, order: int) -> float:
    """The coefficients before and after alignment, the bands, the mean's start, and the PCA's Gram matrix."""
    count, width = len(curves.steps), min(curves.width, resolution)
    numbers = sum(len(step) * (step.shape[1] + width) for step in curves.steps)
    numbers += count * resolution * (10 * (order + 1) + 3 * width * (curves.width <= NARROW))
    return 1.1 * numbers * curves.dtype.itemsize + 8 * (4 * resolution**2 + 5 * (count * curves.ranks.size) ** 2)


class ShapeSet:
    """Curves stay on their rank; only sums and results travel."""

    def __init__(self, curves: Curves, resolution: int, order: int, *, unit_speed: bool = False) -> None:
        self.ranks, self.width, self.times = curves.ranks, curves.width, resolution - 1
        self.dtype, self.device = curves.dtype, curves.device

        def factored() -> list[BandedBlock]:
            if not curves.steps:
                return []
            aligned_width = min(self.width, self.times)
            job = f"the shape space of {len(curves.steps):,} curves"
            remedy = "use fewer curves (max_samples=), or lower resolution="
            require(_bytes_needed(curves, resolution, order), self.device, job, remedy)
            return shape_blocks(curves.steps, resolution, order, unit_speed=unit_speed, width=aligned_width)

        banded = self.ranks.together(factored)
        self.blocks: Sequence[ShapeBlock] = [DenseBlock(banded)] if banded and self.width <= NARROW else banded
        self._inputs = [block.coefficients for block in self.blocks]
        self.wants_gradient = any(x.requires_grad for x in self._inputs)

        sizes = self.ranks.gather([(i, *curves.steps[i].shape) for block in self.blocks for i in block.members])
        starts = [sum(map(len, sizes[:rank])) for rank in range(len(sizes))]
        places = [start + i for start, rank in zip(starts, sizes, strict=True) for i, _, _ in rank]
        self.count = len(places)
        self.mine = slice(starts[self.ranks.rank], starts[self.ranks.rank] + len(curves.steps))
        self.input_order = upload(torch.tensor(places, device="cpu").argsort(), self.device)
        self.spanned = sum(width for rank in sizes for _, _, width in rank)
        warn_of_length(max(steps for rank in sizes for _, steps, _ in rank) + 1, resolution)

    def zeros(self, *shape: int) -> Tensor:
        return torch.zeros(shape, dtype=self.dtype, device=self.device)

    def each(self, work: Callable[[ShapeBlock], T]) -> list[T]:
        return self.ranks.together(lambda: in_parallel(work, self.blocks, self._inputs))

    def total(self, term: Callable[[ShapeBlock], Tensor], zero: Tensor) -> Tensor:
        """``term`` summed over the blocks of all ranks."""
        return self.ranks.sum(self.ranks.together(lambda: sum_in_parallel(term, self.blocks, zero, self._inputs)))

    def join(self, parts: Sequence[Tensor], *shape: int) -> Tensor:
        """One ``(B, *shape)`` part for each local block, as ``(count, *shape)`` in the order of ranks and blocks."""
        if self.ranks.size == 1:
            return torch.cat(list(parts))
        return self.ranks.sum(
            torch.cat([self.zeros(self.mine.start, *shape), *parts, self.zeros(self.count - self.mine.stop, *shape)])
        )

    def distances_to(self, target: Tensor) -> Tensor:
        """The shape distance of each curve to the SRV ``target``, in the order of the input."""
        squared = self.each(lambda block: block.squared_chords(target))
        are_far = torch.stack([part.min() > NEAR for part in squared]).tolist() if squared else []
        far = {block: part.sqrt() for block, part, is_far in zip(self.blocks, squared, are_far, strict=True) if is_far}
        chords = self.each(lambda block: far[block] if block in far else block.chords_by_subtraction(target))
        return self.join(chords)[self.input_order]
