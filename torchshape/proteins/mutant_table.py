"""The layouts of a table of mutants: names, their parts in columns, a matrix of scores, or sequences alone."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from .mutant_names import LETTERS, is_name
from .mutant_scores import is_missing, read_scores
from .spreadsheet import MOST_TITLE_ROWS, CellTest, Row, Sheet, are_row_numbers, plain_heading, read_sheet

MAX_TABLE_BYTES = 256 * 2**20

# Headings in lower case and without punctuation, the preferred first.
_NAMES = ("mutant", "mutants", "mutation", "mutations", "variant", "variants", "aasubstitutions", "hgvspro", "muttype")
_SEQUENCES = ("mutatedsequence", "mutantsequence")
_OTHER_SEQUENCES = ("aaseq", "sequence", "seq", "sequences", "aasequence", "proteinsequence", "primary")
_SCORES = ("dmsscore", "score", "fitness")
_POSITIONS = ("position", "pos", "site", "resi", "resid", "resnum", "residuenumber", "aapos", "aaposition", "residue")
_OLD = (
    "wildtype",
    "wt",
    "wtaa",
    "aawt",
    "wildtypeaa",
    "wtres",
    "wtresidue",
    "wild",
    "ref",
    "refaa",
    "from",
    "original",
)
_NEW = (
    "mutation",
    "mutant",
    "mut",
    "mt",
    "mutaa",
    "aamut",
    "mtaa",
    "mutantaa",
    "mutres",
    "substitution",
    "variant",
    "varaa",
    "alt",
    "altaa",
    "to",
    "new",
    "aminoacid",
    "aa",
)
_KEYS = frozenset((*_NAMES, *_SEQUENCES, *_OTHER_SEQUENCES, *_POSITIONS, *_OLD, *_NEW))

_BEGINS_A_NAME = re.compile(r"(?:p\.\W?)?(?:[a-z]|[a-z]{3})-?\d+[a-z*=]|(?:wt|wild.?type)$", re.IGNORECASE)
_SEQUENCE = re.compile(r"[A-Za-z]{10,}\*?")
_NUMBER = re.compile(r"[-+]?[\d.,]+")
_POSITION = re.compile(r"([A-Za-z]*)(-?\d+[A-Za-z]?)(?:\.0)?")  # pandas writes 12.0 in a column with an empty cell
_FEWEST_MATRIX_COLUMNS = 10


class Entry(NamedTuple):
    """``name`` is None where a table has sequences alone. ``sequence`` is empty where it has none."""

    line: int
    name: str | None
    sequence: str
    score: float | None


class Table(NamedTuple):
    """``surely_mutated`` is whether the sequences' heading says that they are the mutants'."""

    entries: list[Entry]
    surely_mutated: bool
    notes: list[str]


def _column(header: Sequence[str], headings: Sequence[str]) -> int | None:
    plain = [plain_heading(cell) for cell in header]
    for heading in headings:
        if plain.count(heading) > 1:
            raise ValueError(f"two columns are headed {header[plain.index(heading)]!r}; rename one")
        if heading in plain:
            return plain.index(heading)
    return None


def _is_data(cell: str) -> bool:
    return " " not in cell and _BEGINS_A_NAME.match(cell) is not None


def _heads_keys(cell: str) -> bool:
    return plain_heading(cell) in (*_KEYS, "name", "id")


def _matrix_columns(header: Sequence[str]) -> list[int]:
    columns = [column for column, cell in enumerate(header) if cell.upper() in LETTERS]
    return columns if len(columns) >= _FEWEST_MATRIX_COLUMNS else []


def _known_headings(cells: Sequence[str]) -> int:
    known = sum(plain_heading(cell) in (*_KEYS, *_SCORES) and not _is_data(cell) for cell in cells)
    return known + len(_matrix_columns(cells))


def _header_row(sheet: Sheet) -> int | None:
    """None for a bare list."""
    first = sheet.first_row(_is_data)
    top = {row: cells for row, (_, cells) in enumerate(sheet.rows[first : first + MOST_TITLE_ROWS], first)}
    first_name = next((row for row, cells in top.items() if any(map(is_name, cells))), len(sheet.rows))
    headed = [row for row, cells in top.items() if row <= first_name and _known_headings(cells)]
    # A title may use a heading's word, and so may a cell below the header.
    if wordy := [row for row in headed if row < first_name and not any(map(_NUMBER.fullmatch, top[row]))]:
        return max(reversed(wordy), key=lambda row: _known_headings(top[row]))
    if named := [row for row in headed if not set(_NAMES).isdisjoint(map(plain_heading, top[row]))]:
        return named[0]
    for row, cells in top.items():
        if any(_BEGINS_A_NAME.match(cell) or (_SEQUENCE.fullmatch(cell) and cell.isupper()) for cell in cells):
            return row - 1 if row > first else None
    return first


def _bare_list(sheet: Sheet, score: str | None) -> tuple[list[str], list[Row]]:
    """Names or sequences, perhaps with scores. R puts the scores' heading alone on the line above."""
    first = sheet.first_row(_is_data)
    rows = sheet.rows[first:]
    if len(rows[0][1]) == 1:  # a first row without a score
        rows = [(line, [*cells, ""] if len(cells) == 1 else cells) for line, cells in rows]
    rows = Sheet(sheet.path, sheet.text, sheet.delimiter, rows).table(0, lambda cell: True)
    if are_row_numbers([cells[0] for _, cells in rows]):
        rows = [(line, cells[1:]) for line, cells in rows]
    cells = rows[0][1]
    if len(cells) > 2 or not (_BEGINS_A_NAME.match(cells[0]) or _SEQUENCE.fullmatch(cells[0])):
        raise ValueError(f"{sheet.path} has several columns and no headings; add them, such as mutant,DMS_score")
    above = "".join(sheet.rows[first - 1][1]) if first else ""
    heading = above if score is not None and plain_heading(above) == plain_heading(score) else "score"
    return ["mutant" if _BEGINS_A_NAME.match(cells[0]) else "sequence", heading][: len(cells)], rows


