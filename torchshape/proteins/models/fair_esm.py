"""ESM-2, ESM-1b and ESM-1v through fair-esm: a loaded model, or a checkpoint."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from ..._core.errors import import_extra
from ...probe.architectures import find_backbone, is_fair_esm
from ...probe.hooks import hidden_states
from ..protein import Protein
from .base import Layer, ProteinModel, Rows, forget_rotations
from .esm2 import TRAINED_LENGTH
from .registry import Loader, register


def import_esm() -> Any:
    esm = import_extra("esm", "esm")
    if not hasattr(esm, "Alphabet"):
        raise ImportError(
            "this model needs fair-esm, and the installed esm is EvolutionaryScale's package. Both install as esm and "
            "overwrite each other: use another environment, or uninstall both and then install fair-esm"
        )
    return esm


def from_checkpoint(name: str, checkpoint: dict[str, Any]) -> Any:
    family = "esm2" if checkpoint.get("cfg") else "esm1"  # fair-esm goes by the file's name, which users change
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Regression weights")  # they predict contacts only
            return import_esm().pretrained.load_model_and_alphabet_core(family, checkpoint)[0]
    except (AttributeError, KeyError, RuntimeError) as error:
        raise ValueError(f"fair-esm cannot load {name}: {error}") from error


def architecture(source: Any) -> str:
    """What a checkpoint from before ESM-2 calls its model."""
    return getattr(source.get("args"), "arch", "") if isinstance(source, dict) and "model" in source else ""


def _in_the_type_of_the_input(module: nn.Module, inputs: Any, outputs: Any) -> tuple[Tensor, ...]:
    """Queries and keys come out of a float32 rotation as float32, which the rest of the block would refuse."""
    return tuple(x.to(inputs[0].dtype) for x in outputs)


class FairEsm(ProteinModel):
    has_start = True

    def __init__(self, name: str, source: Any) -> None:
        model = from_checkpoint(name, source) if isinstance(source, dict) else source
        widths: dict[Layer, int] = dict.fromkeys(range(len(model.layers) + 1), model.embed_tokens.embedding_dim)
        super().__init__(name, widths, trained_length=TRAINED_LENGTH)
        self.model, self._backbone = model, find_backbone(model)
        self._alphabet = getattr(model, "alphabet", None) or import_esm().Alphabet.from_architecture("ESM-1b")
        self._recipe = repr((model.layers[0].attention_heads, getattr(model, "token_dropout", None)))

    def _cast(self, dtype: torch.dtype) -> None:
        super()._cast(dtype)
        for block in self.model.layers:
            if block.self_attn.rot_emb is not None:
                block.self_attn.rot_emb.register_forward_hook(_in_the_type_of_the_input)

    def obstacle(self, protein: Protein) -> str | None:
        if hasattr(self.model, "embed_positions") and len(protein.sequence) > TRAINED_LENGTH:
            return f"it has {len(protein.sequence):,} residues, and the model takes at most {TRAINED_LENGTH:,}"
        return None

    def rows(self, proteins: Sequence[Protein], layers: Sequence[Layer]) -> Rows:
        assert self._backbone is not None
        alphabet = self._alphabet
        ids = [torch.tensor([alphabet.cls_idx, *map(alphabet.get_idx, p.sequence), alphabet.eos_idx]) for p in proteins]
        tokens = pad_sequence(ids, batch_first=True, padding_value=alphabet.padding_idx)
        forget_rotations(self.model)
        states = hidden_states(self._backbone, layers, tokens.to(self.model.embed_tokens.weight.device))
        return {i: [x[: len(p.sequence) + 1] for x, p in zip(states[i], proteins, strict=True)] for i in layers}


@register
def _find(name: str, source: Any) -> Loader | None:
    is_esm2 = isinstance(source, dict) and {"cfg", "model"} <= source.keys() and source["cfg"]
    if is_fair_esm(source) or is_esm2 or architecture(source) == "roberta_large":
        import_esm()
        return partial(FairEsm, name, source)
    return None
