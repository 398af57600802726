"""Substitution mutants of one protein, from a table."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from .._core.errors import warn
from .files import Skipped, read_proteins, scan
from .mutant_names import Change, Site, changes_in, name_of
from .mutant_table import Entry, read_table
from .numbering import FEWEST_CLAIMS, Claim, Numbering, along_sequence, choose_numbering, fitting_shift, tally
from .protein import Protein

_MOST_COMPARED = 2_000


class Substitution(NamedTuple):
    """``site`` is the number in the mutant's name; ``position`` counts from 0 along the sequence."""

    old: str
    site: int
    new: str
    position: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Mutant(Protein):
    """A protein whose ``id`` is a name such as ``A12G:K30R``. Its structure, if any, is the wild type's."""

    substitutions: tuple[Substitution, ...]
    score: float | None = None


WildType = Protein | str | os.PathLike[str] | None
Named = list[tuple[Entry, list[Change]]]


def _given(wild_type: Protein | str | os.PathLike[str]) -> Protein:
    if isinstance(wild_type, Protein):
        return wild_type
    if isinstance(wild_type, str) and re.fullmatch("[A-Z]{10,}", wild_type) and not os.path.exists(wild_type):
        return Protein("wild type", wild_type)
    proteins = read_proteins(wild_type)
    if len(proteins) > 1:
        raise ValueError(f"{wild_type} holds {len(proteins):,} proteins; the wild type must be the only one")
    return proteins[0]


def _claims(named: Named) -> list[Claim]:
    """The residues that the names say the wild type has."""
    return list({(site, old) for _, changes in named for old, site, _ in changes})


def _fits(wild: Protein, claims: list[Claim], offset: int | None) -> bool:
    try:
        right, wrong = tally(choose_numbering(wild, claims, offset)[0], wild.sequence, claims)
    except ValueError:
        return False
    return right > wrong and right >= min(FEWEST_CLAIMS, len(claims))


def _fitting_chain(file: WildType, first: Protein, claims: list[Claim], offset: int | None) -> Protein:
    """A complex's first chain, unless the names fit only a later one."""
    if file is None or isinstance(file, Protein) or first.chain is None or _fits(first, claims, offset):
        return first
    chains, _ = scan([Path(file).expanduser()], chain="all")
    return next((chain for chain in chains if _fits(chain, claims, offset)), first)


def _usual_length(sequences: Sequence[str]) -> int:
    return Counter(map(len, sequences)).most_common(1)[0][0]


