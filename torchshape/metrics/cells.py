"""A metric's result as separate values, where an undefined one is NaN with its reason."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.errors import GeometryWarning, IntervalWarning, MissingValueWarning, UndefinedValueError
from .._core.sampling import Label


class Cell(NamedTuple):
    """``reason`` explains the NaN entries of ``value``; ``caveat`` holds for all entries."""

    group: Label | None
    field: str | None
    value: Tensor
    reason: str = ""
    caveat: str = ""

    def entries(self, levels: tuple[int, ...] | None) -> Iterator[tuple[int | None, float, str]]:
        """``k``, value and note, for a table. ``k`` is a vector's ``levels``, or else its places."""
        if levels is not None and isinstance(self.value, Tensor) and self.value.ndim <= 1:
            places = (levels or range(len(self.value))) if self.value.ndim else [None]
            for k, value in zip(places, self.value.flatten().tolist(), strict=True):
                yield k, value, "; ".join(filter(None, (self.reason if value != value else "", self.caveat)))


def cells_of(evaluate: Callable[[], Any], missing: Callable[[], Any]) -> list[Cell]:
    reasons: list[str] = []
    caveats: list[str] = []
    doubts: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", GeometryWarning)
        try:
            result = evaluate()
        except UndefinedValueError as error:
            result, reasons = missing() if error.partial is None else error.partial, [str(error)]
    for warning in caught:
        if issubclass(warning.category, GeometryWarning):
            notes = {MissingValueWarning: reasons, IntervalWarning: doubts}
            notes.get(warning.category, caveats).append(str(warning.message))
        else:
            warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
    reason, caveat, of_ends = ("; ".join(dict.fromkeys(notes)) for notes in (reasons, caveats, caveats + doubts))
    result = result._asdict() if hasattr(result, "_asdict") else result
    fields = result if isinstance(result, Mapping) else {None: result}
    fields = {field: torch.as_tensor(x) if isinstance(x, Real) else x for field, x in fields.items() if x is not None}
    return [
        Cell(None, field, x, reason if reason and x.isnan().any() else "", of_ends if _is_end(field) else caveat)
        for field, x in fields.items()
    ]


def _is_end(field: str | None) -> bool:
    return str(field).rpartition("_")[2] in ("low", "high")
