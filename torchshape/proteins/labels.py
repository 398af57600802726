"""Proteins' labels, from a table."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from .scope import classes_by_name, domains, scop_class
from .spreadsheet import MOST_TITLE_ROWS, Row, Sheet, are_row_numbers, plain_heading, read_sheet

MAX_TABLE_BYTES = 64 * 2**20

_ID_HEADINGS = ("id", "sid", "name", "protein", "file")
_LABEL_HEADINGS = ("label", "labels", "class", "sccs", "group")
_CHAIN_HEADINGS = ("chain", "chainid")
_DECORATION = re.compile(
    r"(?i)^>|^pdb(?=\d\w{3}(?:[._]|$))|\.(?:pdb1?|ent|(?:mm|b)?cif|pdbx|fa(?:sta|[as])?)(?:\.gz)?$"
)


def _plain(name: str) -> str:
    """Tables name ``pdb1tim.ent`` as ``1TIM``, and ``1tim`` as ``1tim.pdb``."""
    return _DECORATION.sub("", name.casefold())


def _label(cell: str) -> str:
    """Labels that look the same are the same, whichever way their spaces and accents are stored."""
    return scop_class(cell) or unicodedata.normalize("NFC", " ".join(cell.split()))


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


def _columns(rows: list[Row], names: set[str], path: Path) -> tuple[int, int | None, int]:
    """Those of the ids, of the chains and of the labels."""
    header = rows[0][1]
    columns = list(range(len(header)))
    if len(columns) < 2:
        raise ValueError(f"{path} has one column; it needs ids and labels, parted by commas, semicolons or tabs")
    matches = [len(names.intersection(_plain(cells[column]) for _, cells in rows)) for column in columns]
    if len(columns) > 2 and _numbers_the_rows(rows) and max(matches[1:]) >= matches[0]:
        columns.remove(0)
    best = [column for column in columns if matches[column] == max(matches)]
    ids = _headed(header, _ID_HEADINGS, best) or best[0]
    columns.remove(ids)
    chains = _headed(header, _CHAIN_HEADINGS, columns) if len(columns) > 1 else None
    label = _headed(header, _LABEL_HEADINGS, columns)
    if label is not None:
        if sum(plain_heading(header[column]) == plain_heading(header[label]) for column in columns) > 1:
            raise ValueError(f"{path} has two columns headed {header[label]!r}; rename one")
        return ids, chains, label
    columns = [column for column in columns if any(cells[column] != cells[ids] for _, cells in rows[1:])] or columns
    likely = [column for column in columns if any(scop_class(cells[column]) for _, cells in rows[:20])] or columns
    if len(likely) > 1 and max(matches):
        found = ", ".join(repr(header[column]) for column in likely[:10])
        raise ValueError(f"{path} has several columns that could be the labels ({found}); head one of them 'label'")
    return ids, chains, likely[0]


def check_table_size(path: Path) -> None:
    """To refuse a table before the proteins are read."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise ValueError(
            f"the table {path} is over the limit of {MAX_TABLE_BYTES >> 20} MiB; keep only the rows you need"
        )


def _table(path: Path, names: set[str]) -> list[tuple[int, str, str]]:
    """Line, id and label."""
    sheet = read_sheet(path, MAX_TABLE_BYTES)
    if 2 * len(found := domains(sheet.rows)) > len(sheet.rows) - sheet.first_row():
        return [(0, name, label) for name, label in classes_by_name(found).items()]
    rows = sheet.table(_top_row(sheet, names), _heads_ids, lambda cell: _plain(cell) in names)
    ids, chains, labels = _columns(rows, names, path)
    entries = {name.rpartition("_")[0] for name in names}

    def named(cells: list[str]) -> str:
        chain = "" if chains is None else cells[chains]
        return f"{_DECORATION.sub('', cells[ids])}_{chain}" if chain and _plain(cells[ids]) in entries else cells[ids]

    return [(line, named(cells), _label(cells[labels])) for line, cells in rows if cells[labels]]


def read_labels(path: Path, names: Sequence[Sequence[str]]) -> list[str | None]:
    """A label or None for each protein, which ``names`` gives as what a table may call it, the most exact first.

    Messages use the last name.
    """
    table = _table(path, {_plain(name) for aliases in names for name in aliases})
    exact: dict[str, dict[str, int]] = defaultdict(dict)
    loose: dict[str, dict[str, int]] = defaultdict(dict)
    for line, name, label in table:
        exact[name][label] = loose[_plain(name)][label] = line
    # A chain's row in another case beats its entry's, unless it is another chain's: x_A and x_a can both exist.
    taken = {_plain(name) for aliases in names for name in aliases if name in exact}

    def own(name: str) -> dict[str, int] | None:
        return exact.get(name) if _plain(name) in taken else loose.get(_plain(name))

    def label_of(aliases: Sequence[str]) -> str | None:
        found = next(filter(None, [*map(own, aliases), *(loose.get(_plain(name)) for name in aliases)]), {})
        if len(found) > 1:
            both = " and ".join(repr(label) + f" (line {line})" * (line > 0) for label, line in list(found.items())[:2])
            raise ValueError(f"{path} labels {aliases[-1]} both {both}; keep one")
        return next(iter(found), None)

    labels = [label_of(aliases) for aliases in names]
    if not any(labels):
        theirs = f"; its last row with a label is that of {table[-1][1]!r}" if table else ""
        raise ValueError(f"{path} labels none of the proteins, whose ids are like {names[0][-1]!r}{theirs}")
    return labels
