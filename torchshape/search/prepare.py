"""Writing a database."""

import json
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch

from .._core.memory import readable
from .._core.ranks import Ranks
from ..proteins.contents import write_whole
from ..proteins.files import read_proteins
from ..proteins.models.base import Layer
from ..proteins.models.identity import checksum
from ..proteins.models.store import content_key
from ..proteins.progress import progress
from ..proteins.protein import Protein
from ..proteins.sampling import draw
from ..studies.runner import Model, Runner
from . import database
from .database import FRAME, MANIFEST, Database, shard_name
from .encoding import COMPONENTS, DEFAULT_MODEL, Embedder, Frame, runs

_SHARD_RESIDUES = 2**16
_MOST_BACKGROUND = 128
_LEAST_OWN_BACKGROUND = 50  # a smaller database takes the built-in sample for its background

Proteins = Iterable[Protein] | str | os.PathLike[str]


def as_proteins(proteins: Proteins, name: str) -> list[Protein]:
    found = read_proteins(proteins) if isinstance(proteins, str | os.PathLike) else list(proteins)
    if not all(isinstance(protein, Protein) for protein in found):
        raise TypeError(f"{name} must be a path, or a list of Proteins such as [Protein('name', 'MKV')]")
    if not found:
        raise ValueError(f"there is no protein in {name}")
    return found


def _background(
    runner: Runner, embedder: Embedder, proteins: Sequence[Protein], given: list[Protein] | None
) -> tuple[list[Protein], str]:
    """The proteins that stand for unrelated ones, and where they are from."""
    source = "the database"
    if given is not None:
        proteins, source = runner.runnable(embedder.model, given), "those given"
    elif len(proteins) < _LEAST_OWN_BACKGROUND:
        sample = read_proteins()
        if not any(map(embedder.model.obstacle, sample)):
            proteins, source = sample, "the built-in sample"
    by_sequence = {protein.sequence: protein for protein in proteins}
    chosen = [by_sequence[sequence] for sequence in draw(sorted(by_sequence), _MOST_BACKGROUND, 0, str)]
    return chosen, f"{len(chosen)} proteins of {source}"


def _open(folder: Path, manifest: dict[str, Any]) -> None:
    """New labels may replace the old. Anything else that differs is an error."""
    if database.is_database(folder):
        found = database.read_manifest(folder)
        old, new = found["model"], manifest["model"]
        same_model = old["revision"] == new["revision"] and database.same_rows(old, new)
        if found["contents"] != manifest["contents"] or not same_model:
            raise ValueError(
                f"{folder} was prepared from other proteins, or with another model, precision, layer or background; "
                "delete it, or name another folder"
            )
        if found["labels"] == manifest["labels"]:
            return
    elif folder.exists() and any(not entry.name.startswith(".") for entry in folder.iterdir()):
        raise ValueError(f"{folder} holds other files and is no database; name a new folder")
    write_whole(folder / MANIFEST, json.dumps(manifest).encode())


def _write_frame(folder: Path, embedder: Embedder, background: list[Protein]) -> None:
    if not (folder / FRAME).exists():
        rows = embedder.rows(background)
        frame = Frame.fit(rows)
        write_whole(folder / FRAME, database.packed(frame.encode(background, rows), **frame._asdict()))


def _missing(folder: Path, shards: list[list[Protein]], width: int) -> list[int]:
    missing = [number for number in range(len(shards)) if not (folder / shard_name(number)).exists()]
    need = 2 * sum(len(protein.sequence) * COMPONENTS + width for number in missing for protein in shards[number])
    if need > (free := shutil.disk_usage(folder).free):
        raise OSError(f"the database needs {readable(need)}, and the disk of {folder} has {readable(free)} free")
    return missing


def _write_shards(folder: Path, embedder: Embedder, shards: dict[int, list[Protein]]) -> None:
    if not shards:
        return
    frame = database.read_frame(folder)
    with progress(total=sum(map(len, shards.values())), desc="preparing the database", unit=" proteins") as bar:
        for number, proteins in shards.items():
            write_whole(folder / shard_name(number), database.packed(embedder.encode(frame, proteins, bar.update)))


def prepare(
    runner: Runner,
    embedder: Embedder,
    proteins: Sequence[Protein],
    background: list[Protein] | None,
    folder: Path | None,
) -> Database:
    """The model can run the ``proteins``. Without a ``folder``, they go to the runner's cache, named by content."""
    model, ranks = embedder.model, Ranks.of()
    ordered = sorted(proteins, key=lambda protein: (-len(protein.sequence), protein.id))
    unrelated, source = _background(runner, embedder, ordered, background)
    shards = [ordered[run] for run in runs([len(protein.sequence) for protein in ordered], _SHARD_RESIDUES)]
    keys = [[(protein.id, content_key(protein, model)) for protein in some] for some in (*shards, unrelated)]
    described, contents = database.describe_model(model, embedder.layer), checksum([embedder.layer, *keys])
    manifest = {
        "format": database.FORMAT,
        "model": described,
        "layer": embedder.layer,
        "background": source,
        "contents": contents,
        "shards": [len(shard) for shard in shards],
        "ids": [protein.id for protein in ordered],
        "sequences": [protein.sequence for protein in ordered],
        "labels": [protein.label for protein in ordered],
    }
    ranks.check_same(proteins=checksum(keys), layers=embedder.layer, models=described["revision"])
    name = ranks.gather(f"database-{checksum([database.FORMAT, contents, described])}")[0]
    path = folder or Path(runner.out or "", ".saved", name)
    ranks.together(lambda: _open(path, manifest) if ranks.rank == 0 else None)
    ranks.together(lambda: _write_frame(path, embedder, unrelated) if ranks.rank == 0 else None)
    missing = ranks.together(lambda: _missing(path, shards, model.widths[embedder.layer]))
    mine = {number: shards[number] for number in missing[ranks.rank :: ranks.size]}
    ranks.together(lambda: _write_shards(path, embedder, mine))
    return Database(path)


def prepare_database(
    path: str | os.PathLike[str],
    proteins: Proteins,
    model: Model = DEFAULT_MODEL,
    *,
    layer: Layer | None = None,
    background: Proteins | None = None,
    batch_tokens: int = 4096,
    device: torch.device | str | None = None,
) -> Database:
    """Write the folder ``path``, against which :func:`search` then runs. Only what it lacks is computed.

    Under ``torch.distributed`` every rank makes the same call, on a disk that they share.

    Args:
        proteins: a list, or a path for ``read_proteins``.
        model: whatever ``load_model`` takes, such as a store.
        layer: by default, the one nearest to two thirds of the model's depth.
        background: diverse proteins, which set the whitening and stand for unrelated ones. By default, a sample of
            ``proteins`` or, if these are fewer than 50, the built-in sample.
    """
    runner = Runner([model], layer, device=device, batch_tokens=batch_tokens, out=None)
    unrelated = None if background is None else as_proteins(background, "background")
    (job,) = runner.each(as_proteins(proteins, "the database"), lambda job: job)
    return prepare(runner, Embedder.of(runner, job), job.proteins, unrelated, Path(path).expanduser())
