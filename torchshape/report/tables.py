"""Tables for a spreadsheet."""

import re

import pandas as pd

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def _as_text(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def csv_bytes(table: pd.DataFrame, separator: str = ",") -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe, in any column or heading."""
    safe = table.copy()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        safe[name] = pd.Series(map(_as_text, table[name]), table.index, dtype=object)
    text = safe.rename(columns=_as_text).to_csv(index=False, sep=separator, float_format="%.7g")
    return text.encode(errors="replace")
