"""Metrics of a set of curves' shapes."""

from abc import abstractmethod
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from .._core.blocks import widen
from .._core.devices import upload
from .._core.errors import UndefinedValueError, check_count
from .._core.inputs import Sequences
from .._core.intervals import Interval, with_ends
from .._core.ragged import as_ragged
from .._core.ranks import Ranks
from .._core.sampling import Label, Sample, Table, in_id_order
from .._core.sharing import shared_each
from .._core.waits import sent
from .._shapes.curves import check_lengths, curve_steps, packed, unpacked
from .._shapes.flattened_pca import flattened_dimension
from .._shapes.intervals import radius_interval
from .._shapes.karcher import mean_of
from .._shapes.shape_set import Curves, ShapeSet
from .._shapes.tangent_pca import ShapeOptions, length_share, spread_of, tangent_pca
from .base import StoredMetric, check_sample
from .batch import Batch
from .plots import plot_rows


class _CurveMetric(StoredMetric):
    """A metric of a sample of curves, each kept in the form that ``_compact`` gives it."""

    def __init__(self, max_samples: int | None, seed: int, /, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_sample(max_samples, seed)
        self.max_samples, self.seed = max_samples, seed
        self.reset()

    def update(self, curves: Sequences, mask: Tensor | None = None, *, ids: Any = None) -> None:
        """Gather ``(B, L, D)`` or a list of ``(L_i, D)``. ``ids`` name the sequences."""
        self._update(curves, mask, ids=ids)

    @abstractmethod
    def _value(self, curves: Curves, batch: Batch | None) -> Any:
        """Of the curves of ``batch``, or else of the state."""

    @abstractmethod
    def _compact(self, curves: list[Tensor], names: list[Label]) -> list[Tensor]: ...

    @abstractmethod
    def _form(self) -> str:
        """Metrics whose curves have one form share them."""

    def _batch(self, curves: Sequences, mask: Tensor | None = None, *, ids: Any = None) -> Batch:
        return self._make_batch([as_ragged(curves, mask, "curves", curves=True)], ids)

    def _new_store(self) -> Sample:
        return Sample(self.max_samples, self.seed)

    def _settings(self) -> dict[str, Any]:
        return {"kind": "curves", "convention": self._form(), "max_samples": self.max_samples, "seed": self.seed}

    def _bytes(self, lengths: list[int], width: int) -> tuple[dict[str, int], int]:
        kept = sum(length * (min(length, width) if self._form() == "riemannian" else width) for length in lengths)
        working = 12 * width * sum(lengths) + len(lengths) * (150_000 + 40 * len(lengths)) + 32_000_000
        return {f"{self._form()} curves, seed {self.seed}": 4 * kept}, working

    def _chunk(self, batch: Batch) -> Table:
        (index, chunk), rows = self._admit(batch), batch.inputs[0]
        curves, names = [rows.sequences[i] for i in index.tolist()], chunk["id"]
        home = self._home(batch.device)

        def compact(some: list[int]) -> list[Tensor]:
            found = self._compact([curves[i] for i in some], [names[i] for i in some])
            return [sent(packed(x), home) for x in found]

        kept = shared_each((self._form(), home), [[curve] for curve in curves], compact)
        return chunk | {"steps": kept, "width": torch.full_like(index, rows.rows.shape[1])}

    def _export(self) -> Table:
        table = super()._export()
        return table and table | {"steps": [unpacked(steps) for steps in table["steps"]]}

    def _of_batch(self, batch: Batch) -> Any:
        rows = batch.inputs[0]
        return self._value(Curves.local(self._compact(rows.sequences, batch.ids), rows.rows.shape[1]), batch)

    def _of_state(self, ranks: Ranks) -> Any:
        table = self._store.my_part(ranks)
        steps = in_id_order(table)["steps"] if table else []
        found = ranks.gather((int(table["width"].max()), {step.dtype for step in steps}) if table else (0, set()))
        width = max(width for width, _ in found)
        if not width:
            raise UndefinedValueError(f"there are no curves: {type(self).__name__} has gathered nothing")
        dtype = reduce(torch.promote_types, (dtype for _, dtypes in found for dtype in dtypes))
        device = self._working_device
        steps = [upload(unpacked(step), device).to(dtype) for step in steps]
        return self._value(Curves(steps, width, dtype, device, ranks), None)


class FlattenedDimension(_CurveMetric):
    """``(Σλ)² / Σλ²`` of a plain PCA of the curves' 1,000 spline samples, with position, size and rotation left in.

    >>> import torch
    >>> curve = torch.randn(10, 3)
    >>> round(FlattenedDimension()([curve, 2 * curve, 3 * curve]).item(), 2)  # they differ in size alone
    1.0
    """

    def __init__(self, *, max_samples: int | None = 2_000, seed: int = 0, **kwargs: Any) -> None:
        super().__init__(max_samples, seed, **kwargs)

    def _form(self) -> str:
        return "flattened"

    def _compact(self, curves: list[Tensor], names: list[Label]) -> list[Tensor]:
        check_lengths(curves, names)
        return [curve.clone() for curve in curves]

    def _value(self, curves: Curves, batch: Batch | None) -> Tensor:
        like = torch.zeros(curves.width, dtype=curves.dtype, device=curves.device)
        return flattened_dimension([widen(rows, curves.width) for rows in curves.steps], like, ranks=curves.ranks)


class _ShapeMetric(_CurveMetric):
    def __init__(
        self,
        *,
        convention: str = "riemannian",
        tol: float | None = None,
        max_steps: int | None = None,
        resolution: int = 1000,
        order: int = 2,
        max_samples: int | None = 2_000,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(max_samples, seed, **kwargs)
        self._options = ShapeOptions(convention, tol, max_steps, resolution, order)

    def _form(self) -> str:
        return self._options.convention

    def _compact(self, curves: list[Tensor], names: list[Label]) -> list[Tensor]:
        return self._options.compact(curve_steps(curves, names))


class KarcherMean(_ShapeMetric):
    """``argmin over m of Σ arc(m, q_i)²``: the mean of :func:`~torchshape.functional.karcher_mean`, an SRV.

    Arguments are as for :class:`ShapeSpace`, without ``interval`` and ``corrected``.

    >>> import torch
    >>> line, corner = torch.tensor([[0.0, 0], [1, 0], [2, 0]]), torch.tensor([[0.0, 0], [1, 0], [1, 1]])
    >>> KarcherMean(resolution=101)([line, corner]).shape
    torch.Size([100, 2])
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if self._options.convention != "riemannian":
            raise ValueError('the Karcher mean belongs to the "riemannian" convention')

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        mean = self.compute() if val is None else val
        return plot_rows((mean * mean.norm(dim=1, keepdim=True)).cumsum(0), ax, joined=True)

    def _value(self, curves: Curves, batch: Batch | None) -> Tensor:
        options = self._options
        return mean_of(ShapeSet(curves, options.resolution, options.order), options.tol, options.max_steps).mean

    def _levels(self) -> None:
        return None


class FrechetRadius(_ShapeMetric):
    """``mean(distance(q_i, mean shape))``: how far the curves' shapes lie from their mean, a scalar.

    See :func:`~torchshape.functional.shape_space`. Other arguments are as for :class:`ShapeSpace`.

    Args:
        interval: give a dict of ``value``, and the ends ``low`` and ``high`` of its 95% interval.

    >>> import torch
    >>> line, corner = torch.tensor([[0.0, 0], [1, 0], [2, 0]]), torch.tensor([[0.0, 0], [1, 0], [1, 1]])
    >>> round(FrechetRadius(order=1, resolution=101)([line, corner]).item(), 2)
    0.39
    """

    def __init__(self, *, interval: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.interval, self._fields = interval, Interval._fields if interval else ()

    def _value(self, curves: Curves, batch: Batch | None) -> Any:
        distances, _, _, is_aligned = spread_of(curves, self._options, pca=False)
        if self.interval and batch is None:
            return radius_interval(distances, is_aligned)._asdict()
        return self._named(distances.mean())


class EffectiveDimension(_ShapeMetric):
    """``(Σλ)² / Σλ²`` of the PCA at the mean shape: in how many ways the curves' shapes differ, a scalar.

    See :func:`~torchshape.functional.shape_space`. Other arguments are as for :class:`ShapeSpace`.

    Args:
        interval: give a dict of ``value``, and the ends ``low`` and ``high`` of its 95% interval.
        corrected: give the estimate that the number of curves does not cap. :class:`ShapeSpace` gives both.

    >>> import torch
    >>> line = torch.tensor([[0.0, 0], [1, 0], [2, 0]])
    >>> left, right = torch.tensor([[0.0, 0], [1, 0], [1, 1]]), torch.tensor([[0.0, 0], [1, 0], [1, -1]])
    >>> round(EffectiveDimension(order=1, resolution=101)([left, line, right]).item(), 2)  # only the bend differs
    1.0
    """

    def __init__(self, *, interval: bool = False, corrected: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.interval, self.corrected, self._fields = interval, corrected, Interval._fields if interval else ()

    def _value(self, curves: Curves, batch: Batch | None) -> Any:
        interval = self.interval and batch is None
        spread = spread_of(curves, self._options, pca=True)
        try:
            result = tangent_pca(spread, interval=interval, corrected=self.corrected)
        except UndefinedValueError as error:
            raise UndefinedValueError(str(error)) from None
        name = "corrected_dimension" if self.corrected else "effective_dimension"
        found = Interval(*(getattr(result, field) for field in with_ends(name)))
        return found._asdict() if interval else self._named(found.value)


class ShapeSpace(_ShapeMetric):
    """A dict of ``frechet_radius``, ``mean(distance(q_i, mean shape))``, and ``effective_dimension``, ``(Σλ)² / Σλ²``.

    Both come from one mean. Keywords are those of :func:`~torchshape.functional.shape_space`.

    Args:
        interval: add ``<field>_low`` and ``<field>_high``, a 95% interval, to the result of ``compute``.
        corrected: add ``corrected_dimension``, the estimate that the number of curves does not cap.
        components: add ``component_1`` and so on, each curve's score on that many principal components, in the order
            of :meth:`sequence_ids`; and ``length_share``, the share of the variance that the curves' lengths explain.
        max_samples: keep a uniform sample of at most this many curves, drawn by ``seed``. None keeps all. A
            curve takes ``L * min(L, D)`` numbers, or ``L * D`` in the ``"geomstats"`` convention.

    >>> import torch
    >>> line = torch.tensor([[0.0, 0], [1, 0], [2, 0]])
    >>> left, right = torch.tensor([[0.0, 0], [1, 0], [1, 1]]), torch.tensor([[0.0, 0], [1, 0], [1, -1]])
    >>> metric = ShapeSpace(order=1, resolution=101)
    >>> metric.update([left, line])
    >>> metric.update([right])
    >>> {name: round(value.item(), 2) for name, value in metric.compute().items()}
    {'frechet_radius': 0.51, 'effective_dimension': 1.0}
    """

    components = 0

    def __init__(self, *, interval: bool = False, corrected: bool = False, components: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_count("components", components, least=0, most=1000)
        self.interval, self.corrected, self.components = interval, corrected, components
        names = ("frechet_radius", "effective_dimension", *(["corrected_dimension"] if corrected else []))
        self._fields = with_ends(*names) if interval else names
        if components:
            self._fields += ("length_share", *(f"component_{i + 1}" for i in range(components)))

    def _value(self, curves: Curves, batch: Batch | None) -> dict[str, Tensor]:
        interval = self.interval and batch is None
        try:
            spread = spread_of(curves, self._options, pca=True)
            result = tangent_pca(spread, interval=interval, corrected=self.corrected)
        except UndefinedValueError as error:
            raise UndefinedValueError(str(error), self._missing(batch) | (error.partial or {})) from None
        fields = result._asdict() | (self._components(result.scores, curves, batch) if self.components else {})
        return {name: fields[name] for name in self._keys(batch)}

    def _components(self, scores: Tensor, curves: Curves, batch: Batch | None) -> dict[str, Tensor]:
        lengths = [n + 1 for some in curves.ranks.gather(list(map(len, curves.steps))) for n in some]
        first = widen(scores[:, : self.components], self.components)
        if batch is None:  # the curves come rank by rank
            ids = self._ids_by_rank(curves.ranks)
            first = first[sorted(range(len(ids)), key=lambda i: (isinstance(ids[i], str), ids[i]))]
        columns = {f"component_{i + 1}": column for i, column in enumerate(first.unbind(1))}
        return {"length_share": length_share(scores, lengths)} | columns
