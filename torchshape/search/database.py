"""A prepared database, as it is read.

It is a manifest that lists the proteins, a file with the frame and the background, and shards that each hold the
encoded form of some consecutive proteins. Every file appears whole or not at all.
"""

import json
import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ..proteins.models.base import Layer, ProteinModel
from ..proteins.models.identity import differ
from ..proteins.models.store import rows_checksum
from .encoding import Encoded, Frame

MANIFEST, FRAME, FORMAT = "torchshape-database.json", "frame.safetensors", 1
_FIELDS = ("model", "layer", "background", "contents", "shards", "ids", "sequences", "labels")


def shard_name(number: int) -> str:
    return f"shard-{number:06}.safetensors"


def is_database(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] == FORMAT:
            return {"format": FORMAT} | {field: manifest[field] for field in _FIELDS}
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{folder / MANIFEST} is damaged ({error!r}); delete {folder} and prepare it again") from error
    raise ValueError(f"{folder} is a database of format {manifest['format']}, and this release reads {FORMAT}; upgrade")


def describe_model(model: ProteinModel, layer: Layer) -> dict[str, Any]:
    """What tells this layer from any other, on any machine. A store gives that of the model that wrote it."""
    if (revision := model.revision) is None:
        raise ValueError(f"{model.name} has no weights to tell its versions apart; give ProteinModel a revision=")
    behaviour = model._behaviour()
    sample = behaviour["sample"][list(model.widths).index(layer)] if behaviour.get("sample") else None
    described = {"name": model.name, "revision": revision, "width": model.widths[layer]}
    return described | {"precision": behaviour.get("precision", "float32"), "sample": sample}


def same_rows(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Whether two described layers agree within rounding, so that a model may search what a store of it prepared."""
    if first["width"] != second["width"]:
        return False
    if not (first["sample"] and second["sample"]):
        return first["revision"] == second["revision"]
    return not all(differ(first["sample"], second["sample"], side["precision"]) for side in (first, second))


def packed(encoded: Encoded, **others: Tensor) -> bytes:
    """A file of proteins' steps one after another, and further whole tensors, with a checksum for each."""
    whole = {"means": encoded.means, "lengths": torch.tensor([len(x) for x in encoded.steps], device="cpu"), **others}
    whole["step_checksums"] = torch.tensor([rows_checksum(steps) for steps in encoded.steps], device="cpu")
    checksums = json.dumps({name: rows_checksum(tensor) for name, tensor in whole.items()})
    tensors = whole | {"steps": torch.cat(encoded.steps)}
    return save({name: tensor.cpu() for name, tensor in tensors.items()}, {"checksums": checksums})


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as file:
            yield file
    except (LookupError, SafetensorError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged ({error}); delete it, and prepare the database again") from error


def _checked(tensor: Tensor, checksum: int) -> Tensor:
    """A copy, since a view would keep the whole file mapped."""
    if rows_checksum(tensor) != checksum:
        raise ValueError("its numbers do not match their checksum")
    return tensor.clone()


def _read_whole(path: Path, *names: str) -> list[Tensor]:
    with _opened(path) as file:
        checksums = json.loads(file.metadata()["checksums"])
        return [_checked(file.get_tensor(name), checksums[name]) for name in names]


def _read_steps(path: Path, numbers: Sequence[int] | None = None) -> list[Tensor]:
    lengths, checksums = (tensor.tolist() for tensor in _read_whole(path, "lengths", "step_checksums"))
    starts, wanted = [0, *accumulate(lengths)], range(len(lengths)) if numbers is None else numbers
    with _opened(path) as file:
        steps = file.get_slice("steps")
        return [_checked(steps[starts[i] : starts[i + 1]], checksums[i]) for i in wanted]


def read_frame(folder: Path) -> Frame:
    return Frame(*_read_whole(folder / FRAME, *Frame._fields))


class Database:
    """The database that :func:`prepare_database` wrote at ``path``. Its embeddings stay on the disk until needed.

    Attributes:
        ids, sequences, labels: those of its proteins, the longest first.
        model, layer: the name of the model that made it, and the layer.
        background: which proteins stand for unrelated ones.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        if not is_database(self.path):
            raise ValueError(f"{self.path} is no prepared database: it has no {MANIFEST}")
        self._manifest = manifest = read_manifest(self.path)
        self.ids: list[str] = manifest["ids"]
        self.sequences: list[str] = manifest["sequences"]
        self.labels: list[str | None] = manifest["labels"]
        self.model: str = manifest["model"]["name"]
        self.layer: Layer = manifest["layer"]
        self.background: str = manifest["background"]
        self._starts = [0, *accumulate(manifest["shards"])]
        for name in (FRAME, *map(shard_name, range(len(manifest["shards"])))):
            if not (self.path / name).is_file():
                raise ValueError(f"the database {self.path} lacks {name}; finish it by preparing it again as before")

    def __len__(self) -> int:
        return len(self.ids)

    def _check_model(self, model: ProteinModel, layer: Layer) -> None:
        if layer != self.layer:
            raise ValueError(f"{self.path} was prepared with layer {self.layer}, and layer {layer} was asked for")
        if layer not in model.widths or not same_rows(self._manifest["model"], describe_model(model, layer)):
            raise ValueError(
                f"{self.path} was prepared with layer {layer} of {self.model} at revision "
                f"{self._manifest['model']['revision']}, and {model.name} at {model.revision} does not give those "
                "rows; search with the same model, or prepare another database"
            )

    def _background(self) -> list[Tensor]:
        return _read_steps(self.path / FRAME)

    def _means(self) -> Iterator[tuple[int, Tensor]]:
        """Shard by shard, the number of the first protein, and all their means."""
        for number, start in enumerate(self._starts[:-1]):
            yield start, _read_whole(self.path / shard_name(number), "means")[0]

    def _steps(self, numbers: Sequence[int]) -> list[Tensor]:
        found = []
        for shard, some in groupby(numbers, lambda number: bisect_right(self._starts, number) - 1):
            found += _read_steps(self.path / shard_name(shard), [number - self._starts[shard] for number in some])
        return found
