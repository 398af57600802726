"""One metric at one layer: how it is fed, and what it gives for a single forward pass."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torchmetrics import Metric

from .._core.errors import NonFiniteError
from .._core.ragged import Ragged
from ..metrics.base import Commit, GeometryMetric, empty_copy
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


class Update(NamedTuple):
    """Checked input, which is on ``device``. ``stage`` does what can fail of the update, and returns the rest."""

    device: torch.device
    stage: Callable[[], list[Commit]]


def core_of(module: nn.Module) -> Any:
    """The module itself, or the metric of ours that a torchmetrics wrapper hands its arguments to."""
    return next((part for part in module.modules() if isinstance(part, GeometryMetric)), module)


@dataclass(frozen=True)
class Slot:
    """``module`` is one of our metrics, any other ``torchmetrics.Metric``, or a plain module, which gathers nothing."""

    layer: int | str
    site: str
    name: str
    module: Any
    second: Source | None

    @property
    def key(self) -> str:
        return f"{self.site}/{self.name}"

    def results(self, cells: list[Cell]) -> list[Result]:
        core = core_of(self.module)
        levels = core._levels() if isinstance(core, GeometryMetric) else () if isinstance(core, Metric) else None
        names = [self.name if cell.field is None else f"{self.name}/{cell.field}" for cell in cells]
        return [Result(self.layer, self.key, name, cell, levels) for name, cell in zip(names, cells, strict=True)]

    def inputs(self, reading: Reading, partner: Reading | None, rows: Callable[[str], Ragged]) -> list[Ragged]:
        first = rows(self.site)
        if self.second is None:
            return [first]
        if not self.second.is_layer:
            return [first, reading.second_input(self.second.name, self.site, first)]
        second = rows(self.second.name) if partner is None else partner.rows(self.second.name)
        return [first, replace(second, rows=second.rows.to(first.rows.device))]

    @cached_property
    def side_inputs(self) -> dict[str, bool]:
        """The names that ``update`` takes beside its rows, and whether each is required."""
        core = core_of(self.module)
        if isinstance(core, GeometryMetric):
            return core._side_inputs()
        parameters = list(inspect.signature(core.update).parameters.values())[1 if self.second is None else 2 :]
        return {p.name: p.default is p.empty for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}

    def _keywords(self, reading: Reading) -> dict[str, Any]:
        given = reading.side_inputs.keys() - {"mask"}
        names = [name for name, required in self.side_inputs.items() if required or name in given]
        return {name: reading.side_input(name, self.site)[0] for name in names}

    def read(self, reading: Reading, inputs: list[Ragged]) -> Update:
        """Check the input of an update."""
        keywords = self._keywords(reading)
        device = inputs[0].rows.device if inputs[0].lengths else self.module.device
        if isinstance(self.module, GeometryMetric):
            return Update(device, partial(self._stage, reading, self.module._batch(*inputs, **keywords)))
        # Another library's update cannot be split into what can fail and the rest.
        lists = [[rows.detach() for rows in x.sequences] for x in inputs]
        return Update(device, lambda: [partial(self.module.update, *lists, **keywords)])

    def _stage(self, reading: Reading, batch: Batch) -> list[Commit]:
        step = reading.layers[self.site].step if self.site in reading.layers else None
        if step is None:
            return [self.module._stage(batch, tolerant=True)]
        batch = step.placed(self.key, self.module, batch)
        note = partial(step.note, self.key, batch.ids, batch.inputs[0].lengths)
        return [self.module._stage(batch, tolerant=True), note]

    def compute(self) -> list[Result]:
        if isinstance(self.module, GeometryMetric):
            return self.results(self.module._cells())
        return self.results(cells_of(self.module.compute, lambda: torch.nan))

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
            return self.module._cells(self.module._batch(*inputs, **self._keywords(reading)))
        if isinstance(self.module, Metric):
            alone = empty_copy(self.module).to(inputs[0].rows.device)
            evaluate = partial(alone, *(x.sequences for x in inputs), **self._keywords(reading))
        else:
            evaluate = partial(self.module, *(x.rows if x.flat else x.sequences for x in inputs))
        return cells_of(evaluate, lambda: inputs[0].rows.new_full((), torch.nan))

    def _with_graph(self, result: Result, output: Tensor) -> Any:
        value = result.cell.value
        if all(part.requires_grad for part in (value if isinstance(value, list) else [value])):
            return value
        if not output.requires_grad:
            raise RuntimeError(f"{result.key} has no gradient: no trainable weight comes before {self.site}")
        if not result.cell.reason:
            raise RuntimeError(
                f"{result.key} has no gradient: it counts neighbours, and a count changes in steps; give the metric a "
                "temperature= to make it smooth"
            )
        # NaN with a gradient of zero: the backward pass still runs through this layer, as it does on other ranks.
        return torch.where(torch.zeros_like(value, dtype=torch.bool), output.sum(), value)
