"""Names of substitutions, such as ``A12G``, ``A12G:K30R`` and ``p.[Ala12Gly;Lys30Arg]``."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from biotite.sequence import ProteinSequence

LETTERS = {letter: letter for letter in "ACDEFGHIKLMNPQRSTVWY"}
LETTERS |= {ProteinSequence.convert_letter_1to3(letter): letter for letter in LETTERS}

_ANY = "|".join(sorted(LETTERS, key=len, reverse=True))
_SUBSTITUTION = re.compile(rf"({_ANY})(-?\d{{1,9}})([A-Z]??)({_ANY})", re.IGNORECASE)
_SILENT = re.compile(r"(?:(?:[a-z]+|\*)-?\d+[a-z]?)?=|wt", re.IGNORECASE)


class Site(NamedTuple):
    """A residue's number, and the insertion code that a structure may add to it, as in an antibody's 52A."""

    number: int
    code: str = ""

    def __str__(self) -> str:
        return f"{self.number}{self.code.lower()}"


class Change(NamedTuple):
    old: str
    site: Site
    new: str


def _parts(name: str) -> list[str]:
    return [part for part in re.split(r"[\s:;,/+_|()\[\]]+", re.sub(r"[pP]\.", "", name)) if part]


def changes_in(name: str) -> list[Change]:
    """In the order of their sites, and without silent parts such as ``L6=``."""
    changes, parts = set(), _parts(name)
    for part in parts:
        if _SILENT.fullmatch(part):
            continue
        match = _SUBSTITUTION.fullmatch(part)
        if match is None or part.endswith("fs"):  # a frameshift, and no insertion code before a serine
            raise ValueError("it is not a substitution of one amino acid for another, such as A12G or A12G:K30R")
        old, number, code, new = map(str.upper, match.groups())
        changes.add(Change(LETTERS[old], Site(int(number), code), LETTERS[new]))
    if len({change.site for change in changes}) < len(changes):
        raise ValueError("it changes one site in two ways")
    if all(change.old == change.new for change in changes):
        raise ValueError("it changes nothing" if parts else "it has no name")
    return sorted((change for change in changes if change.old != change.new), key=lambda change: change.site)


def is_name(text: str) -> bool:
    parts = _parts(text)
    return bool(parts) and all(_SUBSTITUTION.fullmatch(part) for part in parts)


def name_of(changes: Iterable[Change]) -> str:
    return ":".join(f"{old}{site}{new}" for old, site, new in changes)
