"""Seeded choices among proteins and their residues."""

import hashlib
import heapq
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from .._core.sampling import sampling_keys
from .protein import Protein

Item = TypeVar("Item")
P = TypeVar("P", bound=Protein)


def residue_keys(ids: Sequence[str], owners: Tensor, positions: Tensor, seed: int) -> Tensor:
    """The hash by which metrics sample, for these ``positions`` in the proteins ``ids[owners]``."""
    return sampling_keys(ids, owners, positions, seed)


def protein_keys(proteins: Sequence[Protein], seed: int) -> Tensor:
    owners = torch.arange(len(proteins))
    return residue_keys([protein.id for protein in proteins], owners, torch.full_like(owners, -1), seed)


def seeded_order(proteins: Iterable[P], seed: int) -> list[P]:
    """How every study samples proteins: any first few of this order are a uniform sample."""
    proteins = list(proteins)
    return [proteins[i] for i in protein_keys(proteins, seed).argsort(stable=True).tolist()]


def draw(items: Sequence[Item], count: int, seed: int, name: Callable[[Item], str]) -> list[Item]:
    """Which input to read or fetch: the ``count`` items of smallest hash(seed, name), in their order.

    This hash must stay, since a store or a folder that was filled with one seed holds just those proteins.
    """
    hashes = [hashlib.sha256(f"{seed} {name(item)}".encode()).digest() for item in items]
    return [items[row] for row in sorted(heapq.nsmallest(count, range(len(items)), key=hashes.__getitem__))]
