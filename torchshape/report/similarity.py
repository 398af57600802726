"""What ``torchshape similarity`` prints and writes."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from .._core.heat_map import heat_map, number
from .figures import Picture, png
from .files import Record, write_report


class _Measure(NamedTuple):
    title: str
    caption: str
    is_distance: bool = False


_MEASURES = {
    "cka": _Measure(
        "CKA",
        "Centred kernel alignment, linear and debiased: 1 is the same geometry, and 0 is unrelated. The directions of "
        "largest variance dominate it.",
    ),
    "rbf_cka": _Measure(
        "RBF CKA",
        "Debiased CKA with a Gaussian (RBF) kernel as wide as the median distance: 1 is the same geometry, and 0 is "
        "unrelated.",
    ),
    "distance_correlation": _Measure("dCor", "Debiased distance correlation: 1 is the same distances, 0 independent."),
    "svcca": _Measure(
        "SVCCA",
        "The mean canonical correlation of two layers' main directions: 1 means that they are the same. Unrelated "
        "layers score high too, unless points far outnumber features.",
    ),
    "overlap": _Measure("overlap", "The share of each point's 30 nearest neighbours that two layers have in common."),
    "imbalance": _Measure(
        "imbalance",
        "Information imbalance: near 0 if nearest neighbours in the row's layer are near in the column's; 1 is chance.",
        True,
    ),
    "idcor": _Measure(
        "IdCor",
        "Intrinsic dimension correlation. What two layers share is only the gap above the null, which is the mean "
        "IdCor of 100 random pairings of their points.",
    ),
    "shape_distance": _Measure("shape distance", "Between one protein's curves in two layers: 0 is the same.", True),
    "procrustes_distance": _Measure(
        "Procrustes distance",
        "The angle between two layers, in radians, once they are rotated to fit: 0 is the same geometry, and 1.57 "
        "the most different.",
        True,
    ),
    "rsa": _Measure(
        "RSA",
        "Representational similarity analysis: Pearson's r between two layers' correlation distances: 1 is the same, "
        "0 unrelated.",
    ),
    "elastic_distance": _Measure(
        "elastic distance",
        "Between one protein's curves in two layers, warped, and rotated if models or widths differ: 0 is the same.",
        True,
    ),
}
_PANELS = {"": "", "_null_mean": "shuffled (null)", "_p_value": "p-value", "_reverse": "from column to row"}


def _matrices(table: pd.DataFrame) -> dict[str, dict[str, pd.DataFrame]]:
    """By measure and suffix, with the layers in the table's order."""
    index, columns = ([*dict.fromkeys(table[name])] for name in ("layer", "other_layer"))
    found = {
        metric: pd.DataFrame(rows.value.to_numpy().reshape(len(index), -1), map(str, index), map(str, columns))
        for metric, rows in table.groupby("metric", sort=False)
    }
    parts = {name + end for name in found for end in _PANELS if end}
    return {m: {end: found[m + end] for end in _PANELS if m + end in found} for m in found if m not in parts}


def _measure(name: str) -> _Measure:
    return _MEASURES.get(name, _Measure(name, f"{name} between the row's layer and the column's.", "distance" in name))


def _pictures(matrices: Mapping[str, Mapping[str, pd.DataFrame]], model: str, other: str) -> Iterator[Picture]:
    for name, panels in matrices.items():
        measure, figure = _measure(name), Figure(figsize=(4.3 * len(panels) + 0.7, 4))
        values = np.concatenate(
            [[0, 1] if name in _MEASURES else [0], *(matrix.to_numpy().ravel() for matrix in panels.values())]
        )
        for ax, (end, matrix) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
            limits = (0, 1) if end == "_p_value" else (np.nanmin(values), np.nanmax(values))
            reverse = measure.is_distance or end == "_p_value"
            heat_map(ax, matrix.to_numpy(), matrix.index, matrix.columns, *limits, reverse=reverse)
            ax.set(
                title=_PANELS[end] or measure.title, xlabel=f"layer of {other[-40:]}", ylabel=f"layer of {model[-40:]}"
            )
        yield Picture(name, measure.title[0].upper() + measure.title[1:], measure.caption, png(figure))


def _summary(matrices: Mapping[str, Mapping[str, pd.DataFrame]], within: bool) -> pd.DataFrame:
    """Each layer against the one before it, or else against the other model's layer that is most like it."""
    layers = next(iter(matrices.values()))[""].index
    summary = pd.DataFrame({"layer": layers[within:]})
    for name, panels in matrices.items():
        matrix, measure, rows = panels[""], _measure(name), np.arange(within, len(layers))
        likeness = (-matrix if measure.is_distance else matrix).fillna(-np.inf).to_numpy()
        columns = rows - 1 if within else likeness.argmax(1)
        for end, heading in {"": measure.title, "_null_mean": "null", "_p_value": "p"}.items():
            if end in panels:
                summary[heading] = [
                    number(value) + ("" if within or end or value != value else f" ({matrix.columns[j]})")
                    for value, j in zip(panels[end].to_numpy()[rows, columns], columns, strict=True)
                ]
    return summary


def _notes(table: pd.DataFrame) -> Iterator[str]:
    noted = table[(table.note != "") & ~table.metric.str.endswith(tuple(_PANELS)[1:])]
    for note, cells in noted.groupby("note", sort=False):
        yield f"{', '.join(dict.fromkeys(cells.metric))}: {note}"


def write_similarity_report(
    record: Record,
    table: pd.DataFrame,
) -> str:
    model, other, matrices = table.model.iloc[0], table.other_model.iloc[0], _matrices(table)
    heading = (
        "Each layer against the one before"
        if model == other
        else f"Each layer against the most similar layer of {other}, which is named in brackets"
    )
    summary = _summary(matrices, model == other)
    return write_report(
        record,
        f"{model}, layer against layer" if model == other else f"{model} against {other}",
        csv={"similarity": table},
        summaries={heading: summary} if len(summary) else {},
        pictures=_pictures(matrices, model, other),
        notes=list(_notes(table)),
    )
