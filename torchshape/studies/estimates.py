"""Dimensions and IdCors as the rows of a study's table."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from .. import GeometryMetric, IdCor, TwoNN
from .._core.errors import check_count
from .passes import share_out

NAN = float("nan")
# Fewer points give a TwoNN that is mostly noise.
_FEW = 10
# The study has sampled the rows already, and each process has estimates of its own to make.
_ALL_ROWS_HERE: dict[str, Any] = {"max_samples": None, "sync_on_compute": False}


class Estimate(NamedTuple):
    n: int = 0
    value: float = NAN
    value_low: float = NAN
    value_high: float = NAN
    null_mean: float = NAN
    p_value: float = NAN
    shuffled: str = ""
    note: str = ""


# A row's labels, and what computes the rest of it.
Task = tuple[Mapping[str, Any], Callable[[], Estimate]]


class Findings(NamedTuple):
    """A study's table, and the points of its UMAPs."""

    table: pd.DataFrame
    points: pd.DataFrame


@dataclass(frozen=True, kw_only=True)
class Options:
    """What decides a study's values."""

    permutations: int
    seed: int

    def __post_init__(self) -> None:
        for field in fields(self):
            if field.type is int:
                least = {"seed": 0, "permutations": 1}.get(field.name, _FEW)
                most = 10**6 if field.name == "permutations" else 2**32 - 1
                check_count(field.name, getattr(self, field.name), least, most)


def entries(metric: GeometryMetric, inputs: Sequence[Tensor], **side_inputs: Any) -> dict[str, tuple[Any, str]]:
    """The value, or the list of values, and the note of each field of the metric, for these rows alone."""
    if len(inputs[0]) < _FEW:
        return defaultdict(lambda: (NAN, f"there are fewer than {_FEW} points"))
    if not all(side.isfinite().all() for side in inputs):
        return defaultdict(lambda: (NAN, "the model gave NaN or infinity"))
    metric.update(*inputs, **side_inputs)
    fields = metric.table().groupby("field", sort=False)
    return {
        name: (rows.value.iloc[0] if len(rows) == 1 else list(rows.value), rows.note.iloc[0]) for name, rows in fields
    }


def _estimate(count: int, found: Mapping[str, tuple[float, str]], *names: str) -> Estimate:
    values, notes = zip(*(found[name] for name in names), strict=True)
    return Estimate(count, *values)._replace(note=max(notes, key=len))


def dimension(points: Tensor, device: torch.device, proteins: Tensor | None = None) -> Estimate:
    """``proteins`` says which rows belong together; without it each is a protein."""
    found = entries(TwoNN(interval=True, **_ALL_ROWS_HERE), [points.to(device)], ids=proteins)
    return _estimate(len(points), found, "value", "low", "high")


def correlation(
    x: Tensor,
    y: Tensor,
    options: Options,
    device: torch.device,
    proteins: Tensor | None = None,
    shuffled: str = "proteins",
) -> Estimate:
    """The interval keeps ``proteins`` whole, and so does the test unless ``shuffled`` is ``"rows"``."""
    metric = IdCor(permutations=options.permutations, seed=options.seed, interval=True, **_ALL_ROWS_HERE)
    found = entries(metric, [x.to(device), y.to(device)], ids=proteins, groups=None if shuffled == "rows" else proteins)
    names = "correlation", "correlation_low", "correlation_high", "null_mean", "p_value"
    return _estimate(len(x), found, *names)._replace(shuffled=shuffled)


def table_of(tasks: Iterable[Task], name: str) -> pd.DataFrame:
    """A row for each task."""
    labels, work = zip(*tasks, strict=True)
    estimates = share_out(work, f"measuring {name}")
    return pd.DataFrame([{**row, **estimate._asdict()} for row, estimate in zip(labels, estimates, strict=True)])


def stacked(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([table for table in tables if len(table)] or [pd.DataFrame()], ignore_index=True)
