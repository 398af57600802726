"""Layer against layer, within a model or between two."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from .._core.errors import check_choice, check_count
from .._core.memory import require
from .._core.precision import full_precision
from .._core.ragged import Ragged, as_ragged
from .._core.ranks import Ranks
from .._core.sampling import Sample
from .._points.reuse import search_reach, shared_searches
from ..metrics.layer_matrix import LayerPairs, narrowed
from ..metrics.points import IdCor
from ..metrics.shape_distance import ShapeDistance
from ..metrics.similarity import CKA, SVCCA, DistanceCorrelation, InformationImbalance, NeighborhoodOverlap
from ..proteins.models.base import Layer, ProteinModel, as_layers, batches
from ..proteins.progress import progress
from ..proteins.protein import Protein, unique_ids
from ..proteins.sampling import draw
from .inputs import Models, as_models, as_proteins
from .resume import Saved
from .values import entries

MEASURES: dict[str, Callable[..., Any]] = {
    "cka": CKA,
    "rbf_cka": partial(CKA, kernel="rbf", max_samples=None),
    "distance_correlation": partial(DistanceCorrelation, debiased=True, max_samples=None),
    "svcca": SVCCA,
    "overlap": partial(NeighborhoodOverlap, max_samples=None),
    "imbalance": partial(InformationImbalance, max_samples=None),
    "idcor": partial(IdCor, max_samples=None),
    "shape_distance": ShapeDistance,
}
CURVES = 32
_MOST_POINTS = 100_000
_SUFFIXES = {None: "", "correlation": "", "x_to_y": "", "null_mean": "_null_mean", "p_value": "_p_value"}
_COLUMNS = ["model", "layer", "other_model", "other_layer", "metric", "value", "note"]

Side = tuple[ProteinModel, list[Layer]]
Keep = Callable[[Tensor], Tensor]


def checked_measures(measure: str | Iterable[str], level: str, points: int) -> list[str]:
    check_choice("level", level, ("residue", "protein"))
    check_count("points", points, least=4, most=_MOST_POINTS)
    names = [name.lower().replace("-", "_") for name in ([measure] if isinstance(measure, str) else measure)]
    for name in names or [""]:
        check_choice("a measure", name, ("all", *MEASURES))
    return [name for name in MEASURES if name in names or "all" in names]


def _points(proteins: Sequence[Protein], level: str, count: int, seed: int) -> dict[int, Keep]:
    """What to keep of each protein that is in the sample. The others are never run."""
    lengths = [len(protein.sequence) if level == "residue" else 1 for protein in proteins]
    units = Ragged(torch.empty(0, device="cpu"), lengths)
    index, sample = Sample(count, seed).admit(unique_ids(proteins), units.owners(), units.positions())
    owners, counts = units.owners()[index].unique_consecutive(return_counts=True)
    if level == "protein":
        return dict.fromkeys(owners.tolist(), lambda rows: rows.mean(0, keepdim=True))
    places = sample["position"].split(counts.tolist())
    return {i: itemgetter(kept) for i, kept in zip(owners.tolist(), places, strict=True)}


def _curves(proteins: Sequence[Protein], seed: int) -> dict[int, Keep]:
    chosen = draw(range(len(proteins)), CURVES, seed, unique_ids(proteins).__getitem__)
    return dict.fromkeys(chosen, lambda rows: narrowed([rows])[0].clone())


def _gather(
    side: Side, proteins: Sequence[Protein], plans: dict[str, dict[int, Keep]], batch_tokens: int, ranks: Ranks
) -> dict[str, dict[str, list[Tensor]]]:
    """By plan and layer, what is kept of each protein, on the CPU of every rank."""
    model, layers = side
    wanted = sorted({i for plan in plans.values() for i in plan}, key=lambda i: (-len(proteins[i].sequence), i))
    places, kept = iter(wanted), {}  # batches keep an order that is already by length
    work = [(batch, list(islice(places, len(batch)))) for batch in batches([proteins[i] for i in wanted], batch_tokens)]

    def run() -> None:
        for batch, members in progress(work[ranks.rank :: ranks.size], desc=model.name, unit=" batches"):
            for layer, found in model(batch, layers).items():
                for i, rows in zip(members, found, strict=True):
                    rows = as_ragged(rows, None, f"layer {layer} of protein {proteins[i].id}").rows
                    with full_precision():
                        kept.update(
                            {(name, layer, i): plan[i](rows).cpu() for name, plan in plans.items() if i in plan}
                        )

    ranks.together(run)
    whole = {key: rows for share in ranks.gather(kept) for key, rows in share.items()}
    return {
        name: {f"layer {layer} of {model.name}": [whole[name, layer, i] for i in plan] for layer in layers}
        for name, plan in plans.items()
    }


def _table(name: str, pairs: LayerPairs, sides: Sequence[Side], seed: int, ranks: Ranks) -> pd.DataFrame:
    metric = MEASURES[name](**{"seed": seed} if name == "idcor" else {})
    (model, layers), (other, other_layers) = sides[0], sides[-1]
    suffixes = _SUFFIXES | ({} if pairs.within else {"y_to_x": "_reverse"})
    rows = [
        (model.name, layers[i], other.name, other_layers[j], name + suffixes[cell.field], *entries(cell)[0])
        for (i, j), cells in pairs.cells(metric, ranks, partial(progress, desc=name, unit=" pairs")).items()
        for cell in cells
        if cell.field in suffixes
    ]
    return pd.DataFrame(rows, columns=_COLUMNS).astype({"layer": object, "other_layer": object})


@torch.no_grad()
def similarity_table(
    proteins: Sequence[Protein],
    sides: Sequence[Side],
    names: Sequence[str],
    level: str,
    points: int,
    batch_tokens: int,
    seed: int,
    out: Path | str | None,
) -> pd.DataFrame:
    if not proteins:
        raise ValueError("there are no proteins" + " that both models can run" * (len(sides) - 1))
    saved, device = Saved(out).of(None, proteins, study="similarity", seed=seed), sides[0][0].device
    for model, layers in sides:
        model([], layers)  # names a layer that it lacks
        saved = saved.of(model, layers=layers)
    unit = {
        name: {"measure": name} | ({} if name == "shape_distance" else {"sample": [level, points]}) for name in names
    }
    tables = {name: found.table for name in names if (found := saved.load(**unit[name]))}
    kinds = {name: "curves" if name == "shape_distance" else "points" for name in names if name not in tables}
    plans = {"points": _points(proteins, level, points, seed), "curves": _curves(proteins, seed)}
    count = min(points, sum(len(protein.sequence) if level == "residue" else 1 for protein in proteins))
    size = 16 * count * sum(model.widths[layer] for model, layers in sides for layer in layers)
    require(size, device, f"comparing the layers on {count:,} points", "take fewer points or fewer layers")
    plans = {kind: plan for kind, plan in plans.items() if kind in kinds.values()}
    gathered = [_gather(side, proteins, plans, batch_tokens, saved.ranks) for side in sides] if plans else []

    @cache
    def pairs(kind: str) -> LayerPairs:
        def joined(parts: list[Tensor], name: str) -> Ragged:
            parts = [part.to(device) for part in parts]
            return as_ragged(torch.cat(parts) if kind == "points" else parts, None, name, curves=kind == "curves")

        return LayerPairs(*({name: joined(x, name) for name, x in found.pop(kind).items()} for found in gathered))

    with shared_searches():
        for name in sorted(kinds, key=lambda name: -search_reach(MEASURES[name]())):
            tables[name] = saved.table(
                partial(_table, name, pairs(kinds[name]), sides, seed, saved.ranks), **unit[name]
            )
    return pd.concat([tables[name] for name in names], ignore_index=True)


def as_sides(models: Iterable[ProteinModel], layers_of: Callable[[ProteinModel], Iterable[Layer] | None]) -> list[Side]:
    sides = [(model, list(dict.fromkeys(layers_of(model) or model.widths))) for model in islice(models, 3)]
    if len(sides) > 2:
        raise ValueError("layers are compared within one model or between two, and more were given")
    return sides


def similarity_study(
    proteins: Iterable[Protein],
    models: Models,
    *,
    measure: str | Iterable[str] = "all",
    layers: Iterable[Layer] | None = None,
    level: str = "residue",
    points: int = 2000,
    batch_tokens: int = 4096,
    seed: int = 0,
    out: Path | str | None = None,
    device: torch.device | str | None = None,
) -> pd.DataFrame:
    """Every layer of one model against every other, or against every layer of a second model.

    Args:
        measure: any of ``cka``, ``rbf_cka``, ``distance_correlation``, ``svcca``, ``overlap``, ``imbalance``,
            ``idcor`` and ``shape_distance``.
        level, points: compare a seeded sample of this many residues, or of this many proteins' means (``"protein"``).
            The shape distance is the mean over a sample of 32 proteins.
        out: a folder in which finished measures are kept, and found again.

    Returns:
        The columns ``model, layer, other_model, other_layer, metric, value, note``.
    """
    names, chosen = checked_measures(measure, level, points), as_layers(layers)
    check_count("batch_tokens", batch_tokens)
    check_count("seed", seed, least=0)
    sides = as_sides(as_models(models, device), lambda _: chosen)
    return similarity_table(as_proteins(proteins), sides, names, level, points, batch_tokens, seed, out)
