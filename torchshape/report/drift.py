"""What ``torchshape drift`` prints and writes."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from ..proteins.protein import Protein
from ..studies.drift import DriftFindings
from ..studies.drift_verdict import COLLAPSED
from ..studies.targets import protein_targets
from .estimates import short
from .figures import GREY, Picture, line, look, png
from .files import Record, write_report

_MOST_MOVED = 5
_MOST_TICKS = 13
_PANELS = {
    "cka": "CKA with the base",
    "overlap": "neighbours shared with the base",
    "effective_rank": "effective rank",
    "rank_ratio": "effective rank / the base's",
    "label_score": "label score",
    "label_score_change": "label score - the base's",
}
_HEADINGS = {"cka": "CKA", "overlap": "overlap", "effective_rank": "effective rank", "rank_ratio": "rank / base's"}
_HEADINGS |= {"label_score": "label score", "label_score_change": "score - base's"}


def _cell(row: Any) -> str:
    if pd.isna(row.value):
        return "n/a"
    if row.metric in ("effective_rank", "label_score"):
        return f"{row.value:.{1 if row.metric == 'effective_rank' else 2}f}"
    interval = f" [{row.low:z.2f}, {row.high:z.2f}]" if row.metric in ("rank_ratio", "label_score_change") else ""
    return f"{row.value:z.2f}" + ("" if pd.isna(row.low) else interval)


def _summary(rows: pd.DataFrame) -> pd.DataFrame:
    lines = [
        {"layer": str(layer), **{_HEADINGS[row.metric]: _cell(row) for row in some.itertuples()}}
        for layer, some in rows.groupby("layer", sort=False)
    ]
    return pd.DataFrame(lines).fillna("n/a").assign(verdict=list(rows.drop_duplicates("layer").verdict))


def _most_changed(findings: DriftFindings) -> Iterator[tuple[str, Any, pd.DataFrame]]:
    """Each tuned model, the layer where its proteins moved most, and the proteins there."""
    for model, rows in findings.proteins.groupby("model", sort=False) if len(findings.proteins) else ():
        layer = rows.groupby("layer", sort=False).drift.median().idxmax()
        yield model, layer, rows[rows.layer == layer]


def _moved(findings: DriftFindings) -> pd.DataFrame:
    lines = [
        (model, str(layer), row.protein, row.length, f"{row.drift:.2f}", f"{rows.drift.median():.2f}")
        for model, layer, rows in _most_changed(findings)
        for row in rows.head(_MOST_MOVED).itertuples()
        if row.drift >= 0.005
    ]
    return pd.DataFrame(lines, columns=["model", "layer", "protein", "length", "drift", "median drift of all"])


def _reference(ax: Any, level: float, name: str, dashes: str = ":") -> None:
    ax.axhline(level, color=GREY, linestyle=dashes, linewidth=1)
    ax.annotate(name, (0.01, level), (0, 2), ("axes fraction", "data"), "offset points", color=GREY, size=8)


def _by_layer(table: pd.DataFrame) -> Picture:
    models, layers = list(dict.fromkeys(table.model)), list(dict.fromkeys(table.layer))
    metrics = [metric for metric in _PANELS if table.value[table.metric == metric].count()] or ["cka"]
    height = -(-len(metrics) // 2)
    figure, legend = Figure(figsize=(9.5, 2.8 * height + 0.6)), {}
    for place, metric in enumerate(metrics, 1):
        ax, shown = figure.add_subplot(height, 2, place), table[table.metric == metric]
        for model, rows in shown.groupby("model", sort=False):
            line(ax, [*map(layers.index, rows.layer)], rows.value, rows.low, rows.high, series=models.index(model))
            legend[models.index(model)] = ax.lines[-1]
        damaged = shown[shown.verdict == "damaged"]
        if len(damaged):
            places = [*map(layers.index, damaged.layer)]
            (legend[len(models)],) = ax.plot(places, damaged.value, "o", color="black", markersize=9, fillstyle="none")
        if metric == "rank_ratio":
            _reference(ax, 1, "")
            _reference(ax, COLLAPSED, "collapse", "--")
        elif shown.chance.count():
            _reference(ax, shown.chance.dropna().iloc[0], "" if metric == "label_score_change" else "chance")
        if metric in ("effective_rank", "rank_ratio"):
            ax.set_ylim(bottom=0)
        ticks = range(0, len(layers), -(-len(layers) // _MOST_TICKS))
        ax.set_xticks(ticks, [str(layers[i]) for i in ticks])
        ax.set(xlabel="layer", title=_PANELS[metric])
    names, order = [f"{short(models[0])} (base)", *map(short, models[1:]), "damaged"], sorted(legend)
    figure.legend([legend[i] for i in order], [names[i] for i in order], loc="outside upper center", ncols=3)
    caption = (
        "CKA and the shared neighbours (the table's 'overlap') show change: 1 is the same as the base. Damage shows "
        "as a fall in the effective rank, which is how many directions the embeddings use, or in the label score. "
        "Bands are 95% intervals over proteins."
    )
    return Picture("drift", "Each layer against the base", caption, png(figure))


def _by_protein(findings: DriftFindings) -> Picture:
    models, figure, dots, names = list(dict.fromkeys(findings.layers.model)), Figure(figsize=(8, 4)), [], []
    ax = figure.subplots()
    for model, layer, rows in _most_changed(findings):
        style = look(models.index(model))
        dots += ax.plot(rows.length, rows.drift, linestyle="none", markersize=3.5, alpha=0.6, **style)
        names.append(f"{short(model)}, layer {layer}")
        top = rows.iloc[0]
        ax.annotate(
            short(top.protein),
            (top.length, top.drift),
            (4, 2),
            textcoords="offset points",
            size=8,
            color=style["color"],
        )
    ax.set(xlabel="length (residues)", ylabel="drift of the protein's mean embedding", ylim=(0, None))
    figure.legend(dots, names, loc="outside upper center", ncols=2)
    caption = (
        "A point is a protein. Drift is how far its mean embedding moved, once the two models' embeddings are rotated "
        "to fit each other; 1 is the typical distance of a protein from the centre of all. Short proteins tend to "
        "move more."
    )
    return Picture("drift_by_protein", "How far each protein moved", caption, png(figure))


def _pictures(findings: DriftFindings) -> Iterator[Picture]:
    yield _by_layer(findings.layers)
    if len(findings.proteins):
        yield _by_protein(findings)


def _notes(table: pd.DataFrame) -> Iterator[str]:
    """Each note once, with the layers that it holds for."""
    parts = table.assign(note=table.note.str.split("; ")).explode("note")
    for note, rows in parts[parts.note != ""].groupby("note", sort=False):
        layers = [*dict.fromkeys(map(str, rows.layer))]
        yield note if len(layers) == table.layer.nunique() else f"layer {', '.join(layers)}: {note}"


def write_drift_report(record: Record, findings: DriftFindings, proteins: Sequence[Protein]) -> str:
    table = findings.layers
    summaries = {str(model): _summary(rows) for model, rows in table.groupby("model", sort=False)}
    if len(moved := _moved(findings)):
        summaries["The proteins that moved most"] = moved
    targets = protein_targets(proteins)
    return write_report(
        record,
        f"What training changed in {table.model.iloc[0]}",
        csv={"drift": table, "drift_by_protein": findings.proteins},
        summaries=summaries,
        pictures=_pictures(findings),
        findings=findings.answer,
        notes=[*([targets.split] if targets else []), *_notes(table)],
    )
