"""The sentences that a report opens with: which layer, and how sure that is."""

from collections.abc import Iterator, Sequence

import pandas as pd

from ..studies.choice import FEWEST_PROTEINS
from .layer_tables import EXCESS_K, own_layers

_FIELDS = {"": "score", "_low": "low", "_high": "high", "_chance": "chance"}
_COMPARED = {"loss{}": "loss", "loss{}_low": "loss_low", "loss{}_high": "loss_high", "among_best{}": "among_best"}


def listed(names: Sequence[object]) -> str:
    words = list(map(str, names))
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"


def _layers(names: Sequence[object]) -> str:
    return f"layer{'s' * (len(names) > 1)} {listed(names)}"


def _rivals(rivals: pd.DataFrame) -> str:
    if "model" not in rivals:
        return _layers(list(rivals.name))
    by_model = rivals.groupby("model", sort=False).layer
    return ", or ".join(f"{_layers(list(layers))} of {model}" for model, layers in by_model)


def best_layer(scores: pd.DataFrame, purpose: str, last: object = None) -> str:
    """``scores`` has a row for each layer, with its ``name``, its score and its comparison with the best."""
    scores = scores.dropna(subset="score")
    if scores.empty:
        return f"Cannot tell which layer is best {purpose}: no score could be computed; see the notes."
    best = scores.loc[scores.score.idxmax()]
    if pd.isna(best.among_best):
        return f"Cannot tell which layer is best {purpose}: {best.note}."
    value = f"{best.score:.2f} [{best.low:.2f}, {best.high:.2f}], where chance is {best.chance:.2f}"
    rivals = scores[(scores.among_best == 1) & (scores.name != best["name"])]
    if len(scores) == 1:
        return f"Layer {best['name']} scores {value}, {purpose}."
    if len(rivals) == len(scores) - 1:
        return f"Cannot tell which layer is best {purpose}: all score alike, at most {value}."
    sentence = f"The best layer {purpose} is {best['name']}, with a score of {value}. A paired comparison "
    sentence += f"cannot tell {_rivals(rivals)} from it." if len(rivals) else "puts every other below it."
    for row in scores[(scores.name == last) & (scores.name != best["name"])].itertuples():
        sentence += f" The last layer scores {row.loss:.2f} [{row.loss_low:z.2f}, {row.loss_high:.2f}] less."
    return sentence


def _scores(table: pd.DataFrame, metric: str, ending: str) -> pd.DataFrame:
    columns = {metric + end: name for end, name in _FIELDS.items()}
    columns |= {f"{metric}_{form.format(ending)}": name for form, name in _COMPARED.items()}
    verdicts = table[table.metric == f"{metric}_among_best{ending}"]
    names = [f"{row.layer} of {row.model}" if ending else row.layer for row in verdicts.itertuples()]
    values = {name: table[table.metric == own].value.to_numpy() for own, name in columns.items()}
    if ending:
        values |= {"model": verdicts.model.to_numpy(), "layer": verdicts.layer.to_numpy()}
    return pd.DataFrame({"name": pd.array(names, dtype=object), "note": verdicts.note.to_numpy()} | values)


def by_labels(table: pd.DataFrame, last_layers: dict[str, object]) -> Iterator[str]:
    for metric, labels in {"label_score": "your labels", "label_score_residue": "your residues' labels"}.items():
        if (table.metric == f"{metric}_among_best_of_models").any():
            yield best_layer(_scores(table, metric, "_of_models"), f"for {labels} among all models")
        for model, rows in table.groupby("model", sort=False):
            if (rows.metric == metric).any():
                yield best_layer(_scores(rows, metric, ""), f"for {labels} in {model}", last_layers[model])


def _with_interval(table: pd.DataFrame, metric: str) -> pd.DataFrame:
    rows = own_layers(table[table.group == "all"])
    ends = {end: rows[rows.metric == f"{metric}_{end}"].value.to_numpy() for end in ("low", "high")}
    return rows[rows.metric == metric].assign(**ends).dropna(subset=["value", "low"])


def by_least_dimension(table: pd.DataFrame, count: int) -> str | None:
    """The rule of Valeriani et al. (2023), for one model."""
    rows = _with_interval(table, "twonn_protein")
    rows = rows[[isinstance(layer, int) for layer in rows.layer]].reset_index(drop=True)
    if len(rows) < 4:
        return None
    rule = (
        "As a rule of thumb, without labels, take the layer where the proteins' intrinsic dimension is least, after "
        f"its early peak. In {rows.model[0]}"
    )
    if count < FEWEST_PROTEINS:
        return f"{rule} the {count} proteins cannot tell which that is: it takes at least {FEWEST_PROTEINS}."
    peak = rows.value[: len(rows) // 2 + 1].idxmax()
    after = rows[peak + 1 :]
    least = after.loc[after.value.idxmin()]
    if least.high >= rows.low[peak]:
        return f"{rule} the proteins' dimension has no clear peak, so the rule cannot tell."
    near = list(after[(after.low <= least.high) & (after.layer != least.layer)].layer)
    sentence = f"{rule} that is layer {least.layer}, with {least.value:.1f} [{least.low:.1f}, {least.high:.1f}]"
    return sentence + (f"; the intervals of {_layers(near)} overlap its own." if near else ".")


def by_structure(table: pd.DataFrame) -> str | None:
    """Only what the order of the sequence does not explain makes a layer faithful to the structure."""
    rows = _with_interval(table[table.k == EXCESS_K], "filtration_excess")
    if rows.empty:
        return None
    best, model = rows.loc[rows.value.idxmax()], rows.model.iloc[0]
    # The best of several layers must clear 0 by more than one alone would need to.
    if best.value - 1.4 * (best.value - best.low) <= 0:
        return f"No layer of {model} clearly shares more neighbours with the 3D structure than sequence order explains."
    near = list(rows[(rows.high >= best.low) & (rows.layer != best.layer)].layer)
    value = f"{best.value:.3f} [{best.low:.3f}, {best.high:.3f}], where sequence order gives 0 and the structure 1"
    if len(near) == len(rows) - 1 > 0:
        return (
            f"The layers of {model} are about equally faithful to the 3D structure, with an excess of at most {value}."
        )
    if near:
        layers = _layers(sorted([best.layer, *near], key=list(rows.layer).index))
        return f"Most faithful to the 3D structure in {model} are {layers}, with an excess of at most {value}."
    return f"Most faithful to the 3D structure in {model} is layer {best.layer}, with an excess of {value}."
