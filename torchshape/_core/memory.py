"""The memory that work may take, and the refusal of jobs that need more."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from .errors import MemoryBudgetError
from .host_memory import free_bytes

_LEAST = 2**24
_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
_limit: int | None = None


def as_bytes(size: int | float | str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d*)?)\s*([kmgt]?)(?:i?b)?", str(size).strip().lower())
    if match is None or (count := int(float(match[1]) * _UNITS[match[2]])) < _LEAST:
        raise ValueError(f"a memory budget is a size of at least 16MB, such as '4GB', got {size!r}")
    return count


def readable(count: float) -> str:
    return f"{count / 2**30:,.1f} GB" if count >= 2**30 else f"{count / 2**20:,.0f} MB"


@contextmanager
def memory_budget(size: int | str | None) -> Iterator[None]:
    """Inside this block, each estimator takes about ``size`` at most beyond its input, or is refused at its start.

    ``size`` is in bytes, or text such as ``"4GB"`` (of 2³⁰ bytes). It holds for the whole process. Without a budget,
    the limit is what the device has free, within that of a container or a Slurm job.

    Raises:
        MemoryBudgetError: from a job that cannot fit, with the size that it needs and the option that helps.
    """
    global _limit
    before, _limit = _limit, None if size is None else as_bytes(size)
    try:
        yield
    finally:
        _limit = before


def limit() -> int | None:
    return _limit


def _free(device: torch.device) -> float:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return free_bytes()


def available(device: torch.device) -> float:
    """The bytes that a job on ``device`` may take now."""
    return _free(device) if _limit is None else min(_limit, _free(device))


def require(count: float, device: torch.device, job: str, remedy: str) -> None:
    """Refuse a ``job`` that needs ``count`` bytes, if they are not to be had."""
    if count > _LEAST and count > (have := available(device)):
        source = "the budget is" if have == _limit else f"{'the GPU' if device.type == 'cuda' else 'the machine'} has"
        raise MemoryBudgetError(f"{job} needs about {readable(count)}, and {source} {readable(have)}; {remedy}")
