"""The tokens of images and of sound, whose number only a layer's shape gives away."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from .._core.errors import warn
from .architectures import family
from .calls import Call
from .masks import allowed
from .tokens import MASK_ADVICE, Tokens

_LEADING = re.compile(r"(cls|class|dist|distillation|reg|register|cls_register|storage)_tokens?|(cls|class)_embedding")
_TRAILING = re.compile("detection_tokens")
# Families that put even the class token after the patches, and those that run on a part of the patches.
_CLASS_TOKEN_LAST = {"llama4_vision_model"}
_SAMPLING = {"vit_mae"}
# Private methods of transformers' audio models, from a number of samples to a number of frames.
_FRAME_COUNTERS = ("_get_feat_extract_output_lengths", "_get_subsampling_output_length")


def learned_tokens(module: nn.Module) -> tuple[int, int]:
    """How many learned tokens a vision transformer puts before its patches, and how many after them."""
    before = after = 0
    for name, weight in module.named_parameters():
        count = math.prod(weight.shape[:-1])
        before += count * bool(_LEADING.fullmatch(name.rpartition(".")[2]))
        after += count * bool(_TRAILING.fullmatch(name.rpartition(".")[2]))
    return (0, before + after) if family(module) in _CLASS_TOKEN_LAST else (before, after)


@dataclass
class Patches(Tokens):
    """The learned tokens ``before`` and ``after`` the patches go, where a layer has that many rows more than one of
    the ``grids`` that the model's convolutions made."""

    before: int = 0
    after: int = 0
    grids: set[int] = field(default_factory=set)
    is_sample: bool = False

    def marks(self, layer: str, length: int, settled: bool) -> Tensor | None:
        real = super().marks(layer, length, settled)
        patches = length - self.before - self.after
        if patches not in self.grids and length in self.grids:  # the learned tokens have yet to join
            return real
        if patches not in self.grids and not self.is_sample:
            if settled:
                return real
            if self.before or self.after:
                warn(
                    f"{layer} has {length} tokens, and the probe cannot check that {patches} of them are patches; it "
                    f"leaves out the first {self.before} and the last {self.after}. To choose, {MASK_ADVICE}"
                )
            elif self.grids and length > max(self.grids):
                warn(f"{layer} has {length} tokens for {max(self.grids)} patches, and all are measured; {MASK_ADVICE}")
        places = torch.arange(length, device="cpu" if real is None else real.device)
        is_patch = ((places >= self.before) & (places < length - self.after))[None]
        return is_patch if real is None or real.shape[1] != length else is_patch & real


def read_patches(call: Call, masked: Tokens, learned: tuple[int, int]) -> Patches:
    """``masked`` is what the call's attention mask says."""
    is_sample, grids = family(call.module) in _SAMPLING, set(call.grids)
    pixels, size = call.tensor("pixel_values"), getattr(getattr(call.module, "config", None), "patch_size", None)
    if pixels is not None and pixels.ndim > 3 and isinstance(size, int) and not grids:  # cut without a convolution
        grids = {(pixels.shape[-2] // size) * (pixels.shape[-1] // size)}
    if pixels is not None and pixels.ndim == 5:  # a video, whose frames may have been cut one by one
        grids |= {pixels.shape[1] * grid for grid in grids}
    return Patches(masked.attended, masked.real, None, None, masked.doubt, *learned, grids, is_sample)


@dataclass
class Frames(Tokens):
    """``attended`` is by sample, and the ``model`` knows how many frames it makes of so many samples."""

    model: Any = None

    def marks(self, layer: str, length: int, settled: bool) -> Tensor | None:
        super().marks(layer, length, settled)
        if self.attended is None or self.attended.shape[1] == length:
            return self.attended
        samples = self.attended.sum(1)
        if (samples == self.attended.shape[1]).all():
            return None
        count_frames = next(filter(None, (getattr(self.model, name, None) for name in _FRAME_COUNTERS)), None)
        if count_frames is not None and self.attended[:, 0].all():
            *counts, most = (int(count_frames(n)) for n in (*samples, samples.new_tensor(self.attended.shape[1])))
            if most == length:
                return torch.arange(length, device="cpu") < torch.tensor(counts, device="cpu")[:, None]
        if settled:
            return None
        raise ValueError(
            f"{layer} has {length} frames for an attention_mask of {self.attended.shape[1]} samples, and the model's "
            f"{_FRAME_COUNTERS[0]} is absent or does not say which are padding; {MASK_ADVICE}"
        )


def read_frames(call: Call, earlier: list[Call], sound: Tensor) -> Frames:
    """Whisper, for one, does not hand the mask on to its encoder."""
    same_sound = [other for other in (call, *earlier) if other.tensor("input_values", "input_features") is not None]
    for other in same_sound:
        if (mask := other.tensor("attention_mask")) is not None and mask.ndim == 2 and len(mask) == len(sound):
            return Frames(allowed(mask), model=call.module)
    tails = [sound.movedim(axis, 1)[:, -4:] for axis in range(1, sound.ndim)]
    if any(tail.shape[1] == 4 and (tail == tail[:, :1]).flatten(1).all(1).any() for tail in tails):
        return Frames(doubt="the sound ends in padding, which is measured: pass the model an attention_mask")
    return Frames()
