"""The protein chains among a structure's atoms."""

import sys
from typing import Any

import numpy as np
import torch

from .molecules import linked, molecules
from .protein import BONDED, Protein
from .residue_names import BACKBONE, KEPT_ATOMS, LAST_OXYGENS, NO_RESIDUES, SLOTS, amino_acids, letter


def _second_locations(atoms: Any, ca: Any, positions: list[tuple[Any, ...]]) -> Any:
    """Some files list a second location of several residues after the first location of them all."""
    alternate, repeated = np.char.isalnum(atoms.altloc_id), np.zeros(len(ca), dtype=bool)
    first_rows: dict[tuple[Any, ...], int] = {}
    for i, (row, position) in enumerate(zip(ca.tolist(), positions, strict=True)):
        first = first_rows.setdefault(position, row)
        if first != row and alternate[row] and atoms.altloc_id[row] != atoms.altloc_id[first]:
            repeated[i] = alternate[first] or np.linalg.norm(atoms.coord[row] - atoms.coord[first]) < BONDED
    return repeated


def _residues(atoms: Any) -> Any:
    """A C-alpha for each residue, annotated with the ``kept_atoms`` of its own alternate location.

    Of alternate locations, and of two residue types at one position, the first is taken.
    """
    keys = atoms.chain_id, atoms.ters_before, atoms.molecule, atoms.res_id, atoms.ins_code
    starts = np.insert(np.any([key[1:] != key[:-1] for key in keys], axis=0), 0, True)[: len(atoms)]
    residue, alternate = starts.cumsum() - 1, np.char.isalnum(atoms.altloc_id)

    def firsts(mask: Any) -> Any:
        return np.flatnonzero(mask)[np.unique(residue[mask], return_index=True)[1]]

    ca = firsts((atoms.atom_name == "CA") & ~np.isin(atoms.res_name, NO_RESIDUES))
    location = np.full(starts.sum(), "", dtype=atoms.altloc_id.dtype)
    for rows in (firsts(alternate), ca[alternate[ca]]):
        location[residue[rows]] = atoms.altloc_id[rows]
    own = ~alternate | (atoms.altloc_id == location[residue])
    kept_atoms = np.full((len(location), len(KEPT_ATOMS), 3), np.nan, dtype=np.float32)
    for name, slot in reversed(SLOTS.items()):
        rows = ca if name == "CA" else firsts(own & (atoms.atom_name == name))
        kept_atoms[residue[rows], slot] = atoms.coord[rows]
    ca = ca[~_second_locations(atoms, ca, list(zip(*(key[ca].tolist() for key in keys), strict=True)))]
    residues = atoms[ca]
    residues.set_annotation("kept_atoms", kept_atoms[residue[ca]])
    residues.set_annotation("has_last_oxygen", np.isin(residue[ca], residue[np.isin(atoms.atom_name, LAST_OXYGENS)]))
    return residues


def _polymer(residues: Any) -> Any:
    """Drop what only shares the chain's id, or hangs on its ends: free amino acids, ligands and caps."""
    links = linked(residues)
    bonded = np.append(links, False) | np.insert(links, 0, False)
    known = np.array([name in amino_acids() for name in residues.res_name.tolist()])
    place = np.arange(len(residues))

    def within(mask: Any) -> Any:
        return (place >= place[mask].min(initial=len(place))) & (place <= place[mask].max(initial=-1))

    stretch = np.insert(np.cumsum(~links), 0, 0)
    in_peptide = bonded & (np.isin(stretch, stretch[known]) | within(known & bonded))
    has_n_and_c = np.isfinite(residues.kept_atoms[:, [0, 2]]).all(axis=(1, 2))
    is_cap = ~within(known & bonded) & ~has_n_and_c & (has_n_and_c.mean() > 0.5)
    return residues[(in_peptide & ~is_cap) | (known & within(known & ~residues.hetero))]


def protein_chains(atoms: Any) -> list[Any]:
    """Each chain's residues. A residue without a C-alpha is left out, so sequence and coordinates always line up.

    The atoms carry ``altloc_id`` and what can part molecules: ``ters_before``, the number of TER records above;
    ``segment``, a PDB file's segment id; and ``molecule``, mmCIF's own id for each one.
    """
    polymers = map(_polymer, molecules(_residues(atoms)))
    chains = [chain for chain in polymers if len(chain) > 1 and not amino_acids().isdisjoint(chain.res_name)]
    if not chains:
        raise ValueError("it has no protein chain")
    return chains


def chain_id(chain: Any) -> str:
    return str(chain.chain_id[0]).strip()


def to_protein(chain: Any, identifier: str, label: str | None = None) -> Protein:
    if (chain.coord == chain.coord[0]).all():
        raise ValueError("all its C-alpha atoms are at one point")
    sequence = "".join(map(letter, chain.res_name.tolist()))
    backbone = torch.from_numpy(chain.kept_atoms[:, : len(BACKBONE)].copy())
    cb = torch.from_numpy(chain.kept_atoms[:, KEPT_ATOMS.index("CB")].copy())
    positions = zip(chain.res_id.tolist(), chain.ins_code.tolist(), strict=True)
    numbers = tuple(sys.intern(f"{number}{code}") for number, code in positions)
    return Protein(
        identifier, sequence, backbone[:, 1].clone(), label, backbone, chain_id(chain), cb=cb, numbers=numbers
    )
