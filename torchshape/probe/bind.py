"""Naming a metric's second input."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn


@dataclass(frozen=True, eq=False)
class Bind:
    """Give a metric of two inputs its second one, in a probe.

    Args:
        to: a layer's number or name; ``"previous"``, the probed layer before this one (the first then has no
            value); the name of a side input; another probe, for the same layer of its model, which must run first on
            each batch; or ``(other_probe, layer)``. A dict names one of these for each probed layer.
    """

    metric: nn.Module
    to: int | str | nn.Module | tuple[Any, int | str] | Mapping[int | str, Any]
