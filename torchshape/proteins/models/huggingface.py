"""Any transformers encoder that has a token for each amino acid, with transformers' code or with its own."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from ...probe.architectures import Backbone, find_backbone
from ...probe.hooks import hidden_states
from ..protein import Protein
from .base import Layer, ProteinModel, Rows, forget_rotations
from .pretrained import ADAPTER_CONFIG, Pretrained, locate, read_encoder, read_tokenizer
from .registry import Loader, Options

AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
# Settings that change the rows and leave the weights as they are.
_SETTINGS = ("num_attention_heads", "token_dropout", "position_embedding_type", "hidden_act", "layer_norm_eps")


def _positions(model: nn.Module) -> int | None:
    """How many tokens a table of learned positions has room for."""
    for name, table in model.named_modules():
        if isinstance(table, nn.Embedding) and name.endswith(("position_embeddings", "wpe")):
            return table.num_embeddings - (0 if table.padding_idx is None else table.padding_idx + 1)
    return None


class HuggingFaceModel(ProteinModel):
    """A subclass serves one family of models. Of those that would, the one defined last is taken."""

    families: ClassVar[list[type["HuggingFaceModel"]]] = []

    def __init_subclass__(cls) -> None:
        if "_serves" in vars(cls):
            cls.families.insert(0, cls)

    @staticmethod
    def _serves(config: Any, vocabulary: dict[str, int]) -> bool:
        return True

    def __init__(self, name: str, model: Any, tokenizer: Any) -> None:
        config = model.config
        super().__init__(name, dict.fromkeys(range(config.num_hidden_layers + 1), config.hidden_size))
        self.model, self._backbone, self.tokenizer = model, find_backbone(model), tokenizer
        vocabulary = self.tokenizer.get_vocab()
        self._prefix, self._suffix = self._frame(vocabulary)
        self._ids, self.has_start = self._letter_ids(vocabulary), bool(self._prefix)
        room = None if getattr(config, "position_embedding_type", None) == "rotary" else _positions(model)
        self._longest = room and room - len(self._prefix) - len(self._suffix)
        self.trained_length = self._trained_length(vocabulary)
        self._recipe = repr((self._prefix, self._ids, self._suffix, [getattr(config, key, None) for key in _SETTINGS]))
        self._stack = None
        if not type(model).forward.__module__.startswith("transformers."):
            lists = (m for m in model.modules() if isinstance(m, nn.ModuleList) and len(m) == config.num_hidden_layers)
            if (blocks := next(lists, None)) is None:
                raise ValueError(
                    f"cannot find the layers of {name}, since they are not in a single list of modules; wrap it in a "
                    "subclass of ProteinModel"
                )
            self._stack = find_stack(model.eval(), list(blocks), self._alone(list(self._ids)[-3:]))

    def _frame(self, vocabulary: dict[str, int]) -> tuple[list[int], list[int]]:
        """The ids that come before and after the residues."""
        encoded = self.tokenizer("A", return_special_tokens_mask=True)
        ids, added = encoded["input_ids"], encoded["special_tokens_mask"]
        return ids[: added.index(0)], ids[len(ids) - added[::-1].index(0) :]

    def _letter_ids(self, vocabulary: dict[str, int], letters: str = AMINO_ACIDS) -> dict[str, int]:
        """SentencePiece marks the letters of a model that was trained with spaces between them."""
        for mark in ("▁", ""):
            if all(mark + letter in vocabulary for letter in letters):
                rare = {letter: vocabulary.get(mark + letter, self.tokenizer.unk_token_id) for letter in "BJOUXZ"}
                return rare | {letter: vocabulary[mark + letter] for letter in letters}
        raise ValueError(f"{self.name} is not a protein model: its tokenizer lacks a token for some of {letters}")

    def _trained_length(self, vocabulary: dict[str, int]) -> int | None:
        stated = getattr(self.model.config, "max_position_embeddings", None)
        return self._longest or (stated and stated - len(self._prefix) - len(self._suffix))

    def _letters(self, protein: Protein) -> Sequence[str]:
        return protein.sequence

    def obstacle(self, protein: Protein) -> str | None:
        if self._longest and len(protein.sequence) > self._longest:
            return f"it has {len(protein.sequence):,} residues, and the model takes at most {self._longest:,}"
        return super().obstacle(protein)

    def tokenize(self, sequences: Sequence[Sequence[str]]) -> dict[str, Tensor]:
        """Letter by letter, since a tokenizer may merge letters, or turn a run of unknown ones into one token."""
        rows = [torch.tensor([*self._prefix, *map(self._ids.__getitem__, s), *self._suffix]) for s in sequences]
        ids = pad_sequence(rows, batch_first=True, padding_value=self.tokenizer.pad_token_id or 0)
        mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True)
        device = next(self.model.parameters()).device
        return {"input_ids": ids.to(device), "attention_mask": mask.to(device)}

    def _alone(self, letters: Sequence[str]) -> Tensor:
        return self.tokenize([letters])["input_ids"][0]

    def _states(self, sequences: Sequence[Sequence[str]], layers: Sequence[Layer]) -> Any:
        """By layer and then by sequence, the rows of all tokens."""
        if self._stack is not None:
            each = [unpadded_states(self._stack, layers, self._alone(letters)) for letters in sequences]
            return {layer: [states[layer] for states in each] for layer in layers}
        if self._backbone is None:  # its blocks are in no one list, as when they share their weights
            return self.model(**self.tokenize(sequences), output_hidden_states=True).hidden_states
        return hidden_states(self._backbone, layers, **self.tokenize(sequences))

    def rows(self, proteins: Sequence[Protein], layers: Sequence[Layer]) -> Rows:
        forget_rotations(self.model)
        states, first = self._states([self._letters(protein) for protein in proteins], layers), len(self._prefix)
        spans = [slice(first - self.has_start, first + len(protein.sequence)) for protein in proteins]
        return {layer: [x[span] for x, span in zip(states[layer], spans, strict=True)] for layer in layers}


def load_pretrained(name: str, source: Any, family: type[HuggingFaceModel] | None, options: Options) -> ProteinModel:
    """``source`` is a ``Pretrained`` or a loaded model. Without ``family``, its config and vocabulary tell which."""
    whole = read_encoder(source, options) if isinstance(source, Pretrained) else source
    backbone = find_backbone(whole)
    model: Any = whole.base_model if backbone is None else backbone.module
    tokenizer = options.tokenizer if options.tokenizer is not None else getattr(whole, "tokenizer", None)
    if tokenizer is None:
        adapter = source.adapter if isinstance(source, Pretrained) else None
        saved_at = adapter if adapter and (adapter / "tokenizer_config.json").is_file() else model.config.name_or_path
        tokenizer = read_tokenizer(str(saved_at), model.config, options.trust_remote_code)
    vocabulary = tokenizer.get_vocab()
    serving = (kind for kind in HuggingFaceModel.families if kind._serves(model.config, vocabulary))
    made = (family or next(serving, HuggingFaceModel))(name, model, tokenizer)
    if isinstance(source, Pretrained):  # transformers has cast it, and kept in float32 what must be
        made._asked_dtype = options.dtype
    return made


def check_config(name: str, config: Any) -> None:
    if not all(hasattr(config, key) for key in ("vocab_size", "num_hidden_layers", "hidden_size")):
        raise ValueError(f"{name} is a {config.model_type} model, which reads no sequence of tokens")


def find_pretrained(name: str, source: Any, family: type[HuggingFaceModel] | None = None) -> Loader | None:
    """Asked last, since it takes any name with a slash for a Hugging Face id."""
    if isinstance(source, nn.Module):
        config: Any = getattr(source, "config", None)
        config = config or next((m.config for m in source.modules() if hasattr(type(m), "base_model_prefix")), None)
        if not hasattr(config, "model_type"):
            return None
        check_config(name, config)
        return partial(load_pretrained, name, source, family=family, options=Options())
    is_folder = isinstance(source, Path) and any((source / file).is_file() for file in ("config.json", ADAPTER_CONFIG))
    if is_folder or (isinstance(source, str) and "/" in source):
        return partial(load_pretrained, name, locate(str(source)), family=family, options=Options())
    return None


def find_stack(model: nn.Module, blocks: Sequence[nn.Module], ids: Tensor) -> Backbone:
    """One pass over the tokens ``ids`` shows the final norm: the one, if any, that takes the last block's output."""
    outputs, norms = [], []

    def keep(module: nn.Module, args: Any, output: Any) -> None:
        outputs.append(output if isinstance(output, Tensor) else output[0])

    def compare(module: nn.Module, args: Any) -> None:
        # Sorted, since the model may have moved the axes in between.
        if outputs and args and args[0].flatten().float().sort()[0].equal(outputs[0].flatten().float().sort()[0]):
            norms.append(module)

    with ExitStack() as hooks, torch.no_grad():
        hooks.enter_context(blocks[-1].register_forward_hook(keep))
        for module in model.modules():
            if "norm" in type(module).__name__.lower():
                hooks.enter_context(module.register_forward_pre_hook(compare))
        result = model(ids[None])
    if not outputs:
        raise ValueError(f"{type(model).__name__} never calls its last block; wrap it in a subclass of ProteinModel")
    gives_rows = isinstance(result, dict) and next(iter(result)) == "last_hidden_state"
    return Backbone(model, list(blocks), [model if gives_rows else next(iter(norms), blocks[-1])])


def unpadded_states(stack: Backbone, layers: Sequence[Layer], ids: Tensor) -> dict[Layer, Tensor]:
    """Each layer as ``(T, D)`` for one sequence. Without padding, it does not matter what kind of mask is meant."""
    return {layer: x.reshape(len(ids), -1) for layer, x in hidden_states(stack, layers, ids[None]).items()}
