"""Telling models apart by what they do: their rows for one made-up protein.

Weights alone miss whatever else decides the rows, such as a setting, an adapter that is switched off, or code.
"""

import hashlib
import math
import random
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from ..._core.devices import own_random_state
from ..._core.eval_mode import evaluating
from ..protein import Protein

if TYPE_CHECKING:
    from .base import Layer, ProteinModel

# Stores record what their model gives for this protein, so it must never change. It has every amino acid, and is
# longer than the 48 neighbours that ProteinMPNN looks at.
_SEQUENCE = "MKWVTFISLLYACDEGHNPQRSAYIDKRGVFEMTNHCWPLQGKEADLSVT"
# Where N, CA, C and O lie in an alpha helix: the distance from its axis, the angle in degrees, and the height.
_HELIX = ((1.56, -27.0, -0.92), (2.28, 0.0, 0.0), (1.68, 27.0, 1.07), (1.94, 20.0, 2.25))
# By how much, relative to a layer's size, two machines may round it differently.
_TOLERANCE = {"bfloat16": 0.1, "float16": 0.02}
_FULL_TOLERANCE = 1e-3


def as_bytes(tensor: Tensor) -> memoryview:
    return tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data


def checksum(parts: Iterable[Any]) -> str:
    """Of tensors, and of plain values such as text."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            digest.update(f"{part.dtype} {tuple(part.shape)}\n".encode())
            digest.update(as_bytes(part))
        else:
            digest.update(f"{part!r}\n".encode())
    return digest.hexdigest()[:32]


def sample_protein(longest: int | None = None) -> Protein:
    """A helix whose atoms are shaken a little, so that no two of a residue's neighbours are equally far."""
    sequence, draw, atoms = _SEQUENCE[:longest], random.Random(0).random, []
    for position in range(len(sequence)):
        for radius, degrees, height in _HELIX:
            angle = math.radians(100 * position + degrees)
            place = (radius * math.cos(angle), radius * math.sin(angle), 1.5 * position + height)
            atoms.append([round(coordinate + 0.2 * draw(), 3) for coordinate in place])
    backbone = torch.tensor(atoms, dtype=torch.float32, device="cpu").view(-1, 4, 3)
    return Protein("torchshape-sample", sequence, backbone[:, 1], backbone=backbone)


@contextmanager
def _repeatable(model: "ProteinModel") -> Iterator[None]:
    """One thread, no dropout and one seed give the same bits each time. Everything is put back afterwards."""
    threads = torch.get_num_threads()
    with own_random_state(model.device), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they would speak of a protein that the user never gave
        torch.default_generator.manual_seed(0)
        torch.set_num_threads(1)
        try:
            with evaluating(model):
                yield
        finally:
            torch.set_num_threads(threads)


def sample_rows(model: "ProteinModel") -> "dict[Layer, Tensor] | None":
    """Each layer's rows for the made-up protein, or None from a model that cannot run it, such as a table by id."""
    protein = sample_protein(model.trained_length)
    try:
        with _repeatable(model), torch.no_grad():
            found = model.forward([protein], start=model.has_start)  # not model(...), which a probe would gather
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception:  # a user's model refuses in its own way
        return None
    return {layer: rows[0] for layer, rows in found.items()}


def autocast_dtype(device: torch.device) -> torch.dtype | None:
    is_on = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    return torch.get_autocast_dtype(device.type) if is_on else None


def precision(model: "ProteinModel") -> str:
    """The name of the coarsest type that the model computes in, by its weights and by autocast."""
    dtypes = {weight.dtype for weight in model.parameters() if weight.is_floating_point()}
    dtypes |= {dtype for dtype in (model._asked_dtype, autocast_dtype(model.device)) if dtype is not None}
    return str(max(dtypes, key=lambda dtype: torch.finfo(dtype).eps, default=torch.float32)).removeprefix("torch.")


def active_adapters(model: nn.Module) -> list[str]:
    """The names of the PEFT adapters that are switched on."""
    adapted: list[Any] = [module for module in model.modules() if hasattr(module, "get_base_layer")]
    return sorted({name for layer in adapted if not layer.disable_adapters for name in layer.active_adapters})


def sketch(rows: "Mapping[Layer, Tensor]") -> list[list[float]]:
    """Each layer's rows along two fixed random directions. A relative change in the rows is about as large here."""
    sketches = []
    for x in rows.values():
        draw = random.Random(0).random
        directions = torch.tensor([[draw() - 0.5, draw() - 0.5] for _ in range(x.shape[1])], dtype=torch.float64)
        sketches.append([float(f"{value:.7g}") for value in (x.cpu().double() @ directions).flatten().tolist()])
    return sketches


def differ(first: Any, second: Any, precision: str) -> bool:
    """Whether two arrays are further apart than rounding at that precision explains."""
    first, second = np.asarray(first, dtype=float), np.asarray(second, dtype=float)
    if first.shape != second.shape:
        return True
    tolerance = _TOLERANCE.get(precision, _FULL_TOLERANCE)
    return not np.linalg.norm(first - second) <= tolerance * np.linalg.norm(first)