def _consensus(sequences: Sequence[str]) -> str:
    """The residue that most of the sequences have at each place."""
    length = _usual_length(sequences)
    alike = [sequence for sequence in sequences if len(sequence) == length]
    alike = alike[:: 1 + len(alike) // _MOST_COMPARED]
    commonest = [Counter(column).most_common(1)[0] for column in zip(*alike, strict=True)]
    if unclear := [site for site, (_, count) in enumerate(commonest, 1) if 2 * count <= len(alike)]:
        raise ValueError(
            f"the wild type cannot be inferred, since at site {unclear[0]} no amino acid is shared by most sequences; "
            "give --wild-type, the whole sequence"
        )
    return "".join(letter for letter, _ in commonest)


def _differences(sequence: str, wild: str, offset: int) -> str:
    """The name of a mutant that is given by its sequence."""
    if len(sequence) != len(wild):
        raise ValueError(f"it has {len(sequence)} residues, and the wild type {len(wild)}")
    pairs = enumerate(zip(wild, sequence, strict=True), 1 + offset)
    changes = [Change(old, Site(number), new) for number, (old, new) in pairs if old != new]
    if not changes:
        raise ValueError("it changes nothing")
    if 2 * len(changes) > len(wild):
        raise ValueError("it differs from the wild type at most sites")
    return name_of(changes)


def _named(entries: Sequence[Entry], reference: str | None, offset: int) -> tuple[Named, dict[Entry, str]]:
    """The rows that are substitutions, and why each of the others is not."""
    named, refused = [], {}
    for entry in entries:
        try:
            name = entry.name or "" if reference is None else _differences(entry.sequence, reference, offset)
            named.append((entry, changes_in(name)))
        except ValueError as error:
            refused[entry] = str(error)
    return named, refused


def _recovered(named: Named, offset: int | None) -> Protein:
    """What most rows' sequences become when their substitutions are undone, or the one that all rows repeat."""
    named = [(entry, changes) for entry, changes in named if entry.sequence]
    if not named:
        raise ValueError("the table has no column mutated_sequence, so give --wild-type, a FASTA or structure file")
    if len({entry.sequence for entry, _ in named}) == 1 and len({tuple(changes) for _, changes in named}) > 1:
        return Protein("wild type", named[0][0].sequence)
    if offset is None:
        offset = fitting_shift(
            (entry.sequence, site.number, new) for entry, changes in named for _, site, new in changes
        )
    votes: Counter[str] = Counter()
    for entry, changes in named:
        letters, places = list(entry.sequence), [change.site.number - 1 - offset for change in changes]
        if all(0 <= i < len(letters) and letters[i] == change.new for i, change in zip(places, changes, strict=True)):
            for i, change in zip(places, changes, strict=True):
                letters[i] = change.old
            votes["".join(letters)] += 1
    if not votes:
        raise ValueError("no mutated_sequence fits its mutant's name; if sites are not numbered from 1, give --offset")
    return Protein("wild type", votes.most_common(1)[0][0])


def _mutant(changes: Sequence[Change], wild: Protein, numbering: Numbering, score: float | None) -> Mutant:
    letters, substitutions = list(wild.sequence), []
    for old, site, new in changes:
        place = numbering.place(site)
        if letters[place] != old:
            raise ValueError(f"the wild type has {letters[place]} at site {site}, not {old}")
        letters[place] = new
        substitutions.append(Substitution(old, site.number, new, place))
    return Mutant(
        name_of(changes),
        "".join(letters),
        wild.ca,
        backbone=wild.backbone,
        cb=wild.cb,
        numbers=wild.numbers,
        substitutions=tuple(substitutions),
        score=score,
    )


def _agrees(listed: str, mutant: Mutant) -> bool:
    """Whether a row's sequence is the mutant's, but for residues that its structure lacks."""
    if mutant.ca is None or len(listed) <= len(mutant.sequence):
        return listed == mutant.sequence
    remaining = iter(listed)
    return all(letter in remaining for letter in mutant.sequence)


def _placed(
    named: Named, wild: Protein, numbering: Numbering, surely_mutated: bool
) -> tuple[list[Mutant], dict[Entry, str]]:
    """The mutants, and why each other row does not match the wild type."""
    mutants, mismatched = [], {}
    for entry, changes in named:
        try:
            mutants.append((entry, _mutant(changes, wild, numbering, entry.score)))
        except ValueError as error:
            mismatched[entry] = str(error)
    # A column headed only "sequence" may hold the wild type, or DNA.
    if surely_mutated or any(entry.sequence == mutant.sequence for entry, mutant in mutants):
        for entry, mutant in mutants:
            if entry.sequence and not _agrees(entry.sequence, mutant):
                mismatched[entry] = "its sequence is not the wild type with these substitutions"
    return [mutant for entry, mutant in mutants if entry not in mismatched], mismatched


def _check_most_match(
    path: Path, named: Named, mismatched: dict[Entry, str], wild: Protein, numbering: Numbering
) -> None:
    """Once the numbering is certain, sites that a structure lacks do not count against it."""
    right, wrong = tally(numbering, wild.sequence, _claims(named))
    if wild.ca is not None and right >= max(FEWEST_CLAIMS, 9 * wrong):
        named = [
            (entry, changes) for entry, changes in named if all(c.site in numbering.places for c in changes)
        ] or named
    failed = [entry for entry, _ in named if entry in mismatched]
    if 2 * len(failed) > len(named):
        examples = "".join(f"\n{_source(entry)}: {mismatched[entry]}" for entry in failed[:5])
        raise ValueError(
            f"{len(failed):,} of the {len(named):,} mutants in {path} do not match the wild type; check that it is "
            f"the right one, and give --offset if its first residue is not number {numbering.first}{examples}"
        )


def _source(entry: Entry) -> str:
    return f"line {entry.line}" if entry.name is None else f"line {entry.line}, {entry.name[:60]}"


def _merged(copies: Sequence[Mutant]) -> Mutant:
    scores = [copy.score for copy in copies if copy.score is not None]
    return replace(copies[0], score=fmean(scores)) if scores and len(copies) > 1 else copies[0]


def scan_mutants(
    path: Path, wild_type: WildType, score: str | None, offset: int | None
) -> tuple[list[Mutant], list[Skipped], list[str]]:
    """The mutants, the rows that were left out, and notes on how the table was read."""
    entries, surely_mutated, notes = read_table(path, score)
    wild, reference = None if wild_type is None else _given(wild_type), None
    if entries and entries[0].name is None:
        sequences = [entry.sequence for entry in entries]
        # A structure or a complex of another length is matched to the names afterwards.
        if wild is not None and (wild.chain is None or len(wild.sequence) == _usual_length(sequences)):
            reference = wild.sequence
        else:
            reference = _consensus(sequences)
            notes.append(
                "the table has no names such as A12G, so the wild type was taken to be the residue that most "
                "sequences have at each site"
            )
            wild = wild or Protein("wild type", reference)
    named, refused = _named(entries, reference, offset or 0)
    if not named:
        example = "".join(f"\n{_source(entry)}: {reason}" for entry, reason in list(refused.items())[:3])
        raise ValueError(f"{path} names no substitution, such as A12G or A12G:K30R{example}")
    wild = wild or _recovered(named, offset)
    if reference == wild.sequence:
        numbering = along_sequence(len(reference), offset or 0)
    else:
        claims = _claims(named)
        if (chain := _fitting_chain(wild_type, wild, claims, offset)) is not wild:
            wild = chain
            notes.append(f"the mutants' names do not fit the wild type's first chain, so chain {chain.chain} was used")
        numbering, assumed = choose_numbering(wild, claims, offset)
        notes += assumed
    mutants, mismatched = _placed(named, wild, numbering, surely_mutated or reference is not None)
    _check_most_match(path, named, mismatched, wild, numbering)
    copies = defaultdict(list)
    for mutant in mutants:
        copies[mutant.id].append(mutant)
    if repeated := sum(len(listed) > 1 for listed in copies.values()):
        notes.append(f"mutants that are listed more than once count once, with their mean score: {repeated:,}")
    left_out = sorted((refused | mismatched).items(), key=lambda item: item[0].line)
    skipped = [Skipped(_source(entry), reason) for entry, reason in left_out]
    return [_merged(listed) for listed in copies.values()], skipped, notes


def read_mutants(
    path: str | os.PathLike[str], wild_type: WildType = None, *, score: str | None = None, offset: int | None = None
) -> list[Mutant]:
    """Read a table with names such as ``A12G`` or ``A12G:K30R``, and perhaps scores and mutated sequences.

    The names may be in three columns (wild type, position, mutation) or a matrix, or follow from sequences alone.
    A row that is no substitution, or does not match the wild type, is skipped with a warning that names it. If most
    do not match, that is an error.

    Args:
        wild_type: a protein, its sequence, or a FASTA or structure file. By default it is recovered from the table's
            sequences. A structure's own residue numbers are used if the names fit them.
        score: the heading of the scores, by default ``DMS_score``, ``score`` or ``fitness``.
        offset: the number of the wild type's first residue, less 1. By default it is found from the names.
    """
    mutants, skipped, notes = scan_mutants(Path(path).expanduser(), wild_type, score, offset)
    for message in [*(f"skipped {source}: {reason}" for source, reason in skipped), *notes]:
        warn(message)
    return mutants
