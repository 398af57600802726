"""One metric at one layer: how it is fed, and what it gives for a single forward pass."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from .._core.errors import NonFiniteError
from .._core.ragged import Ragged
from ..metrics.base import GeometryMetric
from ..metrics.batch import Batch
from ..metrics.cells import Cell, cells_of
from .reading import Reading
from .results import Result, announce


@dataclass(frozen=True)
class Source:
    """A second input: the layer ``name`` of this probe or of ``probe``, or else the side input ``name``."""

    name: str
    is_layer: bool
    probe: Any = None


@dataclass(frozen=True)
class Slot:
    layer: int | str
    site: str
    name: str
    module: nn.Module
    second: Source | None

    @property
    def key(self) -> str:
        return f"{self.site}/{self.name}"

    def results(self, cells: list[Cell]) -> list[Result]:
        levels = self.module._levels() if isinstance(self.module, GeometryMetric) else None
        return [Result(self.layer, self.key, self.name, cell, levels) for cell in cells]

    def inputs(self, reading: Reading, partner: Reading | None, rows: Callable[[str], Ragged]) -> list[Ragged]:
        first = rows(self.site)
        if self.second is None:
            return [first]
        if not self.second.is_layer:
            return [first, reading.second_input(self.second.name, self.site, first)]
        second = rows(self.second.name) if partner is None else partner.rows(self.second.name)
        return [first, replace(second, rows=second.rows.to(first.rows.device))]

    def batch(self, reading: Reading, inputs: list[Ragged]) -> Batch:
        assert isinstance(self.module, GeometryMetric)
        wanted = self.module._side_inputs().items()
        names = [name for name, required in wanted if required or name in reading.side_inputs]
        batch = self.module._batch(*inputs, **{name: reading.side_input(name, self.site)[0] for name in names})
        return replace(batch, memo=reading.memo)

    def evaluate(self, reading: Reading, partner: Reading | None, grad: bool, skip_nonfinite: bool) -> dict[str, Any]:
        """The values of this pass alone."""
        grad = grad and reading.grad_enabled
        with torch.set_grad_enabled(grad):
            try:
                cells = self._cells(reading, partner)
            except NonFiniteError as error:
                if not skip_nonfinite or not isinstance(self.module, GeometryMetric):
                    raise
                missing = self.module._missing(None)
                cells = [cell._replace(reason=str(error)) for cell in cells_of(lambda: missing, lambda: missing)]
            results = self.results(cells)
            announce(results)
            output = reading.layers[self.site].rows
            return {r.key: self._with_graph(r, output) if grad else r.cell.value for r in results}

    def _cells(self, reading: Reading, partner: Reading | None) -> list[Cell]:
        inputs = self.inputs(reading, partner, reading.rows)
        if isinstance(self.module, GeometryMetric):
            return self.module._cells(self.batch(reading, inputs))
        plain = [x.rows if x.flat else x.split() for x in inputs]
        return cells_of(lambda: self.module(*plain), lambda: inputs[0].rows.new_full((), torch.nan))

    def _with_graph(self, result: Result, output: Tensor) -> Any:
        value = result.cell.value
        if all(part.requires_grad for part in (value if isinstance(value, list) else [value])):
            return value
        if not output.requires_grad:
            raise RuntimeError(f"{result.key} has no gradient: no trainable weight comes before {self.site}")
        if not result.cell.reason:
            raise RuntimeError(f"{result.key} has no gradient: it is a count, which needs a temperature to have one")
        # NaN with a gradient of zero: the backward pass still runs through this layer, as it does on other ranks.
        return torch.where(torch.zeros_like(value, dtype=torch.bool), output.sum(), value)
