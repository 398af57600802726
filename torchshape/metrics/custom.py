"""Base classes for an estimator of your own."""

from abc import abstractmethod
from typing import Any

from torch import Tensor

from .._core.ranks import Ranks
from .._core.sampling import Table
from .point_base import PairedRowsMetric, RowsMetric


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
    """The same for paired points. A subclass is used as :class:`CKA` is: with :class:`Bind`, or layer against layer."""

    def __init__(self, *, level: str = "token", max_samples: int | None = 10_000, seed: int = 0, **kwargs: Any) -> None:
        super().__init__(level, max_samples, seed, **kwargs)

    @abstractmethod
    def measure(self, x: Tensor, y: Tensor) -> Tensor | dict[str, Tensor]:
        """The value of paired rows ``(N, D_x)`` and ``(N, D_y)``."""

    def _of_rows(self, table: Table, ranks: Ranks) -> Any:
        return self.measure(table["x"], table["y"])
