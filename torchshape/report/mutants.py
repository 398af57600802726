"""What ``torchshape mutants`` prints and writes."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator

from ..proteins.mutants import Mutant
from .answers import best_layer
from .estimates import as_text, idcor_table, marks, notes_of, say_if_empty, short, with_names
from .figures import GREY, Picture, line, png
from .files import Record, write_report
from .maps import AMINO_ACID_FAMILIES, by_letter, by_number, letter_legend

_EMBEDDINGS = {"protein": "protein", "residue": "mutated residue"}
_STAGES = {"before": "model's embedding", "after": "regressor's hidden layer"}
_GROUPS = {"site": "site", "amino_acid": "new amino acid", "score": "score, in fifths"}


def describe_mutants(mutants: Sequence[Mutant], skipped: Sequence[object]) -> str:
    sites = {change.position for mutant in mutants for change in mutant.substitutions}
    multiple = sum(len(mutant.substitutions) > 1 for mutant in mutants)
    scored = sum(mutant.score is not None for mutant in mutants)
    return (
        f"Mutants: {len(mutants):,}, at {len(sites):,} of {len(mutants[0].sequence):,} sites; {multiple:,} with "
        f"several substitutions, {scored:,} with a score, {len(skipped):,} skipped."
    )


def _overview(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    dimensions, accuracies = [], []
    for (name, embedding), rows in table[table.embedding != "both"].groupby(["series", "embedding"], sort=False):
        labels = {"model": name, "embedding": _EMBEDDINGS[embedding]}
        stages = {_STAGES[row.stage]: as_text(row) for row in rows[rows.by == "all"].itertuples()}
        dimensions.append(labels | stages | {"mutants": f"{rows.n.max():,}"})
        for held, some in rows[rows.by == "held_out"].groupby("group"):
            scores = {{"spearman": "Spearman", "r2": "R²"}[row.metric]: as_text(row, 2) for row in some.itertuples()}
            accuracies.append(labels | {"held out": held} | scores | {"mutants": f"{some.n.max():,}"})
    both = table[table.metric == "idcor"].assign(shuffled="mutants")
    return {
        "Intrinsic dimension by TwoNN [95% interval]": pd.DataFrame(dimensions),
        "IdCor of the mutated residue with its protein (null: the same, paired at random)": idcor_table(
            both, {"model": both.series, "measured in": both.stage.map(_STAGES)}
        ),
        "The regressor, on mutants that it did not see": pd.DataFrame(accuracies),
    }


def _dimensions(table: pd.DataFrame, suffix: str) -> Picture:
    groupings = [by for by in _GROUPS if (table.by == by).any()]
    figure = Figure(figsize=(10, 0.6 + 2.5 * len(groupings)))
    for axes, by in zip(figure.subplots(len(groupings), 2, sharey="row", squeeze=False), groupings, strict=True):
        for ax, (embedding, title) in zip(axes, _EMBEDDINGS.items(), strict=True):
            rows = table[(table.by == by) & (table.embedding == embedding)]
            for series, (stage, some) in enumerate(rows.groupby("stage", sort=False)):
                places = np.array([int(name.split()[0]) for name in some.group] if by == "site" else range(len(some)))
                marks(ax, places + 0.24 * series - 0.12, some, series, label=_STAGES[stage])
            ax.set_xlim(min(places) - 0.6, max(places) + 0.6)
            if by == "site":
                ax.xaxis.set_major_locator(MaxNLocator(integer=True))
            else:
                ax.set_xticks(places, [group.split(": ")[-1].replace(" to ", "\nto ") for group in some.group])
            ax.set(xlabel=_GROUPS[by], title=title if by == groupings[0] else "")
            if rows.value.notna().any():
                ax.set_yscale("log")
                ax.yaxis.set_major_formatter("{x:g}")
                ax.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.5)))
            say_if_empty(ax, rows)
        axes[0].set_ylabel("TwoNN dimension")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper right", ncols=2)
    caption = (
        "In how many ways the mutants of one site, amino acid or range of scores vary; bars are 95% intervals. The "
        "regressor is a small network that learns the scores from the model's embeddings; the model itself is not "
        "trained."
    )
    return Picture(f"dimensions{suffix}", f"Dimension by group: {table.series.iloc[0]}", caption, png(figure))


def _maps(points: pd.DataFrame, name: str, embedding: str, suffix: str) -> Picture:
    stages = points.groupby("stage", sort=False)
    figure = Figure(figsize=(12, 0.9 + 3.5 * len(stages)))
    for axes, (stage, some) in zip(figure.subplots(len(stages), 3, squeeze=False), stages, strict=True):
        by_letter(axes[0], some, "amino_acid", AMINO_ACID_FAMILIES)
        by_number(axes[1], some, "site", "site")
        by_number(axes[2], some, "score", "score")
        for ax, by in zip(axes, ("new amino acid", "site", "score"), strict=True):
            ax.set_title(f"{_STAGES[stage]}, by {by}")
    letter_legend(figure, AMINO_ACID_FAMILIES, "new amino acid")
    caption = (
        "A point is a mutant, and patches of one colour show what orders them. Grey points have several "
        "substitutions, or no score."
    )
    return Picture(f"umap_{embedding}{suffix}", f"UMAP of {_EMBEDDINGS[embedding]}s: {name}", caption, png(figure))


def _pictures(table: pd.DataFrame, points: pd.DataFrame) -> Iterator[Picture]:
    models = table.groupby("series", sort=False)
    for number, (name, rows) in enumerate(models, 1):
        suffix = f"_{number}" if len(models) > 1 else ""
        yield _dimensions(rows, suffix)
        if len(points):
            mine = points.merge(rows[["model", "layer"]].drop_duplicates())
            yield from (_maps(some, name, embedding, suffix) for embedding, some in mine.groupby("embedding"))


def _answers(table: pd.DataFrame) -> Iterator[str]:
    """For the embedding that reaches the higher score. Held-out sites come first, as the harder test."""
    for (model, held), rows in table.sort_values("group", ascending=False, kind="stable").groupby(
        ["model", "group"], sort=False
    ):
        values = rows[rows.metric == "label_score"]
        embedding = values.embedding.iloc[values.value.fillna(-np.inf).argmax()]
        score, loss, among = (
            rows[(rows.embedding == embedding) & (rows.metric == f"label_score{end}")].reset_index()
            for end in ("", "_loss", "_among_best")
        )
        columns = {"name": score.layer, "score": score.value, "low": score.value_low, "high": score.value_high}
        columns |= {"loss": loss.value, "loss_low": loss.value_low, "loss_high": loss.value_high}
        scores = pd.DataFrame(columns | {"chance": score.null_mean, "among_best": among.value, "note": among.note})
        purpose = f"for held-out {held} in {model}, from the {_EMBEDDINGS[embedding]}'s embedding,"
        numbered = [layer for layer in score.layer if layer.isdigit()]
        is_whole = numbered == [str(i) for i in range(len(numbered))] and len(numbered) > 1
        yield best_layer(scores, purpose, numbered[-1] if is_whole else None).replace(",:", ":").replace(",.", ".")


def _score_table(table: pd.DataFrame) -> pd.DataFrame:
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for row in table[table.metric == "label_score"].itertuples():
        cells = rows.setdefault((row.model, row.layer), {"model": row.model, "layer": row.layer})
        cells[f"{row.embedding}, held-out {row.group}"] = as_text(row, 2)
    return pd.DataFrame(rows.values())


def _score_picture(table: pd.DataFrame) -> Picture:
    table = table[table.metric == "label_score"]
    figure = Figure(figsize=(9, 0.6 + 3 * table.model.nunique()))
    grid = figure.subplots(table.model.nunique(), 2, sharey=True, squeeze=False)
    for axes, (model, rows) in zip(grid, table.groupby("model", sort=False), strict=True):
        for ax, (held, some) in zip(axes, rows.groupby("group"), strict=True):
            for series, (embedding, own) in enumerate(some.groupby("embedding")):
                ends = own.value_low, own.value_high
                line(ax, range(len(own)), own.value, *ends, series=series, label=_EMBEDDINGS[embedding])
            ax.axhline(0, color=GREY, linestyle=":", label="chance")
            step = 1 + len(own) // 14
            ax.set_xticks(range(0, len(own), step), own.layer[::step])
            ax.set(title=f"held-out {held}", xlabel=f"layer of {short(model)}")
        axes[0].set_ylabel("Spearman's rho")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    caption = (
        "How well a linear model on each layer's embeddings ranks the scores of mutants that it was not fitted on "
        "(left), or of mutants at sites that it was not fitted on (right). Higher is better."
    )
    return Picture("label_score", "What each layer knows of the scores", caption, png(figure))


def write_mutants_report(
    record: Record,
    table: pd.DataFrame,
    points: pd.DataFrame,
) -> str:
    is_score = table.metric.str.startswith("label_score")
    named, scores = with_names(table[~is_score]), table[is_score]
    noted = pd.concat([named, with_names(scores[scores.metric == "label_score"]).assign(null_mean=np.nan)])
    where = noted.assign(cell=noted.by.str.replace("_", " ") + " " + noted.group).replace({"cell": {"all all": "all"}})
    where = where.replace({"stage": _STAGES})
    has_scores = bool(scores[scores.metric == "label_score"].value.notna().any())
    return write_report(
        record,
        "Embeddings of mutants",
        csv={"mutants": table, "mutants_umap": points},
        summaries=({"Label score: Spearman's rho of a linear predictor": _score_table(scores)} if has_scores else {})
        | _overview(named),
        pictures=chain(map(_score_picture, [scores] * has_scores), _pictures(named, points)),
        findings=list(_answers(scores)) if has_scores else [],
        notes=notes_of(where, ["embedding", "stage", "cell"]),
    )
