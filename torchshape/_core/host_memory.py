"""The memory that is free for this process: the machine's, within the limits of its container or its Slurm job."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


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
