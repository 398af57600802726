"""Layer against layer, within a model or between two."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torchmetrics import Metric

import torchshape as ts

from .._core.blocks import widen
from .._core.errors import check_count
from ..proteins.progress import progress
from ..proteins.protein import Protein
from ..proteins.sampling import seeded_order
from .estimates import stacked
from .measurements import find_metric
from .passes import Request, gather, takes_two_layers
from .residues import collected
from .resume import Unit
from .runner import Job, Layers, Models, Runner, either

# The study draws the sample, so these keep all that they are given.
MEASURES: dict[str, Callable[[int], Metric]] = {
    "cka": lambda seed: ts.CKA(),
    "rbf_cka": lambda seed: ts.CKA(kernel="rbf", max_samples=None),
    "distance_correlation": lambda seed: ts.DistanceCorrelation(debiased=True, max_samples=None),
    "svcca": lambda seed: ts.SVCCA(),
    "overlap": lambda seed: ts.NeighborhoodOverlap(max_samples=None),
    "imbalance": lambda seed: ts.InformationImbalance(max_samples=None),
    "idcor": lambda seed: ts.IdCor(max_samples=None, seed=seed),
    "shape_distance": lambda seed: ts.ShapeDistance(),
}
# These are measured only when they are named.
_FURTHER: dict[str, Callable[[int], Metric]] = {
    "procrustes_distance": lambda seed: ts.ProcrustesDistance(),
    "rsa": lambda seed: ts.RSA(max_samples=None),
    "elastic_distance": lambda seed: ts.ElasticDistance(),
}
_NAMED = MEASURES | _FURTHER
_CLASS_NAMES = {
    "procrustes": "procrustes_distance",
    "neighborhood_overlap": "overlap",
    "information_imbalance": "imbalance",
}
CURVES = 32
_MOST_POINTS = 100_000
# What a field adds to its measure's name in the table, where that is not its own name.
_ENDINGS = {"": "", "value": "", "correlation": "", "x_to_y": "", "y_to_x": "_reverse"}
_ENDINGS_LEFT_OUT = ("id_x", "id_y", "id_joint")
_COLUMNS = ["model", "layer", "other_model", "other_layer", "metric", "value", "note"]


class SimilarityOptions:
    def __init__(self, measure: str | Iterable[str], level: str, points: int, seed: int) -> None:
        check_count("points", points, least=4, most=_MOST_POINTS)
        check_count("seed", seed, least=0)
        self.collect = ts.Collect(level=level, max_samples=points, seed=seed, state_device="cpu")
        self.unit, self.points, self.seed = "residue" if self.collect.level == "token" else "protein", points, seed
        given = [measure] if isinstance(measure, str) else list(measure) or [""]
        names = [name if ".py:" in name else name.lower().replace("-", "_") for name in given]
        names = [_CLASS_NAMES.get(name, name) for name in names]
        names += MEASURES if "all" in names else ()
        self.metrics = {name: make(seed) for name, make in _NAMED.items() if name in names}
        others = (name for name in names if name not in ("all", *_NAMED))
        self.metrics |= dict(find_metric(name, ["all", *_NAMED], seed=seed) for name in others)
        for name, metric in self.metrics.items():
            if not takes_two_layers(metric):
                raise ValueError(
                    f"{name} measures one layer and does not compare two; use torchshape layers --measure {name}"
                )


def _input_of(metric: Metric) -> str:
    """``points``, ``curves``, or ``shapes``: curves that may be turned."""
    if isinstance(metric, ts.ElasticDistance):
        return "curves"
    return "shapes" if isinstance(metric, ts.ShapeDistance) else "points"


def _suited(metric: Metric, jobs: Sequence[Job]) -> Metric:
    """Two models share no frame, and nor do layers of different widths, so there the elastic distance rotates."""
    share_a_frame = len(jobs) == 1 and len({jobs[0].model.widths[layer] for layer in jobs[0].layers}) == 1
    return ts.ElasticDistance(rotate=True) if type(metric) is ts.ElasticDistance and not share_a_frame else metric


def _narrowed(curve: Tensor, longest: int) -> Tensor:
    """The same shape, turned so that it needs no more columns than the ``longest`` curve has points."""
    if longest >= curve.shape[1]:
        return curve
    return widen(torch.linalg.qr((curve.double() - curve[0]).mT, mode="r").R.mT.float(), longest)


def _layers(job: Job, kinds: set[str], options: SimilarityOptions) -> dict[str, dict[str, Any]]:
    """For each kind of input, each layer's sample."""
    whole = {p.id: torch.arange(len(p.sequence)) for p in seeded_order(job.proteins, options.seed)[:CURVES]}
    by_protein = ts.Grouped(ts.Collect(max_samples=None, state_device="cpu"), by="ids")
    requests = {
        "points": Request(options.collect, job.layers),
        "curves": Request(by_protein, job.layers, whole),
        "shapes": Request(
            by_protein, job.layers, whole, transform=partial(_narrowed, longest=max(map(len, whole.values())))
        ),
    }
    layers: dict[str, dict[Any, Any]] = {kind: dict.fromkeys(job.layers) for kind in kinds}
    for layer, found in gather(
        job, {kind: requests[kind] for kind in kinds}, "take fewer points (--points) or fewer layers (--layers)"
    ):
        if "points" in kinds:
            rows, order = collected(found["points"], job.proteins)
            layers["points"][layer] = rows[order].to(job.device)
        for kind in sorted(kinds - {"points"}):
            layers[kind][layer] = list(found[kind].metric.compute().values())
    return {kind: {f"layer {layer} of {job.name}": x for layer, x in layers[kind].items()} for kind in kinds}


