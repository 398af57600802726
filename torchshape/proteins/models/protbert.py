"""ProtBert and the models tuned from it."""

from typing import Any

from .huggingface import AMINO_ACIDS, HuggingFaceModel

_VOCABULARY = {"[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *AMINO_ACIDS, *"XUZOB"}


class ProtBert(HuggingFaceModel):
    @staticmethod
    def _serves(config: Any, vocabulary: dict[str, int]) -> bool:
        return vocabulary.keys() == _VOCABULARY and config.model_type == "bert"

    def _letter_ids(self, vocabulary: dict[str, int], letters: str = AMINO_ACIDS) -> dict[str, int]:
        """The rare letters have tokens, but went in as X when the model was trained."""
        return super()._letter_ids(vocabulary, letters) | dict.fromkeys("UZOB", vocabulary["X"])
