"""ESM-C by name, and through EvolutionaryScale's package ``esm``. transformers' class needs nothing of its own."""

import importlib
import re
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from ..._core.errors import import_extra
from ..protein import Protein
from .base import Layer, ProteinModel, Rows, forget_rotations
from .huggingface import find_pretrained, find_stack, unpadded_states
from .registry import Loader, register

TRAINED_LENGTH = 2046


def _encoder(source: Any) -> Any:
    """The part with the embedding and the blocks, under whichever head or wrapper."""
    for module in source.modules() if isinstance(source, nn.Module) else ():
        is_theirs = any(kind.__module__.startswith("esm.models.esmc") for kind in type(module).__mro__)
        if is_theirs and {"embed", "transformer"} <= dict(module.named_children()).keys():
            return module
    return None


def _makers_class() -> Any:
    try:
        return importlib.import_module("esm.models.esmc").ESMC
    except ImportError as error:
        has_fair_esm = find_spec("esm") is not None and find_spec("esm.inverse_folding") is not None
        found = "the installed esm is fair-esm" if has_fair_esm else str(error)
        raise ImportError(
            f"ESM-C needs transformers 5.16 or later, or EvolutionaryScale's package esm ({found}). That package and "
            "fair-esm both install as esm and overwrite each other, so an environment can have only one"
        ) from error


class EsmC(ProteinModel):
    has_start = True

    def __init__(self, name: str, source: Any) -> None:
        if isinstance(source, str):
            source = _makers_class().from_pretrained(source, device=torch.device("cpu"))
        model = _encoder(source).eval()
        widths: dict[Layer, int] = dict.fromkeys(range(len(model.transformer.blocks) + 1), model.embed.embedding_dim)
        super().__init__(name, widths, trained_length=TRAINED_LENGTH)
        vocabulary = importlib.import_module("esm.utils.constants.esm3").SEQUENCE_VOCAB
        self.model, self._ids = model, {token: number for number, token in enumerate(vocabulary)}
        self._stack = find_stack(model, model.transformer.blocks, self._tokens("MKV"))

    def _tokens(self, sequence: str) -> Tensor:
        ids = [self._ids.get(token, self._ids["<unk>"]) for token in ("<cls>", *sequence, "<eos>")]
        return torch.tensor(ids, device=self.model.embed.weight.device)

    def rows(self, proteins: Sequence[Protein], layers: Sequence[Layer]) -> Rows:
        forget_rotations(self.model)
        each = [unpadded_states(self._stack, layers, self._tokens(protein.sequence)) for protein in proteins]
        return {layer: [states[layer][:-1] for states in each] for layer in layers}


@register
def _find(name: str, source: Any) -> Loader | None:
    if _encoder(source) is not None:
        return partial(EsmC, name, source)
    match = re.fullmatch(r"esm-?c[-_](300m|600m|6b)", source.lower()) if isinstance(source, str) else None
    if match is None:
        return None
    if "esmc" in import_extra("transformers", "proteins").CONFIG_MAPPING:
        return find_pretrained(name, f"biohub/ESMC-{match[1].upper()}")
    _makers_class()
    return partial(EsmC, name, f"esmc_{match[1]}")
