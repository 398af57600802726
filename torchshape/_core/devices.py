"""What a device can do. Other code asks here, and does not go by a device's name."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import torch
from torch import Tensor

from .errors import UndefinedValueError

T = TypeVar("T")
CPU = torch.device("cpu")


def is_accelerator(device: torch.device) -> bool:
    """Whether work is queued there, so that each operation costs a launch and each result read back a wait."""
    return device.type != "cpu"


def backend(device: torch.device) -> Any:
    """torch's module for the device, such as ``torch.cuda``, or None. Their functions differ."""
    return getattr(torch, device.type, None)


def accelerator_kind() -> str | None:
    """The kind of accelerator that this torch is made for, such as ``"cuda"``, whether the machine has one or not."""
    try:
        found = torch.accelerator.current_accelerator()
    except RuntimeError:  # torch 2.6, if there is none
        return None
    return None if found is None else found.type


def default_device() -> torch.device:
    """The accelerator that torch can use, without an index, or else the CPU."""
    kind = accelerator_kind()
    return torch.device(kind) if kind and torch.accelerator.is_available() else CPU


def device_count(device: torch.device) -> int:
    """How many devices of this kind torch sees."""
    return getattr(backend(device), "device_count", lambda: 0)()


def make_current(device: torch.device) -> None:
    """Make it the one of its kind that is meant where no index is given, as NCCL needs."""
    if device.index is not None and hasattr(backend(device), "set_device"):
        backend(device).set_device(device)


def has_float64(device: torch.device) -> bool:
    """Apple's GPUs have not. Casting an empty tensor launches nothing."""
    if not is_accelerator(device):
        return True
    try:
        torch.empty(0, dtype=torch.float32, device=device).double()
    except (TypeError, RuntimeError):
        return False
    return True


def working_device(device: torch.device) -> torch.device:
    """Where tensors from ``device`` are measured: there, or on the CPU if it has no float64."""
    return device if has_float64(device) else CPU


def upload(x: Tensor, device: torch.device) -> Tensor:
    """``x`` on ``device``. Unlike a plain copy from the CPU, it does not wait for the work that is queued there."""
    return x.to(device, non_blocking=x.is_cpu and hasattr(backend(device), "Stream"))


def tensors_in(value: Any) -> Iterator[Tensor]:
    """Those in nested lists, tuples and dicts."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def moved_to(value: Any, device: torch.device) -> Any:
    """``value`` with all of its tensors on ``device``, but for those in float64 if the device has none."""
    if isinstance(value, Tensor):
        return value if value.dtype == torch.float64 and not has_float64(device) else value.to(device)
    if isinstance(value, dict):
        return {name: moved_to(item, device) for name, item in value.items()}
    if isinstance(value, list | tuple):
        items = [moved_to(item, device) for item in value]
        return getattr(type(value), "_make", type(value))(items)  # a named tuple is made by _make
    return value


def results_on(device: torch.device, work: Callable[[], T]) -> T:
    """``work()``, which ran on the :func:`working_device` of ``device``, back on ``device``."""
    if has_float64(device):
        return work()
    try:
        return moved_to(work(), device)
    except UndefinedValueError as error:
        error.partial = moved_to(error.partial, device)
        raise


def free_memory(device: torch.device) -> float | None:
    """The bytes that an accelerator has free, with those that torch has cached, or None if it does not tell."""
    module: Any = backend(device) if is_accelerator(device) else None
    if hasattr(module, "mem_get_info"):
        free = module.mem_get_info(device)[0]
        if hasattr(module, "memory_reserved") and hasattr(module, "memory_allocated"):
            free += module.memory_reserved(device) - module.memory_allocated(device)
        return free
    if hasattr(module, "recommended_max_memory") and hasattr(module, "current_allocated_memory"):
        return max(0, module.recommended_max_memory() - module.current_allocated_memory())
    return None


def own_random_state(device: torch.device) -> AbstractContextManager[None]:
    """Random numbers drawn inside this block, on the CPU or on ``device``, do not change those drawn after it."""
    if is_accelerator(device) and hasattr(backend(device), "get_rng_state"):
        return torch.random.fork_rng([device], device_type=device.type)
    return torch.random.fork_rng([], device_type="cpu")
