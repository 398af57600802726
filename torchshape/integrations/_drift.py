"""Drift from the start of training: one fixed batch, run then and at each measured step."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from .._core.devices import own_random_state
from .._core.errors import NonFiniteError, warn
from .._core.eval_mode import evaluating
from ..metrics.drift import Drift
from ..metrics.points import Collect
from ..probe.probe import Probe

_MOST_ROWS = 2_000
_LOGGED = ("cka", "overlap", "rank_ratio")


def _call(model: nn.Module, batch: Any, device: torch.device) -> None:
    def placed(value: Any) -> Any:
        return value.to(device) if isinstance(value, Tensor) else value

    if callable(batch):
        batch(model)
    elif isinstance(batch, Mapping):
        model(**{name: placed(value) for name, value in batch.items()})
    else:
        model(*map(placed, batch if isinstance(batch, tuple | list) else [batch]))


class DriftFromStart:
    """``start`` holds each layer's rows for the batch, on the CPU. Every rank runs the whole batch for itself."""

    def __init__(self, batch: Any, layers: Any, probe_options: Mapping[str, Any]) -> None:
        self._batch, self._layers = batch, layers
        self._options = {**probe_options, "grad": False, "accumulate": True, "nonfinite": "raise"}
        self.start: dict[str, Tensor] = {}

    def _rows(self, model: nn.Module) -> dict[str, Tensor]:
        """The training run sees nothing of this pass: no mode, running statistic or random number changes."""
        device = next(model.parameters()).device
        collect = Collect(max_samples=_MOST_ROWS, sync_on_compute=False)
        probe = Probe(model, {"drift": collect}, self._layers, **self._options)
        with (
            own_random_state(device),
            torch.no_grad(),
            evaluating(model),
            probe,
        ):
            _call(model, self._batch, device)
        return probe.compute()

    def begin(self, model: nn.Module, step: int) -> None:
        """A run that is resumed at ``step`` keeps the ``start`` that came with its checkpoint."""
        if step and self.start:
            return
        if step:
            warn(f"the checkpoint holds no rows from the start of training, so drift is measured from step {step}")
        self.start = {key: rows.cpu() for key, rows in self._rows(model).items()}

    def values(self, model: nn.Module) -> dict[str, float]:
        """An undefined value has a warning and no entry."""
        try:
            now = self._rows(model)
        except NonFiniteError as error:
            warn(f"no drift at this step: {error}")
            return {}
        values: dict[str, float] = {}
        for key, rows in now.items():
            if key not in self.start or self.start[key].shape != rows.shape:
                raise ValueError(f"{key}: drift_batch and layers must stay as they were at the start of training")
            metric = Drift(sync_on_compute=False)
            metric.update(rows, self.start[key].to(rows.device))
            cells = [cell for cell in metric._cells() if cell.field in _LOGGED]
            for note in dict.fromkeys(note for cell in cells for note in (cell.reason, cell.caveat) if note):
                warn(f"{key}: {note}")
            values |= {f"{key}/{cell.field}": float(cell.value) for cell in cells if not cell.value.isnan()}
        return values
