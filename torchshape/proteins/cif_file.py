"""The atoms of an mmCIF or BinaryCIF file's first model."""

import io
import re
from typing import Any

import numpy as np
from biotite import DeserializationError
from biotite.structure import AtomArray
from biotite.structure.io import pdbx

from .._core.errors import warn
from .contents import MAX_LINES
from .residue_names import ATOM_NAMES


def _regular(text: str) -> str:
    """CIF's layout is free, but biotite needs that of the wwPDB: each keyword at the start of a line of its own."""
    text = "\n" + io.StringIO(text, newline=None).read()
    text = re.sub(r"(?s)\n;.*?\n;", "\n? ", text)  # free text, whose lines can look like keywords
    text = re.sub(r"\n(?:\s|#.*)+", "\n", text)
    text = re.sub(r"(?i)\n(?:data_|loop_)", lambda keyword: keyword[0].lower(), text)
    text = re.sub(r"(?i)\n(?:loop_|_atom_site\.).*", lambda tags: _one_on_each_line(tags[0]), text)
    return text if "\ndata_" in text else "data_unnamed" + text


def _one_on_each_line(tags: str) -> str:
    return "".join(f"\n{word.lower() if word[0] == '_' else word}" for word in tags.partition("#")[0].split())


def _atom_site(file: Any, source: str) -> dict[str, Any]:
    """The columns of the first block that has atoms, by their names in lower case."""
    try:
        blocks = [name for name in file if "atom_site" in file[name]]
        if not blocks:
            raise ValueError("it has no coordinates of atoms (no table atom_site)")
        table = file[blocks[0]]["atom_site"]
    except DeserializationError:
        raise ValueError("its table atom_site has an incomplete row, so the file is cut short or damaged") from None
    if table.row_count > MAX_LINES:
        raise ValueError(f"it is over the limit of {MAX_LINES:,} atoms")
    if len(blocks) > 1:
        warn(f"{source} holds {len(blocks):,} structures; only the first, data_{blocks[0]}, was read")
    return {name.lower(): table[name] for name in table}


def cif_atoms(content: str | bytes, source: str) -> Any:
    """The atoms that ``protein_chains`` needs, with its annotations, under the authors' chain ids and numbers.

    Columns are taken one by one, as biotite's ``get_structure`` insists on some that many programs leave out.
    """
    if isinstance(content, str):
        columns = _atom_site(pdbx.CIFFile.read(io.StringIO(_regular(content))), source)
    else:
        columns = _atom_site(pdbx.BinaryCIFFile.read(io.BytesIO(content)), source)

    def check_has(*names: str) -> None:
        if columns.keys().isdisjoint(name.lower() for name in names):
            raise ValueError(f"its table atom_site has no column {' or '.join(names)}")

    for axis in "xyz":
        check_has(f"Cartn_{axis}")
    coordinates = np.stack([columns[f"cartn_{axis}"].as_array(np.float32, np.nan) for axis in "xyz"], axis=1)

    def text(name: str) -> Any:
        return columns[name].as_array(str, "") if name in columns else np.full(len(coordinates), "")

    def authors(name: str) -> Any:
        check_has(f"auth_{name}", f"label_{name}")
        values = text(f"auth_{name}")
        return values if (values != "").all() else np.where(values != "", values, text(f"label_{name}"))

    models, atom_names = text("pdbx_pdb_model_num"), authors("atom_id")
    kept = (models == models[0]) & np.isin(atom_names, list(ATOM_NAMES)) & ~np.isnan(coordinates).all(axis=1)
    atoms, numbers = AtomArray(int(kept.sum())), authors("seq_id")[kept]
    atoms.coord, atoms.atom_name, atoms.res_name = coordinates[kept], atom_names[kept], authors("comp_id")[kept]
    atoms.res_id, atoms.ins_code = np.where(numbers == "", "-1", numbers).astype(int), text("pdbx_pdb_ins_code")[kept]
    atoms.chain_id = text("auth_asym_id" if "auth_asym_id" in columns else "label_asym_id")[kept]
    if "group_pdb" in columns:
        atoms.hetero = text("group_pdb")[kept] == "HETATM"
    elif (in_polymer := text("label_seq_id")[kept] != "").any():
        atoms.hetero = ~in_polymer
    atoms.set_annotation("altloc_id", text("label_alt_id")[kept])
    atoms.set_annotation("molecule", text("label_asym_id")[kept])
    atoms.set_annotation("segment", np.full(len(atoms), ""))
    atoms.set_annotation("ters_before", np.zeros(len(atoms), dtype=int))
    return atoms
