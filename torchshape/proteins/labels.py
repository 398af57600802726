"""Proteins' labels, from a table."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from .._core.errors import check_choice
from .protein import Protein
from .scope import SCOP_LEVELS, as_sccs, classes_by_name, common_label, domains, scop_class, scop_label_and_group
from .spreadsheet import MOST_TITLE_ROWS, Row, Sheet, are_row_numbers, plain_heading, read_sheet

MAX_TABLE_BYTES = 64 * 2**20

_ID_HEADINGS = ("id", "sid", "name", "protein", "file")
_LABEL_HEADINGS = ("label", "labels", "class", "sccs", "group", "score")
_GROUP_HEADINGS = ("group", "cluster", "family")
_POSITION_HEADINGS = ("position", "pos", "resnum", "site")
_CHAIN_HEADINGS = ("chain", "chainid")
_DECORATION = re.compile(
    r"(?i)^>|^pdb(?=\d\w{3}(?:[._]|$))|\.(?:pdb1?|ent|(?:mm|b)?cif|pdbx|fa(?:sta|[as])?)(?:\.gz)?$"
)


@dataclass(frozen=True)
class Labelling:
    """Where labels come from: a ``table``, with the headings of its two columns if they are not the usual ones."""

    table: Path | None = None
    label_column: str | None = None
    group_column: str | None = None
    scop_level: str = "class"

    def __post_init__(self) -> None:
        check_choice("the SCOP level", self.scop_level, SCOP_LEVELS)
        if self.table is None and (self.label_column or self.group_column):
            raise ValueError("a column of labels or of groups needs a table of labels (--labels)")


class _Entry(NamedTuple):
    """One row of the table."""

    line: int
    name: str
    label: str
    group: str = ""
    position: str = ""


def _plain(name: str) -> str:
    """Tables name ``pdb1tim.ent`` as ``1TIM``, and ``1tim`` as ``1tim.pdb``."""
    return _DECORATION.sub("", name.casefold())


def _label(cell: str) -> str:
    """Labels that look the same are the same, whichever way their spaces and accents are stored."""
    return unicodedata.normalize("NFC", " ".join(cell.split()))


def _headed(header: list[str], headings: Sequence[str], columns: Iterable[int]) -> int | None:
    plain = {column: plain_heading(header[column]) for column in columns}
    return next((column for heading in headings for column in plain if plain[column] == heading), None)


def _heads_ids(cell: str) -> bool:
    return plain_heading(cell).endswith(
        (*_ID_HEADINGS, "ids", "accession", "entry", "pdb", "domain", "gene", "uniprot")
    )


def _top_row(sheet: Sheet, names: set[str]) -> int:
    """The header. Without a heading that we know, it is the top of the rows that are as wide as a protein's."""
    rows, first = [cells for _, cells in sheet.rows], sheet.first_row(lambda cell: _plain(cell) in names)
    naming = (row for row in range(first, len(rows)) if not names.isdisjoint(map(_plain, rows[row])))
    first_protein = next(naming, first)
    for row in range(first, min(first_protein + 1, first + MOST_TITLE_ROWS)):
        if _headed(rows[row], _LABEL_HEADINGS, range(len(rows[row]))) is not None:
            return row
    for row in range(first, min(first_protein, first + MOST_TITLE_ROWS)):
        if len(rows[row]) == len(rows[first_protein]) and any(map(_heads_ids, rows[row])):
            return row
    width = len(rows[first_protein])
    regular = len(rows[first]) in (width - 1, width) and all(
        len(row) == width for row in rows[first + 1 : first_protein]
    )
    return first if regular else max(first, first_protein - 1)


def _numbers_the_rows(rows: list[Row]) -> bool:
    """Whether the first column is one that R or pandas added."""
    heading, *cells = (cells[0] for _, cells in rows)
    unheaded = plain_heading(heading) in ("", "x", "unnamed0", "index") and all(map(str.isdigit, cells))
    return (unheaded and len(set(cells)) == len(cells)) or are_row_numbers([heading, *cells])


