"""What ``torchshape context`` prints and writes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from .estimates import idcor_table, marks, notes_of, say_if_empty, short, with_names
from .figures import GREY, Picture, line, png
from .files import Record, write_report

_AXES = {"idcor_separation": "separation in the sequence (residues)", "idcor_shell": "C-alpha distance (Å)"}
_PARTNERS = {
    "idcor_separation": "{} along the sequence",
    "idcor_shell": "{} Å away",
    "idcor_anywhere": "anywhere in the protein",
}
_HEADING = "IdCor of a residue with a partner (null: with partners from other proteins)"
_LEVEL = 0.05


def _decay(ax: Any, rows: pd.DataFrame, anywhere: pd.DataFrame, series: int) -> None:
    """The partner from anywhere stands apart, on the right: it is what the curve falls to."""
    places, both = np.arange(len(rows)), pd.concat([rows, anywhere])
    line(ax, places, rows.value, rows.value_low, rows.value_high, series=series, markersize=6, label="IdCor")
    marks(ax, [len(rows)], anywhere, series, markersize=6)
    line(ax, places, rows.null_mean, color=GREY, linestyle="--", marker="_", markersize=8, label="null")
    ax.plot(len(rows), anywhere.null_mean, color=GREY, marker="_", markersize=8)
    weak = both.value.where(~(both.p_value < _LEVEL))
    line(ax, range(len(both)), weak, series=series, linestyle="none", markersize=6, mfc="white", label=f"p ≥ {_LEVEL}")
    ax.set_xticks(range(len(both)), [*rows.group, "any"])
    ax.set_xlim(-0.4, len(both) - 0.6)


def _pictures(table: pd.DataFrame) -> Iterator[Picture]:
    models = table.groupby("series", sort=False)
    metrics = [metric for metric in _AXES if table[table.metric == metric].value.notna().any()] or [next(iter(_AXES))]
    figure = Figure(figsize=(9, 0.7 + 2.6 * len(models)))
    grid = figure.subplots(len(models), len(metrics), sharey=True, squeeze=False)
    for series, (axes, (name, rows)) in enumerate(zip(grid, models, strict=True)):
        for ax, metric in zip(axes, metrics, strict=True):
            _decay(ax, rows[rows.metric == metric], rows[rows.metric == "idcor_anywhere"], series)
            ax.set_xlabel(_AXES[metric])
        axes[0].set_ylabel("IdCor")
        axes[0].set_title(short(name), loc="left")
        axes[-1].legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=3, fontsize="small", borderaxespad=0)
    say_if_empty(grid[0, 0], table)
    caption = (
        "Each residue is paired with a partner at this separation or distance; 'any' is a partner from anywhere in "
        "the protein. What they share is the gap between IdCor and its null, for which partners come from another "
        "protein. Bands are 95% intervals."
    )
    yield Picture("context", "IdCor against separation and distance", caption, png(figure))


def write_context_report(
    record: Record,
    table: pd.DataFrame,
) -> str:
    named = with_names(table)
    partners = [_PARTNERS[row.metric].format(row.group) for row in named.itertuples()]
    return write_report(
        record,
        "What a residue shares with its neighbours",
        csv={"context": table},
        summaries={_HEADING: idcor_table(named, {"model": named.series, "partner": partners})},
        pictures=_pictures(named),
        notes=notes_of(named, ["group"]),
    )
