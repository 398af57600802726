"""The geometry of a protein model, layer by layer (Beshkov and Malthe-Sørenssen, 2026)."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch
from torchmetrics import Metric

from .. import shared_work
from .._core.memory import return_freed_memory
from ..proteins.models.base import Layer, ProteinModel, Rows
from ..proteins.progress import progress
from ..proteins.protein import Protein
from .estimates import stacked
from .label_rows import ROWS, comparison_rows, targets_of
from .measurements import LINE, STRUCTURE, USUAL, LayerOptions, Measurement, measurements_of
from .passes import Request, class_of, gather, proteins_for, side_inputs_of, takes_two_layers
from .resume import Unit
from .runner import Job, Layers, Models, Runner, either
from .targets import Targets, has_classes

COLUMNS = {"model": str, "layer": object, "group": str, "metric": str, "k": "Int64", "value": float, "note": str}
_OWN_COLUMNS = list(COLUMNS)[2:]
_REMEDY = "use fewer proteins (--sample), measurements (--measure) or tokens in a batch (--batch-tokens)"
# Estimators speak of their own arguments, which a reader of the table has not seen.
_REWORDED = {
    "; raise the resolution": "",
    r"a curve has more points than resolution=(\d+), so it": r"a protein has over \1 residues, so its curve",
    r"\b(x|the input) has": "this layer has",
    r"\by has": "the previous layer has",
}

# A layer, and the name of a measurement.
Task = tuple[Layer, str]


class LayerTables(NamedTuple):
    """The rows of ``layers.csv``, each with its ``measurement``, and of the two tables of single proteins.

    ``splits`` say how the label scores were cross-validated, and ``last_layers`` names each model's last layer.
    """

    layers: pd.DataFrame
    proteins: pd.DataFrame
    components: pd.DataFrame
    splits: list[str]
    last_layers: dict[str, object]


class _Measured(NamedTuple):
    """One model's part. ``scored`` has, for each kind of label score, the proteins that it is of."""

    name: str
    proteins: Sequence[Protein]
    last_layer: Layer
    units: dict[Task, Unit]
    scored: dict[str, Targets]


class _Baselines(ProteinModel):
    """The C-alpha atoms, and points on a line, which know the order of the sequence and nothing else."""

    def __init__(self) -> None:
        super().__init__("baselines", {STRUCTURE: 3, LINE: 1}, revision="fixed")

    def rows(self, proteins: Sequence[Protein], layers: Sequence[Layer]) -> Rows:
        chains = [protein.ca for protein in proteins if protein.ca is not None]
        return {STRUCTURE: chains, LINE: [torch.arange(len(ca), device=self.device)[:, None] for ca in chains]}


def _is_possible(metric: Metric, job: Job, layer: Layer) -> bool:
    proteins = proteins_for(metric, job.proteins)
    if "classes" in side_inputs_of(metric):
        return has_classes(proteins)
    has_previous = isinstance(layer, int) and layer - 1 in job.model.widths
    return bool(proteins) and (has_previous or not takes_two_layers(metric))


def _tidy(unit: Unit) -> Unit:
    table = unit.table[_OWN_COLUMNS].astype({name: COLUMNS[name] for name in _OWN_COLUMNS}).reset_index(drop=True)
    for pattern, words in _REWORDED.items():
        table["note"] = table.note.map(partial(re.sub, pattern, words))
    return unit._replace(table=table)


