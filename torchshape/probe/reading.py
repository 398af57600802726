"""One forward pass as the metrics take it: each layer's real rows, and side inputs that line up with them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .._core.devices import has_float64, is_accelerator, tensors_in, upload
from .._core.inputs import as_float, as_mask, check_finite
from .._core.ragged import Ragged, as_ragged, by_residue
from .interpreter import Layer
from .media import Patches
from .tokens import MASK_ADVICE, Tokens


@dataclass(frozen=True, eq=False)
class _Selection:
    """``(B, T)`` on the CPU: the residues ``found`` among a layer's tokens, those of them that ``mask=`` has ``kept``,
    and each token's sequence where rows are packed."""

    found: Tensor
    kept: Tensor
    sequences: Tensor | None

    def is_like(self, other: "_Selection") -> bool:
        same_marks = torch.equal(self.found, other.found) and torch.equal(self.kept, other.kept)
        return same_marks and self.sequences is other.sequences

    def lengths(self, chosen: Tensor) -> list[int]:
        if self.sequences is None:
            return chosen.sum(1).tolist()
        return self.sequences[chosen].bincount(minlength=int(self.sequences[-1, -1]) + 1).tolist()


@dataclass
class Reading:
    layers: dict[str, Layer]
    side_inputs: dict[str, Any]
    transform: Callable[[Tensor], Tensor] | None
    grad_enabled: bool
    _selections: dict[str, _Selection] = field(default_factory=dict)
    _lined_up: dict[tuple[str, _Selection | str], tuple[Any, bool]] = field(default_factory=dict)

    @property
    def device(self) -> torch.device:
        return next(filter(is_accelerator, (x.rows.device for x in self.layers.values())), torch.device("cpu"))

    def _tokens(self, layer: str) -> Tensor:
        """``(B, T, D)``, ``(B, H, W, D)`` for a grid, or ``(N, D)`` for a layer without tokens."""
        x, attended = self.layers[layer].rows, self.layers[layer].tokens.attended
        if x.is_nested:  # as inside nn.TransformerEncoder, at inference with padding
            masks = [mask for mask in (attended, self.side_inputs.get("mask")) if mask is not None]
            x = x.to_padded_tensor(0.0, (x.size(0), len(masks[0][0]), x.size(2)) if masks else None)
        if self.transform is not None:
            x = self.transform(x)
            x = x.movedim(1, -1) if x.ndim > 3 else x
        if x.ndim == 2 and attended is not None and len(attended) < len(x):
            if len(x) == attended.numel():
                return x.unflatten(0, attended.shape)
            if len(x) == attended.sum():  # flash attention works on the tokens without their padding
                places = upload(attended.nonzero(), x.device).unbind(1)
                return x.new_zeros(*attended.shape, x.shape[1]).index_put(places, x)
        return x[:, None] if x.ndim < 2 else x

    def _select(self, layer: str, x: Tensor) -> _Selection:
        if layer in self._selections:
            return self._selections[layer]
        source, narrow = self.layers[layer], self.side_inputs.get("mask")
        shape = (len(x), math.prod(x.shape[1:-1]))
        settled = narrow is not None or (self.transform is not None and isinstance(source.tokens, Patches))
        is_grid = x.ndim > 3 and isinstance(source.tokens, Patches)
        tokens = Tokens(doubt=source.tokens.doubt) if is_grid else source.tokens
        found, sequences = tokens.marks(layer, shape[1], settled), tokens.sequences
        if found is not None and isinstance(tokens, Patches) and len(found) == 1:
            found = found.expand(len(x), -1)
        if found is not None and found.shape != shape:
            if source.binding and narrow is None:
                raise ValueError(
                    f"{layer} has shape {tuple(x.shape)} but the tokens have shape {tuple(found.shape)}; "
                    f"pass transform= to make it (batch, tokens, features), or {MASK_ADVICE}"
                )
            found = sequences = None
        found = torch.ones(shape, dtype=torch.bool, device="cpu") if found is None else found
        if source.rows.is_nested:
            lengths = torch.tensor([len(rows) for rows in source.rows.unbind()], device="cpu")
            found = found & (torch.arange(shape[1], device="cpu") < lengths[:, None])
        kept = found if narrow is None else found & as_mask(narrow, shape)
        selection = _Selection(found, kept, sequences)
        self._selections[layer] = next(filter(selection.is_like, list(self._selections.values())), selection)
        return self._selections[layer]

    def rows(self, layer: str) -> Ragged:
        x = self._tokens(layer)
        if x.ndim == 2:
            return as_ragged(x, None, layer)
        selection = self._select(layer, x)
        places = upload(selection.kept.flatten().nonzero()[:, 0], x.device)
        rows = as_float(x.flatten(0, -2).index_select(0, places), layer)
        check_finite([rows], layer, indexed=False)
        return Ragged(rows, selection.lengths(selection.kept))

    def side_input(self, name: str, layer: str) -> tuple[Any, bool]:
        """The input for the rows of ``layer``, and whether it has an entry for each of them or for each sequence."""
        if name not in self.side_inputs:
            raise ValueError(
                f"{name!r} matches no layer and no side input: call probe.set_batch({name}=...) before each pass"
            )
        # Layers that have the same tokens get the same objects, so that work on those is shared.
        key = name, self._selections.get(layer, layer)
        if key not in self._lined_up:
            self._lined_up[key] = self._line_up(name, layer)
        return self._lined_up[key]

    def _line_up(self, name: str, layer: str) -> tuple[Any, bool]:
        value, x = self.side_inputs[name], self._tokens(layer)
        if x.ndim == 2 or name == "ids":
            return value, False
        selection = self._select(layer, x)
        found, kept, lengths = selection.found, selection.kept, selection.lengths(selection.found)
        if selection.sequences is None:
            entries = by_residue(value, name, lengths, found)
        elif isinstance(value, Tensor) and value.shape[:2] == found.shape:  # packed as the tokens are
            entries = list(value[found].split(lengths))
        else:
            entries = by_residue(value, name, lengths)
        if entries is None or kept is found:
            return value if entries is None else entries, entries is not None
        narrowed = []
        for entry, keep in zip(entries, kept[found].split(lengths), strict=True):
            places = keep.nonzero()[:, 0].tolist()
            narrowed.append([entry[i] for i in places] if isinstance(entry, list | tuple) else entry[places])
        return narrowed, True

    def second_input(self, name: str, layer: str, first: Ragged) -> Ragged:
        """A side input as rows. One that has a row for each sequence is repeated for that sequence's residues."""
        value, per_residue = self.side_input(name, layer)
        device = first.rows.device

        def matrix(rows: Any) -> Tensor:
            rows = rows if isinstance(rows, Tensor) else torch.as_tensor(rows, device="cpu")
            rows = upload(rows.float() if rows.dtype == torch.float64 and not has_float64(device) else rows, device)
            return rows[:, None] if rows.ndim == 1 else rows

        if per_residue:
            return as_ragged([matrix(rows) for rows in value], None, name)
        points = as_ragged(matrix(value), None, name)
        return points if first.flat else Ragged(points.rows[upload(first.owners(), device)], first.lengths)


class GivenRows(Reading):
    """Each layer's real rows as a caller hands them over, where no hook has seen a pass."""

    def __init__(self, rows: dict[str, Any], side_inputs: dict[str, Any]) -> None:
        super().__init__({}, side_inputs, None, False)
        self._given = rows

    @property
    def device(self) -> torch.device:
        return next(filter(is_accelerator, (x.device for x in tensors_in(self._given))), torch.device("cpu"))

    def rows(self, layer: str) -> Ragged:
        return as_ragged(self._given[layer], self.side_inputs.get("mask"), layer)

    def _line_up(self, name: str, layer: str) -> tuple[Any, bool]:
        value, rows = self.side_inputs[name], self.rows(layer)
        is_plain = rows.flat or name == "ids"
        entries = None if is_plain else by_residue(value, name, rows.lengths, self.side_inputs.get("mask"))
        return value if entries is None else entries, entries is not None
