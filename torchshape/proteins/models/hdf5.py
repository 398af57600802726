"""Embeddings in HDF5, as UniProt and ProtT5's scripts write them: a dataset for each protein."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from ..._core.errors import import_extra
from ..._core.memory import require

SUFFIXES = (".h5", ".hdf5")
PER_PROTEIN = (
    "one vector for a whole protein, and the measures need a row for each residue; get per-residue embeddings, or "
    "give such vectors to torchshape.functional as points"
)


def import_h5py() -> Any:
    return import_extra("h5py", "proteins")


def _read(path: Path, name: str) -> Any:
    with import_h5py().File(path, "r") as file:
        require(file[name].nbytes, torch.device("cpu"), f"the dataset {name}", "save a dataset for each protein")
        return file[name][()]


def datasets(path: Path) -> dict[str, Callable[[], Any]]:
    """What reads each, by its name. The file is not held open, which would keep other programs from writing it."""
    h5py = import_h5py()
    found: dict[str, Callable[[], Any]] = {}

    def add(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            given = item.attrs.get("original_id", name)  # bio_embeddings names a dataset by a number or a hash
            given = given.decode() if isinstance(given, bytes) else str(given)
            found[name if given in found else given] = partial(_read, path, item.name)

    with h5py.File(path, "r") as file:
        first = [getattr(file[name], "shape", ()) for name in islice(file, 100)]
        if len(set(first)) == 1 and len(first[0]) == 1:  # before the names of all of Swiss-Prot are read
            raise ValueError(f"each dataset has shape {first[0]}: {PER_PROTEIN}")
        file.visititems(add)
    return found
