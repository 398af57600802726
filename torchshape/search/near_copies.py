"""Which targets have nearly a query's sequence.

A small edit can move a short protein's mean embedding far, so a shortlist by means alone would miss some.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

_CODES = 8191
_SHARED = 0.5  # of the longer sequence's triplets, as at about 80% identity


def _triplets(sequences: Sequence[str]) -> tuple[Tensor, Tensor]:
    """A code for the three letters that start at each residue, one sequence after another; and the lengths."""
    letters = torch.frombuffer(bytearray("".join(sequences) + "  ", "ascii", "replace"), dtype=torch.uint8).long() % 32
    codes = (letters[:-2] * 32 + letters[1:-1]) * 32 + letters[2:]
    return codes % _CODES, torch.tensor([len(sequence) for sequence in sequences], device="cpu")


class NearCopies:
    """Works on the CPU."""

    def __init__(self, queries: Sequence[str]) -> None:
        codes, self.lengths = _triplets(queries)
        self.present = torch.zeros(_CODES, len(queries), device="cpu")
        self.present[codes, torch.repeat_interleave(self.lengths)] = 1

    def among(self, targets: Sequence[str]) -> Tensor:
        """``(Q, T)``, true where a target is a near copy of a query."""
        codes, lengths = _triplets(targets)
        shared = embedding_bag(codes, self.present, lengths.cumsum(0) - lengths, mode="sum").T
        return shared > _SHARED * torch.maximum(self.lengths[:, None], lengths)
