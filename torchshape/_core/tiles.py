"""The tile, which is how many numbers a block of work may hold. It follows free memory, and halves if that runs out."""

import gc
import math
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

import torch

from .devices import CPU, free_memory, is_accelerator
from .memory import limit
from .ranks import ALONE, Ranks
from .sharing import forget_shared

T = TypeVar("T")

# A CPU's blocks should stay near its cache. An accelerator's must be few, since each costs many launches.
_BEST_ON_CPU, _BEST_ON_ACCELERATOR = 2**22, 2**27
# If blocks of this size do not fit, it is not the blocks that fill the memory.
_SMALLEST = 2**14
# Work on a block holds a few copies of it, some in float64, and leaves half of a budget to whole arrays.
_BYTES_PER_ELEMENT = 64


@dataclass
class _Attempt:
    """No tile is above ``most``, or above its device's ``room``. ``largest`` is the largest block so far."""

    most: float = math.inf
    room: dict[torch.device, float] = field(default_factory=dict)
    largest: int = 0


_attempt: ContextVar[_Attempt | None] = ContextVar("attempt", default=None)


def _room(device: torch.device) -> float:
    """A power of two, so that a small change in free memory changes no block, and so no rounding."""
    free = free_memory(device)
    return math.inf if free is None else 2 ** int(math.log2(max(free / _BYTES_PER_ELEMENT, _SMALLEST)))


def tile(device: torch.device, wanted: int = 0) -> int:
    """The device's best size or ``wanted``, as far as memory allows. In one attempt, the device is asked once."""
    attempt, budget = _attempt.get() or _Attempt(), limit()
    if device not in attempt.room:
        attempt.room[device] = _room(device)
    best, workers = (_BEST_ON_ACCELERATOR, 1) if is_accelerator(device) else (_BEST_ON_CPU, torch.get_num_threads())
    allowed = math.inf if budget is None else budget // (_BYTES_PER_ELEMENT * workers)
    return int(min(max(wanted, best), allowed, attempt.room[device], attempt.most))


def note_block(size: int) -> None:
    """Say that a block of ``size`` numbers is in use, which a smaller tile would make smaller."""
    if (attempt := _attempt.get()) is not None:
        attempt.largest = max(attempt.largest, size)


def within_memory(work: Callable[[], T], ranks: Ranks = ALONE, device: torch.device = CPU) -> T:
    """``work()``, tried again with blocks of half the size each time that it runs out of memory.

    A failed attempt must have changed nothing that outlives it. Of nested calls, only the outermost tries again.
    ``ranks`` that share the work each name their ``device``. They all use the same tile, since some work has a
    collective for each block, and all start again if one runs out.
    """
    if _attempt.get() is not None:
        return work()
    most = math.inf
    while True:
        attempt = _Attempt(most)
        if ranks.size > 1:
            attempt.room[device] = attempt.most = min(most, *ranks.gather(_room(device)))
        token = _attempt.set(attempt)
        try:
            return ranks.together(work)
        except torch.OutOfMemoryError:
            most = max(ranks.gather(attempt.largest)) // 2
            if most < _SMALLEST:
                raise
        finally:
            _attempt.reset(token)
        if ranks.size > 1:  # a rank that had kept a result would skip the collectives that the others make for it
            forget_shared()
        gc.collect()  # the failed attempt's tensors may be held by cycles through its traceback
