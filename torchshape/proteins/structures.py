"""The protein chains of a structure file's first model."""

import io
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
from biotite.structure import AtomArray, info
from biotite.structure.io import pdbx

from .protein import BONDED, Protein

BACKBONE = ("N", "CA", "C", "O")

# CHARMM and GROMACS have their own names for the last residue's oxygen.
_SLOTS = {name: slot for slot, name in enumerate(BACKBONE)} | dict.fromkeys(("OT1", "OC1", "O1"), 3)
# Protonation states as AMBER, CHARMM and GROMACS name them. The wwPDB uses some of these codes for ligands.
_SIMULATION_NAMES = {
    **dict.fromkeys(("HID", "HIE", "HIP", "HSD", "HSE", "HSP"), "H"),
    **{"CYX": "C", "CYM": "C", "ASH": "D", "GLH": "E", "LYN": "K", "LSN": "K"},
}


def _first_model(text: str) -> Iterator[str]:
    """Its ATOM, HETATM and TER records. VMD parts frames by END alone, but so are joined files of different chains."""
    first, ended = None, False
    for line in text.splitlines():
        if line.startswith("ENDMDL") or (ended and line[:27] == first):
            return
        ended = ended or line.rstrip() == "END"
        if line.startswith(("ATOM", "HETATM", "TER")):
            first = first or line[:27]
            yield line


def _residue_name(field: str) -> str:
    """Simulation tools use a fourth letter: HISE is HIS, and NALA and CALA are ALA at a chain's ends."""
    return field[1:] if field[3] != " " and field[0] in "NC" and field[1:] in _amino_acids() else field[:3].strip()


def _residue_number(field: str) -> int:
    """After 9999, the four columns count on in base 36, from A000 to ZZZZ and then from a000 (hybrid-36)."""
    if not field[0].isalpha():
        return int(field)
    return 10_000 + int(field, 36) - int("A000", 36) + (26 * 36**3 if field[0].islower() else 0)


def _parse(records: list[str]) -> Any:
    """By column. biotite's parser goes by line, and needs fields that many tools leave blank or overflowing."""
    table = np.array(records, dtype="U54").view("U1").reshape(-1, 54)

    def column(start: int, stop: int, convert: Callable[[str], Any] = str.strip) -> Any:
        values, rows = np.unique(table[:, start:stop].copy().view(f"U{stop - start}")[:, 0], return_inverse=True)
        return np.array([convert(value) for value in values.tolist()])[rows]

    atoms = AtomArray(len(records))
    try:
        atoms.res_id = column(22, 26, _residue_number)
        numbers = table[:, 30:].copy().view("U8").ravel().tolist()
        atoms.coord = np.fromiter(map(float, numbers), np.float32).reshape(-1, 3)
    except ValueError as error:
        raise ValueError(f"an ATOM record is not in PDB columns ({error})") from None
    atoms.hetero, atoms.atom_name, atoms.res_name = table[:, 0] == "H", column(12, 16), column(17, 21, _residue_name)
    atoms.chain_id, atoms.ins_code = column(21, 22), column(26, 27)
    atoms.set_annotation("altloc_id", table[:, 16].copy())
    return atoms


def pdb_atoms(text: str) -> Any:
    records = list(_first_model(text))
    if all(line[0] == "T" for line in records):
        raise ValueError("it has no ATOM records")
    if any(len(line) < 54 and line[0] != "T" for line in records):
        raise ValueError(
            "an ATOM record ends before its coordinates do, so the file is cut short or not in PDB columns"
        )
    kept = [row for row, line in enumerate(records) if line[0] != "T" and line[12:16].strip() in _SLOTS]
    if not kept:
        raise ValueError("it has no protein chain")
    atoms = _parse([records[row] for row in kept])
    atoms.set_annotation("molecule", np.cumsum([line[0] == "T" for line in records])[kept])
    return atoms


def cif_atoms(content: str | bytes) -> Any:
    if isinstance(content, str):
        file = pdbx.CIFFile.read(io.StringIO(content, newline=None))
    else:
        file = pdbx.BinaryCIFFile.read(io.BytesIO(content))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # biotite reports each optional column that a writer left out
        atoms = pdbx.get_structure(file, model=1, altloc="all", use_author_fields=True)
    atoms.chain_id[np.isin(atoms.chain_id, (".", "?"))] = ""
    atoms.set_annotation("molecule", np.zeros(len(atoms), dtype=int))
    return atoms[np.isin(atoms.atom_name, list(_SLOTS))]


@cache
def _amino_acids() -> frozenset[str]:
    return frozenset(info.amino_acid_names()) | _SIMULATION_NAMES.keys()


