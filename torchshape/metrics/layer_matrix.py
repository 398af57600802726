"""Layer against layer: a metric of two inputs for every pair of layers, with each layer's own work done once."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import combinations_with_replacement, product
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torchmetrics import Metric

from .._core.devices import moved_to
from .._core.errors import UndefinedValueError, import_extra, warn, warn_unused
from .._core.inputs import Sequences
from .._core.precision import full_precision
from .._core.ragged import Ragged, as_ragged
from .._core.ranks import ALONE, Ranks
from .._core.sampling import Sample
from .._core.sharing import shared, shared_work
from .._core.tiles import within_memory
from .._points.cloud import Cloud
from .._shapes.curves import curve_steps, reduce_width
from .base import GeometryMetric, empty_copy
from .cells import Cell, cells_of
from .paired_distance import PairedDistance
from .point_base import PairedRowsMetric
from .points import IdCor
from .shape_distance import ShapeDistance
from .similarity import CloudPairMetric

Layers = Mapping[Any, Sequences] | Sequence[Sequences]
Pair = tuple[int, int]

_MIRRORED = {"id_x": "id_y", "id_y": "id_x", "x_to_y": "y_to_x", "y_to_x": "x_to_y"}


def narrowed(curves: Sequence[Tensor]) -> list[Tensor]:
    """Curves of the same shapes, each no wider than it is long. If one has no shape, all stay as they are."""
    try:
        return [pad(steps.cumsum(0), (0, 0, 1, 0)) for steps in reduce_width(curve_steps(curves))]
    except UndefinedValueError:
        return list(curves)


class LayerPairs:
    """Named ``rows`` against named ``columns``, or against themselves. Use it inside :func:`shared_work`."""

    def __init__(self, rows: Mapping[str, Any], columns: Mapping[str, Any] | None = None, groups: Any = None) -> None:
        self.names, given = [*rows, *(columns or ())], [*rows.values(), *(columns or {}).values()]
        self.layers = [layer.with_float64() for layer in given]
        self.shape, self.within, self.groups = (len(rows), len(columns or rows)), columns is None, groups

    @torch.no_grad()
    @full_precision()
    def cells(
        self, metric: Any, ranks: Ranks = ALONE, progress: Callable[[list[Pair]], Iterable[Pair]] = iter
    ) -> dict[Pair, list[Cell]]:
        """By row and column, on the CPU. The ``ranks``, which all hold the same layers, split the pairs."""
        height, width = map(range, self.shape)
        # Only of our own metrics is it known what becomes of a value when the two sides change places.
        mirrors = self.within and isinstance(metric, CloudPairMetric | IdCor | PairedDistance)
        pairs = list(combinations_with_replacement(height, 2) if mirrors else product(height, width))
        value = ranks.together(partial(within_memory, partial(self._pair_function, metric)))
        offset = len(self.names) - len(width)
        missing = partial(metric._missing, None) if isinstance(metric, GeometryMetric) else lambda: torch.nan

        def of_pair(i: int, j: int) -> list[Cell]:
            cells = cells_of(partial(within_memory, partial(value, i, j)), missing)
            return [cell._replace(value=cell.value.cpu()) for cell in cells]

        mine = ranks.together(
            lambda: {(i, j): of_pair(i, offset + j) for i, j in progress(pairs[ranks.share(len(pairs))])}
        )
        found = {pair: cells for share in ranks.gather(mine) for pair, cells in share.items()}
        if not isinstance(metric, CloudPairMetric):
            found = {(i, j): [self._named(cell, i, offset + j) for cell in cells] for (i, j), cells in found.items()}
        return {(i, j): found.get((i, j)) or [*map(_mirrored, found[j, i])] for i, j in product(height, width)}

    def _named(self, cell: Cell, i: int, j: int) -> Cell:
        rename = partial(re.sub, r"\b[xy]\b", lambda side: self.names[i if side[0] == "x" else j])
        caveat = re.sub(r"^(.+); \1$", r"\1", rename(cell.caveat))  # on the diagonal, both sides say the same
        return cell._replace(reason=rename(cell.reason), caveat=caveat)

    def _pair_function(self, metric: Any) -> Callable[[int, int], Any]:
        if isinstance(metric, PairedDistance):
            read = (as_ragged(x, None, name, curves=True) for name, x in zip(self.names, self.layers, strict=True))
            prepare = narrowed if isinstance(metric, ShapeDistance) else list  # narrowing loses the shared frame
            return partial(_gathered, metric, [prepare(x.sequences) for x in read], {})
        if not isinstance(metric, PairedRowsMetric):
            return partial(_gathered, metric, [layer.sequences for layer in self.layers], {})
        for name, layer in zip(self.names, self.layers, strict=True):
            try:
                metric._check_pairing(self.layers[0], layer)
            except ValueError as error:
                raise ValueError(f"with {self.names[0]} as x and {name} as y: {error}") from None
        if not isinstance(metric, CloudPairMetric):
            return partial(_gathered, metric, self.layers, {"groups": self.groups})
        clouds = self._sampled(metric)
        return lambda i, j: metric._of_clouds(clouds[i], clouds[j], clouds)

    def _sampled(self, metric: PairedRowsMetric) -> list[Cloud]:
        """The rows that the metric itself would keep."""
        first = self.layers[0]
        units = first if metric.level == "token" else Ragged(first.means(), [1] * len(first.lengths), flat=True)
        whole = metric.max_samples is None or len(units.rows) <= metric.max_samples
        key = metric.level if whole else (metric.level, metric.max_samples, metric.seed)

        def clouds() -> list[Cloud]:
            sample, ids = Sample(metric.max_samples, metric.seed), range(len(units.lengths))
            kept = slice(None) if whole else sample.admit(ids, units.owners(), units.positions())[0].sort().values
            points = (layer.rows if metric.level == "token" else layer.means() for layer in self.layers)
            return [Cloud(rows[kept], name) for name, rows in zip(self.names, points, strict=True)]

        return shared(("clouds", key, *self.names), clouds, *self.layers)


def _gathered(metric: Metric, layers: Sequence[Any], side_inputs: dict[str, Any], i: int, j: int) -> Any:
    copy, x = empty_copy(metric), layers[i]
    copy._to_sync = False
    if isinstance(metric, GeometryMetric):
        side_inputs = side_inputs | {"ids": range(len(x.lengths if isinstance(x, Ragged) else x))}
    copy.update(x, layers[j], **side_inputs)
    return copy.compute()


def _mirrored(cell: Cell) -> Cell:
    return cell._replace(field=cell.field and re.sub("|".join(_MIRRORED), lambda m: _MIRRORED[m[0]], cell.field))


def _read(layers: Layers, mask: Tensor | None, name: str) -> dict[str, Ragged]:
    named = dict(layers.items() if isinstance(layers, Mapping) else enumerate(layers))
    if not named:
        raise ValueError(f"{name} is empty")
    return {f"{name}[{key!r}]": as_ragged(x, mask, f"{name}[{key!r}]") for key, x in named.items()}


@shared_work()
def layer_similarity_table(
    layers: Mapping[str, Sequences],
    other: Mapping[str, Sequences] | None = None,
    *,
    metric: Metric,
    progress: Callable[[list[Pair]], Iterable[Pair]] = iter,
) -> Any:
    """One metric of :func:`layer_similarity` as a DataFrame of row, column, field, value and note.

    ``row`` and ``column`` count the layers from 0, and the notes call them by their keys. Under ``torch.distributed``
    all ranks call it with the same layers, and split the pairs. ``progress`` may wrap those in a bar, as ``tqdm`` does.
    """
    rows, columns = ({name: as_ragged(x, None, name) for name, x in (side or {}).items()} for side in (layers, other))
    found = LayerPairs(rows, columns or None).cells(metric, Ranks.of(), progress)
    entries = [
        (*pair, cell.field or "", value, note)
        for pair, cells in found.items()
        for cell in cells
        for _, value, note in cell.entries(())
    ]
    return import_extra("pandas", "proteins").DataFrame(entries, columns=["row", "column", "field", "value", "note"])


@torch.no_grad()
def layer_similarity(
    layers: Layers,
    other: Layers | None = None,
    *,
    metrics: Mapping[str, GeometryMetric],
    mask: Tensor | None = None,
    other_mask: Tensor | None = None,
    groups: Any = None,
) -> dict[str, Tensor]:
    """Each metric for every pair of layers, within ``layers`` or between them and ``other``, on this rank alone.

    Each layer's neighbours are found once. An undefined entry is NaN, with a warning. There are no gradients.

    Within one model, one triangle is computed and mirrored. Distances between curves need sequences, not ``(N, D)``.
    Two probes keep the same rows if they see the same sequences in the same order.

    Args:
        layers, other: a list or a dict of layers that hold the same rows, each ``(N, D)``, ``(B, L, D)`` or a list of
            ``(L_i, D)``: such as ``hidden_states``, or what a probe with one :class:`Collect` computes.
        metrics: metrics of two inputs, by name. They give the settings, and gather nothing.
        mask, other_mask: ``(B, L)``, for padded layers. ``other_mask`` is ``mask`` unless given.
        groups: for :class:`IdCor`: a label for each sequence, or for each row of ``(N, D)``.

    Returns:
        Matrices by ``name`` or ``name/field``. A row's layer is the metric's ``x``, and a column's its ``y``.

    >>> from torchshape import CKA
    >>> x = torch.randn(50, 4)
    >>> layer_similarity([x, x.relu(), x.sin()], [-x, x.abs()], metrics={"cka": CKA()})["cka"].shape
    torch.Size([3, 2])
    """
    if not hasattr(metrics, "items"):
        raise TypeError('metrics must be a dict by name, such as {"cka": CKA()}')
    for name, metric in metrics.items():
        if not isinstance(metric, PairedRowsMetric | PairedDistance) or metric._levels() != ():
            raise TypeError(f"{name!r} must be a metric of two inputs whose values are scalars, such as CKA()")
    if other is None and other_mask is not None:
        warn_unused("other_mask", "without other")
    if groups is not None and not any(isinstance(metric, IdCor) for metric in metrics.values()):
        warn_unused("groups", "without an IdCor among the metrics")
    columns = None if other is None else _read(other, mask if other_mask is None else other_mask, "other")
    rows = _read(layers, mask, "layers")
    pairs, device = LayerPairs(rows, columns, groups), next(iter(rows.values())).rows.device
    with shared_work():
        found = {name: pairs.cells(metrics[name]) for name in sorted(metrics, key=lambda n: -metrics[n]._reach)}
    entries: dict[str, list[Tensor]] = {}
    for name in metrics:
        cells = [cell for cells in found[name].values() for cell in cells]
        for note in dict.fromkeys(note for cell in cells for note in (cell.reason, cell.caveat) if note):
            warn(f"{name}: {note}")
        for cell in cells:
            entries.setdefault(name if cell.field is None else f"{name}/{cell.field}", []).append(cell.value)
    return moved_to({key: torch.stack(values).view(pairs.shape) for key, values in entries.items()}, device)
