"""The runner, which takes a study through its models: which proteins each can run, and which layers are meant."""

import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

from .._core.devices import working_device
from .._core.errors import check_count, warn
from .._core.ranks import local_device
from ..proteins.files import Skipped
from ..proteins.models import build, check_trust, family_of, find_model, load_model
from ..proteins.models.base import Layer, ProteinModel, as_layers, missing_backbone
from ..proteins.models.registry import Options
from ..proteins.models.runnable import runnable
from ..proteins.protein import Protein, unique_ids
from .resume import Saved

T = TypeVar("T")
Model = nn.Module | str | PathLike[str]
Models = Model | Iterable[Model]
Layers = Layer | Iterable[Layer] | None


@dataclass(frozen=True)
class Job:
    """One model's part of a study. Its ``proteins`` have distinct ids, and ``name`` is no other job's."""

    model: ProteinModel
    name: str
    proteins: Sequence[Any]
    layers: list[Layer]
    batch_tokens: int
    out: Path | str | None

    @property
    def device(self) -> torch.device:
        """Where the model's rows are measured."""
        return working_device(self.model.device)

    def saved(self, study: str, **settings: Any) -> Saved:
        return Saved(self.out).of(self.model, self.proteins, study=study, name=self.name, **settings)


def either(layers: Layers, layer: Layers, default: Layers = None) -> Layers:
    """Every study takes its layers under both names."""
    if layers is not None and layer is not None:
        raise TypeError("layer= is another name for layers=, so give one of them")
    return next((given for given in (layers, layer) if given is not None), default)


def layers_meant(item: Layer, model: ProteinModel) -> list[Layer]:
    """A number, a negative one that counts from the end, a name, ``"last"``, or a range such as ``"0-5"``.

    A range stands for those of its layers that the model has, so that one list serves several models.
    """
    numbered: list[Any] = [layer for layer in model.widths if isinstance(layer, int)]
    if item in model.widths:
        return [item]
    if item == "last":
        return model.outputs
    if span := re.fullmatch(r"(\d+)-(\d+)", str(item)):
        return [layer for layer in numbered if int(span[1]) <= layer <= int(span[2])]
    if re.fullmatch(r"-?\d+", str(item)):
        number = int(item)
        if number in numbered or -len(numbered) <= number < 0:
            return [number if number >= 0 else numbered[number]]
        item = number
    raise _no_layer(item, model)


def _no_layer(item: object, model: ProteinModel) -> ValueError:
    return ValueError(f"{model.name} has no layer {item!r}; it has {', '.join(map(str, model.widths))}")


def _with_distinct_ids(proteins: Iterable[Protein]) -> list[Protein]:
    found = None if isinstance(proteins, str | PathLike) else list(proteins)
    if found is None or not all(isinstance(protein, Protein) for protein in found):
        raise TypeError("a study takes a list of Proteins, such as read_proteins(path) gives")
    if not found:
        raise ValueError("a study needs at least one protein")
    return [p if p.id == name else replace(p, id=name) for p, name in zip(found, unique_ids(found), strict=True)]


