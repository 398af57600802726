"""From what was gathered of a layer to its rows of the table."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from .._core.intervals import Interval
from .._core.sampling import hash_labels
from .._points.filtration_interval import count_moments
from ..functional.correlation import IdCorOptions, idcor_of
from ..functional.filtration import FiltrationOptions, expected_counts, interval_of_sums
from ..functional.flattened_pca import flattened_dimension
from ..functional.intrinsic_dimension import twonn_interval
from ..functional.tangent_pca import ShapeOptions, spread_of, tangent_pca
from ..metrics.cells import cells_of
from .layer_plan import LEVELS, SHUFFLES, SPLINES
from .layer_state import LayerState
from .resume import Unit
from .values import Value, entries, value_of, values_of

COLUMNS = {"group": str, "metric": str, "k": "Int64", "value": float, "note": str}
Row = tuple[str, str, int | None, float, str]

_ENDS = ("", "_low", "_high")
# Estimators speak of their own arguments, which a reader of the table has not seen.
_REWORDED = {
    "; raise the resolution": "",
    r"\b(x|the input) has": "this layer has",
    r"\by has": "the previous layer has",
}


def _rows(group: str, evaluate: Callable[[], Any], metrics: Mapping[str, str]) -> Iterator[Row]:
    """``metrics`` names the table's metric for each field of the result."""
    for field, (value, note) in values_of(evaluate, *metrics).items():
        for pattern, words in _REWORDED.items():
            note = re.sub(pattern, words, note)
        yield group, metrics[field], None, value, note


def _with_ends(**metrics: str) -> dict[str, str]:
    return {field + end: metric + end for field, metric in metrics.items() for end in _ENDS}


def _interval(metric: str) -> dict[str, str]:
    return {field: metric + end for field, end in zip(Interval._fields, _ENDS, strict=True)}


def _shape_space(state: LayerState, group: str, order: int = 2, resolution: int = 1000, full: bool = True) -> Any:
    options = ShapeOptions(state.plan.options.convention, resolution=resolution, order=order)
    return tangent_pca(spread_of(state.curves(group), options, pca=True), interval=full, corrected=full)


def _shapes(state: LayerState, group: str = "all") -> Iterator[Row]:
    metrics = _with_ends(
        frechet_radius="frechet_radius",
        effective_dimension="effective_dimension",
        corrected_dimension="effective_dimension_corrected",
    )
    return _rows(group, partial(_shape_space, state, group), metrics)


def _classes(state: LayerState) -> Iterator[Row]:
    return (row for group in list(state.plan.curves)[1:] for row in _shapes(state, group))


def _splines(state: LayerState) -> Iterator[Row]:
    for order, resolution in SPLINES:
        metrics = {name: f"{name}_p{order}_n{resolution}" for name in ("frechet_radius", "effective_dimension")}
        yield from _rows("all", partial(_shape_space, state, "all", order, resolution, full=False), metrics)


def _flattened(state: LayerState) -> Iterator[Row]:
    curves, like = [x.to(state.device) for x in state.rows.values()], torch.zeros(state.width, device=state.device)
    yield (
        "all",
        "flattened_dimension",
        None,
        *value_of(lambda: flattened_dimension(curves, like, ranks=state.plan.ranks)),
    )


def _proteins(state: LayerState, members: Iterable[int]) -> Tensor:
    return hash_labels(state.plan.ids[i] for i in members)


def _dimension(state: LayerState) -> Iterator[Row]:
    plan = state.plan
    for unit, points, owners in ("residue", state.residues, plan.owners.tolist()), ("protein", state.means, plan.means):
        twonn = partial(twonn_interval, points(), _proteins(state, owners), "auto", plan.ranks)
        yield from _rows("all", twonn, _interval(f"twonn_{unit}"))


def _idcor(state: LayerState, previous: LayerState) -> Iterator[Row]:
    plan, name = state.plan, "idcor_previous_layer"
    x, y = (side.residues()[plan.paired.to(state.device)] for side in (state, previous))
    proteins = _proteins(state, plan.owners[plan.paired].tolist())
    options = IdCorOptions(SHUFFLES, True, plan.options.seed, "auto", interval=True, corrected=True)
    metrics = _with_ends(correlation=name, corrected_correlation=f"{name}_corrected")
    metrics |= {field: f"{name}_{field}" for field in ("null_mean", "p_value")}
    return _rows("all", lambda: idcor_of(x, y, None, options, plan.ranks, proteins), metrics)


def _moments(group: str, ending: str, counts: Tensor, options: FiltrationOptions) -> Iterator[Row]:
    cells = cells_of(
        lambda: interval_of_sums(counts.sum(0), count_moments(counts), options, counts.dtype)._asdict(), dict
    )
    curves = [dict(zip(LEVELS, entries(cell), strict=True)) for cell in cells]
    least = min((k for k in LEVELS if not math.isnan(curves[0][k].value)), key=curves[0].__getitem__, default=None)
    for end, curve in zip(_ENDS, curves, strict=True):
        yield from ((group, f"filtration_moment{ending}{end}", k, *value) for k, value in curve.items())
        yield group, f"filtration_minimum{ending}{end}", least, *curve[least or LEVELS[0]]


def spearman(lengths: Iterable[int], minima: Tensor) -> Value:
    ranked = pd.DataFrame({"length": lengths, "minimum": minima.tolist()}).dropna().rank()
    if len(ranked) < 3 or ranked.nunique().min() < 2:
        return Value(math.nan, "Spearman's rho needs at least 3 structures that differ in length and in their minimum")
    return Value(ranked.length.corr(ranked.minimum), "")


def _filtration(state: LayerState) -> Unit:
    """One filtration of each protein serves all proteins, its class, and its own minimum."""
    plan, rows, minima = state.plan, list[Row](), {}
    for observed, (ending, options) in zip(state.counts().unbind(1), plan.options.filtrations.items(), strict=True):
        chance, structured = expected_counts(plan.lengths, options), plan.structured["all"]
        for group, members in plan.structured.items():
            rows += _moments(group, ending, torch.stack([observed[members], chance[members]], dim=1), options)
        least = torch.where(chance > 0, observed / chance, torch.inf)[structured].amin(1)
        minima[f"filtration_minimum{ending}"] = least = least.masked_fill(least.isinf(), torch.nan)
        rho = spearman([plan.lengths[i] for i in structured], least)
        rows.append(("all", f"filtration_length_spearman{ending}", None, *rho))
    return Unit(_table(rows), minima)


def _table(rows: Iterable[Row]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)


def measure_part(part: str, state: LayerState, previous: LayerState | None) -> Unit:
    if part == "filtration":
        return _filtration(state)
    if part == "idcor":
        assert previous is not None
        return Unit(_table(_idcor(state, previous)))
    parts: dict[str, Callable[[LayerState], Iterator[Row]]] = {
        "shapes": _shapes,
        "classes": _classes,
        "splines": _splines,
        "flattened": _flattened,
        "dimension": _dimension,
    }
    return Unit(_table(parts[part](state)))
