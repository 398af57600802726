"""A protein as an mmCIF file whose B-factors hold a value for each residue, for a viewer to colour by."""

import io
import re
from collections.abc import Sequence

import numpy as np
import torch
from biotite.sequence import ProteinSequence
from biotite.structure import AtomArray
from biotite.structure.io import pdbx

from .protein import Protein
from .residue_names import KEPT_ATOMS

_RARE = {"U": "SEC", "O": "PYL", "J": "UNK"}


def _coordinates(protein: Protein) -> np.ndarray:
    """``(L, 5, 3)``, with NaN for an atom that is not known."""
    assert protein.ca is not None
    atoms = torch.full((len(protein.sequence), len(KEPT_ATOMS), 3), torch.nan)
    atoms[:, KEPT_ATOMS.index("CA")] = protein.ca
    if protein.backbone is not None:
        atoms[:, :4] = protein.backbone
    if protein.cb is not None:
        atoms[:, KEPT_ATOMS.index("CB")] = protein.cb
    return atoms.numpy()


def with_b_factors(protein: Protein, values: Sequence[float]) -> bytes:
    """The backbone and the C-betas, numbered as in the protein's own file. A residue without a value is left out."""
    coordinates, b_factors = _coordinates(protein), np.asarray(values, dtype=float)
    residue, atom = (np.isfinite(coordinates).all(2) & np.isfinite(b_factors)[:, None]).nonzero()
    numbers = protein.numbers or map(str, range(1, len(protein.sequence) + 1))
    digits, codes = zip(*(re.split(r"(?<=\d)(?!\d)", number, maxsplit=1) for number in numbers), strict=True)
    names = [_RARE.get(letter) or ProteinSequence.convert_letter_1to3(letter) for letter in protein.sequence]
    atoms = AtomArray(len(residue))
    atoms.coord = coordinates[residue, atom]
    annotations = {
        "chain_id": np.full(len(residue), protein.chain or "A"),
        "res_id": np.array(digits, dtype=int)[residue],
        "ins_code": np.array(codes)[residue],
        "res_name": np.array(names)[residue],
        "atom_name": np.array(KEPT_ATOMS)[atom],
        "element": np.array([name[0] for name in KEPT_ATOMS])[atom],
        "occupancy": np.ones(len(residue)),
        "b_factor": b_factors.round(3)[residue],
    }
    for name, column in annotations.items():
        atoms.set_annotation(name, column)
    file, text = pdbx.CIFFile(), io.StringIO()
    pdbx.set_structure(file, atoms)
    # Viewers link residues by this column, which must count along the chain whatever the authors' numbers are.
    file.block["atom_site"]["label_seq_id"] = residue + 1
    file.write(text)
    return text.getvalue().encode()
