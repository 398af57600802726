"""The calls within a forward pass: which tokens the layers hold, and what train mode does to their rows."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from .architectures import is_pretrained, takes_data

# torch's modules for sequences. They take padding masks of their own, and know which of their axes is time.
TORCH_STACKS = (nn.Transformer, nn.TransformerEncoder, nn.TransformerDecoder)
TORCH_LAYERS = (nn.TransformerEncoderLayer, nn.TransformerDecoderLayer, nn.MultiheadAttention, nn.RNNBase)
_TORCH_DECODERS = (nn.TransformerDecoder, nn.TransformerDecoderLayer)
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


@dataclass(eq=False)
class Call:
    """``past`` counts the tokens that were in the cache. ``grids`` count the patches of each convolution."""

    module: nn.Module
    arguments: dict[str, Any]
    past: int = 0
    grids: set[int] = field(default_factory=set)

    def tensor(self, *names: str) -> Tensor | None:
        """The first of these arguments that is a tensor."""
        return next((value for name in names if isinstance(value := self.arguments.get(name), Tensor)), None)

    @property
    def is_torchs(self) -> bool:
        return isinstance(self.module, TORCH_STACKS + TORCH_LAYERS)

    @property
    def source(self) -> Tensor | None:
        """The rows of another sequence, which a decoder attends to."""
        return self.tensor("memory" if isinstance(self.module, _TORCH_DECODERS) else "encoder_hidden_states")

    @property
    def padding(self) -> Tensor | None:
        """A mask as torch's modules take it, which is true at padding."""
        if isinstance(self.module, nn.MultiheadAttention):
            is_self_attention = self.tensor("query") is self.tensor("key")
            return self.tensor("key_padding_mask") if is_self_attention else None
        return self.tensor("tgt_key_padding_mask" if self.source is not None else "src_key_padding_mask")


def read_call(module: nn.Module, names: list[str], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    """``names`` are the module's parameters. The call has yet to run, so the cache is as it found it."""
    arguments = dict(zip(names, args, strict=False)) | kwargs
    # The cache goes by several names.
    cache = next((value for value in arguments.values() if hasattr(value, "get_seq_length")), None)
    past = 0
    if isinstance(places := arguments.get("cache_position"), Tensor) and places.numel():
        past = int(places.flatten()[0])
    elif cache is not None:
        with suppress(ValueError):  # that of a recurrent model has no length
            past = int(cache.get_seq_length())
    elif isinstance(cache := arguments.get("past_key_values"), tuple | list) and cache:
        past = cache[0][0].shape[-2]
    return Call(module, arguments, past)


def units(module: nn.Module) -> Iterator[nn.Module]:
    """All modules but those inside torch's layers for sequences, where a hook would turn the fast path off."""
    yield module
    if not isinstance(module, TORCH_LAYERS):
        for child in module.children():
            yield from units(child)


def takes_tokens(module: nn.Module) -> bool:
    """Whether the module's arguments describe the rows inside it."""
    return isinstance(module, TORCH_STACKS + TORCH_LAYERS) or (is_pretrained(module) and takes_data(module))


def is_called_from(package: str, function: str | None = None) -> bool:
    """Whether this thread is within that package's code, or within its function of that name."""
    frame = inspect.currentframe()
    while frame is not None:
        if function in (None, frame.f_code.co_name) and frame.f_globals.get("__name__", "").startswith(package):
            return True
        frame = frame.f_back
    return False


def _drops(module: nn.Module) -> bool:
    """Many modules hold only a rate, and call the function."""
    rates = [value for name, value in vars(module).items() if "drop" in name and isinstance(value, float)]
    if "Dropout" in type(module).__name__:
        rates.append(getattr(module, "p", 0.0))
    if isinstance(module, nn.RNNBase) and module.num_layers == 1:  # it drops between its layers only
        return False
    return any(isinstance(rate, float) and rate > 0 for rate in rates)


def train_mode_effect(module: nn.Module) -> str:
    """What the module does in train mode only, or the empty string."""
    if any(map(_drops, module.modules() if isinstance(module, TORCH_LAYERS) else [module])):
        return "dropout adds noise to the embeddings"
    if isinstance(module, _BATCH_NORMS) and module.track_running_stats:
        return "batch normalization makes each embedding depend on its batch"
    return ""
