"""Which proteins a model can run, and what becomes of those that are longer than it was trained on."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from ..files import Skipped
from ..protein import Protein
from .base import ProteinModel


def _cut(protein: Protein, length: int) -> Protein:
    rows: dict[str, Any] = {name: x[:length] for name, x in vars(protein).items() if isinstance(x, Tensor)}
    return replace(protein, sequence=protein.sequence[:length], **rows)


def runnable(
    model: ProteinModel, proteins: Sequence[Protein], long: str
) -> tuple[list[Protein], list[Skipped], list[str]]:
    """The proteins to run (none is an error), the others, and notes. ``long`` is "whole", "cut" or "skip"."""
    most, reach = model._length_limit(proteins)
    model.trained_length = most  # a store of these rows must be read with the same cut
    limit, first_reason = most or sys.maxsize, ""
    kept, skipped, notes, long_ids = [], [], [], []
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
            skipped.append(Skipped(f"{protein.id}, for {model.name}", reason))
            first_reason = first_reason or f"{protein.id}: {reason}"
        else:
            kept.append(protein)
            long_ids += [protein.id] * (length > limit)
    if not kept:
        raise ValueError(f"{model.name} can run none of the {len(proteins):,} proteins; {first_reason}")
    if long_ids:
        model._warned = True
        done = f"cut to the first {limit:,}" if long == "cut" else "run whole; see --long cut and --long skip"
        notes.append(
            f"{model.name} {reach} at most {limit:,} residues. Longer proteins ({len(long_ids):,}, such as "
            f"{', '.join(long_ids[:3])}) were {done}."
        )
    if skipped:
        count = f"{len(skipped):,} of {len(proteins):,}"
        notes.append(f"{model.name} cannot run {count} proteins; {first_reason}")
    return kept, skipped, notes
