"""Rows of dimensions and IdCors, as text and as marks in a figure."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from .figures import look

_MOST_NAMED = 6
_BELOW_NULL = (
    "IdCor's whole interval lies below its null. The test looks only above the null, so a large p-value here does not "
    "show that the two sets of embeddings are unrelated"
)


def with_names(table: pd.DataFrame) -> pd.DataFrame:
    """Add ``series``: the model, and its layer where it has several."""
    several = table.groupby("model").layer.transform("nunique") > 1
    return table.assign(series=table.model.where(~several, table.model + " " + table.layer))


def short(name: str) -> str:
    return name if len(name) <= 32 else f"\N{HORIZONTAL ELLIPSIS}{name[-31:]}"


def as_text(row: Any, digits: int = 1) -> str:
    if pd.isna(row.value):
        return "n/a"
    interval = "" if pd.isna(row.value_low) else f" [{row.value_low:.{digits}f}, {row.value_high:.{digits}f}]"
    return f"{row.value:.{digits}f}{interval}"


def idcor_table(rows: pd.DataFrame, labels: dict[str, Any]) -> pd.DataFrame:
    """``labels`` are the first columns. Every IdCor stands beside its null, its p-value and what was shuffled."""
    values = {
        "IdCor": [as_text(row, 2) for row in rows.itertuples()],
        "null": ["n/a" if pd.isna(value) else f"{value:.2f}" for value in rows.null_mean],
        "p": ["n/a" if pd.isna(value) else f"{value:.2g}" for value in rows.p_value],
        "shuffled": rows.shuffled,
        "pairs": rows.n.map("{:,}".format),
    }
    return pd.DataFrame({name: list(column) for name, column in (labels | values).items()})


def _some(names: pd.Series) -> str:
    distinct = list(dict.fromkeys(names))
    rest = len(distinct) - _MOST_NAMED
    return ", ".join(distinct[:_MOST_NAMED]) + (f" and {rest} more" if rest > 0 else "")


def notes_of(table: pd.DataFrame, labels: Sequence[str]) -> list[str]:
    """Each distinct note once, with the cells that it holds for. Notes that differ only in a count are one."""
    noted = pd.concat([table[table.note != ""], table[table.value_high < table.null_mean].assign(note=_BELOW_NULL)])
    lines = []
    for _, cells in noted.groupby(noted.note.str.replace(r"\d+", "", regex=True), sort=False):
        where = "; ".join(_some(cells[label]) for label in ("series", "metric", *labels))
        lines.append(
            f"{where}: {cells.note.iloc[0]}"
            + " (the CSV's column 'note' has the counts for each value)" * (cells.note.nunique() > 1)
        )
    return lines


def marks(ax: Any, x: Any, rows: pd.DataFrame, series: int, **options: Any) -> None:
    """Values as points, with bars for their intervals."""
    options = {"markersize": 4, "linestyle": "none"} | look(series) | options
    ax.vlines(x, rows.value_low, rows.value_high, color=options["color"], linewidth=1, alpha=0.5)
    ax.plot(x, rows.value, **options)


def say_if_empty(ax: Any, rows: pd.DataFrame) -> None:
    if rows.value.isna().all():
        ax.text(0.5, 0.5, "no value: see the notes", ha="center", transform=ax.transAxes)