def _units(
    job: Job, measurements: Mapping[str, Measurement], tasks: Iterable[Task], as_published: bool
) -> dict[Task, Unit]:
    """Those of the tasks that these proteins and layers allow: as they were saved, or else from the model."""
    shifted = {name: as_published and job.model.has_start and each.of_curves for name, each in measurements.items()}
    inputs = {
        (name, part): each.inputs(job, metric)
        for name, each in measurements.items()
        for part, metric in each.metrics.items()
    }

    def possible_parts(layer: Layer, name: str) -> list[str]:
        metrics = measurements[name].metrics
        return [part for part in metrics if inputs[name, part] is not None and _is_possible(metrics[part], job, layer)]

    parts = {task: possible_parts(*task) for task in tasks}

    def measure(missing: list[Task]) -> Iterator[tuple[Task, Unit]]:
        layers: dict[tuple[str, str], list[Layer]] = {}
        for layer, name in missing:
            for part in parts[layer, name]:
                layers.setdefault((name, part), []).append(layer)
        requests = {
            (name, part): Request(
                measurements[name].metrics[part], some, shifted=shifted[name], **inputs[name, part] or {}
            )
            for (name, part), some in layers.items()
        }
        count = len({layer for layer, _ in missing})
        for layer, found in progress(gather(job, requests, _REMEDY), desc=job.name, total=count, unit=" layers"):
            with shared_work():
                for name in (name for at, name in missing if at == layer):
                    unit = measurements[name].unit({part: found[name, part] for part in parts[layer, name]}, job)
                    return_freed_memory()
                    yield (layer, name), _tidy(unit)

    def settings(name: str) -> object:
        return None if measurements[name].settings is None else [measurements[name].settings, shifted[name]]

    return job.saved("layers").units({task: settings(task[1]) for task in parts if parts[task]}, measure)


def _measured(job: Job, runner: Runner, measurements: Mapping[str, Measurement], as_published: bool) -> _Measured:
    tasks = [(layer, name) for layer in job.model.widths if layer in job.layers for name in measurements]
    units = _units(job, measurements, tasks, as_published)
    needs = (
        "a filtration needs structures, a label score needs labels (--labels), and a measure of two layers, such as "
        "IdCor, needs a numbered layer that has one before it"
    )
    if not units:
        raise ValueError(f"there is nothing to measure in {job.name}: {needs}")
    for name in measurements.keys() - {name for _, name in units} - set(USUAL):
        runner.note(f"{name} could not be measured in {job.name}: {needs}")
    if as_published and not job.model.has_start:
        runner.note(
            f"{job.name} has no embedding of a start token, so with --as-published its curves still begin at the "
            "first residue"
        )
    structured = [protein for protein in job.proteins if protein.ca is not None]
    if structured:
        baselines = replace(job, model=_Baselines().to(job.device), name="baselines", proteins=structured)
        tasks = [(at, name) for at in (STRUCTURE, LINE) for name, each in measurements.items() if each.baseline == at]
        units = _units(baselines, measurements, tasks, as_published) | units
    is_scored = any(name == "label_score" for _, name in units)
    scored = {name: found for level, name in ROWS.items() if is_scored and (found := targets_of(job, level))}
    return _Measured(job.name, job.proteins, job.model.outputs[0], units, scored)


def _comparisons(models: Sequence[_Measured]) -> Iterator[dict[str, Any]]:
    """Each model's layers with each other; and those of all models, if they were scored on the same proteins."""
    for name in ROWS.values():
        scored = [model for model in models if name in model.scored]
        sets = [([model], "") for model in scored]
        if len(scored) > 1 and len({tuple(p.id for p in model.scored[name].proteins) for model in scored}) == 1:
            sets.append((scored, "_of_models"))
        for some, ending in sets:
            units = {(m.name, at): unit for m in some for (at, what), unit in m.units.items() if what == "label_score"}
            yield from comparison_rows(units, name, len(some[0].scored[name].proteins), ending)


def _minima(model: _Measured) -> Iterator[pd.DataFrame]:
    structured = sorted((p for p in model.proteins if p.ca is not None), key=lambda protein: protein.id)
    about = pd.DataFrame(
        [(p.id, class_of(p), len(p.sequence)) for p in structured], columns=["protein", "group", "length"]
    )
    for (layer, name), (_, tensors) in model.units.items():
        if name == "filtration" and layer != LINE:
            values = {column: tensors[column].tolist() for column in sorted(tensors)}
            yield pd.DataFrame({"model": model.name, "layer": layer} | about.to_dict("list") | values)


