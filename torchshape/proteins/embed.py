"""Writing a store, after a check that the model is the one which its manifest records."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from .._core.errors import NonFiniteError, check_count
from .._core.memory import readable
from .._core.ranks import Ranks
from .contents import write_by_draft
from .models.base import Layer, ProteinModel, batches, narrowed
from .models.identity import autocast_dtype, differ, precision
from .models.store import (
    FORMAT,
    MANIFEST,
    SHARDS,
    content_key,
    read_index,
    read_manifest,
    read_rows,
    rows_checksum,
    tensor_name,
)
from .progress import progress
from .protein import Protein

_ADVICE = "a store has one model, so write to another folder"
_CAUSES = "its code, a setting or an adapter has changed"
_PARTIAL = ".partial"
Task = tuple[dict[str, Protein], list[Layer]]


def manifest_of(model: ProteinModel) -> dict[str, Any]:
    if (revision := model.revision) is None:
        raise ValueError(f"{model.name} has no weights to tell its versions apart; give ProteinModel a revision=")
    return {
        "format": FORMAT,
        "model": model.name,
        "revision": revision,
        "trained_length": model.trained_length,
        "has_start": model.has_start,
        "needs_backbone": model._structural,
        "takes_sequences": model._structural and not model.needs_backbone,
        "reads_cb": model._reads_cb,
        "widths": [list(pair) for pair in model.widths.items()],
        "behaviour": model._behaviour(),
    }


def check_same_model(
    folder: Path, stored: dict[str, Any], model: ProteinModel, current: dict[str, Any], keys: dict[Protein, str]
) -> None:
    """``stored`` and ``current`` are manifests, and ``keys`` has the proteins that are about to be stored."""
    old, new = stored.get("behaviour", {}), current["behaviour"]
    has_samples = old.get("sample") and new.get("sample")
    fields = ["has_start", "needs_backbone", "widths"]
    if not model._revision_is_checksum:  # a checksum knows a model under any path, but two users may both say "1"
        fields += ["model", "revision"]
    elif not (has_samples and old["parameters"] == new["parameters"]):
        fields.append("revision")
    if old and new and old["precision"] != new["precision"]:
        raise ValueError(
            f"{folder} holds embeddings computed in {old['precision']}, and {model.name} now computes in "
            f"{new['precision']}; match it with --dtype, or write to another folder"
        )
    if any(stored[field] != current[field] for field in fields):
        raise ValueError(
            f"{folder} holds {stored['model']} at revision {stored['revision']}, and this is {model.name} at "
            f"{current['revision']}; {_ADVICE}"
        )
    if old and new and old["adapters"] != new["adapters"]:
        before, now = (", ".join(behaviour["adapters"]) or "none" for behaviour in (old, new))
        raise ValueError(f"the active adapters were {before} when {folder} was written, and are now {now}; {_ADVICE}")
    if has_samples:
        samples = zip(model.widths, old["sample"], new["sample"], strict=True)
        changed = [layer for layer, first, second in samples if differ(first, second, old["precision"])]
    else:
        changed = _changed_on_a_stored_protein(folder, model, keys)
    if changed:
        raise ValueError(
            f"layer {changed[0]} of {model.name} gives other embeddings than when {folder} was written, so {_CAUSES}; "
            f"{_ADVICE}"
        )


@torch.no_grad()
def _changed_on_a_stored_protein(folder: Path, model: ProteinModel, keys: dict[Protein, str]) -> list[Any]:
    """Where there are no rows of the made-up protein to compare, the shortest that the store holds is run again."""
    index = read_index(folder)
    protein = min((p for p in keys if keys[p] in index), key=lambda p: len(p.sequence), default=None)
    if protein is None:
        return []
    place = index[keys[protein]][0]
    layers = [layer for layer in model.widths if tensor_name(layer) in place.tensors]
    stored = read_rows(place.shard, [(layer, place) for layer in layers])
    current = model.forward([protein], layers, start=model.has_start)
    return [
        layer
        for layer, rows in zip(layers, stored, strict=True)
        if differ(rows.double().numpy(), current[layer][0].cpu().double().numpy(), precision(model))
    ]


def _publish(folder: Path, target: Path, write: Callable[[Path], object]) -> None:
    def write_for_the_lab(draft: Path) -> None:
        write(draft)
        draft.chmod(folder.stat().st_mode & 0o666)  # safetensors would keep it from all but its owner

    try:
        write_by_draft(target, write_for_the_lab, folder / _PARTIAL)
    except (OSError, SafetensorError) as error:
        raise OSError(
            f"cannot write to {folder} ({error}); what was written so far is intact, so run again to resume"
        ) from error


def _open(folder: Path, model: ProteinModel, keys: dict[Protein, str]) -> None:
    manifest, found = manifest_of(model), None
    if (folder / MANIFEST).exists():
        found = read_manifest(folder)
        check_same_model(folder, found, model, manifest, keys)
    elif folder.exists() and any(not entry.name.startswith(".") for entry in folder.iterdir()):
        raise ValueError(f"{folder} holds other files and is not a store of embeddings; write to a new folder")
    shutil.rmtree(folder / _PARTIAL, ignore_errors=True)
    (folder / _PARTIAL).mkdir(parents=True)
    if found is None or "behaviour" not in found:
        manifest |= {field: found[field] for field in ("model", "trained_length")} if found else {}
        _publish(folder, folder / MANIFEST, lambda path: path.write_text(json.dumps(manifest) + "\n"))
    (folder / SHARDS).mkdir(exist_ok=True)


def _plan(folder: Path, keys: dict[Protein, str], layers: list[Layer], batch_tokens: int) -> list[Task]:
    """Batches are cut before the stored proteins are dropped, so a resumed run pads and rounds as a whole one does."""
    index, tasks = read_index(folder), []
    for batch in batches(keys, batch_tokens):
        by_lack: dict[tuple[Layer, ...], dict[str, Protein]] = {}
        for protein in batch:
            held = {name for place in index.get(keys[protein], ()) for name in place.tensors}
            lack = tuple(layer for layer in layers if tensor_name(layer) not in held)
            by_lack.setdefault(lack, {})[keys[protein]] = protein
        tasks += [(proteins, list(lack)) for lack, proteins in by_lack.items() if lack]
    return tasks


def _check_room(folder: Path, model: ProteinModel, tasks: list[Task]) -> None:
    number = next((weight.element_size() for weight in model.parameters()), 4)
    need = number * sum(
        sum(len(p.sequence) + model.has_start for p in proteins.values()) * sum(model.widths[i] for i in layers)
        for proteins, layers in tasks
    )
    if need > (free := shutil.disk_usage(folder).free):
        raise OSError(
            f"the embeddings need {readable(need)}, and the disk of {folder} has {readable(free)} free; store fewer "
            "layers (--layers), or write elsewhere"
        )


def _save(tensors: dict[str, Tensor], metadata: dict[str, str], path: Path) -> None:
    """safetensors writes metadata in a random order. Sorting it makes equal stores equal byte for byte."""
    save_file(tensors, path, metadata)
    with path.open("r+b") as file:
        size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(size)) | {"__metadata__": metadata}
        file.seek(8)
        file.write(json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode().ljust(size))


def _write_shard(folder: Path, model: ProteinModel, task: Task) -> None:
    proteins, layers = task
    found, tensors = model(list(proteins.values()), layers, start=model.has_start), {}
    for layer in layers:
        for protein, rows in zip(proteins.values(), found[layer], strict=True):
            if not rows.isfinite().all():
                raise NonFiniteError(f"layer {layer} of {model.name} gave NaN or infinity for protein {protein.id}")
        tensors[tensor_name(layer)] = narrowed(torch.cat(found.pop(layer)), autocast_dtype(model.device)).cpu()
    lengths = [len(protein.sequence) + model.has_start for protein in proteins.values()]
    counts = json.dumps(dict(zip(proteins, lengths, strict=True)))
    checksums = {name: [rows_checksum(rows) for rows in tensor.split(lengths)] for name, tensor in tensors.items()}
    metadata = {"proteins": counts, "checksums": json.dumps(checksums)}
    name = hashlib.sha256(f"{counts}{layers}".encode()).hexdigest()[:32]
    _publish(folder, folder / SHARDS / f"{name}.safetensors", partial(_save, tensors, metadata))


def write_store(
    path: str | os.PathLike[str],
    model: ProteinModel,
    proteins: Iterable[Protein],
    layers: Iterable[Layer] | None = None,
    *,
    batch_tokens: int = 4096,
) -> int:
    """Add the rows of ``layers``, by default of all, to the store at ``path``, which ``load_model`` opens.

    Only what the store lacks is computed, and the number of such proteins is returned. Under ``torch.distributed``
    every rank makes the same call, on a disk that they share.
    """
    check_count("batch_tokens", batch_tokens)
    if not isinstance(model, ProteinModel):
        raise TypeError(f"write_store takes a ProteinModel, such as load_model gives, got {type(model).__name__}")
    folder, ranks = Path(path).expanduser(), Ranks.of()
    asked = model([], layers)
    chosen = [layer for layer in model.widths if layer in asked]
    distinct: dict[str, Protein] = {}
    for protein in proteins:
        model.check(protein)
        distinct.setdefault(content_key(protein, model), protein)
    if any(part.training for part in model.children()):
        raise ValueError(f"{model.name} is in training mode, where dropout makes embeddings random; call model.eval()")
    keys = {distinct[key]: key for key in sorted(distinct)}
    ranks.together(lambda: _open(folder, model, keys) if ranks.rank == 0 else None)
    tasks = ranks.together(lambda: _plan(folder, keys, chosen, batch_tokens))
    ranks.together(lambda: _check_room(folder, model, tasks))
    ranks.together(lambda: _write_all(folder, model, tasks[ranks.rank :: ranks.size]))
    if ranks.rank == 0:
        shutil.rmtree(folder / _PARTIAL, ignore_errors=True)
    return sum(len(some) for some, _ in tasks)


@torch.no_grad()
def _write_all(folder: Path, model: ProteinModel, tasks: Sequence[Task]) -> None:
    sizes = [sum(len(protein.sequence) for protein in proteins.values()) for proteins, _ in tasks]
    with progress(total=sum(sizes), desc="embedding", unit=" residues") as bar:
        for task, size in zip(tasks, sizes, strict=True):
            _write_shard(folder, model, task)
            bar.update(size)
