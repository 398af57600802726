"""SCOPe's classification: its ``dir.cla`` file, its sccs strings and ASTRAL's headers."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
from biotite.structure import concatenate

from .spreadsheet import Row
from .structures import chain_id, choose

SCOP_LEVELS = ("class", "fold", "superfamily", "family")

_SCCS = re.compile(r"([a-l])\.\d+\.\d+\.\d+")
_REMARK = re.compile(r"REMARK +99 +ASTRAL SCOPe?-sccs: *(\S+)")
_FRAGMENT = re.compile(r"(?:(\w+):)?(?:(-?\d+)([A-Za-z]?)-(-?\d+)([A-Za-z]?)|-)?")
_ARTIFACTS = "l"  # the class of expression tags
_SLACK = 5  # a range may end at residues that have no C-alpha


class Domain(NamedTuple):
    """``region`` is ``A:`` for a whole chain, or fragments in the authors' numbering, as in ``A:-2-80,B:5A-60``."""

    sid: str
    entry: str
    region: str
    label: str
    sccs: str = ""


def scop_class(sccs: str) -> str | None:
    """``a`` for ``a.1.1.1``, and None for what is no sccs."""
    return match[1] if (match := _SCCS.fullmatch(sccs)) else None


def as_sccs(text: str | None) -> str | None:
    return text if text and scop_class(text) else None


def scop_label_and_group(sccs: str, level: str) -> tuple[str, str | None]:
    """The classification down to ``level``, and down to the level below it: ``a.1`` and ``a.1.1`` for a fold."""
    parts, depth = sccs.split("."), SCOP_LEVELS.index(level) + 1
    return ".".join(parts[:depth]), ".".join(parts[: depth + 1]) if depth < len(parts) else None


def astral_sccs(pdb_text: str) -> str | None:
    return as_sccs(match[1]) if (match := _REMARK.search(pdb_text, 0, 10_000)) else None


def _domain(cells: list[str]) -> Domain | None:
    named = len(cells) >= 4 and re.fullmatch(r"d[\w.]{6}", cells[0]) and re.fullmatch(r"\d\w{3}", cells[1])
    label = scop_class(cells[3]) if named else None
    return Domain(cells[0], cells[1], cells[2], label, cells[3]) if label else None


def domains(rows: list[Row]) -> list[Domain]:
    """The rows that are lines of a ``dir.cla`` file."""
    return [domain for _, cells in rows if (domain := _domain(cells))]


def classes_by_name(found: Iterable[Domain]) -> dict[str, str]:
    """The sccs by sid. By entry and chain (``1tim_A``) it is what all of the chain's domains have in common."""
    labels, of_chain = {}, defaultdict(set)
    for sid, entry, region, label, sccs in found:
        labels[sid] = sccs
        if "." in sid:  # ASTRAL's FASTA names a domain of several chains with a g
            labels["g" + sid[1:]] = sccs
        for chain in re.findall(r"(\w+):", region) if label != _ARTIFACTS else ():
            of_chain[f"{entry}_{chain}"].add(sccs)
    common = {name: common_label(some) for name, some in of_chain.items()}
    return labels | {name: label for name, label in common.items() if label}


def common_label(labels: Collection[str]) -> str | None:
    """The one label, or else the one class of several SCOP classifications."""
    found = set(labels) if len(labels) == 1 else {scop_class(label) or label for label in labels}
    return found.pop() if len(found) == 1 else None


def _bound(chain: Any, number: int, insertion: str, inwards: int) -> int:
    """The row of a range's end. Rows, since numbers with insertion codes need not rise along a chain."""
    exact = np.flatnonzero((chain.res_id == number) & (chain.ins_code == insertion.upper()))
    offset = (chain.res_id - number) * inwards
    rows = exact if len(exact) else np.flatnonzero((offset >= 0) & (offset <= _SLACK))
    if not len(rows):
        raise ValueError(f"its chain {chain_id(chain)} has no residue {number}{insertion}")
    return int(rows[::inwards][0])


def _fragment(chains: list[Any], text: str) -> Any:
    if not (match := _FRAGMENT.fullmatch(text)):
        raise ValueError(f"{text!r} is not a range of residues")
    name, start, start_code, end, end_code = match.groups()
    places, _ = choose([chain_id(chain) for chain in chains], None if name is None else [name])
    chain = chains[places[0]]
    if start is not None:
        chain = chain[_bound(chain, int(start), start_code, 1) : _bound(chain, int(end), end_code, -1) + 1]
    if not len(chain):
        raise ValueError(f"the range {text} holds no residue")
    return chain


def cut(chains: list[Any], region: str) -> Any:
    """A domain's residues as one chain. One that joins several chains is numbered anew."""
    residues = concatenate([_fragment(chains, text) for text in region.split(",")])
    if len(set(residues.chain_id)) > 1:
        residues.chain_id[:], residues.ins_code[:] = residues.chain_id[0], ""
        residues.res_id = np.arange(1, len(residues) + 1)
    return residues
