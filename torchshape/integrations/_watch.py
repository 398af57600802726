"""What the callbacks share: which steps to measure, and the values as a logger takes them."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import nn

from .._core.errors import check_count
from .._core.ranks import Ranks
from ..probe.probe import Probe
from ._drift import DriftFromStart

SideInputs = Callable[[Any], Mapping[str, Any]]


class Watch:
    """One probe for each stage: training, and each validation set."""

    def __init__(
        self,
        metrics: Any,
        layers: Any,
        every_n_steps: int,
        side_inputs: SideInputs | None,
        drift_batch: Any,
        options: dict[str, Any],
    ) -> None:
        check_count("every_n_steps", every_n_steps)
        if not metrics and drift_batch is None:
            raise TypeError('there is nothing to log: give metrics, such as {"id": TwoNN()}, or a drift_batch')
        metrics = {} if metrics is None else metrics
        self.drift = None if drift_batch is None else DriftFromStart(drift_batch, layers, options)
        self._every, self._side_inputs = every_n_steps, side_inputs
        self._arguments = {"metrics": metrics, "layers": layers, "nonfinite": "skip"} | options
        self.restart(0)

    def restart(self, step: int) -> None:
        self._probes: dict[Hashable, Probe] = {}
        self._schedule_after(step)

    def begin(self, step: int, model: nn.Module) -> None:
        """As training starts, or is resumed after ``step`` steps."""
        self.restart(step)
        self.probe("train", model)  # a wrong layer shows now, and not at the first measured step
        if self.drift is not None:
            self.drift.begin(model, step)

    def _schedule_after(self, step: int) -> None:
        self._due = (step // self._every + 1) * self._every

    def is_due(self, step: int) -> bool:
        """Whether the optimizer step of this number, counted from 1, is measured."""
        return step >= self._due

    def probe(self, stage: Hashable, model: nn.Module) -> Probe:
        if stage not in self._probes:
            self._probes[stage] = Probe(model, **self._arguments)
            self._probes[stage]._expects_train_mode = stage == "train"
        return self._probes[stage]

    @contextmanager
    def watching(self, stage: Hashable, model: nn.Module, batch: Any) -> Iterator[None]:
        if not self._arguments["metrics"]:
            yield
            return
        with self.probe(stage, model) as probe:
            if self._side_inputs is not None:
                probe.set_batch(**self._side_inputs(batch))
            yield

    def take(self, stage: Hashable, model: nn.Module) -> dict[str, float]:
        """What the stage has gathered, which it then forgets. An undefined value has a warning and no entry."""
        probe = self.probe(stage, model)
        overflowed = any(Ranks.of().gather(any(probe._readings.values()))) and not probe._has_gathered()
        values = {
            result.key if k is None else f"{result.key}/k_{k}": value
            for result in ([] if overflowed else probe._results())
            for k, value, _ in result.cell.entries(result.levels)
        }
        probe.reset()
        return {key: value for key, value in values.items() if not math.isnan(value)}

    def take_step(self, step: int, model: nn.Module) -> dict[str, float]:
        self._schedule_after(step)
        return self.take("train", model) | ({} if self.drift is None else self.drift.values(model))