def _rows(name: str, table: pd.DataFrame, jobs: Sequence[Job]) -> pd.DataFrame:
    left_out = [*_ENDINGS_LEFT_OUT, *["y_to_x"] * (len(jobs) == 1)]  # within a model, that is the mirrored cell
    table = table[~table.field.isin(left_out)]
    labels = {
        "model": jobs[0].name,
        "layer": pd.array([jobs[0].layers[i] for i in table.row], dtype=object),
        "other_model": jobs[-1].name,
        "other_layer": pd.array([jobs[-1].layers[j] for j in table.column], dtype=object),
        "metric": [name + _ENDINGS.get(field, f"_{field}") for field in table.field],
    }
    return table.assign(**labels)[_COLUMNS].astype({"layer": object, "other_layer": object}).reset_index(drop=True)


def similarity_table(
    runner: Runner, proteins: Iterable[Protein], options: SimilarityOptions
) -> tuple[pd.DataFrame, list[Protein]]:
    """The table, and the proteins that it is of: those that both models can run."""
    jobs = runner.each(proteins, lambda job: job)
    if len(jobs) > 2:
        raise ValueError("layers are compared within one model or between two, and more were given")
    # With --long cut, the two models may cut a protein at different lengths.
    other = {protein.id: protein for protein in jobs[-1].proteins}
    shared = [min(p, other[p.id], key=lambda p: len(p.sequence)) for p in jobs[0].proteins if p.id in other]
    if not shared:
        raise ValueError("there are no proteins that both models can run")
    jobs = [replace(job, proteins=shared) for job in jobs]

    def measure(names: list[str]) -> Iterator[tuple[str, Unit]]:
        kinds = {_input_of(options.metrics[name]) for name in names}
        sides = [_layers(job, kinds, options) for job in jobs]
        for kind in sorted(kinds):
            layers = [side.pop(kind) for side in sides]
            with ts.shared_work():
                for name in (name for name in names if _input_of(options.metrics[name]) == kind):
                    bar = partial(progress, desc=name, unit=" pairs")
                    metric = _suited(options.metrics[name], jobs)
                    table = ts.layer_similarity_table(*layers, metric=metric, progress=bar)
                    yield name, Unit(_rows(name, table, jobs))

    def settings(name: str) -> object:
        if name not in _NAMED:
            return None
        return [options.unit, options.points] if _input_of(options.metrics[name]) == "points" else []

    saved = jobs[0].saved("similarity", seed=options.seed, layers=[job.layers for job in jobs])
    saved = saved.of(jobs[1].model, name=jobs[1].name) if len(jobs) == 2 else saved
    units = saved.units({name: settings(name) for name in options.metrics}, measure)
    return stacked(unit.table for unit in units.values()), shared


def similarity_study(
    proteins: Iterable[Protein],
    models: Models,
    *,
    measure: str | Iterable[str] = "all",
    layers: Layers = None,
    layer: Layers = None,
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
            ``idcor`` and ``shape_distance`` (together ``all``), ``procrustes_distance``, ``rsa`` and
            ``elastic_distance``, or a metric of two inputs as ``"FILE.py:CLASS"``.
        level, points: compare a seeded sample of this many residues, or of this many proteins' means (``"protein"``).
            The shape and elastic distances are means over a sample of 32 proteins.
        out: a folder in which finished measures are kept, and found again.

    Returns:
        The columns ``model, layer, other_model, other_layer, metric, value, note``.
    """
    runner = Runner(models, either(layers, layer), device=device, batch_tokens=batch_tokens, out=out)
    return similarity_table(runner, proteins, SimilarityOptions(measure, level, points, seed))[0]
