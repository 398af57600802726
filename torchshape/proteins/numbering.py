"""Which residue of the wild type a site's number means. It is checked by the residues that the names claim."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from .mutant_names import Site
from .protein import Protein

# A shift is taken from the data only if it fits nine in ten of at least this many residues. It is sought among a few.
FEWEST_CLAIMS, _MOST_CLAIMS, _SHARE = 5, 200, 0.9
_LONGEST_SLIP = 50

Claim = tuple[Site, str]
T = TypeVar("T")


class Numbering(NamedTuple):
    """``places`` gives each site's index in the sequence. ``shift`` was added to numbers from 1, or to a file's."""

    places: dict[Site, int]
    shift: int
    from_file: bool

    @property
    def first(self) -> Site:
        return next(iter(self.places))

    def place(self, site: Site) -> int:
        if site in self.places:
            return self.places[site]
        if site.code:
            raise ValueError(f"site {site} has an insertion code, which no residue of the wild type has")
        first, last = min(self.places), max(self.places)
        if first < site < last:
            raise ValueError(f"the structure has no residue {site}")
        raise ValueError(f"site {site} is outside the wild type, numbered {first} to {last}")


def along_sequence(length: int, shift: int) -> Numbering:
    return Numbering({Site(place + 1 + shift): place for place in range(length)}, shift, from_file=False)


def _by_file(numbers: Sequence[str], shift: int) -> Numbering:
    """A number that several residues have names none of them."""
    matches = [re.fullmatch(r"(-?\d+)(.*)", number) for number in numbers]
    sites = {place: Site(int(match[1]) + shift, match[2].upper()) for place, match in enumerate(matches) if match}
    counts = Counter(sites.values())
    return Numbering({site: place for place, site in sites.items() if counts[site] == 1}, shift, from_file=True)


def fitting_shift(claims: Iterable[tuple[str, int, str]]) -> int:
    """The one shift that fits claims that a sequence has a letter at a number; 0 unless one stands out."""
    claims = _some(list(dict.fromkeys(claims)))
    votes = Counter(
        number - 1 - i for text, number, letter in claims for i, found in enumerate(text) if found == letter
    )
    fitting = [shift for shift, count in votes.items() if count >= _SHARE * len(claims)]
    return fitting[0] if len(fitting) == 1 and len(claims) >= FEWEST_CLAIMS else 0


def _some(claims: list[T]) -> list[T]:
    return claims[:: 1 + len(claims) // _MOST_CLAIMS]


def _file_shift(sequence: str, numbers: Sequence[str], claims: list[Claim]) -> int:
    """Likewise for a structure's numbers. It may lack residues, so only the sites that it has are counted."""
    places, claims = _by_file(numbers, 0).places, [claim for claim in claims if not claim[0].code]
    letters = {site.number: sequence[place] for site, place in places.items() if not site.code}
    some = _some(claims)
    votes = Counter(site.number - number for site, old in some for number, letter in letters.items() if letter == old)
    for shift, count in votes.most_common(1):
        covered = sum(site.number - shift in letters for site, _ in some)
        alone = sum(other == count for other in votes.values()) == 1
        if alone and count >= max(FEWEST_CLAIMS, _SHARE * covered):
            return shift
    return 0


def tally(numbering: Numbering, sequence: str, claims: Sequence[Claim]) -> tuple[int, int]:
    """How many claims the numbering bears out, and how many it contradicts."""
    agree = [sequence[numbering.places[site]] == old for site, old in claims if site in numbering.places]
    return sum(agree), len(agree) - sum(agree)


def _candidates(wild: Protein, claims: list[Claim], offset: int | None) -> list[tuple[Numbering, bool]]:
    """The preferred first, each with whether its shift was fitted."""
    length = len(wild.sequence)
    counted = [(along_sequence(length, offset or 0), False)]
    if offset is None and (shift := fitting_shift((wild.sequence, site.number, old) for site, old in claims)):
        counted.append((along_sequence(length, shift), True))
    if wild.numbers is None or not (own := _by_file(wild.numbers, 0)).places:
        return counted
    first = own.first.number - own.places[own.first]
    filed = [(own if offset is None else _by_file(wild.numbers, offset + 1 - first), False)]
    if offset is None and (shift := _file_shift(wild.sequence, wild.numbers, claims)):
        filed.append((_by_file(wild.numbers, shift), True))
    if own.places == along_sequence(length, first - 1).places:
        return [counted[0], *filed, *counted[1:]]
    return [filed[0], counted[0], *filed[1:], *counted[1:]]


def _described(numbering: Numbering) -> str:
    if not numbering.from_file:
        return f"counting along the sequence from {numbering.first}"
    return "the structure's residue numbers" + (f" plus {numbering.shift}" if numbering.shift else "")


def _check_no_slip(numbering: Numbering, sequence: str, claims: list[Claim]) -> None:
    """Past a residue that only one side has, most names fail, and those that still fit are on the wrong residue."""
    placed = [(numbering.places[site], site, old) for site, old in claims if site in numbering.places]
    wrong = [(place, site, old) for place, site, old in placed if sequence[place] != old]
    for start in range(len(wrong) - FEWEST_CLAIMS + 1):
        some = wrong[start : start + FEWEST_CLAIMS]
        for slip in range(-_LONGEST_SLIP, _LONGEST_SLIP + 1):
            if all(0 <= place + slip < len(sequence) and sequence[place + slip] == old for place, _, old in some):
                raise ValueError(
                    f"the mutants' names fit the wild type in one part, but near site {some[0][1]} they are "
                    f"{abs(slip)} out of step with it, so either the wild type or the sequence that they were "
                    "numbered on lacks residues; give the whole sequence as the wild type, or a structure that is "
                    "numbered as the names are"
                )


def choose_numbering(wild: Protein, claims: Iterable[Claim], offset: int | None) -> tuple[Numbering, list[str]]:
    """The numbering that the claims contradict least, and notes on what had to be assumed."""
    claims = sorted(set(claims))
    candidates = _candidates(wild, claims, offset)
    tallies = [tally(numbering, wild.sequence, claims) for numbering, _ in candidates]
    most = max(right for right, _ in tallies)
    shares = [right / (right + wrong) if right and 2 * right >= most else 0 for right, wrong in tallies]
    best = shares.index(max(shares))
    (chosen, fitted), notes = candidates[best], []
    right, wrong = tallies[best]
    if right >= FEWEST_CLAIMS and 4 * right > wrong:
        _check_no_slip(chosen, wild.sequence, claims)
    if fitted:
        notes.append(
            f"the mutants' names fit the wild type if its first residue is number {chosen.first}, so that was assumed"
        )
    for (rival, rival_fitted), (rival_right, _), share in zip(candidates, tallies, shares, strict=True):
        differs = any(rival.places.get(site) != chosen.places.get(site) for site, _ in claims)
        if differs and share == shares[best] > 0 and rival_right >= right and not rival_fitted:
            notes.append(
                f"the mutants' names fit both {_described(chosen)}, which was used, and {_described(rival)}; to "
                "settle it, give --offset, or the wild type as a sequence"
            )
    return chosen, notes
