"""The layers of a model whose code is not transformers' own, so that nothing is known of its masks or outputs."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from ...probe.architectures import Backbone
from ...probe.hooks import hidden_states
from .base import Layer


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
