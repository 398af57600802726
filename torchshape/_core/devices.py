"""What a device can do. Other code asks here, and does not go by a device's name."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

CPU = torch.device("cpu")


def is_accelerator(device: torch.device) -> bool:
    """Whether work is queued there, so that each operation costs a launch and each result read back a wait."""
    return device.type != "cpu"


def backend(device: torch.device) -> Any:
    """torch's module for the device, such as ``torch.cuda``, or None. Their functions differ."""
    return getattr(torch, device.type, None)


def default_device() -> torch.device:
    """The accelerator that torch can use, without an index, or else the CPU."""
    found = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    return CPU if found is None else torch.device(found.type)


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


def free_memory(device: torch.device) -> float | None:
    """The bytes that an accelerator has free, with those that torch has cached, or None if it does not tell."""
    module = backend(device)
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
