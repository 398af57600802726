"""Rows that a model wrote once, read in its place.

A store is a manifest and a folder of shards. A shard has a tensor for each layer, with the rows of some proteins one
after another, and lists their keys, row counts and checksums in its metadata. So a shard is valid alone, and none
is rewritten.
"""

import hashlib
import json
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open
from torch import Tensor

from ..protein import Protein
from .base import Layer, ProteinModel, Rows
from .checkpoints import file_digest
from .identity import as_bytes, checksum
from .registry import Loader, register

MANIFEST, SHARDS, FORMAT = "torchshape-store.json", "rows", 1


class Place(NamedTuple):
    shard: Path
    number: int  # of the protein within the shard
    rows: slice
    tensors: frozenset[str]


def content_key(protein: Protein, model: ProteinModel) -> str:
    """A checksum of what a model reads. The id is no part of it."""
    digest = hashlib.sha256(protein.sequence.encode())
    atoms = protein.backbone if protein.backbone is not None else protein.ca
    for coordinates in (atoms if model._structural else None, protein.cb if model._reads_cb else None):
        if coordinates is not None:
            digest.update(coordinates.detach().cpu().float().nan_to_num(1e30).numpy().astype("<f4").tobytes())
    return digest.hexdigest()[:32]


def tensor_name(layer: Layer) -> str:
    return f"layer_{layer}" if isinstance(layer, int) else f"named_{layer}"


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] == FORMAT:
            fields = ("format", "model", "revision", "trained_length", "has_start", "needs_backbone")
            known = {field: manifest[field] for field in fields} | {"widths": [[a, b] for a, b in manifest["widths"]]}
            if behaviour := manifest.get("behaviour"):
                known["behaviour"] = {key: behaviour[key] for key in ("precision", "adapters", "sample", "parameters")}
            return known | {field: manifest.get(field, False) for field in ("takes_sequences", "reads_cb")}
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{folder / MANIFEST} is damaged ({error!r}); write the store again") from error
    raise ValueError(f"{folder} is a store of format {manifest['format']}, and this release reads {FORMAT}; upgrade it")


def rows_checksum(rows: Tensor) -> int:
    return zlib.crc32(as_bytes(rows))


@contextmanager
def _opened(shard: Path) -> Iterator[Any]:
    try:
        with safe_open(shard, "pt") as file:
            yield file
    except (LookupError, SafetensorError, TypeError, ValueError) as error:
        raise ValueError(
            f"{shard} is damaged ({error}); delete it, and run torchshape embed again to replace it"
        ) from error


def _shards(folder: Path) -> list[Path]:
    return sorted((folder / SHARDS).glob("[!.]*.safetensors"))


def _shard_digest(shard: Path) -> str:
    """The checksums in its header stand for its rows, where it has them."""
    with _opened(shard) as file:
        metadata = file.metadata()
        return metadata["proteins"] + (metadata.get("checksums") or file_digest(shard))


def read_rows(shard: Path, parts: Sequence[tuple[Layer, Place]]) -> list[Tensor]:
    """Copies, since a view would keep the whole shard mapped."""
    found = []
    with _opened(shard) as file:
        checksums = json.loads(file.metadata().get("checksums", "null"))
        for layer, place in parts:
            rows = file.get_slice(tensor_name(layer))[place.rows].clone()
            if checksums is not None and rows_checksum(rows) != checksums[tensor_name(layer)][place.number]:
                raise ValueError(f"its embeddings of layer {layer} do not match their checksum")
            found.append(rows)
    return found


def read_index(folder: Path) -> dict[str, list[Place]]:
    """Where each key's rows are, from the shards' headers alone."""
    index = defaultdict(list)
    for shard in _shards(folder):
        with _opened(shard) as file:
            tensors, counts, end = frozenset(file.keys()), json.loads(file.metadata()["proteins"]), 0
        for number, (key, count) in enumerate(counts.items()):
            index[key].append(Place(shard, number, slice(end, end := end + count), tensors))
    return dict(index)


class Store(ProteinModel):
    lazy = True

    def __init__(self, folder: Path) -> None:
        manifest, self._index = read_manifest(folder), read_index(folder)
        held = frozenset().union(*{place.tensors for places in self._index.values() for place in places})
        widths = {layer: width for layer, width in manifest["widths"] if tensor_name(layer) in held}
        if not widths:
            raise ValueError(f"the store {folder} is empty; run torchshape embed again to fill it")
        revision, trained_length = manifest["revision"], manifest["trained_length"]
        super().__init__(manifest["model"], widths, revision=revision, trained_length=trained_length)
        self.has_start, self._uses_backbone = manifest["has_start"], manifest["needs_backbone"]
        self.needs_backbone = manifest["needs_backbone"] and not manifest["takes_sequences"]
        self.folder, self._tensors, self._reads_cb = folder, held, manifest["reads_cb"]

    def fingerprint(self) -> str:
        return checksum([read_manifest(self.folder), *map(_shard_digest, _shards(self.folder))])

    def _behaviour(self) -> dict[str, Any]:
        """That of the model that wrote it, at the layers that it holds."""
        manifest = read_manifest(self.folder)
        behaviour = manifest.get("behaviour", {})
        if sample := behaviour.get("sample"):
            layers = [layer for layer, _ in manifest["widths"]]
            behaviour["sample"] = [sample[layers.index(layer)] for layer in self.widths]
        return behaviour

    def _places(self, protein: Protein) -> list[Place]:
        return self._index.get(content_key(protein, self), [])

    def obstacle(self, protein: Protein) -> str | None:
        if not (places := self._places(protein)):
            what = "structure" if self._structural and protein.ca is not None else "sequence"
            return (
                super().obstacle(protein)
                or f"its {what} is not in the store {self.folder}; add it with torchshape embed"
            )
        if lacking := self._tensors.difference(*(place.tensors for place in places)):
            return (
                f"the store {self.folder} lacks its layer {min(lacking).partition('_')[2]}; add it with torchshape "
                "embed"
            )
        return None

    def rows(self, proteins: Sequence[Protein], layers: Sequence[Layer]) -> Rows:
        wanted = defaultdict(list)
        for position, protein in enumerate(proteins):
            places = self._places(protein)
            for layer in layers:
                place = next(place for place in places if tensor_name(layer) in place.tensors)
                wanted[place.shard].append((layer, position, place))
        found = {}
        for shard, parts in wanted.items():
            read = read_rows(shard, [(layer, place) for layer, _, place in parts])
            for (layer, position, _), rows in zip(parts, read, strict=True):
                found[layer, position] = rows.to(self.device)
        return {layer: [found[layer, position] for position in range(len(proteins))] for layer in layers}


@register
def _find(name: str, source: Any) -> Loader | None:
    return partial(Store, source) if isinstance(source, Path) and (source / MANIFEST).is_file() else None
