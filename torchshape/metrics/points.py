"""Metrics of point sets: tokens, or whole sequences as their means."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from .._core.errors import check_choice
from .._core.intervals import Interval, with_ends
from .._core.ranks import Ranks
from .._core.sampling import hash_labels
from .._points.neighbors import BACKENDS
from ..functional.correlation import IdCorOptions, IdCorResult, idcor_of
from ..functional.correlation_intervals import DIMENSIONS
from ..functional.intrinsic_dimension import twonn_interval, twonn_of
from .batch import Batch
from .plots import plot_rows
from .point_base import PairMetric, PointMetric


class TwoNN(PointMetric):
    """The intrinsic dimension by :func:`~torchshape.functional.twonn`, a scalar.

    ``update(points, mask=None, *, ids=None)`` takes ``(N, D)``, ``(B, L, D)`` or a list of ``(L_i, D)``.

    Args:
        level: ``"token"`` takes every real token as a point, ``"sequence"`` the mean of each sequence.
        max_samples: keep a uniform sample of at most this many points, drawn by ``seed``. None keeps all.
        interval: give a dict of ``value``, and the ends ``low`` and ``high`` of its 95% interval over sequences.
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
        super().__init__(level, max_samples, seed, **kwargs)
        check_choice("backend", backend, BACKENDS)
        self.backend, self.interval = backend, interval
        self._fields = Interval._fields if interval else ()

    def _of_batch(self, batch: Batch) -> Any:
        return self._named(twonn_of(self._columns(batch)["x"], self.backend))

    def _of_state(self, ranks: Ranks) -> Any:
        table = self._whole(ranks)
        if self.interval:
            return twonn_interval(table["x"], hash_labels(table["id"]), self.backend, ranks)._asdict()
        return twonn_of(table["x"], self.backend, ranks)


class Collect(PointMetric):
    """The rows themselves, ``(N, D)``, ordered by sequence id and position, sampled as :class:`TwoNN` samples."""

    def __init__(self, *, level: str = "token", max_samples: int | None = 20_000, seed: int = 0, **kwargs: Any) -> None:
        super().__init__(level, max_samples, seed, **kwargs)

    def sequence_ids(self) -> list[int | str]:
        """The id of the sequence that each row of ``compute()`` came from."""
        return self._whole(self._ranks())["id"]

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        return plot_rows(self.compute() if val is None else val, ax, joined=False)

    def _of_batch(self, batch: Batch) -> Tensor:
        return self._columns(batch)["x"]

    def _of_state(self, ranks: Ranks) -> Tensor:
        return self._whole(ranks)["x"]

    def _levels(self) -> None:
        return None


class IdCor(PairMetric):
    """The fields of :func:`~torchshape.functional.idcor`, as a dict.

    ``update(x, y, mask=None, *, groups=None, ids=None)`` pairs the rows before any sampling. ``groups`` labels
    each sequence or each residue. Calling the metric runs no shuffles, and gives ``correlation`` and the three
    dimensions only. With ``level="sequence"``, either side may already be one row for each sequence. Intervals
    keep ``groups`` whole, or else sequences.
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

    def _of_batch(self, batch: Batch) -> dict[str, Tensor]:
        columns = self._columns(batch)
        options = replace(self._options, permutations=0, interval=False, corrected=False)
        return idcor_of(columns["x"], columns["y"], None, options).given()

    def _of_state(self, ranks: Ranks) -> dict[str, Tensor]:
        table = self._whole(ranks)
        return idcor_of(
            table["x"], table["y"], table.get("group"), self._options, ranks, hash_labels(table["id"])
        ).given()

    def _keys(self, batch: Batch | None) -> list[str]:
        return list(self._fields) if batch is None else ["correlation", *DIMENSIONS]
