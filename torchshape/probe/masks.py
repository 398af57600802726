"""What attention masks and position ids say about padding, and about where one sequence ends and the next starts."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

# An additive mask lowers a score by at least this much to hide a token. Biases are far smaller.
_HIDING = -1000


def allowed(mask: Tensor) -> Tensor:
    """True where a mask lets attention through, whether it is of ones and zeros or is added to the scores."""
    is_additive = mask.is_floating_point() and (mask.min() < 0 or mask.max() == 0)
    return mask > _HIDING if is_additive else mask != 0


def read_attention(mask: Any, batch: int, length: int, past: int) -> tuple[Tensor | None, Tensor | None]:
    """The tokens that are no padding, and those that start a sequence, each ``(B, T)`` or None if it does not tell.

    ``past`` tokens of earlier passes, which are in a cache, come before the ``length`` tokens of this one.
    """
    if isinstance(mask, Mapping):  # one for each kind of block
        mask = mask.get("full_attention", next(iter(mask.values()), None))
    if not isinstance(mask, Tensor) or mask.ndim not in (2, 3, 4) or len(mask) not in (1, batch):
        return None, None
    first = past if past + length <= mask.shape[-1] else mask.shape[-1] - length
    if first < 0:
        return None, None
    if mask.ndim == 2:
        first = first if past else mask.shape[1] - length
        return allowed(mask)[:, first : first + length].expand(batch, -1), None
    sees = allowed(mask) if mask.ndim == 3 else allowed(mask).any(1)
    if sees.shape[1] == 1:
        return sees[:, 0, first : first + length].expand(batch, -1), None
    if sees.shape[1] != length:
        return None, None
    sees = sees.expand(batch, -1, -1)
    among = sees[:, :, first : first + length]
    # Attention to nothing gives NaN, so masks often let padding see everything, or itself.
    sees_all = sees.all(2) & ~among[:, -1]
    links = among & ~sees_all[:, :, None]
    looks_back, is_seen_later = links.tril(-1).any(2), links.tril(-1).any(1)
    attended = links.diagonal(dim1=1, dim2=2).clone()
    if not past:
        is_linked = looks_back | is_seen_later
        attended &= is_linked | ~is_linked.any(1, keepdim=True)
        # Padding on the right may look back too, but then the next token looks past it.
        is_skipped = looks_back[:, 1:] & ~links.diagonal(-1, dim1=1, dim2=2) & ~is_seen_later[:, :-1]
        attended[:, :-1] &= ~is_skipped
        attended[:, 1:] &= ~(is_skipped & ~is_seen_later[:, 1:])
    return attended, attended & ~looks_back


def _previous(values: Tensor, attended: Tensor) -> Tensor:
    """For each token, the value at the last token before it that is no padding."""
    places = torch.arange(values.shape[1], device=values.device)
    latest = torch.where(attended, places, 0).cummax(1).values
    return values.gather(1, latest.roll(1, 1))


def read_starts(arguments: Mapping[str, Any], attended: Tensor) -> Tensor | None:
    """``(B, T)``, true where a packed sequence starts, by its bounds, its id, or its positions that begin again."""

    def by_token(value: Any) -> Tensor | None:
        fits = isinstance(value, Tensor) and value.shape in (attended.shape, (1, attended.shape[1]))
        return value.to(attended.device).expand_as(attended) if fits else None

    for name in ("cu_seq_lens_q", "cu_seq_lens", "cu_seqlens"):
        if isinstance(bounds := arguments.get(name), Tensor) and int(bounds[-1]) == attended.numel():
            places = torch.arange(attended.numel(), device=attended.device)
            return torch.isin(places, bounds.to(places)).view_as(attended)
    for name in ("sequence_id", "seq_idx"):
        if (owners := by_token(arguments.get(name))) is not None:
            return attended & (owners != _previous(owners, attended))
    positions = arguments.get("position_ids")
    if isinstance(positions, Tensor) and positions.ndim == 3 and len(positions) == 4:
        positions = positions[0]  # the others are an image's time, height and width
    if (positions := by_token(positions)) is not None and positions.min() < positions.max():
        return attended & (positions <= _previous(positions, attended))
    return None


def sequence_numbers(starts: Tensor | None, attended: Tensor) -> Tensor | None:
    """``(B, T)``: each token's sequence, counted through the batch. None if each row is one sequence."""
    if starts is None:
        return None
    opens = starts & attended & (attended.cumsum(1) > 1)
    if not opens.any():
        return None
    opens[:, 0] = True
    return opens.flatten().cumsum(0).view_as(opens) - 1
