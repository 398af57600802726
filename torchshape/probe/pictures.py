"""Pictures of several probes, and of layers against layers, for a notebook."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from .._core.errors import import_extra
from .._core.heat_map import heat_map
from ..metrics.base import GeometryMetric
from ..metrics.layer_matrix import Layers, layer_similarity
from ..metrics.points import Collect
from ..metrics.similarity import CKA
from .plots import plot_results
from .probe import Probe


def plot_probes(probes: Mapping[str, Probe]) -> tuple[Any, dict[str, Any]]:
    """:meth:`Probe.plot` for several probes by name. Metrics of the same name share a panel.

    Write ``plot_probes({"base": probe, "tuned": other_probe})``. Returns the figure, and its axes by name.
    """
    if not isinstance(probes, Mapping) or not all(isinstance(probe, Probe) for probe in probes.values()):
        raise TypeError('probes must be a dict by name, such as {"base": probe, "tuned": other_probe}')
    return plot_results({str(name): probe._results() for name, probe in probes.items()})


def _by_name(layers: Layers | Probe) -> dict[Any, Any]:
    if not isinstance(layers, Probe):
        return dict(layers.items() if isinstance(layers, Mapping) else enumerate(layers))
    slots = [slot for slot in layers._slots if isinstance(slot.module, Collect)]
    if len({slot.name for slot in slots}) != 1:
        raise ValueError(
            "to be drawn, the probe must keep its embeddings, in exactly one Collect, as in Probe(model, "
            '{"rows": Collect()})'
        )
    return {slot.layer: slot.module.compute() for slot in slots}


def plot_similarity(
    layers: Layers | Probe,
    other: Layers | Probe | None = None,
    *,
    metric: GeometryMetric | None = None,
    mask: Tensor | None = None,
    ax: Any = None,
) -> tuple[Any, Any]:
    """A heat map of :func:`layer_similarity`, with ``layers`` upwards and ``other`` across. Returns figure and axes.

    Args:
        layers, other: probes that have a :class:`Collect`, or layers such as ``hidden_states``, with their ``mask``.
        metric: of two inputs; by default ``CKA()``. Of several fields, the first is drawn.
    """
    metric, rows = CKA() if metric is None else metric, _by_name(layers)
    columns = None if other is None else _by_name(other)
    matrices = layer_similarity(rows, columns, metrics={type(metric).__name__: metric}, mask=mask)
    name, matrix = next(iter(matrices.items()))
    if ax is None:
        _, ax = import_extra("matplotlib.pyplot", "proteins").subplots(figsize=(5, 4), layout="constrained")
    known = matrix[matrix.isfinite()].tolist()
    row_names, column_names = ([str(key) for key in side] for side in (rows, columns or rows))
    heat_map(ax, matrix.tolist(), row_names, column_names, low=min([0, *known]), high=max([1, *known]), reverse=False)
    ax.set(title=name, xlabel="layer" if other is None else "layer of the other", ylabel="layer")
    return ax.figure, ax