def _named_column(header: list[str], heading: str, path: Path) -> int:
    column = _headed(header, [plain_heading(heading)], range(len(header)))
    if column is None:
        raise ValueError(f"{path} has no column headed {heading!r}; it has {', '.join(map(repr, header[:20]))}")
    return column


def _columns(rows: list[Row], names: set[str], path: Path, labelling: Labelling) -> tuple[int, int | None, int]:
    """Those of the ids, of the chains and of the labels."""
    header = rows[0][1]
    columns = list(range(len(header)))
    if len(columns) < 2:
        raise ValueError(f"{path} has one column; it needs ids and labels, separated by commas, semicolons or tabs")
    matches = [len(names.intersection(_plain(cells[column]) for _, cells in rows)) for column in columns]
    if len(columns) > 2 and _numbers_the_rows(rows) and max(matches[1:]) >= matches[0]:
        columns.remove(0)
    best = [column for column in columns if matches[column] == max(matches)]
    ids = _headed(header, _ID_HEADINGS, best) or best[0]
    columns.remove(ids)
    chains = _headed(header, _CHAIN_HEADINGS, columns) if len(columns) > 1 else None
    if labelling.label_column:
        return ids, chains, _named_column(header, labelling.label_column, path)
    others = [_headed(header, _POSITION_HEADINGS, columns)]
    others += [_named_column(header, labelling.group_column, path)] if labelling.group_column else []
    columns = [column for column in columns if column not in others] or columns
    label = _headed(header, _LABEL_HEADINGS, columns)
    if label is not None:
        if sum(plain_heading(header[column]) == plain_heading(header[label]) for column in columns) > 1:
            raise ValueError(f"{path} has two columns headed {header[label]!r}; rename one")
        return ids, chains, label
    columns = [column for column in columns if any(cells[column] != cells[ids] for _, cells in rows[1:])] or columns
    likely = [column for column in columns if any(scop_class(cells[column]) for _, cells in rows[:20])] or columns
    if len(likely) > 1 and max(matches):
        found = ", ".join(repr(header[column]) for column in likely[:10])
        raise ValueError(
            f"{path} has several columns that could be the labels ({found}); head one of them 'label', "
            "or name it with --label-column (label_column= in Python)"
        )
    return ids, chains, likely[0]


def check_table_size(path: Path) -> None:
    """To refuse a table before the proteins are read."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise ValueError(
            f"the table {path} is over the limit of {MAX_TABLE_BYTES >> 20} MiB; keep only the rows you need"
        )


def _table(path: Path, names: set[str], labelling: Labelling) -> list[_Entry]:
    sheet = read_sheet(path, MAX_TABLE_BYTES)
    if 2 * len(found := domains(sheet.rows)) > len(sheet.rows) - sheet.first_row():
        return [_Entry(0, name, label) for name, label in classes_by_name(found).items()]
    rows = sheet.table(_top_row(sheet, names), _heads_ids, lambda cell: _plain(cell) in names)
    ids, chains, labels = _columns(rows, names, path, labelling)
    header = rows[0][1]
    others = [column for column in range(len(header)) if column not in (ids, labels)]
    groups, positions = (_headed(header, headings, others) for headings in (_GROUP_HEADINGS, _POSITION_HEADINGS))
    groups = _named_column(header, labelling.group_column, path) if labelling.group_column else groups
    entries = {name.rpartition("_")[0] for name in names}

    def named(cells: list[str]) -> str:
        chain = "" if chains is None else cells[chains]
        return f"{_DECORATION.sub('', cells[ids])}_{chain}" if chain and _plain(cells[ids]) in entries else cells[ids]

    def entry(line: int, cells: list[str]) -> _Entry:
        group, position = ("" if column is None else _label(cells[column]) for column in (groups, positions))
        position = re.sub(r"\.0+$", "", position)  # pandas writes 12.0 in a column with a gap
        return _Entry(line, named(cells), _label(cells[labels]), group, position)

    return [entry(line, cells) for line, cells in rows if cells[labels]]


def _rows_of_each(table: list[_Entry], names: Sequence[Sequence[str]]) -> list[list[_Entry]]:
    exact: dict[str, list[_Entry]] = defaultdict(list)
    loose: dict[str, list[_Entry]] = defaultdict(list)
    for entry in table:
        exact[entry.name].append(entry)
        loose[_plain(entry.name)].append(entry)
    # A chain's row in another case beats its entry's, unless it is another chain's: x_A and x_a can both exist.
    taken = {_plain(name) for aliases in names for name in aliases if name in exact}

    def own(name: str) -> list[_Entry] | None:
        return exact.get(name) if _plain(name) in taken else loose.get(_plain(name))

    return [
        next(filter(None, [*map(own, aliases), *(loose.get(_plain(name)) for name in aliases)]), [])
        for aliases in names
    ]


def _the_label(rows: list[_Entry], what: str, path: Path) -> str:
    lines = {row.label: row.line for row in rows}
    if (label := common_label(lines)) is None:
        both = " and ".join(repr(label) + f" (line {line})" * (line > 0) for label, line in list(lines.items())[:2])
        raise ValueError(f"{path} labels {what} both {both}; keep one")
    return label


def _by_position(protein: Protein, rows: list[_Entry], path: Path) -> tuple[str | None, ...]:
    """Positions are a structure file's own residue numbers, or else count from 1 along the sequence."""
    numbers = protein.numbers or [str(number) for number in range(1, len(protein.sequence) + 1)]
    found: dict[str, list[_Entry]] = {number: [] for number in numbers}
    for row in rows:
        if row.position.upper() not in found:
            raise ValueError(
                f"{path}, line {row.line}: {protein.id} has no residue {row.position!r}; its residues are numbered "
                f"{numbers[0]} to {numbers[-1]}"
            )
        found[row.position.upper()].append(row)
    return tuple(_the_label(found[n], f"residue {n} of {protein.id}", path) if found[n] else None for n in numbers)


