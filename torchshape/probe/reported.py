"""Numbered layers against what a transformers model itself returns."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .architectures import Backbone

_ADVICE = "name the modules to probe instead, as in layers=['encoder.layers.*']"


def _refusal(backbone: Backbone, finding: str) -> ValueError:
    return ValueError(f"the probe cannot number the layers of {type(backbone.module).__name__}: {finding}; {_ADVICE}")


def asking(kwargs: dict[str, Any]) -> dict[str, Any]:
    """The keywords of a call that also returns ``hidden_states``, by name."""
    return kwargs | {"output_hidden_states": True, "return_dict": True}


def as_asked(backbone: Backbone, kwargs: dict[str, Any], output: Any) -> Any:
    """What the model would have returned for the caller's own ``kwargs``."""

    def wanted(name: str) -> bool:
        return bool(getattr(backbone.config, name, False) if kwargs.get(name) is None else kwargs[name])

    if not wanted("output_hidden_states"):
        output = type(output)(**{name: value for name, value in output.items() if not name.endswith("hidden_states")})
    return output if wanted("return_dict") else output.to_tuple()


def reported_states(backbone: Backbone, output: Any) -> list[Tensor]:
    """All layers, from the output of a call that was ``asking`` for them."""
    side = "encoder_" if "encoder_hidden_states" in output else ""
    states = list(output.get(f"{side}hidden_states") or ())
    if len(states) != backbone.reported or not all(isinstance(state, Tensor) for state in states):
        raise _refusal(backbone, f"it gave {len(states)} hidden states, and its config implies {backbone.reported}")
    return [*states[:-1], output.get(f"{side}last_hidden_state", states[-1])]


def last_state(backbone: Backbone, output: Any, last_block: Tensor | None) -> Tensor:
    """The model's own last layer. Where that has no name, it must have a row for each of the last block's."""
    if isinstance(output, Mapping):
        if "last_hidden_state" not in output:
            raise _refusal(backbone, f"it returns {', '.join(output)}, and no last_hidden_state")
        return output["last_hidden_state"]
    state = output[0] if isinstance(output, tuple | list) else output
    if not isinstance(state, Tensor):
        raise _refusal(backbone, f"it returns {type(state).__name__} for its last layer")
    if (
        last_block is not None
        and not backbone.pads
        and last_block.ndim == 3
        and state.shape[:-1] != last_block.shape[:-1]
    ):
        shapes = f"{tuple(state.shape)}, and its last block's {tuple(last_block.shape)}"
        raise _refusal(backbone, f"its first output has shape {shapes}")
    return state


def is_same(first: Tensor, second: Tensor) -> bool:
    """Mostly they are one tensor, and then this costs nothing."""
    if first.shape != second.shape:
        return False
    if first.data_ptr() == second.data_ptr() and first.stride() == second.stride():
        return True
    coarser = max(first.dtype, second.dtype, key=lambda dtype: torch.finfo(dtype).eps)
    first, second = (x.detach().to(first.device, coarser) for x in (first, second))
    return torch.allclose(first, second, rtol=0, atol=0, equal_nan=True)


def check_states(backbone: Backbone, output: Any, layers: dict[int, Tensor]) -> bool:
    """Compare the layers before the last with the ``hidden_states`` that the model returned, and say if it did."""
    states = output.get("hidden_states") if isinstance(output, Mapping) else None
    if not isinstance(states, tuple | list) or len(states) != backbone.depth + 1:
        return False
    for number, rows in layers.items():
        if number == backbone.depth or not isinstance(state := states[number], Tensor):
            continue
        if not is_same(rows[:, : state.shape[1]] if backbone.pads else rows, state):
            raise _refusal(backbone, f"its hidden_states[{number}] is not what passes between its blocks there")
    return True
