"""Filling a folder with wwPDB entries or SCOPe domains. A file is there whole or not at all, so a run resumes."""

import gzip
import io
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from biotite.structure.io import pdbx

from .cif_file import cif_atoms
from .contents import write_whole
from .download import DIR_CLA, MissingError, Server, TransferError
from .labels import MAX_TABLE_BYTES
from .progress import progress
from .residue_names import KEPT_ATOMS
from .sampling import draw
from .scope import Domain, cut, domains
from .spreadsheet import MOST_TITLE_ROWS, plain_heading, read_sheet
from .structures import protein_chains, to_protein

MAX_FAILURES_IN_A_ROW = 5
MAX_LIST_BYTES = 16 * 2**20

_PDB_ID = re.compile(r"(pdb_[0-9a-z]{4})?[0-9][0-9a-z]{3}")


class Wanted(NamedTuple):
    """A whole entry, or a ``region`` of one."""

    name: str
    entry: str
    path: Path
    region: str | None = None


class Outcome(NamedTuple):
    name: str
    status: Literal["downloaded", "already there", "missing", "unusable", "failed"]
    reason: str = ""


def listed_ids(argument: str) -> list[str]:
    """The ids in a command's argument, or in the file that it names: a list, or a table with a column of them."""
    path, text = Path(argument), argument
    if os.path.isfile(argument):
        sheet = read_sheet(path, MAX_LIST_BYTES)
        for row, (_, cells) in enumerate(sheet.rows[:MOST_TITLE_ROWS]):
            if any(_PDB_ID.fullmatch(cell.lower()) and not cell.isdigit() for cell in cells):
                break
            if any(map(_heads_ids, cells)):
                (_, header), *rows = sheet.table(row, _heads_ids)
                column = next(column for column, cell in enumerate(header) if _heads_ids(cell))
                return [cells[column] for _, cells in rows if cells[column] not in ("", header[column])]
        text = sheet.text
    return re.findall(r"""[^\s,;"'\[\]]+""", re.sub(r"#[^\r\n]*", "", text))


def _heads_ids(cell: str) -> bool:
    return plain_heading(cell) in ("id", "ids", "pdb", "pdbid", "pdbids", "pdbcode", "entry", "entryid")


def whole_entries(ids: Iterable[str], out: Path) -> list[Wanted]:
    names = list(dict.fromkeys(map(str.lower, ids)))
    for name in names:
        if not _PDB_ID.fullmatch(name):
            raise ValueError(f"{name[:40]!r} is not a PDB id; one looks like 1tim or pdb_00001tim")
    return [Wanted(name, name, out / f"{name}.cif.gz") for name in names]


def classification(path: Path | None, out: Path, server: Server) -> list[Domain]:
    """The domains of a ``dir.cla`` file. Without one, SCOPe's is downloaded, once for each folder."""
    kept = out / f".{DIR_CLA.rpartition('/')[2]}"
    advice = f"open {server.address(DIR_CLA)} in a browser and save it as plain text; then name a copy with --scope"
    if path is None and not kept.exists():
        try:
            write_whole(kept, server.classification())
        except (MissingError, TransferError) as error:
            raise ValueError(f"cannot download SCOPe's classification ({error}); {advice}") from None
    if not (found := domains(read_sheet(path or kept, MAX_TABLE_BYTES).rows)):
        raise ValueError(
            f"{path or kept} is not a dir.cla file, whose lines begin like 'd1dlwa_ 1dlw A: a.1.1.1', with tabs "
            f"between; {advice}"
        )
    return found


def sampled_domains(found: Sequence[Domain], classes: str, per_class: int, seed: int, out: Path) -> list[Wanted]:
    distinct = {domain.sid: domain for domain in found}.values()
    return [
        Wanted(domain.sid, domain.entry.lower(), out / label / f"{domain.sid}.cif.gz", domain.region)
        for label in dict.fromkeys(classes)
        for domain in draw([d for d in distinct if d.label == label], per_class, seed, lambda d: d.sid)
    ]


def _domain_file(residues: Any, name: str) -> bytes:
    to_protein(residues, name)  # refuse now what could not be read later
    coordinates = residues.kept_atoms.reshape(-1, 3)
    residues.del_annotation("kept_atoms")
    atoms = residues[np.arange(len(residues)).repeat(len(KEPT_ATOMS))]
    atoms.coord, atoms.atom_name, atoms.box = coordinates, np.tile(KEPT_ATOMS, len(residues)), None
    atoms.element, atoms.hetero[:] = atoms.atom_name.astype("U1"), False
    file, text = pdbx.CIFFile(), io.StringIO()
    pdbx.set_structure(file, atoms[np.isfinite(coordinates).all(axis=1)], data_block=name)
    file.write(text)
    return gzip.compress(text.getvalue().encode(), mtime=0)


def _fetch_entry(entry: str, wanted: list[Wanted], server: Server) -> Iterator[Outcome]:
    try:
        zipped, content = server.entry(entry)
        chains = protein_chains(cif_atoms(content.decode(errors="replace"), f"entry {entry}"))
    except Exception as error:  # parsers raise all kinds on a damaged file, and it must cost that entry only
        known: dict[type, Any] = {MissingError: "missing", TransferError: "failed"}
        status = known.get(type(error), "unusable")
        yield from (Outcome(item.name, status, f"entry {entry}: {error}") for item in wanted)
        return
    for name, _, path, region in wanted:
        try:
            file = zipped if region is None else _domain_file(cut(chains, region), name)
        except ValueError as error:
            yield Outcome(name, "unusable", f"entry {entry}: {error}")
        else:
            write_whole(path, file)
            yield Outcome(name, "downloaded")


def fetch(wanted: Sequence[Wanted], server: Server) -> Iterator[Outcome]:
    """Download what is not there yet, each entry once."""
    by_entry, failures = defaultdict(list), 0
    for item in wanted:
        if item.path.exists():
            yield Outcome(item.name, "already there")
        else:
            by_entry[item.entry].append(item)
    for entry, items in progress(by_entry.items(), desc="fetching", unit=" files"):
        outcomes = list(_fetch_entry(entry, items, server))
        yield from outcomes
        failures = failures + 1 if outcomes[0].status == "failed" else 0
        if failures == MAX_FAILURES_IN_A_ROW:
            raise TransferError(f"{failures} entries in a row failed; check the connection, and run again to resume")
