"""Matched residues as a gapped alignment, and back."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any


def alignment_columns(query: str, target: str, matches: Sequence[Sequence[int]]) -> dict[str, Any]:
    """The columns that BLAST's and MMseqs2's tables give for an alignment. Ranges count from 1, and hold both ends."""
    (query_start, target_start), (query_end, target_end) = matches[0], matches[-1]
    upper, lower, gaps = [query[query_start]], [target[target_start]], 0
    for (last_i, last_j), (i, j) in pairwise(matches):
        if i - last_i > 1 or j - last_j > 1:
            upper += [query[last_i + 1 : i], "-" * (j - last_j - 1)]
            lower += ["-" * (i - last_i - 1), target[last_j + 1 : j]]
            gaps += (i - last_i > 1) + (j - last_j > 1)
        upper.append(query[i])
        lower.append(target[j])
    same, qaln = sum(query[i] == target[j] for i, j in matches), "".join(upper)
    return {
        **{"fident": same / len(qaln), "alnlen": len(qaln), "mismatch": len(matches) - same, "gapopen": gaps},
        **{"qstart": query_start + 1, "qend": query_end + 1, "tstart": target_start + 1, "tend": target_end + 1},
        **{"qaln": qaln, "taln": "".join(lower)},
    }


def matched_positions(hit: Any) -> list[tuple[int, int]]:
    """The matched residues of a row of hits, counted from 1."""
    i, j, found = hit.qstart - 1, hit.tstart - 1, []
    for upper, lower in zip(hit.qaln, hit.taln, strict=True):
        i, j = i + (upper != "-"), j + (lower != "-")
        if "-" not in (upper, lower):
            found.append((i, j))
    return found
