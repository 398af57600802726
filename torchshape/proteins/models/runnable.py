"""Which proteins a model can run, and what becomes of those that are longer than it was trained on."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from torch import Tensor

from ..files import Skipped
from ..protein import Protein
from .base import ProteinModel


class Runnable(NamedTuple):
    proteins: list[Protein]
    skipped: list[Skipped]
    notes: list[str]


def _cut(protein: Protein, length: int) -> Protein:
    rows: dict[str, Any] = {name: x[:length] for name, x in vars(protein).items() if isinstance(x, Tensor)}
    return replace(protein, sequence=protein.sequence[:length], **rows)


def runnable(model: ProteinModel, proteins: Sequence[Protein], long: str) -> Runnable:
    """``long`` is ``"whole"``, ``"cut"`` or ``"skip"``. A model that can run none of the proteins is an error."""
    most, reach = model._length_limit(proteins)
    model.trained_length = most  # a store of these rows must be read with the same cut
    found, limit, long_ids, first_reason = Runnable([], [], []), most or sys.maxsize, [], ""
    for protein in proteins:
        length = len(protein.sequence)
        if length > limit and long == "cut":
            protein = _cut(protein, limit)
        if length > limit and long == "skip":
            reason: str | None = f"it has {length:,} residues, and the model {reach} at most {limit:,}"
        else:
            reason = model.obstacle(protein)
            if reason and len(protein.sequence) > limit and not model.obstacle(_cut(protein, limit)):
                reason += f"; --long cut would use its first {limit:,} residues"
        if reason:
            found.skipped.append(Skipped(f"{protein.id}, for {model.name}", reason))
            first_reason = first_reason or f"{protein.id}: {reason}"
        else:
            found.proteins.append(protein)
            long_ids += [protein.id] * (length > limit)
    if not found.proteins:
        raise ValueError(f"{model.name} can run none of the {len(proteins):,} proteins; {first_reason}")
    if long_ids:
        model._warned = True
        done = f"cut to the first {limit:,}" if long == "cut" else "run whole; see --long cut and --long skip"
        found.notes.append(
            f"{model.name} {reach} at most {limit:,} residues. Longer proteins ({len(long_ids):,}, such as "
            f"{', '.join(long_ids[:3])}) were {done}."
        )
    if found.skipped:
        count = f"{len(found.skipped):,} of {len(proteins):,}"
        found.notes.append(f"{model.name} cannot run {count} proteins; {first_reason}")
    return found
