"""What training changed in a layer."""

from typing import Any

from torch import Tensor

from .._core.intervals import with_ends
from .._core.precision import full_precision
from .._core.ranks import Ranks
from .._core.sampling import Label, Table, hash_labels
from .._core.tiles import within_memory
from .._points.cloud import Cloud
from .._points.drift import FIELDS, drift_of
from .._points.neighborhoods import NeighborOptions
from .._points.procrustes import pointwise_drift_of
from .point_base import PairedRowsMetric


def _clouds(table: Table, ranks: Ranks) -> tuple[Cloud, Cloud]:
    return Cloud(table["x"], "the tuned layer", ranks), Cloud(table["y"], "the base layer", ranks)


class Drift(PairedRowsMetric):
    """A tuned layer ``x`` against its base ``y`` on the same rows, as a dict. It is used as :class:`IdCor` is.

    ``cka`` and ``overlap`` (of the ``k`` nearest) are 1 if nothing changed. ``rank`` and ``base_rank`` are the
    effective ranks, and ``rank_ratio = rank / base_rank`` is far below 1 in a layer that collapsed. There are no
    gradients; :class:`CKA` and :class:`ProcrustesDistance` have them.

    Args:
        interval: add the ends of each 95% interval over sequences, or over ``groups``, as in ``cka_low``.

    >>> import torch
    >>> base = torch.randn(500, 16, generator=torch.Generator().manual_seed(0))
    >>> tuned = base * (torch.arange(16) < 4)  # 4 of the 16 directions are left
    >>> Drift()(tuned, base)["rank_ratio"].round(decimals=2)
    tensor(0.2500)
    """

    is_differentiable = False

    def __init__(
        self,
        k: int = 30,
        *,
        level: str = "token",
        backend: str = "auto",
        max_samples: int | None = 10_000,
        seed: int = 0,
        interval: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(level, max_samples, seed, **kwargs)
        self._options, self._reach, self.interval = NeighborOptions(k, None, backend), k, interval
        self._fields = with_ends(*FIELDS) if interval else FIELDS

    @full_precision()
    def by_sequence(self) -> dict[Label, float]:
        """How far each sequence moved, the farthest first, by its id or else by its order of arrival.

        That is the root mean square of :func:`~torchshape.functional.pointwise_drift` over its rows in the sample.
        """
        ranks = self._ranks()

        def by_row() -> tuple[list[Label], list[float]]:
            table = self._whole(ranks)
            return table["id"], pointwise_drift_of(*_clouds(table, ranks)).square().tolist()

        squares: dict[Label, list[float]] = {}
        for name, square in zip(*within_memory(by_row, ranks, self._working_device), strict=True):
            squares.setdefault(name, []).append(square)
        moved = {name: (sum(some) / len(some)) ** 0.5 for name, some in squares.items()}
        return dict(sorted(moved.items(), key=lambda item: -item[1]))

    def _of_rows(self, table: Table, ranks: Ranks) -> dict[str, Tensor]:
        groups = None
        if self.interval and "id" in table:  # a single batch has no ids there, and gets no interval
            groups = table["group"] if "group" in table else hash_labels(table["id"])
        return drift_of(*_clouds(table, ranks), self._options, groups)