def _from_table(proteins: Sequence[Protein], names: Sequence[Sequence[str]], labelling: Labelling) -> list[Protein]:
    path = labelling.table
    assert path is not None
    table = _table(path, {_plain(name) for aliases in names for name in aliases}, labelling)
    found = _rows_of_each(table, names)
    if not any(found):
        theirs = f"; its last row with a label is that of {table[-1].name!r}" if table else ""
        raise ValueError(f"{path} labels none of the proteins, whose ids are like {names[0][-1]!r}{theirs}")
    by_position = any(len({row.position for row in rows}) > 1 for rows in found)
    # As secondary structure is written. Most must fit, so that one of the wrong length is an error and not a class.
    fits = [len(rows[0].label) == len(p.sequence) >= 10 for p, rows in zip(proteins, found, strict=True) if rows]
    by_letter = not by_position and 2 * sum(fits) > len(fits)

    def labelled(protein: Protein, rows: list[_Entry]) -> Protein:
        protein = replace(protein, label=None, sccs=None, group=rows[0].group or None if rows else None)
        if not rows:
            return protein
        if by_position:
            return replace(protein, residue_labels=_by_position(protein, rows, path))
        label = _the_label(rows, protein.id, path)
        if not by_letter:
            return replace(protein, label=label, sccs=as_sccs(label))
        if len(label) != len(protein.sequence):
            raise ValueError(f"{path} gives {protein.id} {len(label)} labels, for {len(protein.sequence)} residues")
        return replace(protein, residue_labels=tuple(label))

    return [labelled(protein, rows) for protein, rows in zip(proteins, found, strict=True)]


def with_labels(proteins: Sequence[Protein], names: Sequence[Sequence[str]], labelling: Labelling) -> list[Protein]:
    """``names`` gives, for each protein, what a table may call it, the most exact first."""
    if labelling.table is not None and proteins:
        proteins = _from_table(proteins, names, labelling)
    if labelling.scop_level != "class" and proteins and not any(protein.sccs for protein in proteins):
        raise ValueError(f"no protein has a SCOP classification such as a.1.1.1, so none has a {labelling.scop_level}")

    def at_level(protein: Protein) -> Protein:
        if protein.sccs is None:
            return protein if labelling.scop_level == "class" else replace(protein, label=None)
        label, group = scop_label_and_group(protein.sccs, labelling.scop_level)
        return replace(protein, label=label, group=protein.group or group)

    return list(map(at_level, proteins))