class Runner:
    """Loads each model when it is reached, and records what a reader of the results should know.

    Args:
        layers: as :func:`layers_meant` reads them. None is every layer.
        device: where the models run. By default a loaded model stays where it is, and any other takes the GPU,
            which under ``torchrun`` is the process's own.
        long: whether a protein past a model's trained length is run ``"whole"``, is ``"cut"``, or is left out.
        loading: how to load the models that are given by name.
        on_sample: whether the proteins are the built-in ones, because the user named none.
        tell: is given each note as it arises.
        quiet: turn off transformers' own warnings and progress bars, for the whole process.
    """

    def __init__(
        self,
        models: Models,
        layers: Layers,
        *,
        device: torch.device | str | None,
        batch_tokens: int,
        out: Path | str | None,
        long: str = "whole",
        loading: Options = Options(),  # noqa: B008
        on_sample: bool = False,
        tell: Callable[[str], None] = warn,
        quiet: bool = False,
    ) -> None:
        check_count("--batch-tokens (in Python, batch_tokens=)", batch_tokens)
        several = isinstance(models, Iterable) and not isinstance(models, nn.Module | str)
        self.models: list[Any] = list(models) if several else [models]  # type: ignore[arg-type]
        self.layers, self.batch_tokens, self.out = as_layers(layers), batch_tokens, out
        self.device = None if device is None else local_device(device)
        self.long, self.tell, self.loading, self.on_sample, self.quiet = long, tell, loading, on_sample, quiet
        self.notes: list[str] = []
        self.skipped: list[Skipped] = []
        self.revisions: dict[str, str | None] = {}
        self._names: Counter[str] = Counter()

    def note(self, text: str) -> None:
        self.notes.append(text)
        self.tell(text)

    def each(self, proteins: Iterable[Protein], work: Callable[[Job], T]) -> list[T]:
        """``work`` for each model's job. One model is in memory at a time, unless ``work`` keeps it."""
        proteins = _with_distinct_ids(proteins)
        if not self.models:
            raise ValueError("a study needs at least one model")
        names = [source for source in self.models if not isinstance(source, nn.Module)]
        if odd := [source for source in names if not isinstance(source, str | PathLike)]:
            raise TypeError(f"a model must be a name, a path or a loaded model, got {type(odd[0]).__name__}")
        found = [find_model(name, self.loading) for name in names]
        check_trust(found, self.loading)
        if self.quiet and (transformers := sys.modules.get("transformers")):  # a store has no need of that slow import
            transformers.logging.set_verbosity_error()
            transformers.logging.disable_progress_bar()
        # What is quick to check is checked for every model before the first one runs.
        waiting: list[Callable[[], ProteinModel]] = []
        for source in self.models:
            is_loaded = isinstance(source, nn.Module)
            waiting.append(partial(self._placed, source) if is_loaded else self._loader(proteins, source, found.pop(0)))
        return [work(self._job(proteins, waiting.pop(0)())) for _ in self.models]

    def _placed(self, model: nn.Module) -> ProteinModel:
        if isinstance(model, ProteinModel):
            return model if self.device is None else model.to(self.device)
        return load_model(model, self.device)

    def _loader(self, proteins: Sequence[Protein], source: Model, loader: Any) -> Callable[[], ProteinModel]:
        if getattr(family_of(loader), "needs_backbone", False) and all(map(missing_backbone, proteins)):
            raise ValueError(f"{source} needs structures with N, CA and C atoms, and none of the proteins has them")
        device = local_device(self.device)
        if not getattr(loader.func, "lazy", False):
            return partial(build, loader, device, self.loading.dtype)
        store = build(loader, device, self.loading.dtype)
        if self.on_sample and any(map(store.obstacle, proteins)):
            raise ValueError(f"{source} holds embeddings only: give the PATH of the proteins that they were made from")
        runnable(store, proteins, self.long)
        return lambda: store

    def _job(self, proteins: Sequence[Protein], model: ProteinModel) -> Job:
        self._names[model.name] += 1
        count = self._names[model.name]  # over 1 for a store beside the model that wrote it
        name = model.name if count == 1 else f"{model.name} ({count})"
        self.revisions[name] = model.revision
        items = list(model.widths) if self.layers is None else self.layers
        layers = list(dict.fromkeys(layer for item in items for layer in layers_meant(item, model)))
        if not layers:
            raise _no_layer(",".join(map(str, items)), model)
        return Job(model, name, self.runnable(model, proteins), layers, self.batch_tokens, self.out)

    def runnable(self, model: ProteinModel, proteins: Iterable[Protein]) -> list[Protein]:
        """Those that the model can run, with distinct ids. What is cut or left out is recorded."""
        kept, skipped, notes = runnable(model, _with_distinct_ids(proteins), self.long)
        self.skipped += skipped
        for note in notes:
            self.note(note)
        return kept
