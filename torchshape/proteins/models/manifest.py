"""What a store records of its model, and whether a model is that one."""

from pathlib import Path
from typing import Any

import torch

from ..protein import Protein
from .base import ProteinModel
from .identity import differ, precision
from .store import FORMAT, read_index, read_rows, tensor_name

_ADVICE = "a store has one model, so write to another folder"
_CAUSES = "its code, a setting or an adapter has changed"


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
            f"{folder} holds rows computed in {old['precision']}, and {model.name} now computes in "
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
            f"layer {changed[0]} of {model.name} gives other rows than when {folder} was written, so {_CAUSES}; "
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
