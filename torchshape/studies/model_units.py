"""A study's work, a layer of a model at a time, saved as it is finished."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

import torch

from .._core.errors import warn
from ..proteins.models.base import Layer, ProteinModel, as_layers
from .estimates import Options
from .inputs import Models, as_models, as_proteins
from .residues import P, drawn
from .resume import Saved, Unit

Runs = Iterable[tuple[ProteinModel, Sequence[P]]]


class Finished(NamedTuple):
    """``saved`` keeps what depends on this unit. Nothing here holds the model, so that one is in memory at a time."""

    labels: dict[str, str]
    proteins: Sequence[Any]
    device: torch.device
    saved: Saved
    unit: Unit


def _runnable(proteins: list[P], model: ProteinModel) -> tuple[ProteinModel, list[P]]:
    obstacles = {protein: reason for protein in proteins if (reason := model.obstacle(protein))}
    if obstacles:
        first, reason = next(iter(obstacles.items()))
        message = f"{model.name} cannot run {len(obstacles):,} of {len(proteins):,} proteins; {first.id}: {reason}"
        if obstacles.keys() >= set(proteins):
            raise ValueError(message)
        warn(message)
    return model, [protein for protein in proteins if protein not in obstacles]


def runs_of(proteins: Iterable[P], models: Models, device: torch.device | str | None) -> Runs[P]:
    return map(partial(_runnable, as_proteins(proteins)), as_models(models, device))


def _find(model: ProteinModel, layer: Layer) -> Layer:
    """A negative number counts from the last numbered layer."""
    numbered = [name for name in model.widths if isinstance(name, int)]
    if isinstance(layer, int) and -len(numbered) <= layer < 0:
        return numbered[layer]
    if layer not in model.widths:
        raise ValueError(f"{model.name} has no layer {layer!r}; it has {', '.join(map(str, model.widths))}")
    return layer


def model_units(
    runs: Runs[P],
    layer: Layer | Iterable[Layer] | None,
    options: Options,
    saved: Saved,
    compute: Callable[[ProteinModel, Sequence[P], list[Layer]], Iterator[Unit]],
    most: int | None = None,
) -> Iterator[Finished]:
    """``compute`` gets a model, its ``most`` first proteins in a seeded order, and all of its unfinished layers."""
    names = set()
    for model, proteins in runs:
        if model.name in names:
            raise ValueError(f"two of the models are named {model.name}; give each a .name of its own")
        names.add(model.name)
        proteins = drawn(proteins, options.seed)[:most]
        mine = saved.of(model, proteins, **asdict(options))
        layers = [_find(model, name) for name in as_layers(layer) or model.outputs]
        saved.ranks.check_same(layers=layers)
        units = {name: mine.load(layer=name) for name in layers}
        fresh = compute(model, proteins, [name for name, unit in units.items() if unit is None])
        for name, unit in units.items():
            labels = {"model": model.name, "layer": str(name)}
            if unit is None:
                table, tensors = next(fresh)
                mine.save(unit := Unit(table.assign(**labels)[[*labels, *table]], tensors), layer=name)
            yield Finished(labels, proteins, model.device, mine.of(layer=name), unit)
        del model, fresh
