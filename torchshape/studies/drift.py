"""What training changed: each layer of tuned models against the same layer of their base."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from statistics import NormalDist
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

import torchshape as ts

from .._core.errors import as_level, check_count
from .._core.intervals import student_quantile
from ..functional import label_score, pointwise_drift
from ..proteins.models.base import Layer
from ..proteins.protein import Protein
from ..proteins.sampling import seeded_order
from .against_base import NOT_FINITE, Chosen, noted
from .drift_verdict import answer, verdicts
from .estimates import NAN, stacked
from .resume import Saved, Unit
from .runner import Job, Layers, Models, Runner, either
from .targets import protein_targets

NEIGHBORS = 30
_MOST_POINTS = 100_000
# The table's names for the fields of Drift.
_NAMES = {"cka": "cka", "overlap": "overlap", "rank": "effective_rank", "rank_ratio": "rank_ratio"}


class DriftFindings(NamedTuple):
    """The ``answer`` in sentences, and the rows of ``drift.csv`` and of ``drift_by_protein.csv``."""

    answer: list[str]
    layers: pd.DataFrame
    proteins: pd.DataFrame


@dataclass(frozen=True)
class DriftOptions:
    level: str
    points: int
    seed: int

    def __post_init__(self) -> None:
        as_level(self.level)
        check_count("points", self.points, least=NEIGHBORS + 2, most=_MOST_POINTS)
        check_count("seed", self.seed, least=0)


class _Row(NamedTuple):
    metric: str
    value: float = NAN
    low: float = NAN
    high: float = NAN
    chance: float = NAN
    p_value: float = NAN
    note: str = ""


class _Base(NamedTuple):
    """Each layer's unit holds its ``rows`` and its ``means``. Nothing here keeps the model in memory."""

    name: str
    chosen: Chosen
    saved: Saved
    units: dict[Layer, Unit]


def _geometry(
    tuned: Mapping[str, Tensor], base: Mapping[str, Tensor], chosen: Chosen, options: DriftOptions
) -> list[_Row]:
    by_residue = as_level(options.level) == "token"
    x, y = (side["rows"] if by_residue else side["means"][: options.points] for side in (tuned, base))
    if not (x.isfinite().all() and y.isfinite().all()):
        return [_Row(name, note=NOT_FINITE) for name in _NAMES.values()]
    metric = ts.Drift(NEIGHBORS, interval=True, max_samples=None, sync_on_compute=False)
    metric.update(x, y, groups=chosen.owners if by_residue else None)
    table, rows = metric.table().set_index("field"), []
    for field, name in _NAMES.items():
        found = table.loc[[field, f"{field}_low", f"{field}_high"]]
        chance = {"cka": 0.0, "overlap": NEIGHBORS / (len(x) - 1) if len(x) > NEIGHBORS else NAN}.get(name, NAN)
        rows.append(_Row(name, *found.value, chance=chance, note=max(found.note, key=len)))  # type: ignore[misc]
    return rows


def _label_scores(sides: Sequence[Tensor], proteins: Sequence[Protein], seed: int) -> list[_Row]:
    """The score of the first side's means and, if there is a second, by how much it is above that one's."""
    if (wanted := protein_targets(proteins)) is None:
        return []
    places = {protein.id: place for place, protein in enumerate(proteins)}
    labelled = [places[protein.id] for protein in wanted.proteins]
    score = partial(label_score, targets=wanted.targets, groups=wanted.groups, seed=seed)
    (own, note), *others = (noted(score, means[labelled]) for means in sides)
    if own is None:
        return [_Row("label_score", note=note)]
    rows = [_Row("label_score", float(own.score), float(own.low), float(own.high), float(own.chance), note=note)]
    if others and (base := others[0][0]) is not None:
        change, errors = float(own.score - base.score), own.replicates - base.replicates
        groups = {group for group, fold in zip(wanted.groups, own.folds.tolist(), strict=True) if fold >= 0}
        reach = float(student_quantile(len(groups) - 1) * errors.std())
        p_value = 1.0 if reach == 0 else 2 * NormalDist().cdf(-1.959964 * abs(change) / reach)
        rows.append(_Row("label_score_change", change, change - reach, change + reach, 0.0, p_value))
    return rows


def _base_of(job: Job, options: DriftOptions) -> _Base:
    chosen = Chosen.of(seeded_order(job.proteins, options.seed), options.points, options.seed)
    chosen.check_room(job)

    def measure(layers: list[Layer]) -> Iterator[tuple[Layer, Unit]]:
        for layer, rows, means in chosen.layers(job, layers):
            if not means.isfinite().all():
                raise ValueError(f"layer {layer} of the base model, {job.name}, gave NaN or infinity")
            own = {"rows": rows.to(job.device), "means": means.to(job.device)}
            rank = [row for row in _geometry(own, own, chosen, options) if row.metric == "effective_rank"]
            table = pd.DataFrame(rank + _label_scores([own["means"]], chosen.proteins, options.seed))
            yield layer, Unit(table, {"rows": rows, "means": means})

    saved = job.saved("drift", **asdict(options))
    layers = [layer for layer in job.model.widths if layer in job.layers]
    return _Base(job.name, chosen, saved, saved.units(dict.fromkeys(layers, ()), measure))


