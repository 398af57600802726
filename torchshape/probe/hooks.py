"""What all hooks on a model need, and a call that gives only some of its layers."""

import sys
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from .architectures import Backbone
from .layers import Site, numbered_site
from .reported import asking, reported_states

_lock = threading.Lock()
_eager = ExitStack()
# How many probes each thread has attached.
_attached: Counter[int] = Counter()


@contextmanager
def run_eagerly() -> Iterator[None]:
    """Compiled code ignores hooks that came after it, or recompiles for them. Probes may end in any order."""
    thread = threading.get_ident()
    with _lock:
        if not _attached.total() and "torch._dynamo" in sys.modules:
            _eager.enter_context(torch.compiler.set_stance("force_eager"))
        _attached[thread] += 1
    try:
        yield
    finally:
        with _lock:
            _attached[thread] -= 1
            if not _attached.total():
                _eager.close()


def has_probe(thread: int) -> bool:
    return _attached[thread] > 0


def first_item(output: Any) -> Any:
    if isinstance(output, Mapping):
        output = tuple(output.values())
    while isinstance(output, tuple | list) and output:
        output = output[0]
    return output


def first_tensor(output: Any, site: Site) -> Tensor:
    if site.offered:
        if site.layer not in output:
            raise RuntimeError(f"the probe watches {site.name}, but the model was called with layers={list(output)}")
        return pad_sequence(output[site.layer], batch_first=True)
    if not isinstance(tensor := first_item(output), Tensor):
        raise TypeError(f"{site.name} gave {type(tensor).__name__}, and a probe needs a tensor")
    return tensor


def block_input(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return first_item(args) if args else kwargs.get("hidden_states", first_item(kwargs))


class _Enough(Exception):
    """Ends a forward pass that has given all that is wanted of it."""


def hidden_states(backbone: Backbone, layers: Iterable[Any], *args: Any, **kwargs: Any) -> dict[Any, Tensor]:
    """Call the backbone, as far as the deepest of ``layers``, and give each as ``(B, T, D)``."""
    sites, states = {numbered_site(backbone, layer) for layer in layers}, {}
    if backbone.reported:
        every = reported_states(backbone, backbone.module(*args, **asking(kwargs)))
        return {site.layer: every[int(site.layer)] for site in sites}
    thread = threading.get_ident()

    def keep(site: Site, module: nn.Module, args: Any, kwargs: Any = None, output: Any = None) -> None:
        if threading.get_ident() != thread:
            return
        state = first_tensor(block_input(args, kwargs) if site.is_input else output, site)
        states[site.layer] = state.transpose(0, 1) if backbone.is_time_first(module) else state
        if len(states) == len(sites) and not module.training:  # a checkpointed block must run to its end
            raise _Enough

    with ExitStack() as stack, suppress(_Enough):
        stack.enter_context(run_eagerly())
        for site in sites:
            module = site.modules[0]
            register = module.register_forward_pre_hook if site.is_input else module.register_forward_hook
            stack.enter_context(register(partial(keep, site), with_kwargs=True))
        backbone.module(*args, **kwargs)
    return states
