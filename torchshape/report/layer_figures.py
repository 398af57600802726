"""The figures of the layer-by-layer report."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..studies.layers import LayerTables
from ..studies.measurements import LINE, SHAPE_PANELS, SPLINES, Measurement, Panels
from .figures import COLOURS, GREY, Picture, line, png
from .layer_panels import by_layer, layer_ticks, legend, places, row_for_each_model, with_ends
from .layer_tables import EXCESS_K, estimates_of, own_layers
from .shape_figures import components_picture, nulls_picture

_MOST_GROUPS, _MOST_SCATTERS, _MOST_PANELS, _MOST_LINES = 24, 8, 6, 8


def _groups(table: pd.DataFrame, metric: str) -> list[str]:
    return list(dict.fromkeys(table[table.metric == metric].group))


def _others(groups: list[str]) -> str:
    return f" The other {len(groups) - _MOST_GROUPS} classes are in layers.csv." if len(groups) > _MOST_GROUPS else ""


def _by_group(table: pd.DataFrame, columns: Mapping[str, str], groups: list[str]) -> bytes:
    def draw(ax: Any, rows: pd.DataFrame, metric: str) -> None:
        rows = own_layers(rows) if metric == "filtration_minimum" else rows  # there a straight line is near 0
        for series, group in enumerate(groups[:_MOST_GROUPS], -(groups[0] == "all")):
            by_layer(ax, rows, metric, f" {group[:30]}", group=group, series=series)  # a leading _ would hide a label

    return row_for_each_model(table, columns, draw)


def _by_class(table: pd.DataFrame) -> Picture:
    classes = _groups(table, "frechet_radius")[1:]
    caption = (
        "Each class is measured around its own mean shape. A class of n proteins has an effective dimension below n, "
        "so compare classes of similar size."
    )
    figure = _by_group(table, SHAPE_PANELS, classes)
    return Picture("shape_space_by_class", "Shape space, by class", caption + _others(classes), figure)


def _splines(table: pd.DataFrame) -> Picture:
    def variants(ax: Any, rows: pd.DataFrame, metric: str) -> None:
        by_layer(ax, rows, metric, "order 2, 1,000 samples")
        for series, (order, count) in enumerate(SPLINES, 1):
            by_layer(ax, rows, f"{metric}_p{order}_n{count}", f"order {order}, {count:,} samples", series=series)

    caption = "Where the lines coincide, the result does not depend on how residues are joined into a curve."
    return Picture(
        "splines", "Spline order and sample count", caption, row_for_each_model(table, SHAPE_PANELS, variants)
    )


def _panels(count: int, shared: int) -> tuple[Figure, list[Any]]:
    """The first ``shared`` have one vertical scale."""
    columns = 3 if count in (5, 6, 9) else min(4, count)
    rows = math.ceil(count / columns)
    figure, axes = Figure(figsize=(max(9, 2.6 * columns), 1 + 2.4 * rows)), list[Any]()
    for i in range(count):
        axes.append(figure.add_subplot(rows, columns, i + 1, sharey=axes[0] if 0 < i < shared else None))
    return figure, axes


def _curves(table: pd.DataFrame, metric: str) -> bytes:
    """The straight line has a panel of its own, since it lies so low that it would flatten the others' curves."""
    groups, at = _groups(table, metric)[:_MOST_GROUPS], places(table)
    figure, axes = _panels(len(groups) + 1, len(groups))
    colours: Any = ScalarMappable(Normalize(min(at.values()) - 0.5, max(at.values()) + 0.5), "viridis")
    for ax, group in zip(axes, [*groups, "all"], strict=True):
        for layer, curve in with_ends(table, metric, group).groupby("layer", sort=False):
            ends = (curve.low, curve.high) if len(at) <= 3 else ()  # more bands would hide the curves
            if layer != LINE:
                line(
                    ax,
                    curve.k,
                    curve.value,
                    *ends,
                    marker="",
                    linewidth=1.2,
                    color=colours.to_rgba(at[layer]),
                )
            elif ax is axes[-1]:
                line(ax, curve.k, curve.value, *ends, marker="", color="black", linestyle="--", label="straight line")
        ax.axhline(1, color=GREY, linestyle=":", label="chance")
        ax.set(title="all, and a straight line" if ax is axes[-1] else group[:30], xlabel="neighbours k")
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        if ax.get_subplotspec().is_first_col():
            ax.set_ylabel("filtration moment")
    layer_ticks(figure.colorbar(colours, ax=axes, label="layer", aspect=30).ax.yaxis, at)
    legend(figure)
    return png(figure)


def _against_length(table: pd.DataFrame, proteins: pd.DataFrame) -> bytes:
    rho = own_layers(table[table.metric == "filtration_length_spearman"])
    shown = rho.iloc[np.unique(np.linspace(0, len(rho) - 1, _MOST_SCATTERS).round().astype(int))]
    figure, axes = _panels(len(shown), len(shown))
    for ax, cell in zip(axes, shown.itertuples(), strict=True):
        points = proteins[proteins.layer == cell.layer]
        size = 18 if len(points) < 200 else 6
        ax.scatter(points.length, points.filtration_minimum, s=size, color=COLOURS[0], alpha=0.6, linewidths=0)
        value = "n/a" if pd.isna(cell.value) else f"{cell.value:.2f}"
        ax.set(title=f"layer {cell.layer}: \N{GREEK SMALL LETTER RHO} = {value}", xlabel="length (residues)")
        if ax.get_subplotspec().is_first_col():
            ax.set_ylabel("least filtration moment")
    return png(figure)


