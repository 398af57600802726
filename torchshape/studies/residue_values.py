"""Values for each residue: where in a protein a layer is rich, follows the structure, or was changed by training."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from ..functional import knn, mle_dimension, pointwise_drift
from ..proteins.protein import Protein
from .against_base import Chosen, noted
from .estimates import NAN, stacked
from .runner import Job, Layers, Models, Runner, either

MOST_RESIDUES = 100_000
# How many nearest residues are compared: within a protein, against its structure, and among all, against the base.
NEAR_IN_PROTEIN, NEAR_IN_ALL = 8, 30
VALUES = ("local_dimension", "shared_with_structure", "shared_by_order", "shared_with_base", "drift")


def _shared(x: Tensor, y: Tensor, k: int) -> Tensor:
    """The share of each row's ``k`` nearest in ``x`` that are among its ``k`` nearest in ``y``."""
    both = torch.cat([knn(side, k).indices for side in (x, y)], dim=1).sort().values
    return (both.diff() == 0).sum(1) / k


def _with_structures(rows: Tensor, proteins: list[Protein]) -> Tensor:
    """NaN for a protein that has no structure, or so few residues that all are neighbours."""
    parts = []
    for protein, own in zip(proteins, rows.split([len(p.sequence) for p in proteins]), strict=True):
        if protein.ca is None or len(own) < NEAR_IN_PROTEIN + 2:
            parts.append(torch.full((len(own),), NAN, device=own.device))
        else:
            parts.append(_shared(own, protein.ca.to(own.device), NEAR_IN_PROTEIN))
    return torch.cat(parts)


def _about(proteins: list[Protein]) -> pd.DataFrame:
    rows = [
        (protein.id, protein.chain, i + 1, protein.numbers and protein.numbers[i], letter)
        for protein in proteins
        for i, letter in enumerate(protein.sequence)
    ]
    return pd.DataFrame(rows, columns=["protein", "chain", "position", "number", "residue"])


def _values(rows: Tensor, base: Tensor | None, chosen: Chosen) -> dict[str, Any]:
    against_structure = partial(_with_structures, proteins=chosen.proteins)
    found = {
        "local_dimension": noted(lambda x: mle_dimension(x).pointwise, rows),
        "shared_with_structure": noted(against_structure, rows),
        "shared_by_order": noted(against_structure, chosen.positions[:, None].float()),
    }
    if base is not None:
        found["shared_with_base"] = noted(partial(_shared, k=NEAR_IN_ALL), rows, base)
        found["drift"] = noted(pointwise_drift, rows, base)
    columns = {name: value.tolist() for name, (value, _) in found.items() if value is not None}
    notes = "; ".join(f"{name}: {note}" for name, (_, note) in found.items() if note)
    return dict.fromkeys(VALUES, NAN) | columns | {"note": notes}


def residue_table(runner: Runner, proteins: Iterable[Protein]) -> pd.DataFrame:
    proteins = list(proteins) if isinstance(proteins, Iterable) and not isinstance(proteins, str) else proteins
    count = sum(len(getattr(protein, "sequence", "")) for protein in proteins)
    if count > MOST_RESIDUES:
        raise ValueError(
            f"there are {count:,} residues, and the limit is {MOST_RESIDUES:,}; give fewer proteins, or use --sample "
            "N to take N of them"
        )
    first: list[tuple[str, Chosen]] = []
    base_rows: dict[Any, Tensor] = {}

    def work(job: Job) -> pd.DataFrame:
        is_base, tables = not first, []
        if is_base:
            first.append((job.name, Chosen.of(job.proteins)))
            first[0][1].check_room(job)
        name, everything = first[0]
        chosen, kept = everything.shared_with(job, name, job.layers if is_base else list(base_rows))
        for layer, rows, _ in chosen.layers(job, job.layers):
            before = None if is_base else base_rows[layer][kept[everything.owners]].to(job.device)
            base_rows.setdefault(layer, rows)
            about, values = _about(chosen.proteins), _values(rows.to(job.device), before, chosen)
            table = about.assign(model=job.name, layer=layer, **values).astype({"layer": object})
            tables.append(table[["model", "layer", *about, *values]])
        return stacked(tables)

    return stacked(runner.each(proteins, work))


def residues_study(
    proteins: Iterable[Protein],
    models: Models,
    *,
    layers: Layers = None,
    layer: Layers = None,
    batch_tokens: int = 4096,
    device: torch.device | str | None = None,
) -> pd.DataFrame:
    """A row for each residue, at the last layer unless others are named. Later models are held against the first.

    Returns:
        The columns ``model, layer, protein, chain, position, number, residue``, the values, and a ``note``.
        ``local_dimension`` is the MLE among all given residues. ``shared_with_structure`` is the share of a residue's 8
        nearest in its protein that are also nearest in space, and ``shared_by_order`` what a straight line gets.
        ``shared_with_base`` is the share of its 30 nearest that it had in the first model too, and ``drift`` is
        :func:`~torchshape.functional.pointwise_drift`.
    """
    runner = Runner(models, either(layers, layer, "last"), device=device, batch_tokens=batch_tokens, out=None)
    return residue_table(runner, proteins)
