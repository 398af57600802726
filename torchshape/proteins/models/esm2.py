"""ESM-2 through transformers."""

import re
from typing import Any

from .huggingface import HuggingFaceModel, find_pretrained
from .registry import Loader, register

TRAINED_LENGTH = 1022


class Esm(HuggingFaceModel):
    @staticmethod
    def _serves(config: Any, vocabulary: dict[str, int]) -> bool:
        return bool(config.model_type == "esm")

    def _trained_length(self, vocabulary: dict[str, int]) -> int:
        return min(self._longest or TRAINED_LENGTH, TRAINED_LENGTH)


@register
def _find(name: str, source: Any) -> Loader | None:
    if isinstance(source, str) and re.fullmatch(r"esm(2|1b|1v)_t\d+_\d+[MB]_UR\w+", source):
        return find_pretrained(name, f"facebook/{source}")
    return None
