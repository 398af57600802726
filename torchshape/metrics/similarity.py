"""Metrics of how alike two representations of the same rows are."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Literal

from torch import Tensor

from .._core.inputs import Sequences
from .._core.moments import given_dtype
from .._core.precise_products import splits_products
from .._core.ragged import as_ragged
from .._core.ranks import Ranks
from .._core.sampling import Table
from .._points.alignment import CKAOptions, cka_of, distance_correlation_of, linear_cka
from .._points.canonical import between, check_variance, mean_correlation, svcca_of, whitening
from .._points.cloud import Cloud
from .._points.neighborhoods import ImbalanceResult, NeighborOptions, imbalance_of, label_overlap_of, overlap_of
from .._points.procrustes import procrustes_angle, procrustes_distance_of
from .._points.rsa import RSAOptions, rsa_of
from .base import warn_of_uncapped_state
from .batch import Batch, Labels
from .point_base import PairedRowsMetric, RowsMetric
from .streamed import StreamedMetric


class CloudPairMetric(PairedRowsMetric):
    @abstractmethod
    def _of_clouds(self, x: Cloud, y: Cloud, among: Sequence[Cloud]) -> Any:
        """``among`` holds these two and all that they will be compared with, for work that is cheaper in bulk."""

    def _of_rows(self, table: Table, ranks: Ranks) -> Any:
        x, y = (Cloud(table[side], side, ranks) for side in "xy")
        return self._of_clouds(x, y, (x, y))


class CKA(StreamedMetric, CloudPairMetric):
    """``HSIC(K, L) / √(HSIC(K, K) HSIC(L, L))``, the :func:`~torchshape.functional.cka` of two inputs, a scalar.

    ``update`` and ``level`` are those of :class:`IdCor`.

    Args:
        max_samples: keep a sample of this many pairs. With ``"auto"`` the RBF kernel keeps 10,000. The linear kernel
            then covers all rows seen, as it does with None, from ``D_x² + D_x D_y + D_y²`` sums in float64.

    >>> import torch
    >>> metric = CKA()
    >>> for x in torch.randn(4, 100, 5):
    ...     metric.update(x, 3 * x.flip(1) + 7)
    >>> round(metric.compute().item(), 3)
    1.0
    """

    def __init__(
        self,
        debiased: bool = True,
        *,
        kernel: str = "linear",
        bandwidth: float = 1.0,
        level: str = "token",
        max_samples: int | Literal["auto"] | None = "auto",
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        self._options = CKAOptions(debiased, kernel, bandwidth)
        if max_samples == "auto":
            max_samples = None if kernel == "linear" else 10_000
        self._streams, self._least = kernel == "linear" and max_samples is None, self._options.least
        super().__init__(level, max_samples, seed, **kwargs)

    def _adopt(self, settings: dict[str, Any]) -> None:
        # The first release kept sums whatever the cap.
        sums = {"kind": "moments of pairs", "level": self.level}
        if self._options.kernel == "linear" and not self._streams and settings == sums:
            warn_of_uncapped_state(self)
            self._streams, self.max_samples = True, None
            self._clear()

    def _of_clouds(self, x: Cloud, y: Cloud, among: Sequence[Cloud]) -> Tensor:
        return cka_of(x, y, among, self._options)

    def _of_moments(self, table: Table) -> Tensor:
        are_split = any(splits_products(self.device, table[like].dtype) for like in ("like_x", "like_y"))
        return linear_cka(table["xy"], table["xx"], table["yy"], self._options.debiased, are_split)


class SVCCA(StreamedMetric, CloudPairMetric):
    """``mean(svdvals(UᵀV))``, the :func:`~torchshape.functional.svcca` of all rows seen, a scalar.

    It keeps the same sums as linear :class:`CKA`.

    >>> import torch
    >>> x = torch.randn(100, 5)
    >>> round(SVCCA()(x, 3 * x.flip(1) + 7).item(), 3)
    1.0
    """

    def __init__(self, *, variance: float = 0.99, level: str = "token", **kwargs: Any) -> None:
        super().__init__(level, None, 0, **kwargs)
        check_variance(variance)
        self.variance = variance

    def _of_clouds(self, x: Cloud, y: Cloud, among: Sequence[Cloud]) -> Tensor:
        return svcca_of(x, y, self.variance)

    def _of_moments(self, table: Table) -> Tensor:
        given, count = given_dtype(table), int(table["xy"][-1, -1])
        left, right = (whitening(table[own][:-2, :-2], self.variance, given) for own in ("xx", "yy"))
        return mean_correlation(between(left, table["xy"][:-2, :-2], right, given), count, given)


class ProcrustesDistance(StreamedMetric, CloudPairMetric):
    """``arccos(Σ svdvals(XᵀY) / (‖X‖ ‖Y‖))``, the :func:`~torchshape.functional.procrustes_distance` of all rows seen.

    It keeps the same sums as linear :class:`CKA`.

    >>> import torch
    >>> x = torch.randn(100, 5)
    >>> ProcrustesDistance()(x, 3 * x.flip(1) + 7).round(decimals=4)
    tensor(0.)
    """

    _least = 3

    def __init__(self, *, level: str = "token", **kwargs: Any) -> None:
        super().__init__(level, None, 0, **kwargs)

    def _of_clouds(self, x: Cloud, y: Cloud, among: Sequence[Cloud]) -> Tensor:
        return procrustes_distance_of(x, y)

    def _of_moments(self, table: Table) -> Tensor:
        squares_x, squares_y = (table[own][:-2, :-2].trace() for own in ("xx", "yy"))
        return procrustes_angle(table["xy"][:-2, :-2], squares_x, squares_y, given_dtype(table))


class RSA(CloudPairMetric):
    """``corr(d(x_i, x_j), d(y_i, y_j))``, the :func:`~torchshape.functional.rsa` of two inputs, a scalar.

    It is used as :class:`IdCor` is.

    >>> import torch
    >>> x = torch.randn(100, 5)
    >>> RSA(dissimilarity="euclidean", method="spearman")(x, -2 * x).round(decimals=4)
    tensor(1.)
    """

    def __init__(
        self,
        *,
        dissimilarity: str = "correlation",
        method: str = "pearson",
        level: str = "token",
        max_samples: int | None = 5_000,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(level, max_samples, seed, **kwargs)
        self._options = RSAOptions(dissimilarity, method)
        self._set_differentiable(method != "spearman")

    def _of_clouds(self, x: Cloud, y: Cloud, among: Sequence[Cloud]) -> Tensor:
        return rsa_of(x, y, among, self._options)


class DistanceCorrelation(CloudPairMetric):
    """``√(<A, B> / (‖A‖ ‖B‖))``, the :func:`~torchshape.functional.distance_correlation` of two inputs, a scalar.

    It is used as :class:`IdCor` is.

    >>> import torch
    >>> x = torch.randn(100, 5)
    >>> round(DistanceCorrelation()(x, 3 * x.flip(1) + 7).item(), 3)
    1.0
    """

    def __init__(
        self,
        *,
        debiased: bool = False,
        level: str = "token",
        max_samples: int | None = 10_000,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(level, max_samples, seed, **kwargs)
        self.debiased = debiased

    def _of_clouds(self, x: Cloud, y: Cloud, among: Sequence[Cloud]) -> Tensor:
        return distance_correlation_of(x, y, among, self.debiased)


class NeighborhoodOverlap(CloudPairMetric):
    """``mean |near_x(i) ∩ near_y(i)| / k``: the share of their ``k`` nearest that two inputs have in common.

    See :func:`~torchshape.functional.neighborhood_overlap`. It is used as :class:`IdCor` is.

    Only with a ``temperature`` has it gradients.

    >>> import torch
    >>> line = torch.tensor([[0.0], [1.0], [3.0], [4.0]])
    >>> NeighborhoodOverlap(k=1)(line, -line)
    tensor(1.)
    """

    is_differentiable = False

    def __init__(
        self,
        k: int = 30,
        *,
        temperature: float | None = None,
        level: str = "token",
        backend: str = "auto",
        max_samples: int | None = 10_000,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(level, max_samples, seed, **kwargs)
        self._options, self._reach = NeighborOptions(k, temperature, backend), k
        self._set_differentiable(temperature is not None)

    def _of_clouds(self, x: Cloud, y: Cloud, among: Sequence[Cloud]) -> Tensor:
        return overlap_of(x, y, self._options)


class InformationImbalance(CloudPairMetric):
    """``2 / N`` times the mean rank in ``y`` of a point's nearest in ``x``, and the reverse, as a dict.

    See :func:`~torchshape.functional.information_imbalance`. It is used as :class:`IdCor` is.

    Only with a ``temperature`` has it gradients.

    >>> import torch
    >>> plane = torch.rand(1000, 2, generator=torch.Generator().manual_seed(0))
    >>> result = InformationImbalance()(plane, plane[:, :1])
    >>> bool(result["x_to_y"] < 0.1 < result["y_to_x"])  # the plane tells its first axis, and not the reverse
    True
    """

    is_differentiable = False
    _fields = ImbalanceResult._fields

    def __init__(
        self,
        k: int = 1,
        *,
        temperature: float | None = None,
        level: str = "token",
        backend: str = "auto",
        max_samples: int | None = 10_000,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(level, max_samples, seed, **kwargs)
        self._options, self._reach = NeighborOptions(k, temperature, backend), k
        self._set_differentiable(temperature is not None)

    def _of_clouds(self, x: Cloud, y: Cloud, among: Sequence[Cloud]) -> dict[str, Tensor]:
        return imbalance_of(x, y, among, self._options)._asdict()


class LabelOverlap(RowsMetric):
    """``mean (neighbours with the point's own label) / k``: whether classes cluster, a scalar.

    This is :func:`~torchshape.functional.neighborhood_overlap` against labels.

    The other arguments are those of :class:`TwoNN`. Only with a ``temperature`` has it gradients.

    >>> import torch
    >>> line = torch.tensor([[0.0], [1.0], [3.0], [4.0]])
    >>> LabelOverlap(k=1)(line, labels=["a", "a", "b", "b"])
    tensor(1.)
    """

    is_differentiable = False

    def __init__(
        self,
        k: int = 30,
        *,
        balanced: bool = True,
        temperature: float | None = None,
        level: str = "token",
        backend: str = "auto",
        max_samples: int | None = 20_000,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(level, max_samples, seed, **kwargs)
        self._options, self._reach, self.balanced = NeighborOptions(k, temperature, backend), k, balanced
        self._set_differentiable(temperature is not None)

    def update(  # type: ignore[override]
        self, points: Sequences, mask: Tensor | None = None, *, labels: Any, ids: Any = None
    ) -> None:
        """``labels`` are integers or strings, one for each sequence or for each residue."""
        self._update(points, mask, labels=labels, ids=ids)

    def _batch(  # type: ignore[override]
        self, points: Sequences, mask: Tensor | None = None, *, labels: Any, ids: Any = None
    ) -> Batch:
        rows = as_ragged(points, mask, "points")
        read = Labels.read(labels, "labels", rows, mask)
        if read.by_row and self.level == "sequence":
            raise ValueError('with level="sequence", labels must have one entry for each sequence')
        return self._make_batch([rows], ids, read)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"kind": "labelled points"}

    def _of_rows(self, table: Table, ranks: Ranks) -> Tensor:
        return label_overlap_of(Cloud(table["x"], ranks=ranks), table["group"], self._options, self.balanced)
