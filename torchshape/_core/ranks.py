"""The processes of a run: their devices, their group, and collectives, which do nothing in a single process."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


def global_rank() -> int:
    return dist.get_rank() if dist.is_available() and dist.is_initialized() else 0


@dataclass(frozen=True)
class Ranks:
    """The processes that share a computation. Each must make the same calls, in the same order."""

    group: Any = None
    rank: int = 0
    size: int = 1

    @staticmethod
    def of(group: Any = None) -> "Ranks":
        """``group``, or else all processes."""
        if not (dist.is_available() and dist.is_initialized()):
            return Ranks()
        return Ranks(group, dist.get_rank(group), dist.get_world_size(group))

    def share(self, count: int) -> slice:
        """This rank's part of ``count`` items."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def gather(self, item: T) -> list[T]:
        """Every rank's picklable ``item``. Tensors in it should be on the CPU."""
        if self.size == 1:
            return [item]
        items: list[Any] = [None] * self.size
        with torch.inference_mode(False):  # collectives write in place, from a thread of their own
            dist.all_gather_object(items, item, group=self.group)
        return items

    def check_same(self, **given: Any) -> None:
        """Ranks that share work on different input would mix it, or abort inside the backend."""
        everyone = self.gather(given)
        for rank, theirs in enumerate(everyone):
            for name in given:
                if theirs.get(name) != everyone[0].get(name):
                    raise ValueError(
                        f"processes 0 and {rank} were given different {name}. Give every process the same, "
                        "in the same order: they divide the work themselves"
                    )

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size == 1:
            return tensor
        device = "cuda" if dist.get_backend(self.group) == "nccl" else tensor.device
        with torch.inference_mode(False):
            total = tensor.detach().to(device, copy=True).contiguous()
            dist.all_reduce(total, group=self.group)
        return total.to(tensor.device)

    def first(self, tensor: Tensor) -> Tensor:
        """The first rank's ``tensor``, for decisions that rounding must not split."""
        return self.sum(tensor if self.rank == 0 else torch.zeros_like(tensor))

    def together(self, work: Callable[[], T]) -> T:
        """Run this rank's ``work``. If it fails on any rank it fails on all, so that none is left waiting."""
        if self.size == 1:
            return work()
        failure = None
        try:
            result = work()
        except Exception as error:
            failure = error
        for reported in self.gather(failure):
            if reported is not None:
                raise reported from failure
        return result


ALONE = Ranks()


def _device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise ValueError(f"the device must be cpu, cuda or cuda:N, got {name!r}")
    if device.type == "cpu":
        return device
    index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
    if index >= torch.cuda.device_count():
        raise ValueError(f"cuda:{index} was asked for, but torch sees {torch.cuda.device_count()} CUDA devices")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


@contextmanager
def launched(device_name: str | None) -> Iterator[torch.device]:
    """Under ``torchrun``, join the other processes and take the local rank's GPU."""
    device = _device(device_name)
    if "TORCHELASTIC_RUN_ID" not in os.environ or dist.is_initialized():
        yield device
        return
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        dist.destroy_process_group()
