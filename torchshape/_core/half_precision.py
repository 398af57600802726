"""Whether rows were computed in half precision: as the caller says, or as their digits show."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

HALVES = (torch.bfloat16, torch.float16)

_LOOKED_AT = 2**14
_stated: ContextVar[torch.dtype | None] = ContextVar("computed_in", default=None)


@contextmanager
def computed_in(dtype: torch.dtype | None) -> Iterator[None]:
    """Inside this block, neighbour estimators take their input to come from a model that ran in ``dtype``.

    Rows that were computed under autocast, or averaged after a cast up, do not show their precision. The estimators
    then judge from the distances alone which rows are repeats, and warn. This settles it: with ``torch.float32``
    near neighbours are never taken for half-precision repeats. It holds for the calling thread. None leaves it open.
    """
    if dtype not in (None, *HALVES, torch.float32, torch.float64):
        raise ValueError(f"computed_in takes torch.bfloat16, float16, float32 or float64, got {dtype!r}")
    token = _stated.set(dtype)
    try:
        yield
    finally:
        _stated.reset(token)


def stated_precision() -> torch.dtype | None:
    return _stated.get()


def rounded_to(points: Tensor) -> torch.dtype | None:
    """The half precision that ``(N, D)`` points were rounded to, if any. A cast up does not hide it."""
    values = points.detach()[:: max(1, points.numel() // _LOOKED_AT)].flatten()
    for dtype in HALVES:
        if torch.equal(values.to(dtype).to(values.dtype), values):
            # Counts, grids and one-hot rows fit too, with no rounding. They use the last bit at one size at most.
            full = values[(values.to(dtype).view(torch.int16) & 1).bool()]
            if len(full) > 0.1 * values.count_nonzero() and len(torch.frexp(full).exponent.unique()) > 1:
                return dtype
    return None


def coarsest(precisions: Iterable[torch.dtype | None]) -> torch.dtype | None:
    """Of those that are known."""
    return max(filter(None, precisions), key=lambda dtype: torch.finfo(dtype).eps, default=None)
