"""What the hooks keep of a pass, and from that its layers as (batch, tokens, features), each with its tokens."""

import threading
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from .._core.errors import warn
from .architectures import Backbone, is_pretrained, parameter_names
from .axes import Clues, Evidence, Layout, arranged, find_layout
from .calls import Call
from .generation import Step, follow
from .media import learned_tokens, read_frames, read_patches
from .tokens import Tokens, find_ids, protein_tokens, read_tokens
from .vocabulary import Vocabulary, vocabulary_of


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


@dataclass(frozen=True)
class Layer:
    """``rows`` are batch first and features last, unless a transform is to make them so. ``tokens`` that are not
    ``binding`` come from a module that the layer is not in, and count only if they fit. Their marks are on the CPU."""

    rows: Tensor
    tokens: Tokens
    binding: bool = True
    step: Step | None = None


class Interpreter:
    """It remembers what holds for all passes of a model, and each thread's last pass, which the next may continue."""

    def __init__(self, model: nn.Module, backbone: Backbone | None, tokenizer: Any, drop: bool, arrange: bool) -> None:
        self._backbone, self._tokenizer, self._drop, self._arrange = backbone, tokenizer, drop, arrange
        sources = (getattr(part.config, "name_or_path", "") for part in model.modules() if hasattr(part, "config"))
        self._source = next(filter(None, sources), "")
        self._is_causal = any(
            hasattr(type(part), "generate") or vars(part).get("is_causal") for part in model.modules()
        )
        self._vocabularies: dict[nn.Module, Vocabulary] = {}
        self._learned: dict[nn.Module, tuple[int, int]] = {}
        self._layouts: dict[tuple[str, int], Layout] = {}
        self.steps: dict[tuple[int, nn.Module], Step | None] = {}
        if backbone is not None and not backbone.offered:
            self._vocabulary(backbone.module)  # so that a doubt shows before the first pass

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"steps": {}}

    def layers(self, recorded: Pass, settled: bool) -> dict[str, Layer]:
        """With ``settled``, the user has given a mask."""
        read: dict[Call, tuple[Tokens, Step | None]] = {}
        layers = {}
        for name, output in recorded.outputs.items():
            if output.packing is not None:
                layers[name] = self._unpacked(output)
                continue
            call, binding = self._speaker(output, recorded)
            if call not in read:
                tokens, step = self._tokens(call, recorded.calls[: recorded.calls.index(call)], settled)
                read[call] = tokens.on_host(), step
            tokens, step = read[call]
            rows = self._arranged(name, output, recorded)
            if self._backbone is not None and self._backbone.pads and rows.ndim == 3 and tokens.real is not None:
                rows = rows[:, : tokens.real.shape[1]]
            if tokens.real is not None and tokens.sequences is None and not is_pretrained(call.module):
                binding = binding and not tokens.real.all()
            layers[name] = Layer(rows, tokens, binding, step)
        return layers

    def _speaker(self, output: Output, recorded: Pass) -> tuple[Call, bool]:
        """A layer that comes before any call with tokens, such as an embedding of the user's, takes the first one's."""
        call = output.call or recorded.calls[0]
        later = recorded.calls[recorded.calls.index(call) + 1 :]
        is_plain = not (call.is_torchs or is_pretrained(call.module))
        if later and is_plain and call.tensor("input_ids", "attention_mask", "src_key_padding_mask") is None:
            return later[0], False
        return call, output.is_inside or not call.is_torchs

    def _vocabulary(self, module: nn.Module) -> Vocabulary:
        if module not in self._vocabularies:
            self._vocabularies[module] = vocabulary_of(module, self._tokenizer, self._source)
            if self._drop and self._vocabularies[module].doubt:
                warn(self._vocabularies[module].doubt)
        return self._vocabularies[module]

    def _tokens(self, call: Call, earlier: list[Call], settled: bool) -> tuple[Tokens, Step | None]:
        if self._backbone is not None and self._backbone.offered and call.module is self._backbone.module:
            return protein_tokens(call.arguments, self._drop), None
        ids, given_to = find_ids(call, earlier)
        if ids is None and call.tensor("inputs_embeds") is None and not call.is_torchs:
            if call.module not in self._learned:
                self._learned[call.module] = learned_tokens(call.module)
            learned = self._learned[call.module]
            sound = call.tensor("input_values", "input_features")
            if sound is not None and not any(learned) and is_pretrained(call.module):
                return read_frames(call, earlier, sound), None
            masked = read_tokens(call, None, Vocabulary(), self._drop, settled)
            is_image = call.grids if any(learned) else call.tensor("pixel_values") is not None
            if self._drop and (is_image or (any(learned) and is_pretrained(call.module))):
                return read_patches(call, masked, learned), None
            return masked, None
        vocabulary = self._vocabulary(call.module if is_pretrained(call.module) else given_to.module)
        if vocabulary == Vocabulary() and ids is not None and self._backbone is not None:  # a wrapper of the user's
            vocabulary = self._vocabulary(self._backbone.module)
        tokens = read_tokens(call, ids, vocabulary, self._drop, settled)
        key = threading.get_ident(), call.module
        is_causal = self._is_causal or call.past > 0 or "use_cache" in parameter_names(call.module)
        self.steps[key] = follow(self.steps.get(key), call, tokens, vocabulary, is_causal)
        return tokens, self.steps[key]

    def _arranged(self, name: str, output: Output, recorded: Pass) -> Tensor:
        x = output.rows
        if not self._arrange or x.is_nested:
            return x
        if x.ndim < 3:
            layout = recorded.evidence.of(output.clues.output) or output.clues.inherited
            return arranged(x, layout) if layout is not None and layout.features == 0 else x
        layout = find_layout(name, output.clues, recorded.evidence, self._layouts.get((name, x.ndim)))
        if x.shape[:2] != (1, 1):  # which would fit either order
            self._layouts[name, x.ndim] = layout
        return arranged(x, layout)

    def _unpacked(self, output: Output) -> Layer:
        assert output.packing is not None
        if not self._arrange:
            return Layer(output.rows, Tokens())
        rows, lengths = pad_packed_sequence(output.packing._replace(data=output.rows), batch_first=True)
        attended = torch.arange(rows.shape[1], device="cpu") < lengths[:, None]
        return Layer(rows, Tokens(attended, attended))
