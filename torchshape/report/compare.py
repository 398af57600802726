"""What ``torchshape compare`` prints and writes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from .estimates import as_text, idcor_table, marks, notes_of, say_if_empty, short, with_names
from .figures import Picture, png
from .files import Record, write_report
from .maps import AMINO_ACID_FAMILIES, THREE_DI_FAMILIES, by_letter, letter_legend

_WITHIN = {
    "idcor_residue_protein": "a residue and its protein",
    "idcor_same_protein": "residues of one protein",
    "idcor_across_proteins": "residues of two proteins",
}
_PART = (
    "Between models, go by the p-value for residues of one type, and do not compare their IdCor with its null. The "
    "test can only swap proteins that have equally many such residues, so the null and the p-value come from a part "
    "of the residues, and the IdCor from all."
)


def _dimensions(table: pd.DataFrame, amino_acid: str) -> pd.DataFrame:
    def column(metric: str, group: str = "all") -> list[Any]:
        return list(table[(table.metric == metric) & (table.group == group)].itertuples())

    cells = {
        "residues": column("twonn_residue"),
        f"{amino_acid} residues": column("twonn_amino_acid", amino_acid),
        "proteins": column("twonn_protein"),
    }
    first = {"model": [row.series for row in column("width")], "width": [int(row.value) for row in column("width")]}
    return pd.DataFrame(first | {name: [f"{as_text(r)}, n = {r.n:,}" for r in rows] for name, rows in cells.items()})


def _ranking(table: pd.DataFrame) -> Picture:
    models = table[table.metric == "twonn_amino_acid"].groupby("series", sort=False)
    figure = Figure(figsize=(9, 0.7 + 2.3 * len(models)))
    for ax, (name, rows) in zip(figure.subplots(len(models), squeeze=False)[:, 0], models, strict=True):
        rows = rows.sort_values("value")
        equal = table[(table.series == name) & (table.metric == "twonn_amino_acid_equal_n")]
        places = np.arange(len(rows))
        marks(ax, places - 0.12, rows, 0, label=f"{rows.n.min():,} to {rows.n.max():,} residues of a type")
        if len(equal):
            label = f"{equal.n.iloc[0]:,} of each"
            marks(ax, places + 0.12, equal.set_index("group").reindex(rows.group), 1, label=label, mfc="white")
        ax.set_xticks(places, rows.group)
        ax.set(xlabel="amino acid", ylabel="TwoNN dimension", xlim=(-0.6, len(rows) - 0.4))
        ax.set_title(short(name), loc="left")
        ax.legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=2, fontsize="small", borderaxespad=0)
        say_if_empty(ax, rows)
    caption = (
        "The embeddings of the amino acids on the left vary in the fewest ways. A dimension depends on the sample's "
        "size, so hollow points use equally many residues of each type. Bars are 95% intervals."
    )
    return Picture("amino_acids", "Amino acids, ranked by dimension", caption, png(figure))


def _matrix(rows: pd.DataFrame, names: Sequence[str], level: str, title: str) -> Picture:
    side = 1.05 * max(len(names) - 1, 2)
    figure = Figure(figsize=(4 + side, 2 + side))
    ax = figure.subplots()
    values = np.full((len(names) - 1,) * 2, np.nan)
    for row in rows.itertuples():
        i, j = names.index(row.other) - 1, names.index(row.series)
        values[i, j] = row.value
        text = "n/a" if pd.isna(row.value) else f"{row.value:.2f}\nnull {row.null_mean:.2f}\np = {row.p_value:.2g}"
        ax.text(j, i, text, ha="center", va="center", size=9, color="white" if row.value < 0.6 else "black")
    image = ax.imshow(values, vmin=0, vmax=1, cmap="viridis")
    figure.colorbar(image, label="IdCor", extend="both", shrink=0.8)
    ax.set_xticks(range(len(values)), map(short, names[:-1]), rotation=30, ha="right")
    ax.set_yticks(range(len(values)), map(short, names[1:]))
    ax.set(xlabel="model", ylabel="model")
    caption = (
        "Two models share information where IdCor lies above its null, which is the IdCor of the same proteins paired "
        "at random."
    )
    if level == "residue":
        caption = f"Two models share information where p is small. {_PART}"
    return Picture(f"idcor_{level}", title, caption, png(figure))


def _maps(points: pd.DataFrame, column: str, families: Sequence[str], name: str) -> Picture:
    models = points.groupby("series", sort=False)
    columns = min(len(models), 2 if len(models) == 4 else 3)
    rows, side = math.ceil(len(models) / columns), 6.5 if len(models) == 1 else 4.4
    figure = Figure(figsize=(side * columns, 0.9 + 0.9 * side * rows))
    for i, (model, some) in enumerate(models, 1):
        by_letter(figure.add_subplot(rows, columns, i, title=short(model)), some, column, families)
    letter_legend(figure, families, name)
    caption = (
        f"A point is a residue. Islands of one mark mean that a model sorts residues by {name}. Grey points have no "
        f"known {name}."
    )
    return Picture(f"umap_{column}", f"Residues by {name}", caption, png(figure))


def _pictures(table: pd.DataFrame, between: pd.DataFrame, points: pd.DataFrame, amino_acid: str) -> Iterator[Picture]:
    yield _ranking(table)
    for level, what in {"protein": "proteins", "residue": f"{amino_acid} residues"}.items():
        if len(rows := between[between.metric == f"idcor_models_{level}"]):
            yield _matrix(rows, list(table.series.unique()), level, f"IdCor between models: {what}")
    if len(points):
        points = points.merge(table[["model", "layer", "series"]].drop_duplicates())
        yield _maps(points, "amino_acid", AMINO_ACID_FAMILIES, "amino acid")
        if (points.three_di != "").any():
            yield _maps(points, "three_di", THREE_DI_FAMILIES, "3Di state")


def write_compare_report(
    record: Record,
    table: pd.DataFrame,
    points: pd.DataFrame,
    amino_acid: str,
) -> str:
    named, notes = with_names(table), []
    others = (
        named[["model", "layer", "series"]].drop_duplicates().set_axis(["other_model", "other_layer", "other"], axis=1)
    )
    within, between = named[named.metric.isin(list(_WITHIN))], named.merge(others)
    summaries = {
        "Intrinsic dimension by TwoNN [95% interval], of n points": _dimensions(named, amino_acid),
        "IdCor within a model (null: the same, paired at random)": idcor_table(
            within, {"model": within.series, "between": within.metric.map(_WITHIN)}
        ),
    }
    if len(between):
        of = between.group.map({"all": "proteins", amino_acid: f"{amino_acid} residues"})
        summaries["IdCor between models"] = idcor_table(
            between, {"model": between.series, "and": between.other, "on": of}
        )
        notes.append(_PART)
    if len(points) and (points.three_di == "").all():
        notes.append("no UMAP by 3Di: it needs structures with the atoms N, CA and C")
    return write_report(
        record,
        "Intrinsic dimension of embeddings",
        csv={"compare": table, "compare_umap": points},
        summaries=summaries,
        pictures=_pictures(named, between, points, amino_acid),
        notes=[*notes, *notes_of(named, ["group"])],
    )
