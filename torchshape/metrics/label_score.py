"""The label score over many batches."""

from typing import Any

from torch import Tensor

from .._core.devices import upload, working_device
from .._core.inputs import Sequences
from .._core.ragged import Ragged, as_ragged, by_residue, plain
from .._core.ranks import ALONE, Ranks
from .._core.sampling import Table, hash_labels
from .._core.waits import on_host
from .._points.label_score import ScoreOptions, as_targets, label_score_of
from .batch import Batch, Labels
from .point_base import RowsMetric


class LabelScore(RowsMetric):
    """How well the labels can be predicted: ``mean over classes of (right / all)``, or Spearman's rho for numbers.

    The result is a dict of the ``score``, ``low``, ``high`` and ``chance`` of
    :func:`~torchshape.functional.label_score`.

    It has no gradient. ``level``, ``max_samples`` and ``seed`` are those of :class:`TwoNN`.

    Args:
        replicates: add the function's ``replicates``, for a paired comparison of layers.

    >>> import torch
    >>> proteins = [torch.randn(20, 4) + 5 * (i % 2) for i in range(30)]
    >>> LabelScore(level="sequence")(proteins, targets=["even", "odd"] * 15)["score"]
    tensor(1.)
    """

    is_differentiable = False
    higher_is_better = True

    def __init__(
        self,
        *,
        method: str = "linear",
        folds: int = 5,
        replicates: bool = False,
        level: str = "token",
        max_samples: int | None = 20_000,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(level, max_samples, seed, **kwargs)
        self._options = ScoreOptions(method, folds, seed)
        self._fields = ("score", "low", "high", "chance", *["replicates"] * replicates)

    def update(  # type: ignore[override]
        self, points: Sequences, mask: Tensor | None = None, *, targets: Any, groups: Any = None, ids: Any = None
    ) -> None:
        """``targets`` are classes or floats, one for each sequence, or a list with one for each of its residues.

        ``groups`` labels the sequences that must stay in one fold. Without it, each sequence is a group.
        """
        self._update(points, mask, targets=targets, groups=groups, ids=ids)

    def _batch(  # type: ignore[override]
        self, points: Sequences, mask: Tensor | None = None, *, targets: Any, groups: Any = None, ids: Any = None
    ) -> Batch:
        rows, targets = as_ragged(points, mask, "points"), on_host(targets)
        if isinstance(targets, Tensor) and targets.ndim == 2:  # padded, which for floats by_residue takes for features
            targets = targets[..., None]
        nested = by_residue(targets, "targets", rows.lengths, mask)
        if nested is not None and self.level == "sequence":
            raise ValueError('with level="sequence", targets must have one entry for each sequence')
        if nested is not None:
            targets = [x for some in nested for x in plain(some.flatten() if isinstance(some, Tensor) else some)]
        values, device = as_targets(targets)[:, None], working_device(rows.rows.device)
        if self.level == "sequence":
            column = Ragged(upload(values, device), [1] * len(values), flat=True)
        else:
            column = Ragged(upload(values if nested else values[rows.owners()], device), rows.lengths, rows.flat)
        for kept in self._store.chunks[:1]:
            if len(values) and kept["y"].dtype != values.dtype:
                raise ValueError("targets must be classes in every batch, or floats in every batch")
        read = None if groups is None else Labels.read(groups, "groups", rows, mask)
        if read is not None and read.by_row and self.level == "sequence":
            raise ValueError('with level="sequence", groups must have one label for each sequence')
        return self._make_batch([rows, column], ids, read)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"kind": "points with targets"}

    def _signs_of_precision(self, batch: Batch) -> list[Tensor]:
        return []

    def _keys(self, batch: Batch | None) -> list[str]:
        return list(self._fields)

    def _of_batch(self, batch: Batch) -> dict[str, Tensor]:
        ids = [batch.ids[i] for i in self._items(batch.inputs[0].lengths).tolist()]
        return self._of_rows(self._columns(batch) | {"id": ids}, ALONE)

    def _of_rows(self, table: Table, ranks: Ranks) -> dict[str, Tensor]:
        groups = table["group"] if "group" in table else hash_labels(table["id"])
        result = label_score_of(table["x"], table["y"][:, 0].cpu(), groups, self._options)
        return {name: getattr(result, name) for name in self._fields}
