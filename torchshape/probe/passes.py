"""What the hooks keep of one forward pass."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from .axes import Clues, Evidence
from .calls import Call


@dataclass
class Output:
    """A layer's ``rows``, the ``call`` whose tokens they are, and ``clues`` to its axes. A packed batch of a recurrent
    module comes with its ``packing``. With ``is_inside``, that call had not ended, so its tokens must fit."""

    rows: Tensor
    call: Call | None
    is_inside: bool
    clues: Clues
    packing: PackedSequence | None = None
    effect: str = ""


@dataclass
class Pass:
    """What one forward pass has left so far. ``calls`` tell of tokens, and ``running`` are those that have not ended.

    ``latest`` is the number and the output of the last block that ran, and ``entering`` what the block after a probed
    layer took. ``effect`` is what train mode has done to the rows, in a pass without gradients.
    """

    opener: nn.Module
    has_grad: bool
    calls: list[Call]
    running: list[Call] = field(default_factory=list)
    outputs: dict[str, Output] = field(default_factory=dict)
    evidence: Evidence = field(default_factory=Evidence)
    latest: tuple[int, Tensor] | None = None
    entering: dict[int, Tensor] = field(default_factory=dict)
    effect: str = ""
    unasked: dict[str, Any] = field(default_factory=dict)
    is_checked: bool = False
