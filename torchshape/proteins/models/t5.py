"""Ankh, ProtT5, and ProstT5 from amino acids or from 3Di."""

from pathlib import Path
from typing import Any

from ..protein import Protein
from ..three_di import three_di
from .huggingface import AMINO_ACIDS, HuggingFaceModel, find_pretrained
from .registry import Loader, register

_NAMES = {
    "ankh-base": "ElnaggarLab/ankh-base",
    "ankh-large": "ElnaggarLab/ankh-large",
    "prostt5": "Rostlab/ProstT5",
    "prott5": "Rostlab/prot_t5_xl_half_uniref50-enc",
}


class T5(HuggingFaceModel):
    """The vocabulary tells the models apart, so that a fine-tuned copy is read as its parent is."""

    @staticmethod
    def _serves(config: Any, vocabulary: dict[str, int]) -> bool:
        return bool(config.model_type == "t5")

    def _frame(self, vocabulary: dict[str, int]) -> tuple[list[int], list[int]]:
        prefix = [vocabulary[token] for token in ("<AA2fold>", "[NLU]") if token in vocabulary]
        return prefix[:1], [self.tokenizer.eos_token_id]

    def _letter_ids(self, vocabulary: dict[str, int], letters: str = AMINO_ACIDS) -> dict[str, int]:
        ids = super()._letter_ids(vocabulary, letters)
        return ids | dict.fromkeys("BJOUZ", ids["X"]) if "▁X" in vocabulary else ids  # as Rostlab's models were fed

    def _trained_length(self, vocabulary: dict[str, int]) -> int | None:
        return 512 if "<AA2fold>" in vocabulary or "▁X" not in vocabulary else None


class ProstT5Structure(T5):
    needs_backbone = True
    _reads_cb = True

    def _frame(self, vocabulary: dict[str, int]) -> tuple[list[int], list[int]]:
        if "<fold2AA>" not in vocabulary:
            raise ValueError(f"{self.name} cannot read 3Di: its tokenizer has no <fold2AA>")
        return [vocabulary["<fold2AA>"]], [self.tokenizer.eos_token_id]

    def _letter_ids(self, vocabulary: dict[str, int], letters: str = AMINO_ACIDS) -> dict[str, int]:
        return super()._letter_ids(vocabulary, letters.lower())

    def _letters(self, protein: Protein) -> str:
        return three_di(protein)


@register
def _find(name: str, source: Any) -> Loader | None:
    if not isinstance(source, str):
        return None
    if source.lower().endswith(":3di"):
        base = source[:-4]
        folder = Path(base).expanduser()
        return find_pretrained(name, folder if folder.is_dir() else _NAMES.get(base.lower(), base), ProstT5Structure)
    return find_pretrained(name, _NAMES[source.lower()]) if source.lower() in _NAMES else None
