"""Where one molecule ends and the next begins, among residues that share a chain id."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .protein import BONDED

_SAME_START = 8  # this many equal residues at their starts make two pieces copies of one protein
_LONGEST_PLAIN_GAP = 50


class _Verdict(NamedTuple):
    ends: bool
    doubtful: bool = False


def linked(residues: Any) -> Any:
    """Whether each residue is bonded to the next."""
    return np.linalg.norm(np.diff(residues.coord, axis=0), axis=1) < BONDED


def _positions(residues: Any) -> set[tuple[int, str]]:
    return set(zip(residues.res_id.tolist(), residues.ins_code.tolist(), strict=True))


def _judge(before: Any, after: Any) -> _Verdict:
    """Whether a break ends the molecule ``before`` it, or is a gap in it.

    No sign suffices alone: some programs write TER at every gap, and a fused domain has numbers of its own.
    """
    last, first = before[-1], after[0]
    step = int(first.res_id - last.res_id)
    marked = last.ters_before != first.ters_before or last.segment != first.segment
    part = (after.ters_before == first.ters_before) & (after.molecule == first.molecule)
    only_ligands = after.hetero[part].all() and not before.hetero.all()
    if last.molecule != first.molecule and not (last.hetero or first.hetero):
        return _Verdict(True)
    if not last.chain_id.strip() and (marked or step < 0):
        return _Verdict(True)
    if step <= 0 and not _positions(before).isdisjoint(_positions(after)):
        return _Verdict(True)
    marked = marked or last.molecule != first.molecule
    if not marked and not last.has_last_oxygen:
        return _Verdict(False)
    starts = before.res_name[:_SAME_START].tolist(), after.res_name[:_SAME_START].tolist()
    if starts[0] == starts[1] or (marked and last.has_last_oxygen) or (marked and only_ligands and len(after) > 1):
        return _Verdict(True)
    out_of_reach = step > 0 and np.linalg.norm(first.coord - last.coord) > step * BONDED
    if out_of_reach or first.res_id < before.res_id.min():
        return _Verdict(True, doubtful=not last.has_last_oxygen)
    plain_gap = 0 <= step <= _LONGEST_PLAIN_GAP and first.res_id % 100 != 1
    return _Verdict(False, doubtful=marked and not plain_gap and not only_ligands)


def molecules(residues: Any) -> Iterator[Any]:
    """Each molecule's residues, by chain id in the file's order.

    ``doubtful`` marks a residue before which the file leaves open whether a new molecule begins.
    """
    for name in dict.fromkeys(residues.chain_id.tolist()):
        chain, start = residues[residues.chain_id == name], 0
        chain.set_annotation("doubtful", np.zeros(len(chain), dtype=bool))
        changes = [marks[1:] != marks[:-1] for marks in (chain.ters_before, chain.segment, chain.molecule)]
        has_sign = np.any([*changes, np.diff(chain.res_id) <= 0, chain.has_last_oxygen[:-1]], axis=0)
        for row in (np.flatnonzero(has_sign & ~linked(chain)) + 1).tolist():
            ends, chain.doubtful[row] = _judge(chain[start:row], chain[row:])
            if ends:
                yield chain[start:row]
                start = row
        yield chain[start:]
