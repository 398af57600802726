"""Tables in text, as spreadsheets, pandas and R save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from .._core.errors import warn
from .contents import check_lines, read_bytes

MAX_ROWS = 2_000_000
MAX_CELLS = 30_000_000
MOST_TITLE_ROWS = 20

Row = tuple[int, list[str]]
CellTest = Callable[[str], object]


def plain_heading(heading: str) -> str:
    """In lower case and without punctuation."""
    return re.sub(r"[\W_]", "", heading).lower()


def are_row_numbers(cells: Sequence[str]) -> bool:
    """Whether they count 1, 2, 3 as R's do, or 0, 1, 2 as pandas' do."""
    start = 0 if cells and cells[0] == "0" else 1
    return all(cell == str(number) for number, cell in enumerate(cells, start))


def _rows(text: str, delimiter: str, most: int | None = None) -> list[Row]:
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(
        map(str.strip, lines) if delimiter == " " else lines, delimiter=delimiter, skipinitialspace=True
    )
    rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    comment = ("#", "sep=") if delimiter == " " else ("# ", "sep=")
    return list(islice((row for row in rows if any(row[1]) and not row[1][0].startswith(comment)), most))


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _width(cells: list[str]) -> int:
    """Up to the last cell that is filled."""
    return max(column for column, cell in enumerate(cells, 1) if cell)


def _delimiter(text: str, is_data: CellTest) -> str:
    """The one that cuts most rows into the same number of cells. Commas lose a tie, being common inside cells."""
    if stated := re.match(r'\s*"?sep=(.)', text):
        return stated[1]
    samples = {delimiter: _rows(text[:100_000], delimiter, 200) for delimiter in "\t;, "}

    def agreement(delimiter: str) -> int:
        return max(Counter(len(cells) for _, cells in samples[delimiter] if len(cells) > 1).values(), default=0)

    best, spaced = max("\t;,", key=agreement), samples[" "]
    # Spaces, R's default, also occur inside cells, so they need a sign of their own.
    quoted_and_spaced = re.match(r'\s*(?:"[^"\n]*"\s*\n)?"[^"\n]*" +(?:["\d-]|NA)', text)
    nothing_else = 2 * agreement(best) < agreement(" ") and all(len(cells) > 1 for _, cells in spaced[1:])
    is_a_list = any(len(cells) > 1 and all(map(is_data, cells)) for _, cells in spaced)
    return " " if quoted_and_spaced or (nothing_else and not is_a_list) else best


@dataclass(frozen=True)
class Sheet:
    """``rows`` has each row's line number and its cells, stripped, but no blank rows and no ``# `` comments."""

    path: Path
    text: str
    delimiter: str
    rows: list[Row]

    def first_row(self, is_data: CellTest = lambda cell: False) -> int:
        """The first below any titles: rows of one cell that is not data, above the first row of several."""
        if all(_filled(cells) == 1 for _, cells in self.rows):
            return 0
        return next(row for row, (_, cells) in enumerate(self.rows) if _filled(cells) > 1 or is_data(cells[0]))

    def table(self, top: int, heads_keys: CellTest, is_wanted: CellTest = bool) -> list[Row]:
        """The rows from ``top`` on, all as wide as that one, which is the header if there is one. No column is blank.

        ``heads_keys`` tells the heading of the column that says what each row is about, such as ``id``. A row may
        have surplus cells only if none of its cells ``is_wanted``, as in a footnote; it is then left out.
        """
        (top_line, header), *body = self.rows[top:]
        lines = list(islice(io.StringIO(self.text, newline=None), top_line - 1, body[0][0] if body else top_line))
        quoted = lines[0].lstrip().startswith('"') and lines[0].rstrip(f"{self.delimiter} \n").endswith('"')
        if self._has_row_names(header, body, quoted, lines[-1], heads_keys):
            header = ["", *header]
        elif self._spills_into_padding(header, body, lines[0]):
            header = header[: _width(header)]
        body = [(line, cells) for line, cells in body if len(cells) <= len(header) or any(map(is_wanted, cells))]
        self._check_widths(top_line, header, body)
        if quoted and '"NA"' not in self.text:  # among quoted strings, a bare NA is R's missing value
            body = [(line, ["" if cell == "NA" else cell for cell in cells]) for line, cells in body]
        rows = [(top_line, header), *body]
        columns = sorted({column for _, cells in rows for column, cell in enumerate(cells) if cell})
        if len(rows) * len(columns) > MAX_CELLS:
            raise ValueError(f"cannot read the table {self.path}: it is over the limit of {MAX_CELLS:,} cells")
        return [(line, [cells[column] if column < len(cells) else "" for column in columns]) for line, cells in rows]

    def _has_row_names(self, header: list[str], body: list[Row], quoted: bool, line: str, heads_keys: CellTest) -> bool:
        """R's ``write.table`` begins each row with its name, and gives that column no heading.

        A delimiter inside a cell of every row looks much the same. ``line`` is the text of the first row.
        """
        names, width = [cells[0] for _, cells in body], _width(header)
        if not body or not header[0] or len(set(names)) < len(names):
            return False
        if any(len(cells) <= width or any(cells[width + 1 :]) for _, cells in body):
            return False
        numbered, last_cells = all(map(str.isdigit, names)), [cells[width] for _, cells in body]
        names_keys = any(map(heads_keys, header)) and not numbered
        if all(len(cells) <= len(header) for _, cells in body):  # a spreadsheet has padded the header
            sure, possible = False, all(last_cells) and not names_keys
        elif not any(last_cells):  # the rows may only end in a delimiter
            sure, possible = False, quoted and not any(map(heads_keys, header))
        elif (quoted and line.startswith('"')) or all(cells[0] == cells[1] for _, cells in body):
            sure = possible = True
        else:
            occurs_in_cells = self.delimiter in ",;"
            sure = not occurs_in_cells or are_row_numbers(names)
            typed = occurs_in_cells and f"{self.delimiter} " in line
            possible = not typed and (numbered or not heads_keys(header[0]))
        if possible and not sure:
            warn(
                f"{self.path}: every row has one more cell than there are headings, so the first was taken for the "
                "row's name, as R writes it; if it is not, give every column a heading, and put a cell that holds a "
                f"{self.delimiter!r} in quotes"
            )
        return possible

    def _spills_into_padding(self, header: list[str], body: list[Row], header_line: str) -> bool:
        """A spreadsheet saves ``alpha, beta`` as two cells and pads the header to match, but keeps the space."""
        width, typed = _width(header), f"{self.delimiter} "
        unheaded = {line: cells[width] for line, cells in body if any(cells[width : width + 1])}
        if not unheaded or self.delimiter not in ",;" or typed in header_line:
            return False
        lines = enumerate(io.StringIO(self.text, newline=None), 1)
        return any(line in unheaded and typed + unheaded[line] in text.replace('"', "") for line, text in lines)

    def _check_widths(self, top_line: int, header: list[str], body: list[Row]) -> None:
        for line, cells in body:
            if any(cells[len(header) :]):
                shown = self.delimiter.join(cells)[:80]
                raise ValueError(
                    f"cannot read the table {self.path}: line {line} has more cells than headings ({shown!r}, against "
                    f"{len(header)} on line {top_line}); put a cell that holds a {self.delimiter!r} in quotes, and "
                    "give every column a heading"
                )
        width = _width(header)
        if short := [line for line, cells in body if _filled(cells) > 1 and len(cells) < width]:
            warn(
                f"{self.path}: line {short[0]} has fewer cells than headings (such rows: {len(short):,}), so its last "
                "cells were taken to be empty; if another is the missing one, leave an empty cell in its place"
            )


def read_sheet(path: Path, limit: int, is_data: CellTest = lambda cell: False) -> Sheet:
    """Read a file of at most ``limit`` bytes. Words that are all ``is_data`` make one cell. Errors name the file."""
    try:
        text = read_bytes(path, limit).decode("utf-8-sig")
        if "\0" in text:
            raise UnicodeError
        check_lines(text, MAX_ROWS)
        delimiter = _delimiter(text, is_data)
        if text.count(delimiter) > MAX_CELLS:
            raise ValueError(f"it is over the limit of {MAX_CELLS:,} cells")
        rows = _rows(text, delimiter)
        if rows and "\n" in rows[-1][1][-1] and text.count('"') % 2:
            raise ValueError("a quote is never closed, so its last lines would be one cell")
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 text; in a spreadsheet, save it as 'CSV UTF-8'") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"cannot read the table {path}: {error}") from None
    if not rows:
        raise ValueError(f"cannot read the table {path}: it is empty")
    return Sheet(path, text, delimiter, rows)
