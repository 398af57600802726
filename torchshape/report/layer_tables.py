"""The layer-by-layer table of one model, for a reader."""

import re
from collections.abc import Iterable, Mapping

import pandas as pd

from ..studies.measurements import LINE, STRUCTURE, Measurement

EXCESS_K = 8


def estimates_of(table: pd.DataFrame, name: str) -> list[str]:
    """The names of a measurement's rows, without those that are the ends of another's interval."""
    metrics = list(dict.fromkeys(table[table.measurement == name].metric))
    ends = {metric + end for metric in metrics for end in ("_low", "_high")}
    return [metric for metric in metrics if metric not in ends]


def own_layers(table: pd.DataFrame) -> pd.DataFrame:
    return table[~table.layer.isin([STRUCTURE, LINE])]


def summary(table: pd.DataFrame, measurements: Mapping[str, Measurement]) -> pd.DataFrame:
    """A row of text for each layer, over all proteins. A value that depends on ``k`` stands at one ``k``."""
    headings: dict[str, tuple[str, str]] = {}
    for name, measurement in measurements.items():
        default = {metric: (metric, "{:.4g}") for metric in estimates_of(table, name)}
        headings |= default if measurement.headings is None else measurement.headings
    rows: dict[object, dict[str, str]] = {layer: {} for layer in table.layer}
    shown = (table.group == "all") & table.metric.isin(headings)
    for cell in table[shown & ((table.metric != "filtration_excess") | (table.k == EXCESS_K))].itertuples():
        heading, form = headings[cell.metric]
        text = "n/a" if pd.isna(cell.value) else form.format(cell.value) + ("" if pd.isna(cell.k) else f" ({cell.k})")
        rows[cell.layer].setdefault(heading, text)
    frame = pd.DataFrame([{"layer": str(layer).replace("_", " ")} | row for layer, row in rows.items()])
    return frame[["layer", *(heading for heading, _ in headings.values() if heading in frame)]].fillna("")


def _listed(names: Iterable[object]) -> str:
    distinct = list(dict.fromkeys(map(str, names)))
    return ", ".join(distinct if len(distinct) <= 8 else [*distinct[:6], f"and {len(distinct) - 6} more"])


def notes(table: pd.DataFrame) -> list[str]:
    """Each distinct note once, with the cells that it holds for."""
    lines, noted = [], table[(table.note != "") & ~table.metric.str.contains("_among_best")]
    for caveat in noted.note.unique():  # an undefined cell repeats, after its reason, what holds for its neighbours
        noted = noted.assign(note=noted.note.str.removesuffix(f"; {caveat}"))
    for note, cells in noted.groupby("note", sort=False):
        metrics = (re.sub(r"_(low|high|null_mean|p_value|p\d_n\d+)$", "", metric) for metric in cells.metric)
        groups = [] if "all" in set(cells.group) else [f"class {_listed(cells.group)}"]
        layers = "every layer" if set(own_layers(table).layer) < set(cells.layer) else f"layer {_listed(cells.layer)}"
        lines.append(f"{'; '.join([_listed(metrics), *groups, layers])}: {note}")
    return lines