def _components(model: _Measured) -> Iterator[pd.DataFrame]:
    for (layer, name), (_, tensors) in model.units.items():
        if name == "shapes" and layer != STRUCTURE and tensors["shape_component_1"].isfinite().all():
            proteins = [model.proteins[i] for i in tensors["protein"].tolist()]
            rows = [(model.name, layer, p.id, p.label, len(p.sequence)) for p in proteins]
            values = {f"component_{i}": tensors[f"shape_component_{i}"].tolist() for i in (1, 2)}
            yield pd.DataFrame(rows, columns=["model", "layer", "protein", "label", "length"]).assign(**values)


def layer_tables(
    runner: Runner, proteins: Iterable[Protein], measurements: Mapping[str, Measurement], options: LayerOptions
) -> LayerTables:
    models = runner.each(proteins, lambda job: _measured(job, runner, measurements, options.as_published))
    tables = [
        unit.table.assign(model=model.name, layer=layer, measurement=name)
        for model in models
        for (layer, name), unit in model.units.items()
    ]
    tables.append(pd.DataFrame(_comparisons(models)))
    table = stacked(some.astype(COLUMNS) for some in tables if len(some))[[*COLUMNS, "measurement"]]
    minima, components = (
        stacked(some.astype({"layer": object}) for model in models for some in read(model))
        for read in (_minima, _components)
    )
    return LayerTables(
        # As frechet_radius does beside shapes, a metric may repeat a row.
        table.drop_duplicates(["model", "layer", "group", "metric", "k"], ignore_index=True),
        minima,
        components,
        list(dict.fromkeys(found.split for model in models for found in model.scored.values())),
        {model.name: model.last_layer for model in models},
    )


def layers_study(
    proteins: Sequence[Protein],
    model: Models,
    *,
    layers: Layers = None,
    layer: Layers = None,
    measure: str | Metric | Iterable[str | Metric] = "default",
    convention: str | None = None,
    as_published: bool = False,
    min_separation: int = 6,
    level: str = "residue",
    permutations: int = 100,
    batch_tokens: int = 4096,
    seed: int = 0,
    device: torch.device | str | None = None,
    out: Path | str | None = None,
) -> pd.DataFrame:
    """The table that ``torchshape layers`` writes, with the columns model, layer, group, metric, k, value and note.

    Under ``torch.distributed`` all ranks call it with the same arguments, share the work, and get the whole table.

    Args:
        model: a name, a loaded model, or several of either. Each runs the proteins that it can, and warns of the rest.
        layers: numbers, negative ones from the end, names, ranges such as ``"0-5"``, or ``"last"``; by default all.
        measure: any of ``"label_score"``, ``"shapes"``, ``"nulls"``, ``"filtration"``, ``"dimension"`` and ``"idcor"``
            (together ``"default"``), and ``"classes"``, ``"flattened"`` and ``"splines"``; or ``"all"``.
            Also any metric: a built-in one by its
            name, such as ``"effective_rank"``, a class as ``"FILE.py:CLASS"``, or a ``torchmetrics.Metric`` itself.
        convention: of the shapes: ``"riemannian"`` (unless ``as_published``) or ``"geomstats"``.
        as_published: follow the code of Beshkov and Malthe-Sørenssen (2026): ``"geomstats"``, and curves that
            include the start token and lack the last residue.
        min_separation: the second filtration leaves out pairs fewer than this many places apart in the sequence.
        level: whether the points of a metric that is given by name are residues or the means of proteins.
        permutations: how many shuffles make IdCor's null.
        device: where the models run. By default a loaded one stays put, and any other takes the GPU if there is one.
        out: a folder in which each finished measurement is saved, and found again by later calls.

    Raises:
        MemoryBudgetError: not even one layer fits in memory.
    """
    options = LayerOptions(convention, as_published, min_separation, level, permutations, seed)
    runner = Runner(model, either(layers, layer), device=device, batch_tokens=batch_tokens, out=out)
    return layer_tables(runner, proteins, measurements_of(measure, options), options).layers[list(COLUMNS)]