def _tuned(job: Job, base: _Base, options: DriftOptions) -> tuple[pd.DataFrame, pd.DataFrame]:
    chosen, kept = base.chosen.shared_with(job, base.name, list(base.units))

    def measure(layers: list[Layer]) -> Iterator[tuple[Layer, Unit]]:
        for layer, rows, means in chosen.layers(job, layers):
            earlier, device = base.units[layer].tensors, job.device
            after = {"rows": rows.to(device), "means": means.to(device)}
            before = {"rows": earlier["rows"][kept[base.chosen.owners]], "means": earlier["means"][kept]}
            before = {name: points.to(device) for name, points in before.items()}
            table = _geometry(after, before, chosen, options)
            table += _label_scores([after["means"], before["means"]], chosen.proteins, options.seed)
            moved, _ = noted(pointwise_drift, after["means"], before["means"])
            yield layer, Unit(pd.DataFrame(table), {} if moved is None else {"moved": moved})

    saved = base.saved.of(job.model, chosen.proteins, name=job.name)
    units = saved.units(dict.fromkeys(base.units, ()), measure)
    about = pd.DataFrame(
        [(p.id, p.label, len(p.sequence)) for p in chosen.proteins], columns=["protein", "label", "length"]
    )
    moved = {
        layer: about.assign(drift=unit.tensors["moved"].tolist()).sort_values("drift", ascending=False, kind="stable")
        for layer, unit in units.items()
        if unit.tensors
    }
    tables = {layer: unit.table.assign(proteins=len(chosen.proteins)) for layer, unit in units.items()}
    return _stacked(job.name, tables), _stacked(job.name, moved)


def _stacked(model: str, tables: Mapping[Layer, pd.DataFrame]) -> pd.DataFrame:
    return stacked(
        table.assign(model=model, layer=layer).astype({"layer": object})[["model", "layer", *table]]
        for layer, table in tables.items()
    )


def check_models(runner: Runner) -> None:
    if len(runner.models) < 2:
        raise ValueError("drift needs the base model first and then a tuned one, as in --model BASE --model TUNED")


def drift_findings(runner: Runner, proteins: Iterable[Protein], options: DriftOptions) -> DriftFindings:
    check_models(runner)
    base: Any = None

    def work(job: Job) -> tuple[pd.DataFrame, pd.DataFrame]:
        nonlocal base
        if base is not None:
            return _tuned(job, base, options)
        base = _base_of(job, options)
        tables = {layer: unit.table.assign(proteins=len(job.proteins)) for layer, unit in base.units.items()}
        return _stacked(job.name, tables), pd.DataFrame()

    layers, moved = map(stacked, zip(*runner.each(proteins, work), strict=True))
    found = verdicts(layers)
    layers["verdict"] = [
        found[key].word if key in found else "base" for key in zip(layers.model, layers.layer, strict=True)
    ]
    columns = ["model", "layer", "metric", "value", "low", "high", "chance", "p_value", "proteins", "verdict", "note"]
    return DriftFindings(answer(layers, found), layers[columns], moved)


def drift_study(
    proteins: Iterable[Protein],
    models: Models,
    *,
    layers: Layers = None,
    layer: Layers = None,
    level: str = "residue",
    points: int = 2000,
    batch_tokens: int = 4096,
    seed: int = 0,
    out: Path | str | None = None,
    device: torch.device | str | None = None,
) -> DriftFindings:
    """What training changed, and whether it did damage: each layer of tuned models against the same of their base.

    Args:
        models: the base model, and then any number of checkpoints or adapters, as names, paths or loaded models.
        level, points: CKA, the overlap and the effective rank are of a seeded sample of this many residues, or of
            this many proteins' means (``"protein"``). The label score and each protein's drift use all means.
        out: a folder in which each finished layer is kept, so that a later call runs only the new checkpoints.

    Returns:
        ``answer``, a list of sentences; ``layers``, with the columns ``model, layer, metric, value, low, high, chance,
        p_value, proteins, verdict, note``; and ``proteins``, with how far each moved, the farthest first.
    """
    runner = Runner(models, either(layers, layer), device=device, batch_tokens=batch_tokens, out=out)
    return drift_findings(runner, proteins, DriftOptions(level, points, seed))
