"""Finding protein files, and telling their formats apart."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from .._core.errors import warn
from .cif_file import cif_atoms
from .contents import MAX_LINES, check_lines, read_bytes
from .fasta import Record, check_protein, fasta_records, uniprot_names
from .labels import Labelling, check_table_size, with_labels
from .pdb_file import pdb_atoms
from .protein import Protein, unique_ids
from .scope import as_sccs, astral_sccs, scop_class
from .structures import ChainChoice, chain_id, choose, protein_chains, to_protein, wanted_ids

SAMPLE = Path(__file__).parent / "sample" / "chains"
MAX_FILE_BYTES = 512 * 2**20

_FORMATS = {
    **dict.fromkeys((".pdb", ".pdb1", ".ent"), "PDB"),
    **dict.fromkeys((".cif", ".mmcif", ".pdbx"), "mmCIF"),
    **dict.fromkeys((".fasta", ".fa", ".faa", ".fas", ".a2m", ".a3m"), "FASTA"),
    ".bcif": "BinaryCIF",
}
_OPENINGS = {"FASTA": r"\A\s*>", "mmCIF": r"(?mi)^[ \t]*(data_|_atom_site\.)", "PDB": r"(?m)^(ATOM  |HETATM)"}


class Skipped(NamedTuple):
    source: str
    reason: str


class _Found(NamedTuple):
    """A protein, and the names that a table may give it, the most exact first."""

    protein: Protein
    aliases: tuple[str, ...]


_Wanted = tuple[str, ...] | None
_Entries = Iterator[_Found | Skipped]


def _printable(text: str) -> str:
    """File names need not be valid Unicode."""
    return text.encode(errors="replace").decode()


def _skipped(source: str, error: Exception) -> Skipped:
    reason = str(error) if type(error) is ValueError else f"it cannot be read ({type(error).__name__}: {error})"
    return Skipped(_printable(source), _printable(reason))


def _chain_name(name: str, chain: str | None) -> str:
    return f"{name.removesuffix(f'_{chain}')}_{chain}" if chain else name


def _record(source: str, record: Record, label: str | None, wanted: _Wanted) -> _Entries:
    """A record of one chain is read whichever chains are wanted."""
    name, chains = record.identifier, list(record.chains)
    places: Sequence[int] = range(len(chains))
    if wanted is not None and chains != [None]:
        places, absent = choose([str(chain) for chain in chains], wanted)
        if absent:
            yield Skipped(_printable(source), absent)
    for chain in (chains[place] for place in places):
        full = _chain_name(name, chain)
        try:
            check_protein(name, record.chains[chain])
            protein = Protein(name if wanted is None else full, record.chains[chain], label=label, chain=chain)
        except ValueError as error:
            yield _skipped(f"{source}, chain {chain}" if chain else source, error)
            continue
        yield _Found(protein, (full, name, *uniprot_names(name)))
        if wanted is None:
            return


def _with_header(folder: str | None, sccs: str | None) -> str | None:
    """The label of a file in this ``folder`` whose header has this ``sccs``, which may say the same and more."""
    return sccs if sccs and folder in (None, scop_class(sccs)) else folder


def _records(path: Path, text: str, label: str | None, wanted: _Wanted) -> _Entries:
    for record in fasta_records(text):
        source = f"{path}, record {record.identifier}"
        try:
            yield from _record(source, record, _with_header(label, as_sccs(record.word)), wanted)
        except ValueError as error:
            yield _skipped(source, error)


def _warn_of_doubts(path: Path, chain: Any, unread: Any | None) -> None:
    """``unread`` is the next molecule, if only the first one is read."""
    where = f"{_printable(str(path))}: chain {chain_id(chain)}"
    if joined := chain.res_id[1:][chain.doubtful[1:]].tolist():
        warn(
            f"{where} has a TER record or a new segment before residue {joined[0]}, and was read as one molecule with "
            "a gap; if it is two, give each a chain id of its own"
        )
    if unread is not None and unread.doubtful[0]:
        warn(
            f"{where} was read up to residue {chain.res_id[-1]}, where a TER record or a new segment ends it; if the "
            "rest is the same molecule, remove that mark, and to read each molecule, name the chain"
        )


def _chains(path: Path, atoms: Any, stem: str, label: str | None, wanted: _Wanted) -> _Entries:
    chains = protein_chains(atoms)
    places, absent = choose([chain_id(chain) for chain in chains], wanted)
    if absent:
        yield Skipped(_printable(str(path)), absent)
    for chain in (chains[place] for place in places):
        name = chain_id(chain)
        full = _chain_name(stem, name)
        _warn_of_doubts(path, chain, chains[1] if wanted is None and len(chains) > 1 else None)
        try:
            yield _Found(to_protein(chain, stem if wanted is None else full, label), (full, stem))
        except ValueError as error:
            yield _skipped(f"{path}, chain {name}" if wanted and name else str(path), error)


def _read_file(path: Path, label: str | None, chain: _Wanted) -> _Entries:
    content = read_bytes(path, MAX_FILE_BYTES)
    name = Path(_printable(path.stem if path.suffix.lower() == ".gz" else path.name))
    kind = _FORMATS.get(name.suffix.lower())
    stem = name.stem if kind else name.name
    if kind == "BinaryCIF":
        return _chains(path, cif_atoms(content, name.name), stem, label, chain)
    text = content.decode("utf-8-sig", errors="replace")
    if kind and text[:1024].count("\0") > 2:
        raise ValueError("it is not plain text: a compressed file must end in .gz, and UTF-16 must be saved as UTF-8")
    text = text.replace("\0", "")  # MMseqs2 ends each alignment with one
    check_lines(text, MAX_LINES)
    kind = kind or next((found for found, opening in _OPENINGS.items() if re.search(opening, text)), None)
    if kind is None:
        raise ValueError("it is not a PDB, mmCIF, BinaryCIF or FASTA file")
    if kind == "FASTA":
        return _records(path, text, label, chain)
    sccs = astral_sccs(text)
    is_astral_folder = sccs and path.parent.name == stem[2:4]  # ASTRAL files d1dlwa_ under dl/, which is no label
    label = _with_header(None if is_astral_folder else label, sccs)
    atoms = pdb_atoms(text) if kind == "PDB" else cif_atoms(text, name.name)
    return _chains(path, atoms, stem, label, chain)


def _labelled_files(path: Path, own_label: str | None) -> Iterator[tuple[Path, str | None]]:
    if not path.is_dir():
        yield path, None
        return
    visited = set()
    unreadable: list[OSError] = []
    for folder, folders, names in os.walk(path, onerror=unreadable.append, followlinks=True):
        visited.add(Path(folder).resolve())
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith((".", "__MACOSX")) and Path(folder, name).resolve() not in visited
        )
        label = next(iter(Path(folder).relative_to(path).parts), own_label)
        yield from ((Path(folder, name), label) for name in sorted(names) if not name.startswith("."))
    yield from ((Path(error.filename), None) for error in unreadable)  # to be named among the skipped


def _named(found: list[_Found], labelling: Labelling) -> list[Protein]:
    ids = unique_ids(protein for protein, _ in found)
    names = [(*[new] * (new != p.id), *aliases, new) for new, (p, aliases) in zip(ids, found, strict=True)]
    proteins = [
        p if new == p.id and not as_sccs(p.label) else replace(p, id=new, sccs=as_sccs(p.label))
        for new, (p, _) in zip(ids, found, strict=True)
    ]
    return with_labels(proteins, names, labelling)


def scan(
    paths: Sequence[Path],
    progress: Callable[[list[Any]], Iterable[Any]] = iter,
    *,
    chain: ChainChoice = None,
    labelling: Labelling = Labelling(),  # noqa: B008
    ignore: Callable[[Path], bool] = lambda file: False,
) -> tuple[list[Protein], list[Skipped]]:
    """Read files and folders. Where several folders are given, each one's name labels the files directly in it."""
    labels = labelling.table
    wanted, tables = wanted_ids(chain), [] if labels is None else [labels]
    for path in (*paths, *tables):
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist")
    if labels is not None:
        check_table_size(labels)
    several = sum(path.is_dir() for path in paths) > 1
    files: dict[str, tuple[Path, str | None]] = {}
    for path in paths:
        for file, label in _labelled_files(path, path.resolve().name if several else None):
            if not (file.exists() and any(map(file.samefile, tables))) and (file == path or not ignore(file)):
                files.setdefault(os.path.abspath(file), (file, label and _printable(label)))
    entries: list[_Found | Skipped] = []
    for file, label in progress(list(files.values())):
        try:
            entries += list(_read_file(file, label, wanted))
        except Exception as error:  # parsers raise all kinds on a damaged file, and it must cost that file only
            entries.append(_skipped(str(file), error))
    return _named([e for e in entries if isinstance(e, _Found)], labelling), [
        e for e in entries if isinstance(e, Skipped)
    ]


