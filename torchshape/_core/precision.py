"""The precision that estimators compute in, whatever the model around them uses."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor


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
        for device in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device):
                stack.enter_context(torch.autocast(device, enabled=False))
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
