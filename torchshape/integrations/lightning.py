"""Logging geometry from Lightning."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from .._core.errors import import_extra
from ._watch import SideInputs, Watch

if TYPE_CHECKING:
    from lightning.pytorch import Callback
else:
    Callback = import_extra("lightning.pytorch", "lightning").Callback

__all__ = ["ProbeCallback"]


class ProbeCallback(Callback):
    """Log a probe's values as ``geometry/layer_3/id`` every n optimizer steps, and as ``val_geometry/...``.

    A training value covers that step's batches on all ranks, and a validation value the whole validation set.
    Between those steps the model has no hooks. A forward pass that overflows is skipped with a warning.

    Module names start at the ``LightningModule``, as in ``"net.blocks.*"``. With several validation loaders, the keys
    begin with ``val_0_geometry`` and so on.

    Args:
        metrics, layers, probe_options: as for :class:`~torchshape.Probe`, on the ``LightningModule``.
        side_inputs: takes a batch and returns the keywords of ``probe.set_batch``.
        drift_batch: a fixed batch, on which each measured step is compared with the start of training, as
            ``geometry/layer_3/drift/cka``, ``overlap`` and ``rank_ratio``. It is the model's argument, a tuple or a
            dict of its arguments, or a function that calls the model that it is given.

    >>> from torchshape import TwoNN
    >>> callback = ProbeCallback({"id": TwoNN()}, layers=[3, 6], every_n_steps=50)  # for Trainer(callbacks=[callback])
    """

    def __init__(
        self,
        metrics: Mapping[str, Any] | None = None,
        layers: Any = None,
        *,
        every_n_steps: int = 100,
        side_inputs: SideInputs | None = None,
        drift_batch: Any = None,
        **probe_options: Any,
    ) -> None:
        self._watch = Watch(metrics, layers, every_n_steps, side_inputs, drift_batch, probe_options)
        self._attached = ExitStack()

    def state_dict(self) -> dict[str, Any]:
        return {} if self._watch.drift is None else self._watch.drift.start

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._watch.drift is not None:
            self._watch.drift.start = state_dict

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._watch.begin(trainer.global_step, module)

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, batch_idx: int) -> None:
        self._measuring = self._watch.is_due(trainer.global_step + 1)
        if self._measuring:
            self._attached.enter_context(self._watch.watching("train", module, batch))

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        self._attached.close()
        if self._measuring and self._watch.is_due(trainer.global_step):
            values = self._watch.take_step(trainer.global_step, module)
            for logger in trainer.loggers if values else ():
                # Lightning's own rows count steps from 0.
                logger.log_metrics({f"geometry/{key}": value for key, value in values.items()}, trainer.global_step - 1)

    def on_validation_batch_start(
        self, trainer: Any, module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if not trainer.sanity_checking:
            self._attached.enter_context(self._watch.watching(dataloader_idx, module, batch))

    def on_validation_batch_end(self, *_: Any, **__: Any) -> None:
        self._attached.close()

    def on_validation_epoch_end(self, trainer: Any, module: Any) -> None:
        count = 0 if trainer.sanity_checking else len(trainer.num_val_batches)
        for index in range(count):
            prefix = "val_geometry" if count == 1 else f"val_{index}_geometry"
            for key, value in self._watch.take(index, module).items():
                module.log(f"{prefix}/{key}", value, sync_dist=True, batch_size=1)

    def on_exception(self, trainer: Any, *_: Any) -> None:
        self._attached.close()
        self._watch.restart(trainer.global_step)
