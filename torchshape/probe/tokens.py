"""Which of a layer's rows are measured, as far as the arguments of a call tell."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .._core.devices import upload
from .._core.errors import warn
from .._core.waits import on_host
from .calls import Call
from .masks import read_attention, read_starts, sequence_numbers
from .vocabulary import Vocabulary

_IDS = ("input_ids", "sequence_tokens")
_OTHER_MASKS = re.compile(r"mask|pixel_mask|(.*pad.*|.*attention|attn)_mask|(.*_)?(lengths|lens)")
MASK_ADVICE = "mark the tokens to measure with probe.set_batch(mask=...)"


@dataclass
class Tokens:
    """Each ``(B, T)``, or None if nothing tells: the tokens that are ``attended`` and so no padding, those of them
    that are ``real`` and so not special, and the ``sequences`` that they belong to where a row packs several.

    ``doubt`` is a warning for a user who gives no mask.
    """

    attended: Tensor | None = None
    real: Tensor | None = None
    sequences: Tensor | None = None
    ids: Tensor | None = None
    doubt: str = ""

    def marks(self, layer: str, length: int, settled: bool) -> Tensor | None:
        """The tokens to measure in a layer of ``length`` tokens. With ``settled``, the user has said which they are."""
        if self.doubt and not settled:
            warn(f"{self.doubt}; {MASK_ADVICE}")
        return self.real

    def on_host(self) -> "Tokens":
        """They decide how many rows each layer gives, which an accelerator would be waited for at every layer."""
        attended, real, sequences = on_host([self.attended, self.real, self.sequences])
        return replace(self, attended=attended, real=real, sequences=sequences)


def among(ids: Tensor, chosen: frozenset[int]) -> Tensor:
    return torch.isin(ids, upload(torch.tensor(sorted(chosen), dtype=ids.dtype, device="cpu"), ids.device))


def ids_of(call: Call) -> Tensor | None:
    ids = call.tensor(*_IDS, *(["tokens"] if hasattr(call.module, "padding_idx") else []))
    return ids if ids is not None and ids.ndim == 2 else None


def _shape(call: Call) -> tuple[int, ...] | None:
    """``(B, T)`` of the call's own tokens."""
    if (ids := ids_of(call)) is not None:
        return tuple(ids.shape)
    if (rows := call.tensor("inputs_embeds")) is not None:
        return tuple(rows.shape[:2])
    for mask in (call.tensor("attention_mask"), call.padding, call.tensor("sequence_id")):
        if mask is not None and mask.ndim in (2, 4):
            return (len(mask), mask.shape[-1])
    rows = call.tensor("x") if "sequence_id" in call.arguments else None
    return None if rows is None else tuple(rows.shape[:2])


def find_ids(call: Call, earlier: Sequence[Call]) -> tuple[Tensor | None, Call]:
    """The ids of the call's tokens, and the call that was given them. A model may hand on their embeddings only."""
    if (ids := ids_of(call)) is not None:
        return ids, call
    shape = _shape(call)
    for other in reversed(earlier):
        if call.source is not None and other.source is None:
            ids = other.tensor("decoder_input_ids")
        else:
            ids = ids_of(other) if (call.source is None) == (other.source is None) else None
        if ids is not None and tuple(ids.shape) == shape:
            return ids, other
    return None, call


def _attention(call: Call, shape: tuple[int, ...]) -> tuple[Tensor | None, Tensor | None]:
    if (owners := call.tensor("sequence_id")) is not None and tuple(owners.shape) == shape:
        attended = owners if owners.dtype == torch.bool else owners >= 0
        also, _ = read_attention(call.arguments.get("attention_mask"), *shape, past=0)  # type: ignore[misc]
        return attended if also is None else attended & also, None
    if call.arguments.get("attention_mask") is None and call.padding is not None:
        return (call.padding == 0 if tuple(call.padding.shape) == shape else None), None
    return read_attention(call.arguments.get("attention_mask"), *shape, past=call.past)  # type: ignore[misc]


