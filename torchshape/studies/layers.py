"""The geometry of a protein model, layer by layer (Beshkov and Malthe-Sørenssen, 2026)."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import torch

from .._core.precision import full_precision
from ..proteins.models.base import Layer, ProteinModel, Rows, as_layers
from ..proteins.progress import progress
from ..proteins.protein import Protein
from .inputs import Models, as_models, as_proteins
from .layer_plan import SHAPE_PARTS, LayerOptions, Plan, group_of, with_previous
from .layer_state import gather
from .layer_values import COLUMNS, measure_part
from .resume import Saved, Unit

STRUCTURE, LINE = "structure", "straight_line"


class LayerTables(NamedTuple):
    """The rows of ``layers.csv`` and of ``layers_by_protein.csv``."""

    layers: pd.DataFrame
    proteins: pd.DataFrame


class _Baselines(ProteinModel):
    """The C-alpha atoms, and points on a line, which know the order of the sequence and nothing else."""

    def __init__(self) -> None:
        super().__init__("baselines", {STRUCTURE: 3, LINE: 1}, revision="fixed")

    def rows(self, proteins: Sequence[Protein], layers: Sequence[Layer]) -> Rows:
        chains = [protein.ca for protein in proteins if protein.ca is not None]
        return {STRUCTURE: chains, LINE: [torch.arange(len(ca), device=self.device)[:, None] for ca in chains]}


def _units(
    plan: Plan, model: ProteinModel, wanted: Mapping[Layer, Sequence[str]], out: Path | str | None
) -> dict[tuple[Layer, str], Unit]:
    """Each layer's parts: those that were saved, and the others from as few passes as fit."""
    options, saved = plan.options, Saved(out).of(model, plan.proteins, study="layers")
    plan.ranks.check_same(layers=list(wanted), options=options)
    shifted = options.as_published and model.has_start
    keys = {(layer, part): options.deciding(part, shifted) for layer, parts in wanted.items() for part in parts}
    units = {key: unit for key in keys if (unit := saved.load(layer=key[0], **keys[key])) is not None}
    left = {layer: [part for part in parts if (layer, part) not in units] for layer, parts in wanted.items()}
    passes = plan.passes(model, {layer: parts for layer, parts in left.items() if parts})

    def run(work: Mapping[Layer, Collection[str]], name: str) -> Iterator[Layer]:
        states = plan.ranks.together(lambda: gather(plan, model, with_previous(work), shifted, name))
        for layer in work:
            previous = states.pop(layer - 1, None) if isinstance(layer, int) else None
            for part in left[layer]:
                with full_precision():
                    units[layer, part] = measure_part(part, states[layer], previous)
                saved.save(units[layer, part], layer=layer, **keys[layer, part])
            states[layer].free_curves()
            yield layer

    measured = (layer for i, work in enumerate(passes, 1) for layer in run(work, f"pass {i} of {len(passes)}"))
    done = sum(not parts for parts in left.values())
    list(progress(measured, desc=model.name, initial=done, total=len(left), unit=" layers"))
    return {key: units[key] for key in keys}


def _wanted(plan: Plan, model: ProteinModel, layers: Iterable[Layer] | None) -> dict[Layer, list[str]]:
    """The parts that these proteins and layers can have."""
    chosen = list(model.widths if layers is None else layers)
    for layer in chosen or [""]:
        if layer not in model.widths:
            raise ValueError(f"{model.name} has no layer {layer!r}; it has {', '.join(map(str, model.widths))}")
    possible = {"filtration": bool(plan.structured["all"]), "classes": len(plan.curves) > 1}
    wanted = {}
    for layer in filter(chosen.__contains__, model.widths):
        possible["idcor"] = isinstance(layer, int) and layer - 1 in model.widths
        wanted[layer] = [part for part in plan.options.parts if possible.get(part, True)]
    if not any(wanted.values()):
        raise ValueError(
            f"there is nothing to measure in {model.name}: the filtration needs structures, and IdCor a numbered layer "
            "and the one before it"
        )
    return wanted


def _baselines(plan: Plan, device: torch.device, out: Path | str | None) -> dict[tuple[Layer, str], Unit]:
    if not (structured := [protein for protein in plan.proteins if protein.ca is not None]):
        return {}
    plan, parts = Plan(structured, plan.options), plan.options.parts
    shapes = [p for p in parts if p in SHAPE_PARTS | {"flattened"} and (p != "classes" or len(plan.curves) > 1)]
    return _units(
        plan, _Baselines().to(device), {STRUCTURE: shapes, LINE: [p for p in parts if p == "filtration"]}, out
    )


@torch.no_grad()
def layer_tables(
    proteins: Sequence[Protein],
    model: ProteinModel,
    layers: Iterable[Layer] | None,
    options: LayerOptions,
    out: Path | str | None,
) -> LayerTables:
    if not proteins:
        raise ValueError(f"there are no proteins for {model.name}")
    plan = Plan(proteins, options)
    units = _units(plan, model, _wanted(plan, model, layers), out)
    members = plan.structured["all"]
    about = {
        "protein": [plan.ids[i] for i in members],
        "group": [group_of(plan.proteins[i]) for i in members],
        "length": [plan.lengths[i] for i in members],
    }
    tables, minima = [], []
    for (layer, _), (table, tensors) in (_baselines(plan, model.device, out) | units).items():
        where = {"model": model.name, "layer": layer}
        tables.append(table.assign(**where).astype({"layer": object})[[*where, *COLUMNS]])
        if tensors and layer != LINE:
            columns = where | about | {name: tensors[name].tolist() for name in sorted(tensors)}
            minima.append(pd.DataFrame(columns).astype({"layer": object}))
    return LayerTables(stacked(tables), stacked(minima))


def stacked(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([table for table in tables if len(table)] or [pd.DataFrame()], ignore_index=True)


def layers_study(
    proteins: Sequence[Protein],
    model: Models,
    *,
    layers: Iterable[Layer] | None = None,
    measure: str | Collection[str] = "default",
    convention: str | None = None,
    as_published: bool = False,
    min_separation: int = 6,
    batch_tokens: int = 4096,
    seed: int = 0,
    device: torch.device | str | None = None,
    out: Path | str | None = None,
) -> pd.DataFrame:
    """The table that ``torchshape layers`` writes, with the columns model, layer, group, metric, k, value and note.

    Under ``torch.distributed`` all ranks call it with the same arguments, share the work, and get the whole table.

    Args:
        model: a model, its name, or several of either.
        layers: numbers or names; by default all.
        measure: any of ``"shapes"``, ``"filtration"``, ``"dimension"`` and ``"idcor"`` (together ``"default"``), and
            ``"classes"``, ``"flattened"`` and ``"splines"``; or ``"all"``.
        convention: of the shapes: ``"riemannian"`` (unless ``as_published``) or ``"geomstats"``.
        as_published: follow the paper's code: ``"geomstats"``, and token positions 0 to L - 1 as each curve.
        min_separation: the second filtration leaves out pairs fewer than this many places apart in the sequence.
        device: where a model that is given by name runs; by default the GPU, if there is one.
        out: a folder in which each finished measurement is saved, and found again by later calls.

    Raises:
        MemoryBudgetError: not even one layer fits in memory.
    """
    options = LayerOptions.checked(measure, convention, as_published, min_separation, batch_tokens, seed)
    proteins, layers = as_proteins(proteins), as_layers(layers)
    return stacked(layer_tables(proteins, each, layers, options, out).layers for each in as_models(model, device))
