"""Keeping rotary position embeddings right when a model's precision or mode changes."""

from typing import Any

import torch
from torch import nn


def cast(model: nn.Module, dtype: torch.dtype) -> None:
    """Rotary frequencies stay in float32. Positions are counted in their type, and bfloat16 counts to 256 only."""
    rotary: list[Any] = [m for m in model.modules() if "inv_freq" in dict(m.named_buffers(recurse=False))]
    frequencies = [module.inv_freq.float() for module in rotary]
    model.to(dtype)
    for module, kept in zip(rotary, frequencies, strict=True):
        module.inv_freq = kept


def forget_rotations(model: nn.Module) -> None:
    """ESM's code keeps the last pass's tables by their length alone.

    Those from under ``inference_mode`` would break a pass with gradients, and those from another precision round it.
    """
    for module in model.modules():
        if vars(module).get("_seq_len_cached") and "_cos_cached" in vars(module):
            vars(module).update(_seq_len_cached=0, _cos_cached=None)
