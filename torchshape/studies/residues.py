"""Residues chosen before any model runs, and their rows.

The choice goes by a hash of the seed, the protein's id and the position. So it depends on no order and on no model,
and a residue that two models both keep is known by its key.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import Collect
from ..proteins.models.base import Layer
from ..proteins.protein import Protein
from ..proteins.sampling import residue_keys, seeded_order
from .passes import Gathered, Request, gather
from .resume import Saved, Unit
from .runner import Job

Pairs = tuple[Tensor, Tensor]


class Residues:
    """The residues of ``proteins``, numbered from the first protein's first to the last protein's last."""

    def __init__(self, proteins: Sequence[Protein]) -> None:
        self.proteins, self.ids = proteins, [protein.id for protein in proteins]
        self.lengths = torch.tensor([len(protein.sequence) for protein in proteins], dtype=torch.long)
        self.starts = self.lengths.cumsum(0) - self.lengths

    def owners(self, index: Tensor) -> Tensor:
        return torch.searchsorted(self.starts, index.contiguous(), right=True) - 1

    def positions(self, index: Tensor) -> Tensor:
        return index - self.starts[self.owners(index)]

    def keys(self, index: Tensor, seed: int) -> Tensor:
        return residue_keys(self.ids, self.owners(index), self.positions(index), seed)


class Embedded(NamedTuple):
    """A layer on the CPU. ``rows[places[i]]`` belongs to ``residues[i]``; ``means`` has a row for each protein."""

    residues: Tensor
    rows: Tensor
    places: Tensor
    means: Tensor

    def at(self, index: Tensor) -> Tensor:
        return self.rows[self.places[torch.searchsorted(self.residues, index.contiguous())]]


def collected(gathered: Gathered, proteins: Sequence[Protein]) -> tuple[Tensor, Tensor]:
    """The rows of a ``Collect``, which then forgets them, and the index that puts them in the proteins' order."""
    numbers = {protein.id: number for number, protein in enumerate(proteins)}
    order = torch.tensor([numbers[name] for name in gathered.metric.sequence_ids()]).argsort(stable=True)
    rows = gathered.metric.cpu().compute()
    gathered.metric.reset()  # at once, or the rows would be held twice
    return rows if gathered.is_finite else rows.fill_(torch.nan), order


def embed(job: Job, residues: Residues, wanted: Iterable[Tensor], remedy: str) -> Iterator[tuple[Layer, Embedded]]:
    """Each of the job's layers, with the rows of the ``wanted`` residues and the mean of each protein."""
    index = torch.cat(list(wanted)).unique()
    owners, counts = residues.owners(index).unique_consecutive(return_counts=True)
    positions = residues.positions(index).split(counts.tolist())
    chosen = {residues.ids[owner]: some for owner, some in zip(owners.tolist(), positions, strict=True)}
    requests = {
        "rows": Request(Collect(max_samples=None, state_device="cpu"), job.layers, chosen),
        "means": Request(Collect(level="sequence", max_samples=None, state_device="cpu"), job.layers),
    }
    for layer, found in gather(replace(job, proteins=residues.proteins), requests, remedy, tolerant=True):
        means, order = collected(found["means"], residues.proteins)
        yield layer, Embedded(index, *collected(found["rows"], residues.proteins), means[order])


class Finished(NamedTuple):
    """One layer of one model. ``saved`` keeps what is made from it. Nothing here holds the model in memory."""

    labels: dict[str, str]
    proteins: Sequence[Any]
    device: torch.device
    saved: Saved
    unit: Unit

    @property
    def table(self) -> Any:
        return self.unit.table.assign(**self.labels)[[*self.labels, *self.unit.table]]


def layer_by_layer(
    job: Job, study: str, options: Any, measure: Callable[..., Iterable[tuple[Layer, Unit]]], most: int | None = None
) -> list[Finished]:
    """``measure(job, options)`` gets the unfinished layers, and the ``most`` first proteins in a seeded order."""
    job = replace(job, proteins=seeded_order(job.proteins, options.seed)[:most])
    saved = job.saved(study, **asdict(options))
    units = saved.units(dict.fromkeys(job.layers, ()), lambda layers: measure(replace(job, layers=layers), options))
    return [
        Finished({"model": job.name, "layer": str(layer)}, job.proteins, job.device, saved.of(layer=layer), unit)
        for layer, unit in units.items()
    ]
