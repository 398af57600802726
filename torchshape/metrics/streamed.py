"""Metrics that cover every row in constant memory, from sums of products of features."""

from abc import abstractmethod
from typing import Any

from torch import Tensor

from .._core.moments import Moments, about_means, given_dtype
from .._core.ranks import Ranks
from .._core.sampling import Table
from .._points.cloud import check_points, check_varies
from .._points.spectrum import effective_rank_of, participation_ratio_of, warn_of_dominant_sums
from ..functional import effective_rank, participation_ratio
from .batch import Batch
from .point_base import RowsMetric


class StreamedMetric(RowsMetric):
    """Keeps :class:`Moments`, or a sample where a subclass has turned ``_streams`` off."""

    _streams = True
    _least = 2

    @abstractmethod
    def _of_moments(self, table: Table) -> Tensor: ...

    def _new_store(self) -> Any:
        return Moments() if self._streams else super()._new_store()

    def _settings(self) -> dict[str, Any]:
        streamed = {"kind": "moments of pairs" if self._arity == 2 else "moments", "level": self.level}
        return streamed if self._streams else super()._settings()

    def _bytes(self, lengths: list[int], width: int) -> tuple[dict[str, int], int]:
        size = 8 * width**2 * (2 * self._arity - 1)
        return ({f"sums {id(self)}": size}, 4 * size) if self._streams else super()._bytes(lengths, width)

    def _chunk(self, batch: Batch) -> Table:
        if not self._streams:
            return super()._chunk(batch)
        columns = self._columns(batch)
        return self._store.chunk({side: columns[side] for side in "xy"[: self._arity]}) if len(columns["x"]) else {}

    def _of_state(self, ranks: Ranks) -> Any:
        if not self._streams:
            return super()._of_state(ranks)
        table, sides = about_means(self._whole(ranks)), "xy"[: self._arity]
        names = {side: side if self._arity == 2 else "the input" for side in sides}
        for side, name in names.items():
            total, count = table[2 * side][-2:, -1]
            check_points(int(count), self._least, type(self).__name__, name)
            if not table[2 * side].isfinite().all():
                raise ValueError(f"the fourth powers of {name} overflow float64: scale it down")
            check_varies(total / count, table[side], table[f"like_{side}"], name)
        value = self._of_moments(table)
        for side, name in names.items():
            warn_of_dominant_sums(table[2 * side], name)
        return value.to(given_dtype(table))


class EffectiveRank(StreamedMetric):
    """``exp(-Σ p log p)``, the :func:`~torchshape.functional.effective_rank` of all rows seen, from ``D²`` sums.

    The sums are in float64 and about the first batch's mean, so data far from the origin keeps its digits.
    ``update`` and ``level`` are those of :class:`TwoNN`.

    >>> import torch
    >>> round(EffectiveRank()(torch.eye(4)).item(), 3)  # four corners span three directions
    3.0
    """

    def __init__(self, *, level: str = "token", **kwargs: Any) -> None:
        super().__init__(level, None, 0, **kwargs)

    def _of_rows(self, table: Table, ranks: Ranks) -> Tensor:
        return effective_rank(table["x"])

    def _of_moments(self, table: Table) -> Tensor:
        return effective_rank_of(table["xx"][:-2, :-2], given_dtype(table))


class ParticipationRatio(StreamedMetric):
    """``(Σλ)² / Σλ²``, the :func:`~torchshape.functional.participation_ratio` of all rows seen.

    It is used as :class:`EffectiveRank` is.

    >>> import torch
    >>> round(ParticipationRatio()(torch.eye(4)).item(), 3)  # four corners span three directions
    3.0
    """

    def __init__(self, *, level: str = "token", **kwargs: Any) -> None:
        super().__init__(level, None, 0, **kwargs)

    def _of_rows(self, table: Table, ranks: Ranks) -> Tensor:
        return participation_ratio(table["x"])

    def _of_moments(self, table: Table) -> Tensor:
        return participation_ratio_of(table["xx"][:-2, :-2])
