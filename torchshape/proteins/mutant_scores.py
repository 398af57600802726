"""A column of scores, as people write numbers."""

import math
import re

_MISSING = {
    "",
    "-",
    "\N{EN DASH}",
    "\N{EM DASH}",
    ".",
    "na",
    "<na>",
    "n/a",
    "#n/a",
    "nan",
    "nd",
    "n.d.",
    "none",
    "null",
}
# A bound such as >5, beyond which an assay cannot measure, or a spreadsheet's failed formula.
_NO_VALUE = re.compile(r"[<>≤≥]=?\s*[-+\N{MINUS SIGN}]?[\d.,]+(?:[eE][-+]?\d+)?|#(?:DIV/0|VALUE|NUM|REF)!")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?")
_SWAP = str.maketrans(".,", ",.")


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def _has_decimal_commas(texts: list[tuple[int, str]]) -> bool:
    """A comma is a decimal mark or a separator of thousands throughout the column."""
    commas = [(line, text) for line, text in texts if "," in text]
    decimal = not all(_THOUSANDS.fullmatch(text) for _, text in commas)
    if commas and not decimal and not any("." in text for _, text in texts):
        line, text = commas[0]
        raise ValueError(
            f"line {line} has the score {text!r}, whose comma may mark decimals or thousands; "
            "write the scores with a decimal point"
        )
    for line, text in texts if decimal else ():
        if "." in text and _THOUSANDS.fullmatch(text.translate(_SWAP)):
            raise ValueError(
                f"line {line} has the score {text!r} among decimal commas, so its point may "
                "mark thousands; write all scores one way, without separators of thousands"
            )
    return decimal


def read_scores(cells: list[tuple[int, str]]) -> tuple[list[float | None], list[str]]:
    """The score in each cell, which comes with its line, and a note on those that hold something else."""
    unknown = [(line, cell) for line, cell in cells if _NO_VALUE.fullmatch(cell)]
    texts = [
        (line, "" if is_missing(cell) or _NO_VALUE.fullmatch(cell) else cell.replace("\N{MINUS SIGN}", "-").lstrip("'"))
        for line, cell in cells
    ]
    comma = "." if _has_decimal_commas(texts) else ""
    scores = [_number(line, text, comma) if text else None for line, text in texts]
    if not unknown:
        return scores, []
    line, cell = unknown[0]
    return scores, [
        f"scores that are bounds or errors, such as {cell} on line {line}, count as missing: {len(unknown):,}"
    ]


def _number(line: int, text: str, comma: str) -> float:
    try:
        number = float(text.replace(",", comma))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"line {line} has the score {text!r}; write a finite number, or leave it empty")
    return number
