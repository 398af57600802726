"""Hooks that only hold on to tensors, and hand them over when the forward pass has ended well.

No arithmetic runs inside a layer's hook. So gradient checkpointing recomputes just what it saw the first time,
and a pass that fails halfway counts for no layer. Each thread has a pass of its own.
"""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from .._core.errors import warn
from .architectures import Backbone, parameter_names
from .axes import Clues, Layout, has_other_layouts, is_witness, keeps_axes, layout_in
from .calls import TORCH_LAYERS, Call, is_called_from, read_call, takes_tokens, train_mode_effect, units
from .hooks import block_input, first_item, first_tensor, has_probe, run_eagerly
from .interpreter import Output, Pass
from .layers import Site
from .reported import as_asked, asking, check_states, is_same, last_state, reported_states


def _is_recomputation() -> bool:
    """A forward pass within a backward pass is a checkpoint's recomputation of a batch that was counted."""
    if hasattr(torch._C, "_current_graph_task_id"):
        return torch._C._current_graph_task_id() != -1
    if torch.is_grad_enabled() and is_called_from("torch.utils.checkpoint"):
        raise RuntimeError(
            "this torch lacks torch._C._current_graph_task_id, by which a probe counts a checkpointed model's batch "
            "once; checkpoint the model's blocks, and not the whole model"
        )
    return False


class _Thread(threading.local):
    """A thread's open pass, and the latest calls of the models around it."""

    def __init__(self) -> None:
        self.current: Pass | None = None
        self.outer: dict[nn.Module, Call] = {}