def read_proteins(
    path: str | os.PathLike[str] | None = None,
    *,
    chain: ChainChoice = None,
    labels: str | os.PathLike[str] | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    scop_level: str = "class",
) -> list[Protein]:
    """Read a PDB, mmCIF, BinaryCIF or FASTA file, gzipped or not, or all that are below a folder.

    A structure gives the first protein chain of its first model, unless ``chain`` is a chain's id, several
    (``"A,B"`` or ``["A", "B"]``) or ``"all"``. So does a FASTA record whose chains are parted by ``/`` or ``:``.
    Labels come from the table ``labels``, or else from sub-folders or ASTRAL's headers. A SCOP
    classification gives the label at ``scop_level``, and the level below as the group. Ids are unique. What cannot be
    used is skipped with a warning; if nothing can, that is an error. Without a path it reads the built-in sample.

    >>> ubiquitin = next(protein for protein in read_proteins() if protein.id == "1UBI_A")
    >>> ubiquitin.sequence[:10], ubiquitin.ca.shape, ubiquitin.label
    ('MQIFVKTLTG', torch.Size([76, 3]), 'alpha-beta')
    """
    table = None if labels is None else Path(labels).expanduser()
    labelling = Labelling(table, label_column, group_column, scop_level)
    proteins, skipped = scan([SAMPLE if path is None else Path(path).expanduser()], chain=chain, labelling=labelling)
    if not proteins:
        raise ValueError(f"no protein in {path}" + "".join(f"\n{source}: {reason}" for source, reason in skipped[:10]))
    for source, reason in skipped:
        warn(f"skipped {source}: {reason}")
    if table is not None and (unlabelled := [p.id for p in proteins if p.label is None and not p.residue_labels]):
        warn(f"{table} has no label for {len(unlabelled):,} of {len(proteins):,} proteins, such as {unlabelled[0]}")
    return proteins
