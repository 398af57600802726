"""The atoms of a PDB file's first model."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from biotite.structure import AtomArray

from .residue_names import ATOM_NAMES, amino_acids

# These have one protonation state, so no force field gives them a fourth letter.
_NEVER_EXTENDED = ("ALA", "GLN", "GLY", "ILE", "LEU", "MET", "PHE", "PRO", "TRP", "VAL")


def _first_model(text: str) -> Iterator[str]:
    """Its ATOM, HETATM and TER records. VMD parts frames by END alone, but so are joined files of different chains."""
    first, ended = None, False
    for line in map(str.lstrip, text.splitlines()):
        if line.startswith(("ATOM", "HETATM")):
            if ended and line[:27] == first:
                return
            first = first or line[:27]
            yield line
        elif first and line.startswith(("ENDMDL", "MODEL")):
            return
        elif line.startswith(("TER", "END")):
            ended = ended or line.startswith("END")
            yield "TER"


def _residue_name(field: str) -> str:
    """Simulation tools use a fourth letter: HISE is HIS, and NALA and CALA are ALA at a chain's ends."""
    field = field.upper()
    return field[1:] if field[3] != " " and field[0] in "NC" and field[1:] in amino_acids() else field[:3].strip()


def _residue_number(field: str) -> int:
    """After 9999, the four columns count on in base 36, from A000 to ZZZZ and then from a000 (hybrid-36)."""
    if not field[0].isalpha():
        return int(field)
    return 10_000 + int(field, 36) - int("A000", 36) + (26 * 36**3 if field[0].islower() else 0)


def _parse(records: list[str]) -> Any:
    """By column. biotite's parser goes by line, and needs fields that many tools leave blank or overflowing."""
    table = np.array(records, dtype="U76").view("U1").reshape(-1, 76)

    def column(start: int, stop: int, convert: Callable[[str], Any] = str.strip) -> Any:
        values, rows = np.unique(table[:, start:stop].copy().view(f"U{stop - start}")[:, 0], return_inverse=True)
        return np.array([convert(value) for value in values.tolist()])[rows]

    atoms = AtomArray(len(records))
    try:
        atoms.res_id = column(22, 26, _residue_number)
        numbers = table[:, 30:54].copy().view("U8").ravel().tolist()
        atoms.coord = np.fromiter(map(float, numbers), np.float32).reshape(-1, 3)
    except ValueError as error:
        raise ValueError(f"an ATOM record is not in PDB columns ({error})") from None
    # Column 21 is spare: it holds a residue name's fourth letter, or the first of a chain id of two.
    wide_ids, short_names = column(20, 22), column(17, 20, lambda field: field.strip().upper())
    has_wide_id = np.isin(wide_ids, np.unique(wide_ids[np.isin(short_names, _NEVER_EXTENDED)]))
    atoms.chain_id = np.where(has_wide_id, wide_ids, column(21, 22))
    atoms.res_name = np.where(has_wide_id & (table[:, 20] != " "), short_names, column(17, 21, _residue_name))
    atoms.hetero, atoms.atom_name, atoms.ins_code = table[:, 0] == "H", column(12, 16), column(26, 27)
    atoms.set_annotation("altloc_id", table[:, 16].copy())
    atoms.set_annotation("segment", column(72, 76))
    return atoms


def pdb_atoms(text: str) -> Any:
    """The atoms that ``protein_chains`` needs, with its annotations."""
    records = list(_first_model(text))
    if all(line == "TER" for line in records):
        raise ValueError("it has no ATOM records")
    if any(len(line) < 54 and line != "TER" for line in records):
        raise ValueError(
            "an ATOM record ends before its coordinates do, so the file is cut short or not in PDB columns"
        )
    kept = [row for row, line in enumerate(records) if line[12:16].strip() in ATOM_NAMES]
    if not kept:
        raise ValueError("it has no protein chain")
    atoms = _parse([records[row] for row in kept])
    atoms.set_annotation("ters_before", np.cumsum([line == "TER" for line in records])[kept])
    atoms.set_annotation("molecule", np.full(len(atoms), ""))
    return atoms