class Recorder:
    """Calls ``begin()`` as a forward pass starts, and ``end(the pass)`` after it."""

    def __init__(
        self,
        root: nn.Module,
        backbone: Backbone | None,
        sites: Sequence[Site],
        grad: bool,
        begin: Callable[[], None],
        end: Callable[[Pass], None],
    ) -> None:
        self._root, self._backbone, self._sites, self._grad = root, backbone, sites, grad
        self._begin, self._end = begin, end
        self._numbered = {site.layer: site for site in sites if isinstance(site.layer, int) and not site.offered}
        self._thread, self._owner = _Thread(), threading.get_ident()

    def __reduce__(self) -> tuple[Any, ...]:
        """A model that is copied or pickled with the hooks on gets hooks that record nothing."""
        return Recorder, (None, None, (), False, None, None)

    @contextmanager
    def attached(self) -> Iterator[None]:
        """A module's hooks run in the order in which they are added here."""
        with ExitStack() as stack:

            def before(module: nn.Module, hook: Callable[..., Any], *bound: Any) -> None:
                stack.enter_context(module.register_forward_pre_hook(partial(hook, *bound), with_kwargs=True))

            def after(module: nn.Module, hook: Callable[..., Any], *bound: Any, always: bool = False) -> None:
                stack.enter_context(module.register_forward_hook(partial(hook, *bound), always_call=always))

            stack.enter_context(run_eagerly())
            backbone, boundaries = self._backbone, self._boundaries()
            inside = dict.fromkeys(unit for module in boundaries for unit in units(module))
            for module in boundaries:
                before(module, self._open)
            readers = self._readers(boundaries, inside)
            for module, speaker in readers.items():
                before(module, self._read_call, speaker, parameter_names(speaker))
            if backbone and backbone.token_table is not None:
                before(backbone.token_table, self._read_ids)
            for module in inside:
                if effect := train_mode_effect(module):
                    before(module, self._note_effect, effect)
            has_named = any(isinstance(site.layer, str) and not site.offered for site in self._sites)
            if has_named or (self._numbered and any(map(has_other_layouts, inside))):
                for module in inside:
                    if is_witness(module) or isinstance(module, nn.Conv2d | nn.Conv3d):
                        after(module, self._witness, is_witness(module))
            for site in self._sites:
                if site.layer not in self._numbered:
                    after(site.modules[0], self._keep_named, site, self._torch_layer_around(site))
            if backbone and self._numbered and backbone.reported:
                before(backbone.module, self._ask)
                after(backbone.module, self._keep_reported)
            elif backbone and self._numbered:
                for number, block in enumerate(backbone.blocks):
                    before(block, self._enter_block, number)
                    after(block, self._leave_block, number + 1)
                for module in backbone.entries if backbone.norm is None else [backbone.norm]:
                    after(module, self._keep_last)
            for module in readers:
                after(module, self._leave_call)
            for module in boundaries:
                after(module, self._close)
                after(module, self._abandon, always=True)
            yield

    def _boundaries(self) -> list[nn.Module]:
        """The modules whose call is a forward pass. The first of them to be called speaks for that pass."""

        def holds_all(module: nn.Module) -> bool:
            inside = set(module.modules())
            return all(not inside.isdisjoint(site.modules) for site in self._sites)

        # Where the backbone is enough, it does not matter which wrapper around it is called.
        if self._backbone and holds_all(self._backbone.module):
            return self._backbone.entries
        if hasattr(self._root, "training_step"):  # a LightningModule often calls its network, and not itself
            return [self._root, *filter(holds_all, self._root.children())]
        return [self._root]

    def _readers(self, boundaries: list[nn.Module], inside: Iterable[nn.Module]) -> dict[nn.Module, nn.Module]:
        """The modules whose arguments tell of tokens, each with the module whose parameters those are."""
        backbone = self._backbone
        if backbone and backbone.offered and all(site.offered for site in self._sites):
            return {backbone.module: backbone.module}
        around = [
            module for module in self._root.modules() if takes_tokens(module) and boundaries[0] in module.modules()
        ]
        readers = {module: module for module in (*around, *boundaries, *filter(takes_tokens, inside))}
        if backbone is not None:
            readers |= {
                entry: backbone.module if backbone.module in entry.children() else entry for entry in backbone.entries
            }
        return readers

    def _torch_layer_around(self, site: Site) -> nn.Module | None:
        layers = (module for module in self._root.modules() if isinstance(module, TORCH_LAYERS) and is_witness(module))
        return next((layer for layer in layers if site.modules[0] in layer.modules()), None)

    # A hook that another thread takes off during a call is called without keywords, so they have a default.

    def _open(self, module: nn.Module, *_: Any) -> None:
        current, thread = self._thread.current, threading.get_ident()
        if current is not None and module is not current.opener and module in current.opener.children():
            return
        has_own_probe = thread != self._owner and has_probe(thread)
        if self._sites and not has_own_probe and not _is_recomputation():
            # A reentrant checkpoint turns gradients off for a pass that is part of training.
            has_grad = torch.is_grad_enabled() or is_called_from("torch.utils.checkpoint")
            self._thread.current = Pass(module, has_grad, list(self._thread.outer.values()))
            self._thread.outer = {}
            self._begin()

    def _read_call(
        self, speaker: nn.Module, names: list[str], module: nn.Module, args: Any, kwargs: Any = None
    ) -> None:
        current = self._thread.current
        if current is None:
            if self._sites:
                self._thread.outer[module] = read_call(speaker, names, args, kwargs or {})
            return
        call = read_call(speaker, names, args, kwargs or {})
        is_entry = self._backbone is not None and module in self._backbone.entries[1:]
        if is_entry and any(running.module is self._backbone.module for running in current.running):  # type: ignore[union-attr]
            return
        says_nothing = call.is_torchs and call.padding is None and call.source is None
        repeats_stack = isinstance(module, TORCH_LAYERS) and current.running and current.running[-1].is_torchs
        if module is current.opener or not (
            says_nothing or (repeats_stack and current.running[-1].padding is not None)
        ):
            current.calls.append(call)
            current.running.append(call)

    def _read_ids(self, module: nn.Module, args: Any, *_: Any) -> None:
        if self._thread.current is None and self._backbone is not None and args:
            self._thread.outer[module] = Call(self._backbone.module, {"input_ids": args[0]})

    def _leave_call(self, module: nn.Module, *_: Any) -> None:
        current = self._thread.current
        if current is None:
            self._thread.outer.pop(module, None)
        elif current.running and current.running[-1].module is module:
            current.running.pop()

    def _note_effect(self, effect: str, module: nn.Module, *_: Any) -> None:
        if (current := self._thread.current) is not None and module.training and not current.has_grad:
            current.effect = current.effect or effect

    def _witness(self, tells_layout: bool, module: nn.Module, args: Any, output: Any) -> None:
        if (current := self._thread.current) is None:
            return
        if tells_layout:
            current.evidence.add(module, first_item(args), first_item(output))
        if isinstance(module, nn.Conv2d | nn.Conv3d) and isinstance(output, Tensor):
            for call in current.running:
                call.grids.add(math.prod(output.shape[2:]))

    def _keep(self, current: Pass, site: Site, tensor: Tensor, layout: Layout | None, copy: bool) -> Output:
        rows = tensor if self._grad else tensor.detach()
        # Any module's output may be overwritten by the next, as by an in-place ReLU. But under a reentrant
        # checkpoint, only the very tensor that a block returns is given a graph afterwards.
        awaits_graph = self._grad and not torch.is_grad_enabled() and site.modules[0].training
        rows = rows.clone() if copy and not awaits_graph else rows
        call = current.calls[-1] if current.calls else None
        if site.layer in self._numbered:
            call = current.running[-1] if current.running else call
        clues = Clues(tensor, layout, current.evidence.width)
        current.outputs[site.name] = Output(rows, call, call in current.running, clues, effect=current.effect)
        return current.outputs[site.name]

    def _keep_named(self, site: Site, around: nn.Module | None, module: nn.Module, args: Any, output: Any) -> None:
        if (current := self._thread.current) is None:
            return
        self._check_once(current, site)
        tensor, taken = first_tensor(output, site), first_item(args)
        layout = None
        if around is not None:
            layout = layout_in(around, tensor)
        elif self._backbone and self._backbone.is_time_first(module):
            layout = Layout(-1, 1)
        elif isinstance(taken, Tensor) and not (taken.is_nested or tensor.is_nested):
            layout = current.evidence.of(taken) if keeps_axes(module, taken, tensor) else None
        kept = self._keep(current, site, tensor, layout, copy=not site.offered)
        packing = output[0] if isinstance(output, tuple) and not isinstance(output, PackedSequence) else output
        kept.packing = packing if isinstance(packing, PackedSequence) else None
        if kept.call is not None and taken is not None and taken is kept.call.source:
            # The keys and values of cross-attention have a row for each of the encoder's tokens.
            kept.call = next((call for call in reversed(current.calls) if call.source is None), None)

    def _check_once(self, current: Pass, site: Site) -> None:
        if site.name in current.outputs:
            raise RuntimeError(f"{site.name} ran twice in one forward pass, so its output is ambiguous")

    def _keep_numbered(self, current: Pass, numbers: Iterable[int], tensor: Tensor) -> None:
        assert self._backbone is not None
        for site in (self._numbered[number] for number in numbers if number in self._numbered):
            self._check_once(current, site)
            is_turned = not self._backbone.reported and self._backbone.is_time_first(site.modules[0])
            layout = Layout(-1, int(is_turned)) if tensor.ndim == 3 else None
            # The caller gets the last layer, and may change it before ``probe.last`` is read.
            self._keep(current, site, tensor, layout, copy=site.layer == self._backbone.depth)

    def _enter_block(self, number: int, module: nn.Module, args: Any, kwargs: Any = None) -> None:
        current = self._thread.current
        if current is None or not isinstance(tensor := block_input(args, kwargs or {}), Tensor):
            return
        previous = -1 if current.latest is None else current.latest[0]
        if previous == number and number in self._numbered:
            current.entering[number] = tensor
        # This is layer 0, and the layers of any blocks that LayerDrop has skipped.
        if number == 0 or module.training:
            self._keep_numbered(current, range(previous + 1, number + 1), tensor)

    def _leave_block(self, number: int, module: nn.Module, args: Any, output: Any) -> None:
        current = self._thread.current
        if current is not None and isinstance(tensor := first_item(output), Tensor):
            current.latest = number, tensor
            if self._backbone is not None and number < self._backbone.depth:
                self._keep_numbered(current, [number], tensor)

    def _keep_last(self, module: nn.Module, args: Any, output: Any) -> None:
        current, backbone = self._thread.current, self._backbone
        if current is None or backbone is None or (current.is_checked and module in backbone.entries[1:]):
            return  # a wrapper passes the same output on
        current.is_checked = True
        number, last_block = current.latest or (-1, None)
        if module.training and last_block is not None:
            self._keep_numbered(current, range(number + 1, backbone.depth), last_block)
        if backbone.depth in self._numbered:
            self._keep_numbered(current, [backbone.depth], last_state(backbone, output, last_block))
        kept = {n: current.outputs[s.name].rows for n, s in self._numbered.items() if s.name in current.outputs}
        if not check_states(backbone, output, kept):
            for number, taken in current.entering.items():
                if not is_same(kept[number], taken):
                    warn(
                        f"layer_{number} is what block {number} returns, but the next block takes something else, so "
                        f"it may not be the model's hidden_states[{number}]; name the module to probe in layers="
                    )

    def _ask(self, module: nn.Module, args: Any, kwargs: Any = None) -> Any:
        if (current := self._thread.current) is None or kwargs is None:
            return None
        names = parameter_names(module)[: len(args)]
        if "output_hidden_states" in names or "return_dict" in names:
            args, kwargs = (), dict(zip(names, args, strict=True)) | kwargs
        current.unasked = kwargs
        return args, asking(kwargs)

    def _keep_reported(self, module: nn.Module, args: Any, output: Any) -> Any:
        if (current := self._thread.current) is None or self._backbone is None:
            return None
        for number, state in enumerate(reported_states(self._backbone, output)):
            self._keep_numbered(current, [number], state)
        return as_asked(self._backbone, current.unasked, output)

    def _close(self, module: nn.Module, *_: Any) -> None:
        current = self._thread.current
        if current is None or module is not current.opener:
            return
        self._thread.current = None
        silent = [site.name for site in self._sites if site.name not in current.outputs]
        if silent:
            raise RuntimeError(
                f"the hook on {', '.join(silent)} never fired: the forward pass did not call that module"
            )
        self._end(current)

    def _abandon(self, module: nn.Module, *_: Any) -> None:
        if self._thread.current is not None and module is self._thread.current.opener:
            self._thread.current = None
