"""The graph filtration moment over many batches."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from .._core.devices import upload
from .._core.errors import UndefinedValueError, check_choice
from .._core.inputs import Sequences
from .._core.intervals import Interval
from .._core.precision import divide_or_zero
from .._core.ragged import Ragged, as_ragged
from .._core.ranks import Ranks
from .._core.sampling import Sample, Table, Totals
from .._points.filtration import (
    FiltrationOptions,
    as_levels,
    as_structures,
    filtration_counts,
    interval_of_sums,
    moment_of_sums,
)
from .._points.filtration_excess import excess_counts, excess_of_sums
from .._points.filtration_interval import count_moments
from .base import StoredMetric
from .batch import Batch
from .plots import plot_series


class GraphFiltration(StoredMetric):
    """``Σ knn_hamming(curve) / Σ knn_hamming(random cloud)`` over all proteins seen, ``(K,)``, in constant memory.

    See :func:`~torchshape.functional.filtration_moment`.

    Only with a ``temperature`` has it gradients.

    Args:
        interval: give a dict of ``value``, and the ends ``low`` and ``high`` of its 95% interval.
        excess: give :func:`~torchshape.functional.filtration_excess` in place of the moment.
        reduction: ``"none"`` gives each protein's own moment, ``(B, K)`` in the order of :meth:`sequence_ids`. It is
            NaN at a ``k`` that the protein is too short for.

    >>> import torch
    >>> structure = torch.randn(30, 3).cumsum(0)
    >>> GraphFiltration(k=[2, 8])([2 * structure], [structure])  # the same neighbours
    tensor([0., 0.])
    """

    is_differentiable = False
    reduction, excess = "mean", False

    def __init__(
        self,
        *,
        k: int | Iterable[int] = range(1, 20),
        temperature: float | None = None,
        min_separation: int = 1,
        baseline: str = "expected",
        seed: int = 0,
        interval: bool = False,
        reduction: str = "mean",
        excess: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._options = FiltrationOptions(as_levels(k), temperature, min_separation, baseline, seed)
        check_choice("reduction", reduction, ("mean", "none"))
        if interval and reduction == "none":
            raise ValueError('an interval is over proteins, so reduction="none" has none')
        if excess and (temperature, min_separation, baseline) != (None, 1, "expected"):
            raise ValueError("the excess has a baseline of its own: leave out temperature, min_separation and baseline")
        self.k, self.interval, self.reduction, self.excess = self._options.k, interval, reduction, excess
        self._set_differentiable(temperature is not None)
        self._fields = Interval._fields if interval else ()
        self.reset()

    def update(self, curves: Sequences, structures: Sequences, mask: Tensor | None = None, *, ids: Any = None) -> None:
        """Gather curves, ``(B, L, D)`` or a list of ``(L_i, D)``, with coordinates for each of their rows."""
        self._update(curves, structures, mask, ids=ids)

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        val = self.compute() if val is None else val
        series = [val] if self.interval and isinstance(val, dict) else val if self.reduction == "mean" else list(val)
        return plot_series(series, self.k, ax, "neighbours k", "excess" if self.excess else "filtration moment")

    def _batch(self, curves: Sequences, structures: Sequences, mask: Tensor | None = None, *, ids: Any = None) -> Batch:
        rows = as_ragged(curves, mask, "curves", curves=True)
        return self._make_batch([rows, Ragged.of(as_structures(structures, mask, rows.sequences))], ids)

    def _new_store(self) -> Sample | Totals:
        return Totals() if self.reduction == "mean" else Sample(None, 0)

    def _settings(self) -> dict[str, Any]:
        kind = "filtration" if self.reduction == "mean" else "filtration by protein"
        moments = {"interval": True} if self.interval else {}
        return (
            {"kind": f"excess {kind}" if self.excess else kind} | asdict(self._options) | {"k": list(self.k)} | moments
        )

    def _bytes(self, lengths: list[int], width: int) -> tuple[dict[str, int], int]:
        return {f"moments {id(self)}": 8 * len(self.k) * len(lengths) * (self.reduction == "none")}, 0

    def _counts(self, batch: Batch) -> Tensor:
        curves, structures = (side.sequences for side in batch.inputs)
        if self.excess:
            return excess_counts(curves, structures, self.k)
        return filtration_counts(curves, structures, self._options)

    def _by_protein(self, batch: Batch) -> Tensor:
        observed, chance = self._counts(batch).unbind(1)
        return divide_or_zero(observed, chance).masked_fill(chance <= 0, torch.nan).to(batch.inputs[0].rows.dtype)

    def _chunk(self, batch: Batch) -> Table:
        if self.reduction == "none":
            index, chunk = self._admit(batch)
            moments = self._by_protein(batch)
            return chunk | {"moment": moments[upload(index, moments.device)]}
        counts = self._counts(batch)
        sums = {"sums": counts.sum(0), "like": batch.inputs[0].rows.new_zeros(())}
        return sums | ({"moments": count_moments(counts)} if self.interval else {})

    def _moment(self, table: Table) -> Any:
        if self.excess:
            return excess_of_sums(table["sums"], None, self.k, table["like"].dtype)
        return moment_of_sums(table["sums"], self._options, table["like"].dtype)

    def _of_batch(self, batch: Batch) -> Any:
        if self.reduction == "none":
            return self._by_protein(batch)
        try:
            return self._named(self._moment(self._chunk(batch)))
        except UndefinedValueError as error:
            raise UndefinedValueError(str(error), self._named(error.partial)) from None

    def _of_state(self, ranks: Ranks) -> Any:
        table = self._whole(ranks)
        if self.interval and self.excess:
            return Interval(*excess_of_sums(table["sums"], table["moments"], self.k, table["like"].dtype))._asdict()
        if self.interval:
            return interval_of_sums(table["sums"], table["moments"], self._options, table["like"].dtype)._asdict()
        return self._moment(table) if self.reduction == "mean" else table["moment"]

    def _levels(self) -> tuple[int, ...] | None:
        return self.k if self.reduction == "mean" else None
