"""Panels that show values against a model's layers."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..studies.measurements import LINE, STRUCTURE
from .figures import GREY, line, look, png
from .layer_tables import own_layers

_BASELINES = {STRUCTURE: "3D structures", LINE: "straight line"}


def with_ends(table: pd.DataFrame, metric: str, group: str = "all") -> pd.DataFrame:
    """A metric's rows, with its interval in the columns ``low`` and ``high``."""
    table = table[table.group == group]
    rows = table[table.metric == metric]
    ends = {end: table[table.metric == f"{metric}_{end}"].value.to_numpy() for end in ("low", "high")}
    return rows.assign(**{end: values if len(values) else float("nan") for end, values in ends.items()})


def places(table: pd.DataFrame) -> dict[Any, int]:
    """Numbered layers stand at their numbers, and named ones after them."""
    layers = list(dict.fromkeys(own_layers(table).layer))
    numbered = {layer: layer for layer in layers if not isinstance(layer, str)}
    named = [layer for layer in layers if isinstance(layer, str)]
    return numbered | {layer: i for i, layer in enumerate(named, max(numbered, default=-1) + 1)}


def layer_ticks(axis: Any, at: dict[Any, int]) -> None:
    if any(isinstance(layer, str) for layer in at) or len(at) < 3:
        axis.set_ticks(list(at.values()), [str(layer) for layer in at])
    else:
        axis.set_major_locator(MaxNLocator(integer=True))


def by_layer(
    ax: Any, table: pd.DataFrame, metric: str, label: str | None = None, *, group: str = "all", series: int = 0
) -> None:
    """One model's ``metric`` with its band and its baseline. A value with a note is hollow. Series -1 is grey."""
    rows, at = with_ends(table, metric, group), places(table)
    own = own_layers(rows)
    style: dict[str, Any] = look(series) if series >= 0 else {"color": "#999999", "marker": "*"}
    # Named layers follow no order, so they are not joined.
    is_named = own.layer.map(lambda layer: isinstance(layer, str)).astype(bool)
    numbered, named = own[~is_named], own[is_named]
    line(ax, numbered.layer, numbered.value, numbered.low, numbered.high, label=label, **style)
    alone = own if len(numbered) == 1 else named
    ax.vlines(alone.layer.map(at), alone.low, alone.high, color=style["color"], alpha=0.4)
    ax.plot(alone.layer.map(at), alone.value, linestyle="", markersize=4, **style)
    noted = own[own.note != ""]
    ax.plot(noted.layer.map(at), noted.value, linestyle="", markersize=6, markerfacecolor="white", **style)
    for baseline in rows[rows.layer.isin(_BASELINES)].dropna(subset="value").itertuples():
        ax.axhline(baseline.value, color=style["color"], linestyle="--", linewidth=1)
        ax.plot([], color=GREY, linestyle="--", linewidth=1, label=_BASELINES[baseline.layer])
    ax.set(xlabel="layer", xlim=(min(at.values()) - 0.4, max(at.values()) + 0.4))
    layer_ticks(ax.xaxis, at)


def legend(figure: Figure) -> None:
    """One for the whole figure, with each label once."""
    keys = {label: key for ax in figure.axes for key, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    labels = sorted(keys, key=lambda label: label in _BASELINES.values())
    if labels:
        columns = min(len(labels), 8, 100 // (8 + max(map(len, labels))))
        figure.legend([keys[label] for label in labels], labels, loc="outside lower center", ncols=columns)


def row_for_each_model(
    table: pd.DataFrame, panels: Mapping[str, str], draw: Callable[[Any, pd.DataFrame, str], None]
) -> bytes:
    """``panels`` has an axis label for each metric. ``draw`` takes the axes, one model's rows and the metric."""
    metrics, labels = list(panels), list(panels.values())
    models = [rows for _, rows in table.groupby("model", sort=False) if (rows.metric == metrics[0]).any()]
    figure = Figure(figsize=(max(9, 3.4 * len(metrics)), 0.6 + 3 * len(models)))
    for axes, rows in zip(figure.subplots(len(models), len(metrics), sharey="col", squeeze=False), models, strict=True):
        for ax, metric, label in zip(axes, metrics, labels, strict=True):
            draw(ax, rows, metric)
            if own_layers(rows[rows.metric == metric]).value.isna().all():
                ax.text(0.5, 0.5, "no value: see the notes", ha="center", transform=ax.transAxes)
            ax.set_ylabel(label)
        axes[0].set_title(rows.model.iloc[0][-40:], loc="left", fontsize="medium")
    legend(figure)
    return png(figure)
