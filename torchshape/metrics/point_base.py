"""What metrics of point sets share: a bounded sample of tokens or of sequence means, alone or in pairs."""

from typing import Any

import torch
from torch import Tensor

from .._core.errors import check_choice
from .._core.half_precision import rounded_to
from .._core.inputs import Sequences
from .._core.ragged import Ragged, as_ragged
from .._core.sampling import Sample, Table, hash_labels
from .base import StoredMetric, check_sample
from .batch import Batch, Labels


class PointMetric(StoredMetric):
    """A metric of a sample of points, kept in the column ``x`` with the sequence and position of each."""

    def __init__(self, level: str, max_samples: int | None, seed: int, /, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_choice("level", level, ("token", "sequence"))
        check_sample(max_samples, seed)
        self.level, self.max_samples, self.seed = level, max_samples, seed
        self.reset()

    def _batch(self, points: Sequences, mask: Tensor | None = None, *, ids: Any = None) -> Batch:
        return self._make_batch([as_ragged(points, mask, "points")], ids)

    def _new_store(self) -> Sample:
        return Sample(self.max_samples, self.seed)

    def _settings(self) -> dict[str, Any]:
        kind = "pairs" if self._arity == 2 else "points"
        return {"kind": kind, "level": self.level, "max_samples": self.max_samples, "seed": self.seed}

    def _precision_of(self, batch: Batch) -> torch.dtype | None:
        if self.level == "token":
            return None
        found = {rounded_to(x.rows) for x in batch.inputs}
        return found.pop() if len(found) == 1 else None

    def _columns(self, batch: Batch) -> Table:
        rows = [x.rows if self.level == "token" else x.means() for x in batch.inputs]
        columns = dict(zip("xy", rows, strict=False))
        if batch.groups is not None:
            groups = hash_labels(batch.groups.values)
            repeat = self.level == "token" and not batch.groups.by_row
            columns["group"] = groups[batch.inputs[0].owners()] if repeat else groups
        return columns

    def _chunk(self, batch: Batch) -> Table:
        columns = self._columns(batch)
        for kept in self._store.chunks[:1]:
            if ("group" in kept) != ("group" in columns):
                raise ValueError("groups must be given with every batch or with none")
            for name in {"x", "y"} & columns.keys():
                if (width := columns[name].shape[1]) != kept[name].shape[1]:
                    raise ValueError(f"this batch has {width} features but earlier ones had {kept[name].shape[1]}")
        if self.level == "token":
            owners, positions = batch.inputs[0].owners(), batch.positions
        else:
            owners = torch.arange(len(batch.ids), device="cpu")
            positions = torch.zeros_like(owners)
        index, chunk = self._store.admit(batch.ids, owners, positions)
        return chunk | {name: column[index.to(column.device)] for name, column in columns.items()}


class PairMetric(PointMetric):
    """A metric of paired points, kept in the columns ``x`` and ``y``, and ``group`` if ``groups`` is given."""

    _arity = 2

    def _batch(  # type: ignore[override]
        self, x: Sequences, y: Sequences, mask: Tensor | None = None, *, groups: Any = None, ids: Any = None
    ) -> Batch:
        padded = [getattr(side, "ndim", 0) == 3 for side in (x, y)]
        first = as_ragged(x, mask if padded[0] or not padded[1] else None, "x")
        second = as_ragged(y, mask if padded[1] else None, "y")
        self._check_pairing(first, second)
        labels = None if groups is None else Labels.read(groups, "groups", first, mask)
        if labels is not None and labels.by_row and self.level == "sequence":
            raise ValueError('with level="sequence", groups must have one label for each sequence')
        return self._make_batch([first, second], ids, labels)

    def _check_pairing(self, x: Ragged, y: Ragged) -> None:
        if x.rows.device != y.rows.device:
            raise ValueError(f"x is on {x.rows.device} but y is on {y.rows.device}")
        if len(x.lengths) != len(y.lengths):
            units = ["rows" if side.flat else "sequences" for side in (x, y)]
            raise ValueError(f"x has {len(x.lengths)} {units[0]} but y has {len(y.lengths)} {units[1]}")
        if self.level == "token":
            for i, (left, right) in enumerate(zip(x.lengths, y.lengths, strict=True)):
                if left != right:
                    raise ValueError(
                        f"sequence {i} of the batch has {left} rows in x but {right} in y, so they cannot be paired; "
                        'level="sequence" pairs the means of whole sequences'
                    )
