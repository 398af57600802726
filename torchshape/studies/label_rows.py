"""The label score in ``torchshape layers``: its inputs, and the rows that compare layers and models."""

from collections.abc import Iterator, Mapping
from math import isnan
from typing import Any

import torch

from .choice import Scored, compared
from .resume import Unit
from .runner import Job
from .targets import Targets, protein_targets, residue_targets

# The name of the rows, for each level of the metric.
ROWS = {"sequence": "label_score", "token": "label_score_residue"}


def targets_of(job: Job, level: str) -> Targets | None:
    return (protein_targets if level == "sequence" else residue_targets)(job.proteins)


def label_inputs(job: Job, metric: Any) -> dict[str, Any] | None:
    """The keywords of a ``LabelScore``'s request, or None if these proteins have no labels at its level."""
    found = targets_of(job, metric.level)
    if found is None:
        return None
    ids, targets = [protein.id for protein in found.proteins], found.targets
    if metric.level == "sequence":
        positions = [torch.arange(len(protein.sequence)) for protein in found.proteins]
    else:
        positions, targets = [torch.tensor(list(some)) for some in targets], [list(some.values()) for some in targets]
    sides = {"targets": dict(zip(ids, targets, strict=True)), "groups": dict(zip(ids, found.groups, strict=True))}
    return {"residues": dict(zip(ids, positions, strict=True)), "side_inputs": sides}


def _scored(unit: Unit, name: str) -> Scored:
    values = unit.table.set_index("metric").value
    replicates = unit.tensors[f"{name}_replicates"]
    return Scored(values[name], values[f"{name}_low"], values[f"{name}_chance"], replicates.expand(1000))


def comparison_rows(
    units: Mapping[tuple[str, Any], Unit], name: str, count: int, ending: str
) -> Iterator[dict[str, Any]]:
    """``units`` are by model and layer, and all of the same ``count`` proteins."""
    table = compared([_scored(unit, name) for unit in units.values()], count)
    metrics = {"loss": f"loss{ending}", "low": f"loss{ending}_low", "high": f"loss{ending}_high"}
    for (model, layer), row in zip(units, table.to_dict("records"), strict=True):
        where = {"model": model, "layer": layer, "group": "all", "k": None, "measurement": "label_score"}
        why_missing = row["note"] or "this layer's score or its interval is missing; the note of that row says why"
        for column, metric in metrics.items():
            note = why_missing if isnan(row[column]) else ""
            yield where | {"metric": f"{name}_{metric}", "value": row[column], "note": note}
        yield where | {"metric": f"{name}_among_best{ending}", "value": row["among_best"], "note": row["note"]}