def _headed_rows(sheet: Sheet, score: str | None) -> tuple[list[str], list[Row]]:
    if (top := _header_row(sheet)) is None:
        return _bare_list(sheet, score)
    (_, header), *rows = sheet.table(top, _heads_keys)
    return header, [row for row in rows if row[1] != header]


def _first_column(rows: Sequence[Row], holds: CellTest) -> int | None:
    """The first where most rows pass the test."""
    sample = [cells for _, cells in rows[:: 1 + len(rows) // 200]]
    for column, cells in enumerate(zip(*sample, strict=True)):
        if 2 * sum(bool(holds(cell)) for cell in cells) > len(cells):
            return column
    return None


def _names_column(header: list[str], rows: Sequence[Row]) -> int | None:
    column = _column(header, _NAMES)
    if column is not None and any(_BEGINS_A_NAME.match(cells[column]) or is_name(cells[column]) for _, cells in rows):
        return column
    return _first_column(rows, is_name)


def _joined(old: str, position: str, new: str) -> str:
    """A name from its parts. Each cell may list those of several substitutions, and a position may be ``M1``."""
    names = []
    for was, site, becomes in zip_longest(
        *(re.split(r"\s*[:;,/+]\s*", cell) for cell in (old, position, new)), fillvalue=""
    ):
        match = _POSITION.fullmatch(site)
        names.append(f"{was or match[1]}{match[2]}{becomes}" if match else f"{was}{site}{becomes}")
    return ":".join(names)


def _old_column(header: list[str], rows: Sequence[Row], position: int) -> int | None:
    """None where the positions hold the wild type's residues too."""
    old = _column(header, _OLD)
    if old is None and rows and not rows[0][1][position][:1].isalpha():
        raise ValueError(
            "it has positions, but not the wild type's residue at each, by which their numbering is checked; "
            "add a column headed 'wildtype'"
        )
    return old


def _from_matrix(header: list[str], rows: Sequence[Row]) -> tuple[list[str], list[Row]]:
    """A row for each position and a column for each amino acid become a row for each score."""
    position = _column(header, _POSITIONS) or 0
    old, columns, listed = _old_column(header, rows, position), _matrix_columns(header), []
    for line, cells in rows:
        for column in columns:
            name = _joined("" if old is None else cells[old], cells[position], header[column])
            if not is_missing(cells[column]) and not name.upper().startswith(header[column].upper()):
                listed.append((line, [name, cells[column]]))
    return ["mutant", "score"], listed


def _check_not_split(header: list[str], names: int, scores: int | None, rows: Sequence[Row]) -> None:
    """A name or a score that holds the separator, and is not in quotes, spills into the next cell."""
    stems = [plain_heading(cell).rstrip("0123456789") for cell in header[names : names + 2]]
    continued = scores == names + 1 or stems[0] in stems[1:]  # as under mutation1 and mutation2
    for line, cells in rows:
        surplus, after = cells[-1] and not header[-1], "".join(cells[names + 1 : names + 2])
        if (surplus or continued) and _BEGINS_A_NAME.match(after):
            raise ValueError(
                f"line {line} has {after} in a cell of its own; join the substitutions of a mutant with ':'"
            )
        if surplus and scores is not None:
            text = ",".join(cells[scores : scores + 2])
            if re.fullmatch(r"[+-]?\d+,\d+", text):
                raise ValueError(f"line {line} has more cells than headings: if {text} is one score, put it in quotes")


def _names(
    header: list[str], rows: Sequence[Row], scores: int | None, sequences: int | None
) -> tuple[Sequence[str | None], set[int | None]]:
    """Each row's name, and the columns that gave them."""
    column = _names_column(header, rows)
    if column is None:
        position, new = _column(header, _POSITIONS), _column(header, _NEW)
        if position is not None and new is not None:
            old = _old_column(header, rows, position)
            names = [_joined("" if old is None else cells[old], cells[position], cells[new]) for _, cells in rows]
            return names, {old, position, new}
        if sequences is not None:
            return [None] * len(rows), set()
        beginning = (i for _, cells in rows for i, cell in enumerate(cells) if _BEGINS_A_NAME.match(cell))
        column = next(beginning, _column(header, _NAMES))
    if column is None:
        raise ValueError(
            "no column is headed 'mutant' or holds names such as A12G or A12G:K30R, and there are neither columns "
            "headed 'wildtype', 'position' and 'mutation' nor one headed 'sequence'"
        )
    _check_not_split(header, column, scores, rows)
    return [cells[column] for _, cells in rows], {column}


def _other_sequences(header: list[str], rows: Sequence[Row]) -> int | None:
    """A column of sequences whose heading does not say whose they are. R's row names have none."""
    plain = [plain_heading(cell) for cell in header]
    for heading in (*_OTHER_SEQUENCES, *_NAMES):
        if heading in plain and any(_SEQUENCE.fullmatch(cells[plain.index(heading)]) for _, cells in rows):
            return plain.index(heading)
    return 0 if not header[0] and _first_column(rows, _SEQUENCE.fullmatch) == 0 else None


def _table(header: list[str], rows: list[Row], score: str | None) -> Table:
    if _matrix_columns(header):
        header, rows = _from_matrix(header, rows)
    headings = ", ".join(filter(None, header))
    column = _column(header, _SCORES if score is None else [plain_heading(score)])
    if column is None and score is not None:
        raise ValueError(f"no column is headed {score!r}; the headings are {headings}")
    mutated = _column(header, _SEQUENCES)
    sequences = _other_sequences(header, rows) if mutated is None else mutated
    names, used = _names(header, rows, column, sequences)
    scores, notes = read_scores([(line, "" if column is None else cells[column]) for line, cells in rows])
    unused = [heading for i, heading in enumerate(header) if i not in (*used, sequences) and (heading or i)]
    if column is None and unused:
        notes.append(f"no scores were read: name their column with --score (the headings are {headings})")
    listed = ["" if sequences is None else "".join(cells[sequences].upper().split()) for _, cells in rows]
    entries = [
        Entry(line, name, sequence.removesuffix("*"), value)
        for (line, _), name, sequence, value in zip(rows, names, listed, scores, strict=True)
    ]
    return Table(entries, mutated is not None, notes)


def read_table(path: Path, score: str | None) -> Table:
    """``score`` is the heading of the scores."""
    header, rows = _headed_rows(read_sheet(path, MAX_TABLE_BYTES, _is_data), score)
    try:
        return _table(header, rows, score)
    except ValueError as error:
        raise ValueError(f"cannot read the mutants in {path}: {error}") from None
