"""The precision that estimators compute in, and the one that their input was computed in."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from .devices import accelerator_kind

HALVES = (torch.bfloat16, torch.float16)

_LOOKED_AT = 2**14
_stated: ContextVar[torch.dtype | None] = ContextVar("computed_in", default=None)


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def eps(x: Tensor) -> float:
    return torch.finfo(x.dtype).eps


def _turn_off_fast_products(undo: ExitStack) -> None:
    def change(owner: object, name: str, value: object) -> None:
        undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    def is_reduced(switch: object) -> bool:
        return getattr(switch, "fp32_precision", None) in ("tf32", "bf16")

    backends: Any = torch.backends
    if hasattr(backends, "fp32_precision"):
        # A switch that is not set reads as its parent does, and writing that back would cut it loose. So parents go
        # first: a switch that still reads as reduced after them holds a value of its own. cuDNN's is all of CUDA's.
        for switch in (backends, backends.cudnn, backends.cuda.matmul):
            if is_reduced(switch):
                change(switch, "fp32_precision", "ieee")
        if is_reduced(backends.mkldnn):  # assigning to this one would set its parent
            undo.enter_context(backends.mkldnn.flags(None, None, None, fp32_precision="ieee"))
        if is_reduced(backends.mkldnn.matmul):
            change(backends.mkldnn.matmul, "fp32_precision", "ieee")
    elif torch.get_float32_matmul_precision() != "highest":  # the only switch before torch 2.9
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
    if torch.cuda.is_initialized() and backends.cuda.matmul.allow_bf16_reduced_precision_reduction:
        change(backends.cuda.matmul, "allow_bf16_reduced_precision_reduction", False)


class _ExactProducts:
    """torch's switches hold for the whole process, so they go back only when the last thread has left."""

    def __init__(self) -> None:
        self._lock, self._users, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            _turn_off_fast_products(self._undo)
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


_exact_products = _ExactProducts()


@contextmanager
def full_precision() -> Iterator[None]:
    """Turn off autocast and TF32: the rounding bounds in this library assume sums in IEEE float32 or better."""
    with ExitStack() as stack, _exact_products:
        for kind in filter(None, ("cpu", accelerator_kind())):
            if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        yield


def rescaled(x: Tensor) -> tuple[Tensor, float]:
    """``x / unit`` and ``unit``, a power of two (mostly 1) at which squares neither overflow nor vanish."""
    low, high = torch.aminmax(x.detach())
    exponent = int(torch.frexp(torch.maximum(-low, high)).exponent)
    if abs(exponent) <= 20:
        return x, 1.0
    unit = 2.0 ** (exponent - 1)
    return x / unit, unit


def divide_or_zero(numerator: Tensor | float, denominator: Tensor, floor: Tensor | float = 0.0) -> Tensor:
    """The quotient, with value and gradient 0 wherever the denominator is not above ``floor``."""
    usable = denominator > floor
    return torch.where(usable, numerator / torch.where(usable, denominator, 1.0), 0.0)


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


def telling_values(points: Tensor) -> Tensor:
    """``(1, M)``: those of the values of ``(N, D)`` points that :func:`rounded_to` looks at."""
    return points.detach()[:: max(1, points.numel() // _LOOKED_AT)].flatten()[None]


def rounded_to(points: Tensor) -> torch.dtype | None:
    """The half precision that ``(N, D)`` points were rounded to, if any. A cast up does not hide it."""
    values = telling_values(points)[0].cpu()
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
