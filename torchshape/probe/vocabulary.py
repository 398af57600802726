"""Which ids of a model's vocabulary are padding, and which are special."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from .._core.errors import import_extra
from .architectures import esmc_token_table, family, is_fair_esm, parameter_names

_ROLES = ("bos", "eos", "cls", "sep", "pad", "decoder_start")
# What ProstT5 and Ankh 3 put before the residues. Their tokenizers need not call these special.
_PREFIX_TOKENS = ("<AA2fold>", "<fold2AA>", "[NLU]", "[S2S]")
# Ids that a family's vocabulary fixes and its config leaves out, by ``config.model_type``.
_FIXED_SPECIAL_IDS = {"esm": {0, 2}}
_FIXED_UNKNOWN_IDS = {"esm": {3}, "esmc": {3}, "t5": {2}}


@dataclass(frozen=True)
class Vocabulary:
    """``special`` are padding, start, end and prefix tokens. ``<mask>`` and ``<unk>`` stand for residues, and are not.

    ``ends`` close a sequence. ``blanks`` are ``<unk>`` and the bare space, which a misused tokenizer gives many of.
    ``doubt`` says why ``special`` may be incomplete.
    """

    padding: frozenset[int] = frozenset()
    special: frozenset[int] = frozenset()
    ends: frozenset[int] = frozenset()
    blanks: frozenset[int] = frozenset()
    doubt: str = ""


def _role_ids(source: Any, roles: Iterable[str]) -> frozenset[int]:
    found = [getattr(source, f"{role}_token_id", None) for role in roles]
    return frozenset(i for ids in found if ids is not None for i in (ids if isinstance(ids, list) else [ids]))


def _token_ids(tokenizer: Any, tokens: Iterable[str]) -> frozenset[int]:
    vocabulary = tokenizer.get_vocab() if hasattr(tokenizer, "get_vocab") else {}
    return frozenset(vocabulary[token] for token in tokens if token in vocabulary)


def _saved_tokenizer(source: str) -> Any:
    with suppress(Exception):  # each kind of tokenizer has its own errors for files or packages that are not there
        loader = import_extra("transformers", "proteins").AutoTokenizer
        tokenizer = loader.from_pretrained(source, local_files_only=True, trust_remote_code=False)
        # For a folder without a tokenizer's files, transformers makes up one that has hardly any other tokens.
        if len(tokenizer) > len(tokenizer.all_special_ids) + 2:
            return tokenizer
    return None


def _of_tokenizer(tokenizer: Any) -> Vocabulary:
    declared = frozenset(tokenizer.all_special_ids) - _role_ids(tokenizer, ["unk", "mask"])
    special = declared | _role_ids(tokenizer, _ROLES) | _token_ids(tokenizer, _PREFIX_TOKENS)
    blanks = _role_ids(tokenizer, ["unk"]) | _token_ids(tokenizer, ["▁"])
    return Vocabulary(_role_ids(tokenizer, ["pad"]), special, _role_ids(tokenizer, ["eos"]), blanks - special)


def _of_config(config: Any, source: str) -> Vocabulary:
    kind = config.model_type
    padding, ends = _role_ids(config, ["pad"]), _role_ids(config, ["eos"])
    special = _role_ids(config, _ROLES) | _FIXED_SPECIAL_IDS.get(kind, set())
    tokenizer = _saved_tokenizer(source) if source and kind not in _FIXED_SPECIAL_IDS else None
    if tokenizer is None:
        doubt = (
            f"this {kind} model does not name its special tokens, so they are measured with the others; to leave them "
            "out, give the Probe tokenizer="
        )
        blanks = frozenset(_FIXED_UNKNOWN_IDS.get(kind, ()))
        return Vocabulary(padding, special, ends, blanks - special, "" if special - padding else doubt)
    told = _of_tokenizer(tokenizer)
    # Some configs, such as CLIP's, hold their class's default ids, which are ordinary tokens of their vocabulary.
    marked = {*tokenizer.all_special_ids, *getattr(tokenizer, "added_tokens_decoder", ())}
    named = _role_ids(tokenizer, _ROLES) | _token_ids(tokenizer, _PREFIX_TOKENS)
    is_complete = (special - padding) & marked and kind != "whisper"  # whose prompt is of language and task tokens
    special = special & marked | (named if is_complete else told.special)
    return Vocabulary(padding & marked | told.padding, special, ends & marked | told.ends, told.blanks)


def vocabulary_of(module: Any, tokenizer: Any, source: str) -> Vocabulary:
    """That of the ids which ``module`` takes. ``source`` is where the model, and maybe a tokenizer, was loaded from."""
    if is_fair_esm(module):
        return Vocabulary(
            frozenset({module.padding_idx}), frozenset({module.padding_idx, module.cls_idx, module.eos_idx})
        )
    if tokenizer is not None:
        return _of_tokenizer(tokenizer)
    if esmc_token_table(module) is not None:  # <cls>, <pad>, <eos> and the break between chains; <unk>
        return Vocabulary(frozenset({1}), frozenset({0, 1, 2, 31}), blanks=frozenset({3}))
    if family(module) and hasattr(module.config, "vocab_size") and "input_ids" in parameter_names(module):
        return _of_config(module.config, getattr(module.config, "name_or_path", "") or source)
    return Vocabulary()
