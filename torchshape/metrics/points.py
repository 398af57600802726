"""Metrics of point sets: tokens, or whole sequences as their means."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from .._core.intervals import Interval, with_ends
from .._core.ranks import Ranks
from .._core.sampling import Table, hash_labels
from .._points.cloud import Cloud
from .._points.idcor import DIMENSIONS, IdCorOptions, IdCorResult, idcor_of
from .._points.twonn import twonn_interval, twonn_of
from .batch import Batch
from .dimensions import DimensionMetric
from .plots import plot_rows
from .point_base import PairedRowsMetric, RowsMetric


class TwoNN(DimensionMetric):
    """The dimension ``d`` that fits ``-log(1 - i/N) = d log μ_i``, as in :func:`~torchshape.functional.twonn`.

    Args:
        level: ``"token"`` takes every real token as a point, ``"sequence"`` the mean of each sequence. ``"residue"``
            and ``"protein"`` mean the same.
        max_samples: keep a uniform sample of at most this many points, drawn by ``seed``. None keeps all.
        interval: give a dict of ``value``, and the ends ``low`` and ``high`` of its 95% interval over sequences.

    >>> import torch
    >>> plane = torch.rand(1000, 2, generator=torch.Generator().manual_seed(0))
    >>> metric = TwoNN()
    >>> for batch in plane.split(250):
    ...     metric.update(batch)
    >>> metric.compute().round()
    tensor(2.)
    """

    def __init__(
        self,
        *,
        level: str = "token",
        backend: str = "auto",
        max_samples: int | None = 20_000,
        seed: int = 0,
        interval: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(level, backend, max_samples, seed, **kwargs)
        self.interval = interval
        self._fields = Interval._fields if interval else ()

    def _of_rows(self, table: Table, ranks: Ranks) -> Any:
        cloud = Cloud(table["x"], ranks=ranks)
        if self.interval and "id" in table:  # a single batch has no ids there, and gets no interval
            return twonn_interval(cloud, hash_labels(table["id"]), self.backend)._asdict()
        return self._named(twonn_of(cloud, self.backend))


class Collect(RowsMetric):
    """The rows themselves, ``(N, D)``, ordered by :meth:`sequence_ids` and position, and sampled as in TwoNN.

    >>> import torch
    >>> metric = Collect(level="sequence")  # each sequence's mean
    >>> metric.update([torch.ones(3, 2), torch.zeros(5, 2)], ids=["b", "a"])
    >>> metric.sequence_ids(), metric.compute().tolist()
    (['a', 'b'], [[0.0, 0.0], [1.0, 1.0]])
    """

    def __init__(self, *, level: str = "token", max_samples: int | None = 20_000, seed: int = 0, **kwargs: Any) -> None:
        super().__init__(level, max_samples, seed, **kwargs)

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        return plot_rows(self.compute() if val is None else val, ax, joined=False)

    def _of_rows(self, table: Table, ranks: Ranks) -> Tensor:
        return table["x"]

    def _levels(self) -> None:
        return None


class IdCor(PairedRowsMetric):
    """``(id_x + id_y - id_joint) / max(id_x, id_y)`` and the other fields of :func:`~torchshape.functional.idcor`.

    The result is a dict. ``update`` pairs the rows before any sampling. ``groups`` labels each sequence or each
    residue. Calling the metric runs no shuffles, and gives ``correlation`` and the three dimensions only. With
    ``level="sequence"``, either side may already be one row for each sequence. Intervals keep ``groups`` whole, or
    else sequences. ``level``, ``max_samples`` and ``seed`` are those of :class:`TwoNN`.

    >>> import torch
    >>> x = torch.rand(500, 2, generator=torch.Generator().manual_seed(0))
    >>> metric = IdCor(permutations=19)
    >>> metric.update(x, x.sin())
    >>> result = metric.compute()
    >>> round(result["correlation"].item()), round(result["p_value"].item(), 2)
    (1, 0.05)
    """

    def __init__(
        self,
        *,
        level: str = "token",
        permutations: int = 100,
        standardize: bool = True,
        backend: str = "auto",
        max_samples: int | None = 10_000,
        seed: int = 0,
        interval: bool = False,
        corrected: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(level, max_samples, seed, **kwargs)
        self._options = IdCorOptions(permutations, standardize, seed, backend, interval, corrected)
        estimates = ("correlation", *DIMENSIONS, *(["corrected_correlation"] if corrected else []))
        test = ("p_value", "null_mean") if permutations else ()
        ends = with_ends(*estimates) if interval else ()
        self._fields = tuple(name for name in IdCorResult._fields if name in (*estimates, *test, *ends))

    def _of_rows(self, table: Table, ranks: Ranks) -> dict[str, Tensor]:
        if "id" not in table:  # a single batch
            options = replace(self._options, permutations=0, interval=False, corrected=False)
            return idcor_of(table["x"], table["y"], None, options).given()
        proteins = hash_labels(table["id"])
        return idcor_of(table["x"], table["y"], table.get("group"), self._options, ranks, proteins).given()

    def _bytes(self, lengths: list[int], width: int) -> tuple[dict[str, int], int]:
        kept, _ = super()._bytes(lengths, width)
        count = sum(lengths) if self.level == "token" else len(lengths)
        return kept, count * (64 * width + 2 * count * bool(self._options.permutations))

    def _keys(self, batch: Batch | None) -> list[str]:
        return list(self._fields) if batch is None else ["correlation", *DIMENSIONS]
