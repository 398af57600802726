"""A study's models and proteins, as callers give them."""

from collections.abc import Iterable, Iterator
from os import PathLike
from typing import TypeVar

import torch
from torch import nn

from ..proteins.models import load_model
from ..proteins.models.base import ProteinModel
from ..proteins.protein import Protein

P = TypeVar("P", bound=Protein)
Model = nn.Module | str | PathLike[str]
Models = Model | Iterable[Model]


def as_models(models: Models, device: torch.device | str | None = None) -> Iterator[ProteinModel]:
    """A name is loaded when it is reached, on ``device`` or else on the GPU if there is one.

    A model that is loaded already moves only if ``device`` is given.
    """
    several = isinstance(models, Iterable) and not isinstance(models, nn.Module | str)
    count = 0
    for count, model in enumerate(models if several else [models], 1):  # type: ignore[arg-type]  # noqa: B007
        if isinstance(model, nn.Module):
            yield load_model(model, device)
        elif isinstance(model, str | PathLike):
            yield load_model(model, device or ("cuda" if torch.cuda.is_available() else "cpu"))
        else:
            raise TypeError(f"a model must be a name, a path or a loaded model, got {type(model).__name__}")
    if not count:
        raise ValueError("a study needs at least one model")


def as_proteins(proteins: Iterable[P]) -> list[P]:
    found = None if isinstance(proteins, str | PathLike) else list(proteins)
    if found is None or not all(isinstance(protein, Protein) for protein in found):
        raise TypeError("a study takes a list of Proteins, such as read_proteins(path) gives")
    return found