@cache
def _letter(name: str) -> str:
    letter = _SIMULATION_NAMES.get(name) or (name in _amino_acids() and info.one_letter_code(name)) or "X"
    return letter if len(letter) == 1 and letter.isalpha() else "X"


def _residues(atoms: Any) -> Any:
    """A C-alpha for each residue, annotated with the ``backbone`` of its own alternate location.

    Of alternate locations, and of two residue types at one position, the first is taken.
    """
    keys = atoms.chain_id, atoms.molecule, atoms.res_id, atoms.ins_code
    starts = np.insert(np.any([key[1:] != key[:-1] for key in keys], axis=0), 0, True)[: len(atoms)]
    residue, alternate = starts.cumsum() - 1, np.char.isalnum(atoms.altloc_id)

    def firsts(mask: Any) -> Any:
        return np.flatnonzero(mask)[np.unique(residue[mask], return_index=True)[1]]

    ca = firsts((atoms.atom_name == "CA") & ~np.isin(atoms.res_name, ("CA", "CAL")))
    location = np.full(starts.sum(), "", dtype=atoms.altloc_id.dtype)
    for rows in (firsts(alternate), ca[alternate[ca]]):
        location[residue[rows]] = atoms.altloc_id[rows]
    own = ~alternate | (atoms.altloc_id == location[residue])
    backbone = np.full((len(location), 4, 3), np.nan, dtype=np.float32)
    for name, slot in reversed(_SLOTS.items()):
        rows = ca if name == "CA" else firsts(own & (atoms.atom_name == name))
        backbone[residue[rows], slot] = atoms.coord[rows]
    # Some files list a second location of several residues after the first location of them all.
    first: dict[tuple[Any, ...], int] = {}
    positions = zip(*(key[ca].tolist() for key in keys), strict=True)
    repeated = [first.setdefault(position, row) != row for row, position in enumerate(positions)]
    ca = ca[~(np.array(repeated, dtype=bool) & alternate[ca])]
    residues = atoms[ca]
    residues.set_annotation("backbone", backbone[residue[ca]])
    return residues


def _linked(residues: Any) -> Any:
    return np.linalg.norm(np.diff(residues.coord, axis=0), axis=1) < BONDED


def _molecules(residues: Any) -> Iterator[Any]:
    """Chains in the file's order. Without ids, one ends at a break with a TER record or a fall in the numbering."""
    for name in dict.fromkeys(residues.chain_id.tolist()):
        chain = residues[residues.chain_id == name]
        ends = ((np.diff(chain.res_id) < 0) | (np.diff(chain.molecule) > 0)) & ~_linked(chain) & (not name.strip())
        yield from (chain[rows] for rows in np.split(np.arange(len(chain)), np.flatnonzero(ends) + 1))


def _polymer(residues: Any) -> Any:
    """Drop what only shares the chain's id: free amino acids and ligands."""
    linked = _linked(residues)
    bonded = np.append(linked, False) | np.insert(linked, 0, False)
    known = np.array([name in _amino_acids() for name in residues.res_name])
    standard = np.flatnonzero(known & ~residues.hetero)
    place = np.arange(len(residues))
    within = (place >= standard.min(initial=len(residues))) & (place <= standard.max(initial=-1))
    return residues[bonded | (known & within)]


def protein_chains(atoms: Any) -> list[Any]:
    """Each chain's residues. A residue without a C-alpha is left out, so sequence and coordinates always line up."""
    polymers = map(_polymer, _molecules(_residues(atoms)))
    chains = [chain for chain in polymers if len(chain) > 1 and not _amino_acids().isdisjoint(chain.res_name)]
    if not chains:
        raise ValueError("it has no protein chain")
    return chains


def chain_id(chain: Any) -> str:
    return str(chain.chain_id[0]).strip()


def choose_chains(chains: list[Any], wanted: str | None) -> list[Any]:
    """The first chain for None, every chain for ``"all"``, or the one of that id."""
    if wanted is None:
        return chains[:1]
    chosen = [chain for chain in chains if wanted in ("all", chain_id(chain))]
    if not chosen:
        raise ValueError(f"it has no protein chain {wanted!r}, only {', '.join(map(repr, map(chain_id, chains)))}")
    return chosen


def to_protein(chain: Any, identifier: str, label: str | None = None) -> Protein:
    if (chain.coord == chain.coord[0]).all():
        raise ValueError("all its C-alpha atoms are at one point")
    sequence, backbone = "".join(map(_letter, chain.res_name.tolist())), torch.from_numpy(chain.backbone)
    return Protein(identifier, sequence, backbone[:, 1].clone(), label, backbone, chain_id(chain))
