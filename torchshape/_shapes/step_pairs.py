"""Many pairs of curves, as ranges of one table of steps, and padded blocks of like pairs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import embedding

from .._core.blocks import block_elements, fill_rows, widen, widest
from .._core.close_pairs import precise_inner_products
from .._core.devices import upload
from .._core.threads import in_parallel
from .srv import norms

R = TypeVar("R")
_MARGIN = 8  # about what a table has beyond the products


def square_root_steps(steps: Tensor) -> Tensor:
    """``q = v / sqrt(|v|)`` for each row ``v``."""
    size = steps.norm(dim=-1, keepdim=True)
    return steps * torch.where(size > 0, size, 1.0).rsqrt()


class Block(NamedTuple):
    """Some pairs: which rows of ``steps`` their curves have, ``(P, N)`` and ``(P, M)``, and their ``lengths``."""

    steps: Tensor
    a: Tensor
    b: Tensor
    lengths: Tensor

    def select(self, chosen: Tensor) -> "Block":
        return Block(self.steps, self.a[chosen], self.b[chosen], self.lengths[:, chosen])

    def products(self, dtype: torch.dtype) -> Tensor:
        """``G`` ``(P, N, M)``, of the curves scaled to norm 1. Few pairs' steps are copied out at a time."""

        def of_some(some: slice) -> Tensor:
            a, b = (embedding(rows[some], self.steps).to(dtype) for rows in (self.a, self.b))
            a = a / (norms(a) * norms(b))[:, None, None]
            return a @ b.mT if dtype == self.steps.dtype else precise_inner_products(a, b, self.steps.dtype)

        (count, height), width = self.a.shape, self.b.shape[1]
        result = self.steps.new_empty(count, height, width, dtype=dtype)
        return fill_rows(result, 4 * (height + width) * self.steps.shape[1], of_some)


@dataclass(frozen=True)
class StepPairs:
    """``steps`` ``(S, D)`` ends in a row of zeros. ``starts`` and ``lengths`` are ``(2, P)``, and on the CPU.

    The shorter curve of a pair comes first, so that a pair's two orders are one computation. ``swapped`` ``(P,)`` says
    where that is not the caller's order.
    """

    steps: Tensor
    starts: Tensor
    lengths: Tensor
    swapped: Tensor

    @staticmethod
    def of(curves: Sequence[Tensor], pairs: Tensor) -> "StepPairs":
        """``curves`` hold square-root steps, of any scale. ``pairs`` ``(2, P)``, on the CPU, are indices into them."""
        width = widest(curves)
        steps = torch.cat([*(widen(curve, width) for curve in curves), curves[0].new_zeros(1, width)])
        lengths = torch.tensor([len(curve) for curve in curves], device="cpu")
        swapped = lengths[pairs[0]] > lengths[pairs[1]]
        pairs = torch.where(swapped, pairs.flip(0), pairs)
        return StepPairs(steps, (lengths.cumsum(0) - lengths)[pairs], lengths[pairs], swapped)

    def _groups(self, members: Tensor, most: int) -> Iterator[Tensor]:
        """Halve the pairs, by the length that varies more, until each part fits in a block with its padding."""
        lengths = self.lengths[:, members]
        shortest, longest = (extreme.tolist() for extreme in lengths.aminmax(dim=1))
        if len(members) == 1 or len(members) * (longest[0] + _MARGIN) * (longest[1] + _MARGIN) <= most:
            yield members
            return
        side = int(longest[1] / shortest[1] > longest[0] / shortest[0])
        for half in members[lengths[side].argsort(stable=True)].chunk(2):
            yield from self._groups(half, most)

    def _block(self, members: Tensor) -> Block:
        device, sides = self.steps.device, []
        for starts, lengths in zip(self.starts[:, members], self.lengths[:, members], strict=True):
            along = torch.arange(int(lengths.max()), device="cpu")
            rows = torch.where(along < lengths[:, None], starts[:, None] + along, len(self.steps) - 1)
            sides.append(upload(rows, device))
        return Block(self.steps, sides[0], sides[1], upload(self.lengths[:, members], device))

    def in_blocks(self, work: Callable[[Block], R]) -> tuple[list[R], Tensor]:
        """The ``work`` of each block, and each pair's place among the blocks' pairs, one block after another."""
        everything = torch.arange(len(self.swapped), device="cpu")
        groups = list(self._groups(everything, block_elements(self.steps.device)))
        results = in_parallel(lambda members: work(self._block(members)), groups, [self.steps])
        return results, torch.cat(groups).argsort()

    def map(self, work: Callable[[Block], Tensor]) -> Tensor:
        """The ``work`` of each block, which has an entry for each of its pairs, in the order of the pairs."""
        results, places = self.in_blocks(work)
        return torch.cat(results)[upload(places, results[0].device)]
