"""Foldseek's structural alphabet."""

import numpy as np
import torch
from biotite.structure import AtomArray
from biotite.structure.alphabet import to_3di
from torch import Tensor

from .protein import Protein
from .residue_names import KEPT_ATOMS

_CB_BOND, _CB_SLACK = 1.53, 0.2


def _real_cb(ca: Tensor, cb: Tensor | None) -> Tensor:
    """NaN where there is none, and throughout if the C-alphas were moved without them."""
    absent = torch.full_like(ca, torch.nan)
    if cb is None:
        return absent
    cb = cb.to(ca)
    errors = ((cb - ca).norm(dim=1) - _CB_BOND).abs()
    return cb if (errors < _CB_SLACK).sum() >= 0.9 * errors.isfinite().sum() else absent


def three_di(protein: Protein) -> str:
    """A lower-case 3Di letter for each residue, from N, CA, C and CB. A missing CB is placed by ideal geometry.

    The two ends, and residues at or beside a missing N or C, have no state. They get ``d``, as in Foldseek.
    """
    if protein.ca is None:
        raise ValueError(f"protein {protein.id} is a bare sequence, and 3Di needs a structure")
    length = len(protein.sequence)
    if protein.backbone is None or 2 * protein.backbone[:, :3].isfinite().flatten(1).all(1).sum() <= length:
        raise ValueError(
            f"protein {protein.id} has only C-alpha atoms for half or more of its residues; 3Di needs N and C too"
        )
    backbone = protein.backbone.detach().float().cpu()
    coordinates = torch.cat([backbone, _real_cb(backbone[:, 1], protein.cb).detach()[:, None]], dim=1)
    atoms = AtomArray(len(KEPT_ATOMS) * length)
    atoms.coord = coordinates.flatten(0, 1).numpy()
    atoms.atom_name, atoms.res_id = np.tile(KEPT_ATOMS, length), np.arange(length).repeat(len(KEPT_ATOMS))
    (letters,), _ = to_3di(atoms)
    return str(letters).lower()
