"""What metrics of point sets share: a bounded sample of tokens or of sequence means, alone or in pairs."""

from abc import abstractmethod
from itertools import count
from typing import Any

import torch
from torch import Tensor

from .._core.devices import upload
from .._core.errors import as_level
from .._core.inputs import Sequences
from .._core.precision import telling_values
from .._core.ragged import Ragged, as_ragged
from .._core.ranks import ALONE, Ranks
from .._core.sampling import Sample, Table, hash_labels
from .._core.sharing import shared
from .._core.waits import sent
from .base import StoredMetric, check_sample
from .batch import Batch, Labels


class RowsMetric(StoredMetric):
    """A metric of a sample of points, kept in the column ``x`` with the sequence and position of each."""

    def __init__(self, level: str, max_samples: int | None, seed: int, /, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_sample(max_samples, seed)
        self.level, self.max_samples, self.seed = as_level(level), max_samples, seed
        self.reset()

    def update(self, points: Sequences, mask: Tensor | None = None, *, ids: Any = None) -> None:
        """Gather ``(N, D)``, ``(B, L, D)`` or a list of ``(L_i, D)``. ``ids`` name the sequences, or the points."""
        self._update(points, mask, ids=ids)

    @abstractmethod
    def _of_rows(self, table: Table, ranks: Ranks) -> Any:
        """The value of the table's columns ``x``, and ``y`` and ``group`` if it has them."""

    def _of_batch(self, batch: Batch) -> Any:
        return self._of_rows(self._columns(batch), ALONE)

    def _of_state(self, ranks: Ranks) -> Any:
        return self._of_rows(self._whole(ranks), ranks)

    def _samples_rows(self) -> bool:
        return self.level == "token"

    def _bytes(self, lengths: list[int], width: int) -> tuple[dict[str, int], int]:
        size = 4 * width * (sum(lengths) if self.level == "token" else len(lengths))
        return {f"rows by {self.level}, seed {self.seed}": size}, 5 * size * self._arity

    def _batch(self, points: Sequences, mask: Tensor | None = None, *, ids: Any = None) -> Batch:
        return self._make_batch([as_ragged(points, mask, "points")], ids)

    def _new_store(self) -> Sample:
        return Sample(self.max_samples, self.seed)

    def _settings(self) -> dict[str, Any]:
        kind = "pairs" if self._arity == 2 else "points"
        return {"kind": kind, "level": self.level, "max_samples": self.max_samples, "seed": self.seed}

    def _signs_of_precision(self, batch: Batch) -> list[Tensor]:
        return [] if self.level == "token" else [telling_values(x.rows) for x in batch.inputs]

    def _columns(self, batch: Batch) -> Table:
        rows = [x.rows if self.level == "token" else shared("means", x.means, x) for x in batch.inputs]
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
        index, chunk = self._admit(batch)
        home = self._home(batch.device)
        return chunk | {name: _sampled(x, index, x.device if name == "group" else home) for name, x in columns.items()}


def _sampled(column: Tensor, index: Tensor, device: torch.device) -> Tensor:
    """Rows come in the order of their keys, so a smaller sample is the start of a larger one, and needs no copy."""

    def copied() -> tuple[Tensor, Tensor]:
        return index, sent(column[upload(index, column.device)], device)

    samples = (shared(("sample", device, number), copied, column) for number in count())
    return next(rows[: len(index)] for known, rows in samples if torch.equal(known[: len(index)], index))


class PairedRowsMetric(RowsMetric):
    """A metric of paired points, kept in the columns ``x`` and ``y``, and ``group`` if ``groups`` is given."""

    _arity = 2

    def update(  # type: ignore[override]
        self, x: Sequences, y: Sequences, mask: Tensor | None = None, *, groups: Any = None, ids: Any = None
    ) -> None:
        """Gather paired rows. ``groups`` labels each sequence or each residue, and ``ids`` name the sequences."""
        self._update(x, y, mask, groups=groups, ids=ids)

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


class PointMetric(RowsMetric):
    """An estimator of one set of points. A subclass writes :meth:`measure`, and gets the rest of :class:`TwoNN`.

    That is masks, a bounded sample, both levels, saved state, many processes and :class:`Grouped`.

    >>> import torch
    >>> class MeanNorm(PointMetric):
    ...     def measure(self, points):
    ...         return points.norm(dim=1).mean()
    >>> MeanNorm()(torch.tensor([[3.0, 4.0], [0.0, 1.0]]))
    tensor(3.)
    """

    def __init__(self, *, level: str = "token", max_samples: int | None = 20_000, seed: int = 0, **kwargs: Any) -> None:
        super().__init__(level, max_samples, seed, **kwargs)

    @abstractmethod
    def measure(self, points: Tensor) -> Tensor | dict[str, Tensor]:
        """The value of ``(N, D)`` points: a scalar, a vector or a dict of them. It may raise UndefinedValueError."""

    def _of_rows(self, table: Table, ranks: Ranks) -> Any:
        return self.measure(table["x"])


class PairMetric(PairedRowsMetric):
    """The same for paired points. A subclass is used as :class:`CKA` is: with :class:`Bind`, or layer against layer.

    >>> import torch
    >>> class MeanShift(PairMetric):
    ...     def measure(self, x, y):
    ...         return (x - y).norm(dim=1).mean()
    >>> MeanShift()(torch.zeros(2, 2), torch.tensor([[3.0, 4.0], [0.0, 1.0]]))
    tensor(3.)
    """

    def __init__(self, *, level: str = "token", max_samples: int | None = 10_000, seed: int = 0, **kwargs: Any) -> None:
        super().__init__(level, max_samples, seed, **kwargs)

    @abstractmethod
    def measure(self, x: Tensor, y: Tensor) -> Tensor | dict[str, Tensor]:
        """The value of paired rows ``(N, D_x)`` and ``(N, D_y)``."""

    def _of_rows(self, table: Table, ranks: Ranks) -> Any:
        return self.measure(table["x"], table["y"])
