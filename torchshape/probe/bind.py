"""Naming a metric's second input."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn


@dataclass(frozen=True, eq=False)
class Bind:
    """Give a metric of two inputs its second one, in a probe.

    Rows are paired before any sampling. A side input with a row for each sequence is repeated for its residues.

    Args:
        to: a layer's number or name; ``"previous"``, the probed layer before this one (the first then has no
            value); the name of a side input; another probe, for the same layer of its model, which must run first on
            each batch; or ``(other_probe, layer)``. A dict names one of these for each probed layer.

    >>> import torch
    >>> from torchshape import CKA, Probe
    >>> model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Identity())
    >>> with Probe(model, {"cka": Bind(CKA(), to="previous")}, layers=["0", "1"]) as probe:
    ...     output = model(torch.randn(4, 30, 4))
    >>> round(probe.compute()["1/cka"].item(), 3)
    1.0
    """

    metric: nn.Module
    to: int | str | nn.Module | tuple[Any, int | str] | Mapping[int | str, Any]
