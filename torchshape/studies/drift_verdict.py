"""Whether training damaged a layer or only changed it, and the answer in sentences."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from .._core.intervals import FEWEST_PROTEINS
from ..proteins.models.base import Layer
from .against_base import NOT_FINITE

# A layer has collapsed if its rank ratio's whole interval lies below this.
COLLAPSED = 0.5
# It counts as unchanged if the whole intervals of CKA and of the overlap lie above these.
SAME_CKA, SAME_OVERLAP = 0.99, 0.9
_LEVEL = 0.05


class Verdict(NamedTuple):
    """``signs`` are the evidence of damage: any of ``"not finite"``, ``"no spread"``, ``"rank"`` and ``"score"``."""

    word: str
    signs: tuple[str, ...] = ()


Verdicts = Mapping[tuple[str, Layer], Verdict]


def _verdict(rows: pd.DataFrame, base_rank: float, comparisons: int) -> Verdict:
    """``rows`` are one layer's, by metric. A label score must stand out among all ``comparisons`` (Bonferroni)."""
    ratio = rows.loc["rank_ratio"]
    if ratio.note == NOT_FINITE:
        return Verdict("damaged", ("not finite",))
    if ratio.proteins < FEWEST_PROTEINS or pd.isna(base_rank):
        return Verdict("cannot tell")
    if pd.isna(ratio.value):
        return Verdict("damaged", ("no spread",))
    change = rows.reindex(["label_score_change"]).iloc[0]
    sure_change = change.value if change.p_value * comparisons < _LEVEL else 0.0
    # A layer that lost directions and reads the labels better has specialized.
    signs = ("rank",) * bool(ratio.high < COLLAPSED and sure_change <= 0) + ("score",) * bool(sure_change < 0)
    if signs:
        return Verdict("damaged", signs)
    if pd.isna(ratio.high) or (ratio.low < COLLAPSED and sure_change == 0):
        return Verdict("cannot tell")
    return Verdict("unchanged" if rows.low["cka"] > SAME_CKA and rows.low["overlap"] > SAME_OVERLAP else "changed")


def verdicts(table: pd.DataFrame) -> Verdicts:
    """For each layer of each model but the first."""
    is_base = table.model == table.model.iloc[0]
    ranks = table[is_base & (table.metric == "effective_rank")]
    base_rank, comparisons = dict(zip(ranks.layer, ranks.value, strict=True)), int(table.p_value.count())
    return {
        (model, layer): _verdict(rows.set_index("metric"), base_rank[layer], comparisons)
        for model, of_model in table[~is_base].groupby("model", sort=False)
        for layer, rows in of_model.groupby("layer", sort=False)
    }


def _and(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _named(layers: Sequence[Layer]) -> str:
    """Such as ``layers 1 and 3 to 6``."""
    runs: list[list[Layer]] = []
    for layer in layers:
        if runs and isinstance(layer, int) and runs[-1][-1] == layer - 1:
            runs[-1].append(layer)
        else:
            runs.append([layer])
    words = [word for run in runs for word in ([f"{run[0]} to {run[-1]}"] if len(run) > 2 else map(str, run))]
    return f"layer{'s' * (len(layers) > 1)} {_and(words)}"


def _layers(found: Verdicts, model: str, word: str) -> list[Layer]:
    return [layer for (own, layer), verdict in found.items() if own == model and verdict.word == word]


def _first_sentence(found: Verdicts, models: list[str]) -> str:
    damaged, unsure = (
        {m: some for m in models if (some := _layers(found, m, word))} for word in ("damaged", "cannot tell")
    )
    parts = [f"{model} was damaged in {_named(layers)}" for model, layers in damaged.items()]
    parts += [
        f"cannot tell for {model} in {_named(layers)}" for model, layers in unsure.items() if model not in damaged
    ]
    if sound := [model for model in models if model not in damaged | unsure]:
        parts.append(f"{_and(sound)} show{'s' * (len(sound) == 1)} no sign of damage")
    text = "; ".join(parts)
    return f"C{text[1:]}." if unsure and not damaged else f"{text}."


def _lowest(rows: pd.DataFrame, metric: str, layers: Sequence[Layer]) -> pd.Series:
    some = rows[(rows.metric == metric) & rows.layer.isin(layers)]
    return some.loc[some.value.idxmin()]


def _with_interval(row: pd.Series, form: str = "{:.2f}") -> str:
    return f"{form} [{form}, {form}]".format(row.value, row.low, row.high)


def _evidence(rows: pd.DataFrame, found: Verdicts, model: str) -> str:
    def showing(sign: str) -> list[Layer]:
        return [layer for (own, layer), verdict in found.items() if own == model and sign in verdict.signs]

    parts = [f"{_named(some)} gave NaN or infinity"] if (some := showing("not finite")) else []
    parts += [f"the embeddings of {_named(some)} are now all the same"] if (some := showing("no spread")) else []
    if some := showing("rank"):
        worst = _lowest(rows, "rank_ratio", some)
        share = _with_interval(worst, "{:.0%}")
        parts.append(f"the effective rank collapsed in {_named(some)}, to {share} of the base's in layer {worst.layer}")
    if some := showing("score"):
        worst = _lowest(rows, "label_score_change", some)
        change = f"{-worst.value:.2f} [{-worst.high:.2f}, {-worst.low:.2f}]"
        parts.append(f"the label score fell in {_named(some)}, by {change} in layer {worst.layer}")
    if some := _layers(found, model, "changed"):
        most = _lowest(rows, "cka", some)
        parts.append(
            f"{_named(some)} changed without a sign of damage, down to a similarity to the base (CKA) of "
            f"{_with_interval(most)} in layer {most.layer}"
        )
    if some := _layers(found, model, "cannot tell"):
        count = rows.proteins.iloc[0]
        too_few = f"it takes at least {FEWEST_PROTEINS} proteins, and there {'is' if count == 1 else 'are'} {count}"
        unclear = "the effective rank may or may not have halved, and more proteins would tell"
        parts.append(f"for {_named(some)}, {too_few if count < FEWEST_PROTEINS else unclear}")
    if some := _layers(found, model, "unchanged"):
        parts.append(f"{_named(some)} stayed nearly the same")
    return f"{model}: {'; '.join(parts)}."


def answer(table: pd.DataFrame, found: Verdicts) -> list[str]:
    """Which models were damaged and where, and then a sentence of evidence for each."""
    models = list(dict.fromkeys(model for model, _ in found))
    opening = f"{_first_sentence(found, models)} The base is {table.model.iloc[0]}, the first model given."
    sentences = [opening, *(_evidence(table[table.model == m], found, m) for m in models)]
    if not table.p_value.count():
        sentences.append(
            "No label scores could be compared, so the only damage that could show is a collapse of the embeddings "
            "into fewer directions. To test whether they still predict your labels, give --labels FILE."
        )
    return sentences
