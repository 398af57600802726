"""SaProt, whose token is a residue's letter with its 3Di letter, as in ``MdEvVp``."""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any

from ..._core.errors import warn
from ..protein import Protein
from ..three_di import three_di
from .base import missing_backbone
from .esm2 import Esm
from .huggingface import AMINO_ACIDS

_UNKNOWN = "#"  # for either half of a token
_STATES = AMINO_ACIDS.lower() + _UNKNOWN


class SaProt(Esm):
    _uses_backbone = True
    _reads_cb = True
    _warned_of_c_alphas = False

    @staticmethod
    def _serves(config: Any, vocabulary: dict[str, int]) -> bool:
        return all(letter + state in vocabulary for letter in AMINO_ACIDS + _UNKNOWN for state in _STATES)

    def _letter_ids(self, vocabulary: dict[str, int], letters: str = AMINO_ACIDS) -> dict[str, int]:
        return {
            letter + state: vocabulary[(letter if letter in letters else _UNKNOWN) + state]
            for letter in ascii_uppercase
            for state in _STATES
        }

    def _letters(self, protein: Protein) -> Sequence[str]:
        if missing_backbone(protein) is None:
            return [letter + state for letter, state in zip(protein.sequence, three_di(protein), strict=True)]
        if protein.ca is not None and not self._warned_of_c_alphas:
            self._warned_of_c_alphas = True
            warn(
                f"protein {protein.id} has too few N and C atoms for 3Di, so {self.name} reads its sequence alone, "
                "as it does for any other such protein"
            )
        return [letter + _UNKNOWN for letter in protein.sequence]
