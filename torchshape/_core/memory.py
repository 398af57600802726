"""The memory that work may take, within a container's or a Slurm job's limits, and the refusal of larger jobs."""

import ctypes
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from .devices import free_memory
from .errors import MemoryBudgetError

_LEAST = 2**24
_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
_limit: int | None = None


def _counts(file: Path) -> dict[str, int]:
    """The numbers in lines such as ``MemAvailable: 123 kB``, by name."""
    lines = [line.replace(":", " ").split() for line in file.read_text().splitlines()]
    return {words[0]: int(words[1]) for words in lines if len(words) > 1 and words[1].isdigit()}


def _of_machine(root: Path) -> Iterator[int]:
    with suppress(AttributeError, OSError, ValueError):
        yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, KeyError):
        yield 1024 * _counts(root / "proc/meminfo")["MemAvailable"]


def _left_in(group: Path, limit_file: str, usage_file: str, prefix: str) -> int:
    limit, used = int((group / limit_file).read_text()), 0
    with suppress(OSError):
        used = int((group / usage_file).read_text())
        counts = _counts(group / "memory.stat")
        # Cached files count as used, but the kernel drops them before it refuses memory.
        used -= counts.get(f"{prefix}active_file", 0) + counts.get(f"{prefix}inactive_file", 0)
    return limit - used


def _of_control_groups(root: Path) -> Iterator[int]:
    """A limit may sit on any ancestor of the process's own group: Slurm puts it on the job, above step and task."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if "memory" in controllers.split(","):  # version 1
            mount, files = "sys/fs/cgroup/memory", ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
        elif not controllers:
            mount, files = "sys/fs/cgroup", ("memory.max", "memory.current", "")
        else:
            continue
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # a container sees only some of them, and "max" is no limit
                yield _left_in(root / mount / group, *files)


def _of_slurm_job(root: Path) -> Iterator[int]:
    """Some clusters use no control groups, and end a job that they find above its request."""
    with suppress(OSError, KeyError, ValueError):
        megabytes = int(os.environ.get("SLURM_MEM_PER_NODE", 0))
        megabytes = megabytes or int(os.environ["SLURM_MEM_PER_CPU"]) * int(os.environ["SLURM_CPUS_ON_NODE"])
        if megabytes:  # 0 asks for the whole node
            yield 2**20 * megabytes - 1024 * _counts(root / "proc/self/status")["RssAnon"]


def free_bytes(root: Path = Path("/")) -> float:
    """Infinite where the system does not tell."""
    return max(0, min([float("inf"), *_of_machine(root), *_of_control_groups(root), *_of_slurm_job(root)]))


def return_freed_memory() -> None:
    """glibc keeps what is freed between blocks that are still in use, which after a long loop is a gigabyte or more."""
    with suppress(AttributeError, OSError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)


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
    """An accelerator that does not tell is taken to have no more than the machine."""
    own = free_memory(device)
    return free_bytes() if own is None else own


def available(device: torch.device) -> float:
    """The bytes that a job on ``device`` may take now."""
    return _free(device) if _limit is None else min(_limit, _free(device))


def require(count: float, device: torch.device, job: str, remedy: str) -> None:
    """Refuse a ``job`` that needs ``count`` bytes, if they are not to be had."""
    if count > _LEAST and count > (have := available(device)):
        owner = "the machine" if free_memory(device) is None else "the GPU"
        source = "the budget is" if have == _limit else f"{owner} has"
        raise MemoryBudgetError(f"{job} needs about {readable(count)}, and {source} {readable(have)}; {remedy}")
