"""Logging geometry from Hugging Face's ``Trainer``."""

from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial, update_wrapper
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from .._core.errors import import_extra
from ._watch import SideInputs, Watch

if TYPE_CHECKING:
    from transformers import TrainerCallback
else:
    TrainerCallback = import_extra("transformers", "trainer").TrainerCallback

__all__ = ["ProbeCallback"]


def _start_file(args: Any, state: Any) -> Path:
    """Where this step's checkpoint keeps the rows from the start of training."""
    return Path(args.output_dir, f"checkpoint-{state.global_step}", "torchshape_start.pt")


class ProbeCallback(TrainerCallback):
    """Log a probe's values as ``geometry/layer_3/id`` every n optimizer steps, and as ``eval_geometry/...``.

    Use it as ``trainer.add_callback(ProbeCallback(trainer, metrics))``. It needs the trainer because callbacks
    are given neither the batches nor the logger, and it wraps the trainer's ``training_step``, ``prediction_step`` and
    ``evaluation_loop``. A training value covers that step's batches on all ranks. Between those steps the model has no
    hooks. A forward pass that overflows is skipped with a warning.

    Args:
        metrics, layers, probe_options: as for :class:`~torchshape.Probe`, on ``trainer.model``.
        side_inputs: takes a batch and returns the keywords of ``probe.set_batch``.
        drift_batch: a fixed batch, on which each measured step is compared with the start of training, as
            ``geometry/layer_3/drift/cka``, ``overlap`` and ``rank_ratio``. It is the model's argument, a tuple or a
            dict of its arguments, or a function that calls the model that it is given.
    """

    def __init__(
        self,
        trainer: Any,
        metrics: Mapping[str, Any] | None = None,
        layers: Any = None,
        *,
        every_n_steps: int = 100,
        side_inputs: SideInputs | None = None,
        drift_batch: Any = None,
        **probe_options: Any,
    ) -> None:
        if not hasattr(trainer, "evaluation_loop"):
            raise TypeError("make the Trainer first, then call trainer.add_callback(ProbeCallback(trainer, metrics))")
        if trainer.args.n_gpu > 1:
            raise ValueError("a probe cannot follow nn.DataParallel's replicas; start one process a GPU with torchrun")
        self._trainer, self._training = trainer, False
        self._watch = Watch(metrics, layers, every_n_steps, side_inputs, drift_batch, probe_options)
        self._watch.probe("train", trainer.model)
        for name in ("training_step", "prediction_step", "evaluation_loop"):
            inner = getattr(trainer, name)
            setattr(trainer, name, update_wrapper(partial(getattr(self, f"_{name}"), inner), inner))

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._training = True
        if self._watch.drift is not None and (saved := _start_file(args, state)).is_file():
            self._watch.drift.start = torch.load(saved, weights_only=True)
        self._watch.begin(state.global_step, self._trainer.model)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._watch.drift is not None and args.should_save and (path := _start_file(args, state)).parent.is_dir():
            torch.save(self._watch.drift.start, path)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._watch.is_due(state.global_step):
            values = self._watch.take_step(state.global_step, self._trainer.model)
            should_log = control.should_log  # logging clears it, and the loss has yet to be logged
            self._trainer.log({f"geometry/{key}": value for key, value in values.items()})
            control.should_log = should_log

    def _training_step(self, inner: Any, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._training:
            raise RuntimeError("this ProbeCallback was made for the trainer, but not given to trainer.add_callback")
        due = self._watch.is_due(self._trainer.state.global_step + 1)
        with self._watch.watching("train", self._trainer.model, inputs) if due else nullcontext():
            return inner(model, inputs, *args, **kwargs)

    def _prediction_step(self, inner: Any, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        with self._watch.watching("eval", self._trainer.model, inputs):
            return inner(model, inputs, *args, **kwargs)

    def _evaluation_loop(self, inner: Any, *args: Any, **kwargs: Any) -> Any:
        self._watch.probe("eval", self._trainer.model).reset()
        output = inner(*args, **kwargs)
        prefix = kwargs.get("metric_key_prefix", "eval")
        for key, value in self._watch.take("eval", self._trainer.model).items():
            output.metrics[f"{prefix}_geometry/{key}"] = value
        return output
