"""The protein chains among a structure's atoms: where one molecule ends and the next begins, and which to read."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from .protein import BONDED, Protein
from .residue_names import BACKBONE, KEPT_ATOMS, LAST_OXYGENS, NO_RESIDUES, SLOTS, amino_acids, letter

_SAME_START = 8  # this many equal residues at their starts make two pieces copies of one protein
_LONGEST_PLAIN_GAP = 50
ChainChoice = str | Sequence[str] | None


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


def _second_locations(atoms: Any, ca: Any, positions: list[tuple[Any, ...]]) -> Any:
    """Some files list a second location of several residues after the first location of them all."""
    alternate, repeated = np.char.isalnum(atoms.altloc_id), np.zeros(len(ca), dtype=bool)
    first_rows: dict[tuple[Any, ...], int] = {}
    for i, (row, position) in enumerate(zip(ca.tolist(), positions, strict=True)):
        first = first_rows.setdefault(position, row)
        if first != row and alternate[row] and atoms.altloc_id[row] != atoms.altloc_id[first]:
            repeated[i] = alternate[first] or np.linalg.norm(atoms.coord[row] - atoms.coord[first]) < BONDED
    return repeated


def _residues(atoms: Any) -> Any:
    """A C-alpha for each residue, annotated with the ``kept_atoms`` of its own alternate location.

    Of alternate locations, and of two residue types at one position, the first is taken.
    """
    keys = atoms.chain_id, atoms.ters_before, atoms.molecule, atoms.res_id, atoms.ins_code
    starts = np.insert(np.any([key[1:] != key[:-1] for key in keys], axis=0), 0, True)[: len(atoms)]
    residue, alternate = starts.cumsum() - 1, np.char.isalnum(atoms.altloc_id)

    def firsts(mask: Any) -> Any:
        return np.flatnonzero(mask)[np.unique(residue[mask], return_index=True)[1]]

    ca = firsts((atoms.atom_name == "CA") & ~np.isin(atoms.res_name, NO_RESIDUES))
    location = np.full(starts.sum(), "", dtype=atoms.altloc_id.dtype)
    for rows in (firsts(alternate), ca[alternate[ca]]):
        location[residue[rows]] = atoms.altloc_id[rows]
    own = ~alternate | (atoms.altloc_id == location[residue])
    kept_atoms = np.full((len(location), len(KEPT_ATOMS), 3), np.nan, dtype=np.float32)
    for name, slot in reversed(SLOTS.items()):
        rows = ca if name == "CA" else firsts(own & (atoms.atom_name == name))
        kept_atoms[residue[rows], slot] = atoms.coord[rows]
    ca = ca[~_second_locations(atoms, ca, list(zip(*(key[ca].tolist() for key in keys), strict=True)))]
    residues = atoms[ca]
    residues.set_annotation("kept_atoms", kept_atoms[residue[ca]])
    residues.set_annotation("has_last_oxygen", np.isin(residue[ca], residue[np.isin(atoms.atom_name, LAST_OXYGENS)]))
    return residues


def _polymer(residues: Any) -> Any:
    """Drop what only shares the chain's id, or hangs on its ends: free amino acids, ligands and caps."""
    links = linked(residues)
    bonded = np.append(links, False) | np.insert(links, 0, False)
    known = np.array([name in amino_acids() for name in residues.res_name.tolist()])
    place = np.arange(len(residues))

    def within(mask: Any) -> Any:
        return (place >= place[mask].min(initial=len(place))) & (place <= place[mask].max(initial=-1))

    stretch = np.insert(np.cumsum(~links), 0, 0)
    in_peptide = bonded & (np.isin(stretch, stretch[known]) | within(known & bonded))
    has_n_and_c = np.isfinite(residues.kept_atoms[:, [0, 2]]).all(axis=(1, 2))
    is_cap = ~within(known & bonded) & ~has_n_and_c & (has_n_and_c.mean() > 0.5)
    return residues[(in_peptide & ~is_cap) | (known & within(known & ~residues.hetero))]


def protein_chains(atoms: Any) -> list[Any]:
    """Each chain's residues. A residue without a C-alpha is left out, so sequence and coordinates always line up.

    The atoms carry ``altloc_id`` and what can part molecules: ``ters_before``, the number of TER records above;
    ``segment``, a PDB file's segment id; and ``molecule``, mmCIF's own id for each one.
    """
    polymers = map(_polymer, molecules(_residues(atoms)))
    chains = [chain for chain in polymers if len(chain) > 1 and not amino_acids().isdisjoint(chain.res_name)]
    if not chains:
        raise ValueError("it has no protein chain")
    return chains


def chain_id(chain: Any) -> str:
    return str(chain.chain_id[0]).strip()


def to_protein(chain: Any, identifier: str, label: str | None = None) -> Protein:
    if (chain.coord == chain.coord[0]).all():
        raise ValueError("all its C-alpha atoms are at one point")
    sequence = "".join(map(letter, chain.res_name.tolist()))
    backbone = torch.from_numpy(chain.kept_atoms[:, : len(BACKBONE)].copy())
    cb = torch.from_numpy(chain.kept_atoms[:, KEPT_ATOMS.index("CB")].copy())
    positions = zip(chain.res_id.tolist(), chain.ins_code.tolist(), strict=True)
    numbers = tuple(sys.intern(f"{number}{code}") for number, code in positions)
    return Protein(
        identifier, sequence, backbone[:, 1].clone(), label, backbone, chain_id(chain), cb=cb, numbers=numbers
    )


def wanted_ids(chain: ChainChoice) -> tuple[str, ...] | None:
    """``"A,B"`` and ``["A", "B"]`` are the same. An empty string is the id of a chain that has none."""
    if chain is None:
        return None
    items = [chain] if isinstance(chain, str) else list(chain) if isinstance(chain, Sequence | set) else []
    if not items or not all(isinstance(item, str) for item in items):
        raise ValueError(f"chain must be an id, several as in 'A,B' or ['A', 'B'], or 'all'; got {chain!r}")
    return tuple(dict.fromkeys(name for item in items for name in item.replace(",", " ").split() or [""]))


def choose(ids: Sequence[str], wanted: Sequence[str] | None) -> tuple[list[int], str | None]:
    """The places in ``ids`` of the wanted chains, by default the first; and a message, if some of them are absent."""
    if wanted is None:
        return [0], None
    places = [place for place, name in enumerate(ids) if name in wanted or "all" in wanted]
    absent = [name for name in wanted if name not in (*ids, "all")]
    if not absent:
        return places, None
    message = f"it has no protein chain {' or '.join(map(repr, absent))}, only {', '.join(map(repr, ids))}"
    if not places:
        raise ValueError(message)
    return places, message
