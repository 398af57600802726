"""Metrics of intrinsic dimension that reach past the two nearest neighbours."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from .._core.errors import check_choice, check_count
from .._core.ranks import Ranks
from .._core.sampling import Table
from .._points.cloud import Cloud
from .._points.neighbors import BACKENDS
from .._points.scales import FACTORS, GRIDE_K, ScalesResult, as_scales, decimation_of, gride_of, mle_of
from .plots import plot_series
from .point_base import RowsMetric


class DimensionMetric(RowsMetric):
    def __init__(self, level: str, backend: str, max_samples: int | None, seed: int, /, **kwargs: Any) -> None:
        super().__init__(level, max_samples, seed, **kwargs)
        check_choice("backend", backend, BACKENDS)
        self.backend = backend


class MLEDimension(DimensionMetric):
    """The harmonic mean over the points of ``(k - 1) / Σ log(r_k / r_j)``, a scalar.

    See :func:`~torchshape.functional.mle_dimension`. Arguments are those of :class:`TwoNN`.

    Args:
        reduction: ``"none"`` gives each point's dimension, in the order of the rows of a :class:`Collect` that has
            the same ``level``, ``max_samples`` and ``seed``.

    >>> import torch
    >>> plane = torch.rand(1000, 2, generator=torch.Generator().manual_seed(0))
    >>> MLEDimension()(plane).round()
    tensor(2.)
    """

    def __init__(
        self,
        k: int = 20,
        *,
        reduction: str = "mean",
        level: str = "token",
        backend: str = "auto",
        max_samples: int | None = 20_000,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(level, backend, max_samples, seed, **kwargs)
        check_count("k", k, least=2)
        check_choice("reduction", reduction, ("mean", "none"))
        self.k, self.reduction, self._reach = k, reduction, k

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        if self.reduction == "mean":
            return super().plot(val, ax)
        return plot_series(self.compute() if val is None else val, None, ax, "point", "dimension")

    def _of_rows(self, table: Table, ranks: Ranks) -> Tensor:
        result = mle_of(Cloud(table["x"], ranks=ranks), self.k, self.backend)
        return result.dimension if self.reduction == "mean" else result.pointwise

    def _levels(self) -> tuple[int, ...] | None:
        return () if self.reduction == "mean" else None


class _ScalesMetric(DimensionMetric):
    _fields = ScalesResult._fields

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        val = self.compute() if val is None else val
        for result in val if isinstance(val, list) else [val]:
            figure, ax = plot_series(result["dimension"], result["scale"].tolist(), ax, "scale", "dimension")
        ax.set_xscale("log")
        return figure, ax


class Gride(_ScalesMetric):
    """For each ``k``, the likeliest ``dimension`` given the ratios ``μ = r_k / r_{k/2}``, and its ``scale``, as a dict.

    See :func:`~torchshape.functional.gride`. Arguments are those of :class:`TwoNN`.

    >>> import torch
    >>> plane = torch.rand(1000, 2, generator=torch.Generator().manual_seed(0))
    >>> Gride(k=[2, 8])(plane)["dimension"].round()
    tensor([2., 2.])
    """

    def __init__(
        self,
        k: int | Iterable[int] = GRIDE_K,
        *,
        level: str = "token",
        backend: str = "auto",
        max_samples: int | None = 20_000,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(level, backend, max_samples, seed, **kwargs)
        self.k = as_scales(k, "k", even=True)
        self._reach = max(self.k)

    def _of_rows(self, table: Table, ranks: Ranks) -> dict[str, Tensor]:
        return gride_of(Cloud(table["x"], ranks=ranks), self.k, self.backend)._asdict()

    def _levels(self) -> tuple[int, ...]:
        return self.k


class TwoNNDecimation(_ScalesMetric):
    """For each factor, the ``dimension`` ``mean(twonn(subset))`` of that many subsets, and its ``scale``, as a dict.

    See :func:`~torchshape.functional.twonn_decimation`. A table's ``k`` is the factor.

    Arguments are those of :class:`TwoNN`.

    >>> import torch
    >>> plane = torch.rand(1000, 2, generator=torch.Generator().manual_seed(0))
    >>> TwoNNDecimation(factors=[1, 4])(plane)["dimension"].round()
    tensor([2., 2.])
    """

    _reach = 2

    def __init__(
        self,
        factors: int | Iterable[int] = FACTORS,
        *,
        level: str = "token",
        backend: str = "auto",
        max_samples: int | None = 20_000,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(level, backend, max_samples, seed, **kwargs)
        self.factors = as_scales(factors, "factors")

    def _of_rows(self, table: Table, ranks: Ranks) -> dict[str, Tensor]:
        return decimation_of(Cloud(table["x"], ranks=ranks), self.factors, self.seed, self.backend)._asdict()

    def _levels(self) -> tuple[int, ...]:
        return self.factors
