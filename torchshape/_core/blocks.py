"""Cutting work into blocks of bounded size, and ragged work into blocks of like length."""

import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from .devices import is_accelerator, upload
from .tiles import note_block, tile


def block_elements(device: torch.device, wanted: int = 0) -> int:
    """How many numbers a block holds: the device's best size or ``wanted``, as far as memory allows."""
    size = tile(device, wanted)
    note_block(size)
    return size


def slices(count: int, cost: int, least: int = 1, *, device: torch.device) -> Iterator[slice]:
    """Cover ``range(count)`` in equal blocks, each with room for ``least`` or more items that take ``cost`` numbers."""
    size = max(1, tile(device, least * cost) // max(cost, 1))
    size = math.ceil(count / math.ceil(count / size)) if count else size  # equal blocks keep workers equally busy
    if min(size, count) > 1:
        note_block(min(size, count) * cost)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def fill_rows(result: Tensor, cost: int, work: Callable[[slice], Tensor]) -> Tensor:
    """Write ``work(rows)`` into ``result``, a block at a time. A row's work takes ``cost`` numbers of memory.

    Small results kept in a list, between large temporaries, would split the heap, so that each block takes new pages.
    """
    for rows in slices(len(result), cost, device=result.device):
        result[rows] = work(rows)
    return result


def buckets(lengths: Sequence[int], cost: Callable[[int], int], device: torch.device) -> list[list[int]]:
    """Group indices by like length, so that little is padding. ``cost(length)`` is one item's memory in numbers."""
    groups: list[list[int]] = []
    # An accelerator's blocks must be few, since each costs many launches. So they may hold more padding.
    ratio, most = 1.25 if is_accelerator(device) else 1.1, tile(device)
    for i in sorted(range(len(lengths)), key=lengths.__getitem__):
        if (
            groups
            and lengths[i] <= ratio * lengths[groups[-1][0]] + 2
            and (len(groups[-1]) + 1) * cost(lengths[i]) <= most
        ):
            groups[-1].append(i)
        else:
            groups.append([i])
    note_block(max((len(group) * cost(lengths[group[-1]]) for group in groups if len(group) > 1), default=0))
    return groups


def widen(x: Tensor, width: int) -> Tensor:
    """Add columns of zeros up to ``width``."""
    return x if x.shape[-1] == width else pad(x, (0, width - x.shape[-1]))


def widest(matrices: Sequence[Tensor]) -> int:
    return max((matrix.shape[1] for matrix in matrices), default=0)


def stack_padded(matrices: Sequence[Tensor]) -> Tensor:
    """Stack matrices of unequal sizes, with zeros below and to the right. A single one is not copied."""
    width = widest(matrices)
    if len(matrices) == 1:
        return matrices[0][None]
    return pad_sequence([widen(matrix, width) for matrix in matrices], batch_first=True)


def in_input_order(results: Sequence[Tensor], groups: Sequence[Sequence[int]]) -> Tensor:
    """Join one result for each bucket, undoing the bucketing."""
    order = torch.tensor([i for group in groups for i in group], device="cpu")
    return torch.cat(list(results))[upload(order.argsort(), results[0].device)]
