"""How much a residue's embedding shares with its neighbours', in sequence and in space (Yang et al., 2024: Fig. 3)."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from ..proteins.models.base import Layer
from ..proteins.protein import Protein
from ..proteins.sampling import residue_keys
from .estimates import Estimate, Options, correlation, stacked, table_of
from .residues import Embedded, Pairs, Residues, embed, layer_by_layer
from .resume import Unit
from .runner import Job, Layers, Models, Runner, either

PER_PROTEIN = 10
SEPARATIONS = (1, 2, 5, 10, 20, 50)
SHELLS = {"under 4": (0, 4), "4 to 8": (4, 8), "8 to 12": (8, 12), "12 to 16": (12, 16)}

Condition = tuple[str, str]
CONDITIONS = [
    *(("idcor_separation", str(separation)) for separation in SEPARATIONS),
    *(("idcor_shell", shell) for shell in SHELLS),
    ("idcor_anywhere", "all"),
]


@dataclass(frozen=True, kw_only=True)
class ContextOptions(Options):
    pairs: int


def protein_pairs(protein: Protein, seed: int) -> Iterator[tuple[Condition, Pairs]]:
    """Ten residues, each with one partner, for every condition that the protein can meet."""
    length = len(protein.sequence)

    def keys(numbers: Tensor) -> Tensor:
        return residue_keys([protein.id], torch.zeros(numbers.numel(), dtype=torch.long), numbers.flatten(), seed)

    def spread(count: int) -> Tensor:
        # Evenly, from a seeded start. Two residues drawn side by side would be alike, and so would their partners,
        # which passes for dependence at any separation.
        taken = min(PER_PROTEIN, count)
        return (phase % count + count * torch.arange(taken)) // taken if count > 0 else positions[:0]

    positions, phase = torch.arange(length), keys(torch.tensor(0))
    for separation in SEPARATIONS:
        anchors = spread(length - separation)
        yield ("idcor_separation", str(separation)), (anchors, anchors + separation)
    anchors = spread(length)
    candidates = keys((anchors[:, None] + 1) * length + positions).view(-1, length).argsort(stable=True)

    def first_of(allowed: Tensor) -> Pairs:
        found, first = (allowed & (positions != anchors[:, None])).gather(1, candidates).max(1)
        return anchors[found], candidates.gather(1, first[:, None])[found, 0]

    yield ("idcor_anywhere", "all"), first_of(torch.tensor(True))
    if protein.ca is not None:
        distances = (protein.ca.cpu()[anchors, None] - protein.ca.cpu()).norm(dim=2)
        for shell, (inner, outer) in SHELLS.items():
            yield ("idcor_shell", shell), first_of((inner <= distances) & (distances < outer))


def plan_of(proteins: Sequence[Protein], options: ContextOptions) -> tuple[Residues, dict[Condition, Tensor]]:
    """The proteins that are needed, and each condition's pairs ``(2, N)``, from the first proteins that meet it."""
    parts = {condition: [torch.empty(2, 0, dtype=torch.long)] for condition in CONDITIONS}
    room, start, used = dict.fromkeys(CONDITIONS, options.pairs), 0, []
    for protein in proteins:
        fillable = (condition for condition in CONDITIONS if protein.ca is not None or condition[0] != "idcor_shell")
        if not any(room[condition] for condition in fillable):
            continue
        taken = {c: torch.stack(pairs)[:, : room[c]] for c, pairs in protein_pairs(protein, options.seed)}
        if any(pairs.numel() for pairs in taken.values()):
            for condition, pairs in taken.items():
                parts[condition].append(start + pairs)
                room[condition] -= pairs.shape[1]
            used.append(protein)
            start += len(protein.sequence)
    return Residues(used), {condition: torch.cat(pairs, dim=1) for condition, pairs in parts.items()}


def _units(job: Job, options: ContextOptions) -> Iterator[tuple[Layer, Unit]]:
    residues, plan = plan_of(job.proteins, options)

    def estimate(kept: Embedded, condition: Condition) -> Estimate:
        if condition[0] == "idcor_shell" and all(protein.ca is None for protein in job.proteins):
            return Estimate(
                shuffled="proteins",
                note="distances need structures, and these proteins are sequences only; give PDB or mmCIF files",
            )
        x, y = plan[condition]
        # The ten residues of a protein resemble each other, which a shuffle of single rows would take for context.
        return correlation(kept.at(x), kept.at(y), options, job.device, residues.owners(x))

    for layer, kept in embed(job, residues, (pairs.flatten() for pairs in plan.values()), "lower --pairs"):
        tasks = [({"metric": c[0], "group": c[1]}, partial(estimate, kept, c)) for c in CONDITIONS]
        yield layer, Unit(table_of(tasks, f"layer {layer}"))


def context_table(runner: Runner, proteins: Iterable[Protein], options: ContextOptions) -> pd.DataFrame:
    by_model = runner.each(proteins, lambda job: layer_by_layer(job, "context", options, _units))
    return stacked(done.table for layers in by_model for done in layers)


def context_study(
    proteins: Iterable[Protein],
    model: Models,
    *,
    layers: Layers = None,
    layer: Layers = None,
    pairs: int = 10_000,
    permutations: int = 100,
    seed: int = 0,
    batch_tokens: int = 4096,
    device: torch.device | str | None = None,
    out: Path | str | None = None,
) -> pd.DataFrame:
    """The rows of ``context.csv``: IdCor of residues with their neighbours, by separation and by distance shell.

    The arguments are those of :func:`compare_study`. Each protein gives ten of the ``pairs``.
    """
    options = ContextOptions(pairs=pairs, permutations=permutations, seed=seed)
    runner = Runner(model, either(layers, layer, "last"), device=device, batch_tokens=batch_tokens, out=out)
    return context_table(runner, proteins, options)
