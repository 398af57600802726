"""Which axis of a layer holds the features and which the batch, by what torch's own modules do with it."""

import weakref
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from .calls import TORCH_LAYERS, TORCH_STACKS

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_CHANNEL_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm, nn.GroupNorm, nn.InstanceNorm1d)
_ROW_WISE = (nn.Linear, nn.LayerNorm, nn.RMSNorm, nn.Embedding)
_ADVICE = "pass transform= to make it (batch, tokens, features), as in transform=lambda x: x.transpose({}, {})"


@dataclass(frozen=True)
class Layout:
    """The axis of the features, which is -1 for the last, and that of the batch. None is unknown."""

    features: int
    batch: int | None = None


def is_witness(module: nn.Module) -> bool:
    """Whether the module fixes the layout of what it takes and gives. One with a ``forward`` of its own may not."""
    kinds = (*CONVOLUTIONS, *_CHANNEL_NORMS, *_ROW_WISE, *TORCH_LAYERS, *TORCH_STACKS)
    return isinstance(module, kinds) and type(module).forward.__module__.startswith("torch.nn.")


def is_batch_first(module: nn.Module) -> bool:
    """For one of torch's modules for sequences, some of which leave it to their attention."""
    return next(bool(part.batch_first) for part in module.modules() if hasattr(part, "batch_first"))


def has_other_layouts(module: nn.Module) -> bool:
    """Whether the module works on anything but (batch, tokens, features)."""
    is_time_first = isinstance(module, TORCH_LAYERS) and not is_batch_first(module)
    return is_time_first or isinstance(module, CONVOLUTIONS + _CHANNEL_NORMS)


def layout_in(module: nn.Module, x: Tensor) -> Layout:
    if isinstance(module, CONVOLUTIONS):
        return Layout(x.ndim - 1 - len(module.kernel_size), 0)
    if isinstance(module, TORCH_LAYERS + TORCH_STACKS):
        return Layout(-1, 0 if is_batch_first(module) else 1)
    return Layout(1, 0) if isinstance(module, _CHANNEL_NORMS) else Layout(-1)


@dataclass
class Evidence:
    """What the witnesses of one pass have shown: the layouts of the very tensors that they took and gave, the
    number of features that the latest gave, the sizes of the batch, and the layouts of all shapes."""

    tensors: dict[int, tuple[Any, Layout]] = field(default_factory=dict)
    width: int | None = None
    batch_sizes: set[int] = field(default_factory=set)
    layouts: set[tuple[tuple[int, ...], Layout]] = field(default_factory=set)

    def add(self, module: nn.Module, taken: Any, given: Any) -> None:
        for x in (None if isinstance(module, nn.Embedding) else taken, given):
            if isinstance(x, Tensor) and not x.is_nested and x.ndim > 1:
                layout = layout_in(module, x)
                self.width = x.shape[layout.features]
                self.layouts.add((tuple(x.shape), layout))
                if layout.batch is not None and x.ndim > 2:
                    self.batch_sizes.add(x.shape[layout.batch])
                if layout.batch is not None or self.of(x) is None:
                    self.tensors[id(x)] = weakref.ref(x), layout
        # A module that works on each row alone keeps the other axes as they were.
        if isinstance(module, _ROW_WISE) and (before := self.of(taken)) and before.features == -1:
            self.tensors[id(given)] = weakref.ref(given), before

    def of(self, x: Any) -> Layout | None:
        reference, layout = self.tensors.get(id(x), (None, None))
        return layout if reference is not None and reference() is x else None


@dataclass
class Clues:
    """A layer's ``output`` itself, the layout that it has from its module or its input, and the latest ``width``."""

    output: Tensor
    inherited: Layout | None
    width: int | None


def _feature_axis(layer: str, shape: tuple[int, ...], width: int | None, evidence: Evidence) -> int:
    seen = {layout.features for other, layout in evidence.layouts if len(other) == len(shape)}
    alike = {layout.features for other, layout in evidence.layouts if other == shape}
    fitting = {axis for axis in (1, -1) if shape[axis] == width}
    if len(shape) == 3 and seen <= {-1}:  # so that a sequence as long as some layer is wide is not turned
        return -1
    for candidates in (alike, fitting, seen):
        if len(candidates) == 1:
            return min(candidates)
    if not seen:
        return 1
    raise ValueError(
        f"{layer} has shape {shape}, and the probe cannot tell which axis holds the features, since this model puts "
        f"them both first and last; {_ADVICE.format(1, -1)}"
    )


def _batch_axis(layer: str, shape: tuple[int, ...], evidence: Evidence) -> int:
    if all(layout.batch != 1 or len(other) < 3 for other, layout in evidence.layouts) or shape[:2] == (1, 1):
        return 0
    fitting = [axis for axis in (0, 1) if shape[axis] in evidence.batch_sizes]
    if len(fitting) == 1:
        return fitting[0]
    raise ValueError(
        f"{layer} has shape {shape}, and the probe cannot tell which axis is the batch, since parts of this model are "
        f"time first; {_ADVICE.format(0, 1)}"
    )


def find_layout(layer: str, clues: Clues, evidence: Evidence, earlier: Layout | None) -> Layout:
    """The layout of a layer of three axes or more. ``earlier`` is that of an earlier pass, since sizes may tie."""
    shape = tuple(clues.output.shape)
    known = [layout for layout in (evidence.of(clues.output), clues.inherited) if layout is not None]
    if earlier is not None and not known:
        return earlier
    features = known[0].features if known else _feature_axis(layer, shape, clues.width, evidence)
    if features != -1 or len(shape) > 3:
        return Layout(features, 0)
    told = [
        layout.batch for layout in (*known, earlier) if layout and layout.features == -1 and layout.batch is not None
    ]
    return Layout(-1, told[0] if told else _batch_axis(layer, shape, evidence))


def arranged(x: Tensor, layout: Layout) -> Tensor:
    """The layer with its batch first and its features last."""
    if layout.features == 0:  # a convolution of one item, without an axis for the batch
        return x.movedim(0, -1)[None]
    return x.transpose(0, 1) if layout.batch == 1 else x.movedim(layout.features, -1)


def keeps_axes(module: nn.Module, taken: Tensor, given: Tensor) -> bool:
    """Whether a module's output has the layout of its input: an activation's, a pooling's or a residual block's."""
    is_torchs_own = type(module).__module__.startswith("torch.nn.") and not any(module.children())
    if is_torchs_own:
        return taken.ndim == given.ndim and not is_witness(module)
    return taken.shape == given.shape and taken.stride() == given.stride()
