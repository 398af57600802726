"""One wait for an accelerator, where there would be one for each layer.

Reading a value back stops the host until the device has done all that is queued, and the device then idles until the
host has queued more. So inside :func:`with_one_wait`, checks and copies to the host are put off, and done together.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor

from .devices import CPU, is_accelerator, upload
from .sharing import shared, shared_on_trial

T = TypeVar("T")


@dataclass
class _PutOff:
    flags: list[Tensor] = field(default_factory=list)  # on the CPU, among the targets
    copies: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # each a source and its target

    def finish(self) -> bool:
        """Make the copies, with one transfer for each device and dtype. Returns whether all flags are true."""
        kinds: dict[Any, list[tuple[Tensor, Tensor]]] = {}
        for source, target in self.copies:
            kinds.setdefault((source.device, source.dtype), []).append((source, target))
        for pairs in kinds.values():
            joined = torch.cat([source.flatten() for source, _ in pairs]).cpu()
            for part, (_, target) in zip(joined.split([target.numel() for _, target in pairs]), pairs, strict=True):
                target.copy_(part.view_as(target))
        return all(self.flags)


_put_off: ContextVar[_PutOff | None] = ContextVar("put_off", default=None)


def sent(x: Tensor, device: torch.device) -> Tensor:
    """``x`` on ``device``. Inside :func:`with_one_wait`, a copy to the CPU is empty until that returns."""
    later = _put_off.get()
    has_graph = x.requires_grad and torch.is_grad_enabled()
    if later is None or is_accelerator(device) or not is_accelerator(x.device) or has_graph:
        return upload(x, device)
    later.copies.append((x, torch.empty(x.shape, dtype=x.dtype, device="cpu")))
    return later.copies[-1][1]


def holds(flags: Tensor) -> bool:
    """Whether all ``flags`` are true, for a check that nearly always passes. See :func:`with_one_wait`."""
    later = _put_off.get()
    if later is None or not is_accelerator(flags.device):
        return bool(flags.all())
    later.flags.append(sent(flags.all(), CPU))
    return True


def with_one_wait(work: Callable[[], T]) -> T:
    """``work()``, which must change nothing that outlives it, with its checks and copies to the CPU done at its end.

    It first runs as if every :func:`holds` were true. If one was not, it runs again and waits at each, so that its
    errors are just those that it would raise alone.
    """
    if _put_off.get() is not None:
        return work()
    later = _PutOff()
    with shared_on_trial() as keep_shared:
        token = _put_off.set(later)
        try:
            result = work()
        except torch.OutOfMemoryError:
            raise
        except Exception:
            if later.finish():
                raise
        else:
            if later.finish():
                keep_shared()
                return result
        finally:
            _put_off.reset(token)
    return work()


def on_host(value: Any) -> Any:
    """A tensor, or a list of them, on the CPU at once. Inside :func:`shared_work`, each is fetched only once."""
    if isinstance(value, list | tuple):
        return [on_host(item) for item in value]
    return shared("on the host", value.cpu, value) if isinstance(value, Tensor) and not value.is_cpu else value