def unread_mask(call: Call) -> str:
    """A doubt, if an argument looks as if it marks padding in a way that the probe does not know."""
    for name, value in call.arguments.items():
        if (
            value is None
            or call.is_torchs
            or not _OTHER_MASKS.fullmatch(name)
            or name.startswith(("enc", "dec", "cross"))
        ):
            continue
        if isinstance(value, Tensor):
            may_be_causal = value.ndim > 1 and value.shape[-1] == value.shape[-2] and name in ("mask", "attn_mask")
            varies = not may_be_causal and value.numel() > 1 and bool((value != value.flatten()[0]).any())
        else:
            varies = len(set(map(str, value))) > 1 if isinstance(value, list | tuple) else name == "attention_mask"
        if varies and not isinstance(value, dict):
            return (
                f"the probe cannot tell from the argument {name!r} which tokens are padding, so any padding is measured"
            )
    return ""


def _unnamed_padding(ids: Tensor, real: Tensor) -> str:
    """A doubt, if some rows start or end in a run of an id that stands nowhere else."""
    for rows, kept in ((ids, real), (ids.flip(1), real.flip(1))):
        runs = (rows == rows[:, :1]).cumprod(1).bool()
        for candidate in rows[(runs & kept).sum(1) >= 3, 0].unique().tolist():
            is_candidate = rows == candidate
            if not (is_candidate & ~runs).any() and not is_candidate[:, 0].all():
                return f"the id {candidate} looks like padding, but there is no attention_mask, so it is measured"
    return ""


def _check_blanks(ids: Tensor, real: Tensor, blanks: frozenset[int]) -> None:
    count, total = int((among(ids, blanks) & real).sum()), int(real.sum())
    if 2 * count >= total > 0 and ids.shape[1] > 2:
        warn(
            "half or more of the tokens are <unk> or a bare space, and are measured as if they were residues. Check "
            "the tokenizer's output: tokenizer.convert_tokens_to_ids(list(sequence)) gives one id a letter. "
            f"Or {MASK_ADVICE}"
        )


def read_tokens(call: Call, ids: Tensor | None, vocabulary: Vocabulary, drop: bool, settled: bool) -> Tokens:
    """The tokens of a call to a model of text or of residues, or to any module that takes a mask."""
    shape = _shape(call)
    doubt = ""
    if ids is None and drop and vocabulary.special:
        doubt = (
            "the model was called without input_ids, so special tokens, such as the start token, are measured with "
            "the others"
        )
    if shape is None:
        return Tokens(doubt=doubt or unread_mask(call))
    attended, starts = _attention(call, shape)
    has_mask = attended is not None
    if attended is None and ids is not None:
        attended = ~among(ids, vocabulary.padding)
        if call.source is not None and not call.past:  # T5's decoder starts with the id of padding
            attended[:, 0] = True
    elif attended is None:
        attended = torch.ones(shape, dtype=torch.bool, device="cpu")
    real = attended
    if ids is not None:
        attended = attended.to(ids.device)
        real = attended & ~among(ids, vocabulary.special) if drop else attended
        if vocabulary.blanks and not settled:
            _check_blanks(ids, real, vocabulary.blanks)
    if (told := read_starts(call.arguments, attended)) is not None:
        starts = told if starts is None else starts.to(told.device) | told
    if not has_mask and attended.all():
        doubt = doubt or unread_mask(call) or ("" if ids is None or vocabulary.padding else _unnamed_padding(ids, real))
    return Tokens(attended, real, sequence_numbers(starts, attended), ids, doubt)


def protein_tokens(arguments: dict[str, Any], drop_start: bool) -> Tokens:
    """The same for a protein model, whose rows are padded on the right."""
    start = bool(arguments.get("start"))
    lengths = torch.tensor([len(protein.sequence) + start for protein in arguments["proteins"]], device="cpu")
    places = torch.arange(int(lengths.max()), device="cpu")
    attended = places < lengths[:, None]
    return Tokens(attended, attended & (places >= (start and drop_start)))
