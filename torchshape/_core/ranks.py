"""The processes of a run: their devices, their group, and collectives, which do nothing in a single process."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist
from torch import Tensor

from .devices import CPU, default_device, device_count, is_accelerator, make_current, moved_to, working_device
from .errors import UndefinedValueError

T = TypeVar("T")

# How long a rank waits for the others. Its share of a study can end hours before theirs.
_PATIENCE = timedelta(days=1)
# The most numbers in one reduction, which bounds a backend's buffers and the copies between devices.
_PIECE = 2**22
_patient_groups: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def global_rank() -> int:
    return dist.get_rank() if dist.is_available() and dist.is_initialized() else 0


def _device_types(group: Any) -> list[str]:
    """Of the tensors that ``group`` takes. Its backend's name does not tell, since that may be "undefined"."""
    return [entry.partition(":")[0] for entry in dist.get_backend_config(group).split(",")]


def _patient(group: Any) -> Any:
    """A group of the same processes that works in main memory, and waits long. The first call is a collective.

    The user's own may take GPU tensors alone, and give up after minutes. A group of only some processes is returned as
    it is, since all the others would have to help in making a new one.
    """
    everyone = dist.group.WORLD
    if group not in (None, everyone) or not dist.is_gloo_available():
        return group
    if everyone not in _patient_groups:
        _patient_groups[everyone] = dist.new_group(backend="gloo", timeout=_PATIENCE)
    return _patient_groups[everyone]


def _for_others(failure: Exception | None) -> Exception | None:
    """A tensor is unpickled on the device that it came from, which is another process's."""
    if isinstance(failure, UndefinedValueError):
        failure = copy(failure)
        failure.partial = moved_to(failure.partial, CPU)
    return failure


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
        return [item] if self.size == 1 else self._exchange(item, None)

    def _exchange(self, item: T, failure: Exception | None) -> list[T]:
        """Every collective begins here, so that a rank's ``failure`` reaches the others wherever they wait."""
        answers: list[Any] = [None] * self.size
        with torch.inference_mode(False):  # collectives write in place, from a thread of their own
            dist.all_gather_object(answers, (item, _for_others(failure)), group=_patient(self.group))
        for _, reported in answers:
            if reported is not None:
                if isinstance(failure, UndefinedValueError) and repr(failure) == repr(reported):
                    reported.partial = failure.partial  # the same, on this rank's device
                vars(reported)["_known_to"] = self._members()
                raise reported from failure
        return [theirs for theirs, _ in answers]

    def _members(self) -> list[int]:
        return dist.get_process_group_ranks(self.group or dist.group.WORLD)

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

    def _route(self, device: torch.device) -> tuple[Any, torch.device]:
        """The group in which to add tensors that are on ``device``, and where they must be for that."""
        patient, types = _patient(self.group), _device_types(self.group)
        # The user's group is the fast way between GPUs. Once all have answered this, none will wait there for long.
        if all(self.gather(is_accelerator(device) and device.type in types)):
            return self.group, device
        return patient, CPU if "cpu" in _device_types(patient) else torch.device(types[0])

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size == 1:
            return tensor
        with torch.inference_mode(False):
            total = tensor.detach().clone(memory_format=torch.contiguous_format)
            group, device = self._route(tensor.device)
            for piece in total.view(-1).split(_PIECE):
                sent = piece.to(device)
                dist.all_reduce(sent, group=group)
                piece.copy_(sent)
        return total

    def first(self, tensor: Tensor) -> Tensor:
        """The first rank's ``tensor``, for decisions that rounding must not split."""
        return self.sum(tensor if self.rank == 0 else torch.zeros_like(tensor))

    def together(self, work: Callable[[], T]) -> T:
        """Run this rank's ``work``. If it fails on any rank it fails on all, so that none is left waiting.

        The work may hold collectives of its own.
        """
        if self.size == 1:
            return work()
        try:
            result = work()
        except Exception as failure:
            if getattr(failure, "_known_to", None) != self._members():
                self._exchange(None, failure)
            raise
        self.gather(None)
        return result


ALONE = Ranks()


def _checked(name: torch.device | str) -> torch.device:
    try:
        device = torch.device(name)
        count = device_count(device) if is_accelerator(device) else 0
        if is_accelerator(device) and not count:  # not every kind of device is counted
            torch.ones(1, device=device).cpu()
    except (AssertionError, ImportError, RuntimeError):
        raise ValueError(
            f"torch has no device {str(name)!r} here: give cpu, cuda or cuda:N, or another that it has"
        ) from None
    if 0 < count <= (device.index or 0):
        raise ValueError(f"{device} was asked for, but torch sees {count} {device.type.upper()} devices")
    return device


def local_device(name: torch.device | str | None, *, may_share: bool = True) -> torch.device:
    """The device of that name. By default it is the accelerator, if there is one that has float64.

    Under ``torchrun``, a name without a number means this process's own device, which becomes the current one.
    Processes that outnumber the devices take them in turn, if they ``may_share``.
    """
    device = _checked(name) if name else default_device()
    count = device_count(device) if is_accelerator(device) else 0
    if count and device.index is None and "LOCAL_RANK" in os.environ:
        local_rank = int(os.environ["LOCAL_RANK"])
        if local_rank >= count and not may_share:
            raise ValueError(
                f"there are more processes than the {count} {device.type.upper()} devices that torch sees: "
                "start one for each, or give --device cpu"
            )
        device = torch.device(device.type, local_rank % count)
        make_current(device)
    return device if name else working_device(device)


@contextmanager
def launched(device_name: str | None) -> Iterator[torch.device]:
    """Under ``torchrun``, join the other processes and take the local rank's GPU."""
    device = local_device(device_name, may_share=False)  # NCCL takes one process for each GPU
    make_current(device)
    if "TORCHELASTIC_RUN_ID" not in os.environ or dist.is_initialized():
        yield device
        return
    backend = dist.Backend.default_device_backend_map.get(device.type, "gloo")
    dist.init_process_group(backend if dist.is_backend_available(backend) else "gloo", timeout=_PATIENCE)
    try:
        yield device
    finally:
        dist.destroy_process_group()
