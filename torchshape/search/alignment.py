"""Matched residues as a gapped alignment, and back."""

from collections.abc import Sequence
from typing import Any


def alignment_columns(query: str, target: str, matches: Sequence[Sequence[int]]) -> dict[str, Any]:
    """The columns that BLAST's and MMseqs2's tables give for an alignment. Ranges count from 1, and hold both ends."""
    (query_start, target_start), (query_end, target_end) = matches[0], matches[-1]
    upper, lower, gaps, same = [], [], 0, 0
    run_i, run_j = last_i, last_j = query_start, target_start  # where the run without gaps began, and its last match
    for i, j in matches:
        same += query[i] == target[j]
        if i - last_i > 1 or j - last_j > 1:
            upper += [query[run_i:i], "-" * (j - last_j - 1)]
            lower += [target[run_j : last_j + 1], "-" * (i - last_i - 1), target[last_j + 1 : j]]
            gaps += (i - last_i > 1) + (j - last_j > 1)
            run_i, run_j = i, j
        last_i, last_j = i, j
    qaln, taln = "".join(upper) + query[run_i : query_end + 1], "".join(lower) + target[run_j : target_end + 1]
    return {
        **{"fident": same / len(qaln), "alnlen": len(qaln), "mismatch": len(matches) - same, "gapopen": gaps},
        **{"qstart": query_start + 1, "qend": query_end + 1, "tstart": target_start + 1, "tend": target_end + 1},
        **{"qaln": qaln, "taln": taln},
    }


def matched_positions(hit: Any) -> list[tuple[int, int]]:
    """The matched residues of a row of hits, counted from 1."""
    i, j, found = hit.qstart - 1, hit.tstart - 1, []
    for upper, lower in zip(hit.qaln, hit.taln, strict=True):
        i, j = i + (upper != "-"), j + (lower != "-")
        if "-" not in (upper, lower):
            found.append((i, j))
    return found
