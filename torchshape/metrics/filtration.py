"""The graph filtration moment over many batches."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from torch import Tensor

from .._core.errors import UndefinedValueError
from .._core.inputs import Sequences
from .._core.intervals import Interval
from .._core.ragged import as_ragged
from .._core.ranks import Ranks
from .._core.sampling import Table, Totals
from .._points.filtration_interval import count_moments
from ..functional.filtration import (
    FiltrationOptions,
    as_levels,
    as_structures,
    filtration_counts,
    interval_of_sums,
    moment_of_sums,
)
from .base import StoredMetric
from .batch import Batch
from .plots import plot_series


class GraphFiltration(StoredMetric):
    """:func:`~torchshape.functional.filtration_moment` of all proteins seen, ``(K,)``, in constant memory.

    ``update(curves, structures, mask=None, *, ids=None)``. Only with a ``temperature`` has it gradients. With
    ``interval=True`` the result is a dict of ``value``, ``low`` and ``high``.
    """

    def __init__(
        self,
        *,
        k: int | Iterable[int] = range(1, 20),
        temperature: float | None = None,
        min_separation: int = 1,
        baseline: str = "expected",
        seed: int = 0,
        interval: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._options = FiltrationOptions(as_levels(k), temperature, min_separation, baseline, seed)
        self.k, self.interval = self._options.k, interval
        self._fields = Interval._fields if interval else ()
        self.reset()

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        val = self.compute() if val is None else val
        series = [val] if self.interval and isinstance(val, dict) else val
        return plot_series(series, self.k, ax, "neighbours k", "filtration moment")

    def _batch(self, curves: Sequences, structures: Sequences, mask: Tensor | None = None, *, ids: Any = None) -> Batch:
        rows = as_ragged(curves, mask, "curves", curves=True)
        coordinates = as_ragged(as_structures(structures, mask, rows.split()), None, "structures", curves=True)
        return self._make_batch([rows, coordinates], ids)

    def _new_store(self) -> Totals:
        return Totals()

    def _settings(self) -> dict[str, Any]:
        moments = {"interval": True} if self.interval else {}
        return {"kind": "filtration"} | asdict(self._options) | {"k": list(self.k)} | moments

    def _chunk(self, batch: Batch) -> Table:
        curves, structures = batch.inputs
        counts = filtration_counts(curves.split(), structures.split(), self._options, batch.memo)
        moments = {"moments": count_moments(counts)} if self.interval else {}
        return {"sums": counts.sum(0), "like": curves.rows.new_zeros(())} | moments

    def _moment(self, table: Table) -> Tensor:
        return moment_of_sums(table["sums"], self._options, table["like"].dtype)

    def _of_batch(self, batch: Batch) -> Any:
        try:
            return self._named(self._moment(self._chunk(batch)))
        except UndefinedValueError as error:
            raise UndefinedValueError(str(error), self._named(error.partial)) from None

    def _of_state(self, ranks: Ranks) -> Any:
        table = self._whole(ranks)
        if self.interval:
            return interval_of_sums(table["sums"], table["moments"], self._options, table["like"].dtype)._asdict()
        return self._moment(table)

    def _levels(self) -> tuple[int, ...]:
        return self.k
