"""Which re-pairings a permutation test tries.

Rows are cut into strata, and each shuffle permutes whole units (single rows, or groups) within every stratum.
Such permutations form a group, so the test is exact, and a stratum needs the distances from its own rows only.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .._core.devices import upload
from .._core.errors import UndefinedValueError

MOST_ROWS = 2048
_FEWEST_GROUPS = 10


class Shuffles(NamedTuple):
    """``rows`` lists the rows in the test; ``pairings`` ``(1 + S, n)`` permute that list, the first not at all."""

    rows: Tensor
    strata: list[slice]
    pairings: Tensor


def _row_strata(order: Tensor, generator: torch.Generator) -> list[Tensor]:
    dealt = order[torch.randperm(len(order), generator=generator, device="cpu")]
    return list(dealt[:, None].tensor_split(math.ceil(len(order) / MOST_ROWS)))


def _group_strata(order: Tensor, groups: Tensor) -> list[Tensor]:
    """Only groups of one size can trade places, so groups of like size are trimmed to a common one."""
    members: dict[int, list[int]] = {}
    for row, group in zip(order.tolist(), groups[order].tolist(), strict=True):
        members.setdefault(group, []).append(row)
    if len(members) < 2:
        raise UndefinedValueError("shuffling groups needs at least 2 of them, and all rows are in one")
    # A group keeps its rows in their given order, so that a dependence on position survives the shuffle.
    units = sorted((sorted(rows) for rows in members.values()), key=len, reverse=True)
    count = max(1, len(units) // max(_FEWEST_GROUPS, math.isqrt(len(units))))
    if len(units[0]) == len(units[-1]):
        count = min(count, math.ceil(len(order) / MOST_ROWS))
    strata = []
    for i in range(count):
        stratum = units[i * len(units) // count : (i + 1) * len(units) // count]
        # Leaving out up to half, the smallest, can keep more rows than trimming all to the very smallest.
        choices = range(max(2, (len(stratum) + 1) // 2), len(stratum) + 1)
        kept = max(choices, key=lambda n: (n * len(stratum[n - 1]), n))
        strata.append(torch.tensor([rows[: len(stratum[kept - 1])] for rows in stratum[:kept]], device="cpu"))
    return strata


def draw_shuffles(order: Tensor, groups: Tensor | None, count: int, seed: int) -> Shuffles:
    """``order`` lists the rows by their content, so that the draw does not depend on how they arrived."""
    generator = torch.Generator().manual_seed(seed)
    device, order = order.device, order.cpu()
    tables = _row_strata(order, generator) if groups is None else _group_strata(order, groups.cpu())
    strata: list[slice] = []
    pairings = []
    for table in tables:
        start = strata[-1].stop if strata else 0
        strata.append(slice(start, start + table.numel()))
        places = torch.arange(start, start + table.numel(), device="cpu").view_as(table)
        shuffled = torch.rand(count, len(table), generator=generator, dtype=torch.float64, device="cpu").argsort()
        pairings.append(torch.cat([places[None], places[shuffled]]).flatten(1))
    rows = torch.cat([table.flatten() for table in tables])
    return Shuffles(upload(rows, device), strata, upload(torch.cat(pairings, dim=1), device))