def _filtration_pictures(tables: LayerTables, min_separation: int) -> Iterator[Picture]:
    table, groups = tables.layers, _groups(tables.layers, "filtration_moment")
    apart = f"pairs at least {min_separation} apart"
    columns = {
        "filtration_minimum": "least moment, all pairs",
        "filtration_minimum_separated": f"least moment, {min_separation}+ apart",
    }
    caption = (
        "How well each residue's k nearest neighbours in a layer match those in the 3D structure: 0 is no better than "
        "sequence order alone, and 1 is a perfect match."
    )
    excess = own_layers(table[(table.metric.str.startswith("filtration_excess")) & table.k.isin([2, EXCESS_K, 16])])
    figure = row_for_each_model(excess, {"filtration_excess": "excess over sequence order"}, _any_metric)
    yield Picture("filtration_excess", "Faithfulness to the 3D structure", caption, figure)
    caption = (
        "The lowest point of each filtration curve below: 0 is a perfect match with the 3D neighbours, and 1 is "
        "chance. Residues on a straight line also score near 0, so a low value mostly shows that a layer keeps the "
        "order of the sequence."
    )
    figure = _by_group(table, columns, groups)
    yield Picture("filtration_minimum", "The least filtration moment", caption + _others(groups), figure)
    for number, (model, rows) in enumerate(table.groupby("model", sort=False), 1):
        if not (rows.metric == "filtration_moment").any():
            continue
        file, of = (f"_{number}", f" ({model})") if table.model.nunique() > 1 else ("", "")
        caption = (
            "A curve is a layer. The lower it is, the more of each residue's k nearest neighbours are those that it "
            "has in 3D: 0 is all of them, and 1 is chance."
        )
        figure = _curves(rows, "filtration_moment")
        yield Picture(f"filtration{file}", f"Graph filtration{of}", caption + _others(groups), figure)
        caption = (
            f"The same for {apart} in the sequence. Residues on a straight line show what sequence order alone scores."
        )
        figure = _curves(rows, "filtration_moment_separated")
        yield Picture(
            f"filtration_separated{file}", f"Graph filtration without neighbours in the sequence{of}", caption, figure
        )
        caption = "A point for each protein. Spearman's rho is 0 if its least moment does not depend on its length."
        figure = _against_length(rows, tables.proteins[tables.proteins.model == model])
        yield Picture(f"filtration_length{file}", f"Least moment against length{of}", caption, figure)


def _chance(ax: Any, rows: pd.DataFrame, metric: str) -> None:
    for chance in rows[rows.metric == f"{metric}_chance"].value.dropna()[:1]:
        ax.axhline(chance, color=GREY, linestyle=":", label="chance")


def _any_metric(ax: Any, rows: pd.DataFrame, metric: str) -> None:
    """A line for each ``k`` and each group that the metric has, and its null if it has one."""
    own = rows[rows.metric == metric]
    lines = own[["group", "k"]].drop_duplicates()
    for series, (group, k) in enumerate(lines.iloc[:: math.ceil(len(lines) / _MOST_LINES) or 1].to_numpy()):
        label = " ".join([f"{group:.30}"] * (group != "all") + [f"k = {k}"] * pd.notna(k))
        some = rows if pd.isna(k) else rows[rows.k == k]
        by_layer(ax, some, metric, label and f" {label}", group=group, series=series)
    if (rows.metric == f"{metric}_null_mean").any():
        by_layer(ax, rows, f"{metric}_null_mean", "null: the mean of the shuffles", series=1)
    _chance(ax, rows, metric)


def _any_measurement(table: pd.DataFrame, panels: Mapping[str, str]) -> bytes:
    """Models share a panel if each has a single line in it, over numbered layers."""
    single_lines = (table.group == "all").all() and table.k.isna().all()
    single_lines &= not table.metric.str.endswith("_null_mean").any()
    numbered = not any(isinstance(layer, str) for layer in places(table))
    if not (single_lines and numbered and 1 < table.model.nunique() <= _MOST_LINES):
        return row_for_each_model(table, panels, _any_metric)
    figure, at = Figure(figsize=(max(9, 3.4 * len(panels)), 3.8)), places(table)
    for ax, (metric, label) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for series, (model, rows) in enumerate(table.groupby("model", sort=False)):
            by_layer(ax, rows, metric, f" {model[-40:]}", series=series)
            _chance(ax, rows, metric)
        ax.set(ylabel=label, xlim=(min(at) - 0.4, max(at) + 0.4))
        layer_ticks(ax.xaxis, at)
    legend(figure)
    return png(figure)


def layer_pictures(
    tables: LayerTables, measurements: Mapping[str, Measurement], min_separation: int
) -> Iterator[Picture]:
    table, own_figures = tables.layers, {"classes": _by_class, "splines": _splines, "nulls": nulls_picture}
    for name, measurement in measurements.items():
        if not (metrics := estimates_of(table, name)):
            continue
        if name == "filtration":
            yield from _filtration_pictures(tables, min_separation)
        elif name in own_figures:
            yield own_figures[name](table)
        else:
            plain = Panels(name, name, f"{name} at each layer.", {metric: metric for metric in metrics[:_MOST_PANELS]})
            file, title, caption, panels = measurement.figure or plain
            panels = {metric: label for metric, label in panels.items() if metric in metrics}
            yield Picture(file, title, caption, _any_measurement(table[table.measurement == name], panels))
        if name == "shapes" and len(tables.components):
            for number, (model, points) in enumerate(tables.components.groupby("model", sort=False), 1):
                yield components_picture(
                    points, table[table.model == model], f"_{number}" * (table.model.nunique() > 1)
                )
