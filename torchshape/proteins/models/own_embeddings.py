"""Embeddings that a user made elsewhere, found by the protein's id."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor

from ..._core.errors import import_extra
from ..._core.memory import require
from ..fasta import uniprot_names
from ..protein import Protein
from .base import Layer, ProteinModel, Rows
from .checkpoints import file_digest, read_checkpoint
from .identity import checksum
from .registry import Loader

_HDF5 = (".h5", ".hdf5")
_PER_PROTEIN = (
    "one vector for a whole protein, and the measures need a row for each residue; get per-residue embeddings, or "
    "give such vectors to torchshape.functional as points"
)
SUFFIXES = (".pt", ".pth", ".npy", ".npz", ".safetensors", *_HDF5)
# With fewer rows, an array that is shorter than its protein may as well be one vector for each layer.
_SHORTEST_LONE_CUT = 100
# Arrays by name. Each is mapped, or read, when it is called.
Arrays = dict[Any, Callable[[], Any]]


def _h5py() -> Any:
    return import_extra("h5py", "proteins")


def _from_hdf5(path: Path, name: str) -> Any:
    with _h5py().File(path, "r") as file:
        require(file[name].nbytes, torch.device("cpu"), f"the dataset {name}", "save a dataset for each protein")
        return file[name][()]


def _datasets(path: Path) -> Arrays:
    """A dataset for each protein, as UniProt writes them. Held open, the file could not be written by others."""
    h5py = _h5py()
    found: Arrays = {}

    def add(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            given = item.attrs.get("original_id", name)  # bio_embeddings names a dataset by a number or a hash
            given = given.decode() if isinstance(given, bytes) else str(given)
            found[name if given in found else given] = partial(_from_hdf5, path, item.name)

    with h5py.File(path, "r") as file:
        first = [getattr(file[name], "shape", ()) for name in islice(file, 100)]
        if len(set(first)) == 1 and len(first[0]) == 1:  # before the names of all of Swiss-Prot are read
            raise ValueError(f"each dataset has shape {first[0]}: {_PER_PROTEIN}")
        file.visititems(add)
    return found


def _from_npz(archive: Any, name: str) -> Any:
    size = archive.zip.getinfo(f"{name}.npy").file_size
    require(size, torch.device("cpu"), f"the array {name}", "save a file for each protein")
    return archive[name]


def _arrays(path: Path) -> Arrays:
    """A file of one unnamed array has it under None."""
    arrays = _read_arrays(path)
    if any(str(name).endswith(".weight") for name in arrays):
        raise ValueError("it holds a model's weights; give the folder with their config.json or adapter_config.json")
    return arrays


def _read_arrays(path: Path) -> Arrays:
    match path.suffix.lower():
        case suffix if suffix in _HDF5:
            return _datasets(path)
        case ".npy":
            return {None: partial(np.load, path, mmap_mode="r")}
        case ".npz":
            archive = np.load(path)
            return {name: partial(_from_npz, archive, name) for name in archive.files}
        case ".safetensors":
            file = safe_open(path, "pt")
            return {name: partial(file.get_tensor, name) for name in file.keys()}  # noqa: SIM118
    content = read_checkpoint(path)
    if isinstance(content, dict) and "label" in content:  # as fair-esm's extract.py writes
        if "representations" not in content:
            raise ValueError("it has no per-residue embeddings; run ESM's extract.py with --include per_tok")
        content = content["representations"]
    named = content if isinstance(content, dict) else {None: content}
    return {name: partial(lambda array: array, array) for name, array in named.items()}


def _layer_number(name: Any) -> int | None:
    match = re.fullmatch(r"(?:layer_?)?(\d{1,3})", str(name))
    return int(match[1]) if match else None


def _split(array: Any) -> dict[Layer, Any]:
    if getattr(array, "ndim", None) == 1:
        raise ValueError(f"it holds shape {tuple(array.shape)}: {_PER_PROTEIN}")
    if getattr(array, "ndim", None) not in (2, 3):
        found = f"shape {tuple(array.shape)}" if hasattr(array, "shape") else f"a {type(array).__name__}"
        raise ValueError(f"it holds {found}, and needs (residues, features) or (layers, residues, features)")
    if array.ndim == 3 and len(array) > 1:
        return dict(enumerate(array))
    return {"embedding": array if array.ndim == 2 else array[0]}


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if path.suffix.lower() in SUFFIXES else []
    below = (file for file in path.rglob("*") if file.suffix.lower() in SUFFIXES and file.is_file())
    files = sorted(file for file in below if not any(part[0] == "." for part in file.relative_to(path).parts))
    # HDF5 beside the other formats is most often their summary, or other data.
    return [file for file in files if file.suffix.lower() not in _HDF5] or files


def _as_rows(array: Any) -> Tensor:
    if isinstance(array, np.ndarray):
        array = torch.from_numpy(array.astype(array.dtype.newbyteorder("=")))
    return array.detach().to(torch.float64 if array.dtype == torch.float64 else torch.float32, copy=True)


class OwnEmbeddings(ProteinModel):
    lazy = True

    def __init__(self, name: str, path: Path) -> None:
        self._path, self._files = path, _files(path)
        self._last: tuple[object, Arrays] | None = None
        self._entries: dict[str, list[tuple[Path, Any]]] = {}
        for file in self._files:
            for identifier, key in dict.fromkeys(self._names(file)):
                self._entries.setdefault(identifier, []).append((file, key))
        self._stems = {file.stem: file for file in self._files}
        super().__init__(name, self._first_widths())
        self._sequences: dict[str, str] = {}
        self._shapes = cache(self._read_shapes)

    @property
    def revision(self) -> str:
        return hashlib.sha256(repr([(f.name, file_digest(f)) for f in self._files]).encode()).hexdigest()[:16]

    def fingerprint(self) -> str:
        return checksum([self.revision, *(file.relative_to(self._path).as_posix() for file in self._files)])

    def _open(self, file: Path) -> Arrays:
        status = file.stat()
        version = (file, status.st_ino, status.st_mtime_ns, status.st_size)
        if self._last is None or self._last[0] != version:
            self._last = version, _arrays(file)
        return self._last[1]

    def _names(self, file: Path) -> Iterator[tuple[str, Any]]:
        """Each id that the file answers to, with its array's name, or None where the whole file is that protein's."""
        # fair-esm names a file by the whole FASTA header, whose slashes become folders
        whole = file.relative_to(self._path if self._path.is_dir() else file.parent).with_suffix("").as_posix()
        own = [(next(iter(text.split()), ""), None) for text in (file.stem, whole)]
        if file.suffix.lower() == ".npy" or (file.suffix.lower() in SUFFIXES[:2] and len(self._files) > 1):
            yield from own
            return
        try:
            keys = list(self._open(file))
        except Exception:  # the reason is given when its protein is asked for
            keys = [None]
        numbered_ids = len(self._files) == 1 and all(isinstance(key, str) and key.isdigit() for key in keys)
        if not numbered_ids and (len(keys) == 1 or all(_layer_number(key) is not None for key in keys)):
            yield from own
        yield from ((next(iter(key.split()), ""), key) for key in keys if isinstance(key, str))

    def _layers(self, file: Path, key: Any) -> dict[Layer, Any]:
        try:
            arrays = self._open(file)
            numbers = {_layer_number(name): read for name, read in arrays.items()}
            if key is None and None not in numbers:
                return {n: _split(numbers[n]())["embedding"] for n in sorted(n for n in numbers if n is not None)}
            if key is None and len(arrays) > 1:
                raise ValueError(
                    f"it holds several entries ({', '.join(map(str, list(arrays)[:3]))}) that are not named as layers"
                )
            return _split((next(iter(arrays.values())) if key is None else arrays[key])())
        except Exception as error:  # each format has its own errors, and a bad file must cost that file only
            raise ValueError(f"{file} cannot be used: {error}") from error

    def _first_widths(self) -> dict[Layer, int]:
        errors = []
        for entries in self._entries.values():
            try:
                return {layer: array.shape[1] for layer, array in self._layers(*entries[0]).items()}
            except ValueError as error:
                errors.append(str(error))
        raise ValueError(
            f"{self._path} holds no known checkpoint and no embeddings" + "".join(f"; {e}" for e in errors[:1])
        )

    def _read_shapes(self, file: Path, key: Any) -> dict[Layer, tuple[int, ...]]:
        return {layer: tuple(array.shape) for layer, array in self._layers(file, key).items()}

    def _find(self, protein: Protein) -> list[tuple[Path, Any]]:
        as_prott5_writes = protein.id.replace("/", "_").replace(".", "_")
        names = (protein.id, protein.id.replace("|", "_"), as_prott5_writes, *uniprot_names(protein.id))
        return next(filter(None, map(self._entries.get, names)), [])

    def _length_limit(self, proteins: Sequence[Protein]) -> tuple[int | None, str]:
        """A program that truncates gives every longer protein the same number of rows, and none more."""
        counts = {}
        for protein in proteins:
            with suppress(IndexError, ValueError):  # obstacle gives the reason
                counts[protein] = min(shape[0] for shape in self._shapes(*self._find(protein)[0]).values())
        most = max(counts.values(), default=0)
        spare = [count - len(protein.sequence) for protein, count in counts.items()]
        is_cut = any(count == most < len(protein.sequence) for protein, count in counts.items())
        has_special_tokens = any(0 < rows <= 2 for rows in spare)  # then a cut protein's rows are shifted too
        is_credible = not has_special_tokens and (0 in spare or most >= _SHORTEST_LONE_CUT)
        return most if is_cut and is_credible else None, "has embeddings for"

    def obstacle(self, protein: Protein) -> str | None:
        if not (entries := self._find(protein)):
            if file := self._stems.get(protein.id):
                return (
                    f"{file} holds several arrays that are not named by layer; save only the array of per-residue "
                    "embeddings"
                )
            return f"{self._path} has no embedding with its id; it has ids such as {next(iter(self._entries))}"
        if len({file for file, _ in entries}) > 1 or len({key for _, key in entries} - {None}) > 1:
            return f"several embeddings have its id, in {' and '.join((str(file) for file, _ in entries[:2]))}"
        try:
            shapes, length = self._shapes(*entries[0]), len(protein.sequence)
        except ValueError as error:
            return str(error)
        for layer, width in self.widths.items():
            if (shape := shapes.get(layer)) != (length, width):
                found = f"no layer {layer}" if shape is None else f"shape {shape} at layer {layer}"
                advice = "; drop the rows of special tokens" if shape and 0 < shape[0] - length <= 2 else ""
                advice = f": {_PER_PROTEIN}" if shape and shape[0] == 1 else advice
                return f"it needs {length} rows of {width} features, and {entries[0][0]} has {found}{advice}"
        if self._sequences.setdefault(protein.id, protein.sequence) != protein.sequence:
            return "another sequence has the same id, and embeddings are found by id"
        return None

    def rows(self, proteins: Sequence[Protein], layers: Sequence[Layer]) -> Rows:
        found: Rows = {layer: [] for layer in layers}
        for protein in proteins:
            arrays = self._layers(*self._find(protein)[0])
            for layer in found:
                found[layer].append(_as_rows(arrays[layer]).to(self.device))
        return found


def find_embeddings(name: str, source: Any) -> Loader | None:
    """Asked after the families of models, whose files have the same suffixes."""
    if isinstance(source, str | torch.nn.Module):
        return None
    path = Path(name).expanduser()
    files = _files(path)
    if files and files[0].suffix.lower() in _HDF5:
        _h5py()
    return partial(OwnEmbeddings, name, path) if files else None
