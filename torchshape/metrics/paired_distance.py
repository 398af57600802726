"""The state of any distance between paired curves."""

from abc import abstractmethod
from typing import Any, Literal

import torch
from torch import Tensor

from .._core.devices import upload
from .._core.errors import check_choice
from .._core.inputs import Sequences
from .._core.ragged import as_ragged
from .._core.ranks import Ranks
from .._core.sampling import Sample, Table, Totals
from .._shapes.distances import check_pairs
from .base import StoredMetric, check_sample
from .batch import Batch
from .plots import plot_series


class PairedDistance(StoredMetric):
    """The mean of a distance over pairs of curves, or a sample of its values."""

    _arity = 2
    _axis_label: str

    def __init__(self, reduction: str, max_samples: int | Literal["auto"] | None, seed: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_choice("reduction", reduction, ("mean", "none"))
        self._sums = reduction == "mean" and max_samples in ("auto", None)
        max_samples = 10_000 if max_samples == "auto" else max_samples
        check_sample(max_samples, seed)
        self.reduction, self.max_samples, self.seed = reduction, max_samples, seed
        self.reset()

    def update(
        self, a: Sequences, b: Sequences, mask_a: Tensor | None = None, mask_b: Tensor | None = None, *, ids: Any = None
    ) -> None:
        """Gather the distances of paired curves, each side ``(B, L, D)`` or a list of ``(L_i, D)``."""
        self._update(a, b, mask_a, mask_b, ids=ids)

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        if self.reduction == "mean":
            return super().plot(val, ax)
        distances = self.compute() if val is None else val
        return plot_series(distances, None, ax, "pair", self._axis_label)

    def _batch(self, a: Any, b: Any, mask_a: Any = None, mask_b: Any = None, *, ids: Any = None) -> Batch:
        first, second = as_ragged(a, mask_a, "a", curves=True), as_ragged(b, mask_b, "b", curves=True)
        check_pairs(first.sequences, second.sequences, "a", "b")
        return self._make_batch([first, second], ids)

    def _new_store(self) -> Sample | Totals:
        return Totals() if self._sums else Sample(self.max_samples, self.seed)

    @abstractmethod
    def _distances(self, batch: Batch) -> Tensor: ...

    def _chunk(self, batch: Batch) -> Table:
        distances = self._distances(batch)
        if self._sums:
            sums = torch.stack([distances, torch.ones_like(distances)]).double().sum(1)
            return {"sums": sums, "like": distances.new_zeros(())}
        index, chunk = self._admit(batch)
        return chunk | {"distance": distances[upload(index, distances.device)]}

    def _bytes(self, lengths: list[int], width: int) -> tuple[dict[str, int], int]:
        return {}, 0

    def _of_batch(self, batch: Batch) -> Tensor:
        distances = self._distances(batch)
        return distances.mean() if self.reduction == "mean" else distances

    def _of_state(self, ranks: Ranks) -> Tensor:
        table = self._whole(ranks)
        if not self._sums:
            return table["distance"] if self.reduction == "none" else table["distance"].mean()
        return (table["sums"][0] / table["sums"][1]).to(table["like"].dtype)

    def _levels(self) -> tuple[int, ...] | None:
        return () if self.reduction == "mean" else None
