"""What torchmetrics' collections and wrappers need of a metric that keeps its state outside ``add_state``."""

import inspect
import io
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric, MetricCollection

from .saved_state import pack, unpack


def as_bytes(state: dict[str, Any]) -> Tensor:
    """The whole state as one tensor, which no cast of a parent module can round."""
    buffer = io.BytesIO()
    torch.save(pack(state), buffer)
    return torch.frombuffer(buffer.getbuffer(), dtype=torch.uint8)


def from_bytes(state: Tensor) -> dict[str, Any]:
    return unpack(torch.load(io.BytesIO(state.cpu().numpy().tobytes()), map_location="cpu", weights_only=True))


def with_own_name(metric: Metric, result: Any) -> Any:
    """In a ``MetricCollection``, add each field of an interval as ``<name>_value``, ``<name>_low`` and so on.

    A collection puts a member's name before its fields only if two members have a field in common. It does not tell
    a member its name, so that is read from the collection that is calling.
    """
    frame = inspect.currentframe() if isinstance(result, dict) and "value" in result else None
    while frame is not None and frame.f_globals.get("__name__") != MetricCollection.__module__:
        frame = frame.f_back
    if frame is None or not isinstance(collection := frame.f_locals.get("self"), MetricCollection):
        return result
    members = dict(collection.items(keep_base=True, copy_state=False))
    fields = [field for member in members.values() for field in getattr(member, "_fields", ())]
    names = [name for name, member in members.items() if member is metric and len(set(fields)) == len(fields)]
    return result | {f"{name}_{field}": value for name in names for field, value in result.items()}
