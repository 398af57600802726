"""The door: every tensor from a caller is checked and made uniform here, once."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .devices import CPU, upload
from .errors import NonFiniteError
from .precision import working_dtype
from .waits import holds, on_host

Sequences = Tensor | Sequence[Tensor]
Groups = Tensor | Sequence[int | str] | None


def as_float(x: Any, name: str) -> Tensor:
    if not isinstance(x, Tensor):
        if not hasattr(x, "__array__"):
            raise TypeError(f"{name} must be a tensor, got {type(x).__name__}")
        x = torch.tensor(x.__array__(), device="cpu")
    if x.is_complex():
        raise TypeError(f"{name} must be real, got {x.dtype}")
    return x.to(working_dtype(x.dtype))


def as_mask(mask: Any, shape: Sequence[int], device: torch.device = CPU) -> Tensor:
    """A mask decides the sizes of what follows, so it is of most use on the CPU."""
    mask = torch.as_tensor(on_host(mask), device="cpu")
    if tuple(mask.shape) != tuple(shape):
        raise ValueError(f"the mask has shape {tuple(mask.shape)} but must have shape {tuple(shape)}")
    if mask.dtype != torch.bool and not ((mask == 0) | (mask == 1)).all():
        raise ValueError("the mask must be true (or 1) at real tokens and false (or 0) at padding")
    return upload(mask.bool(), device)


def as_points(points: Any, name: str = "points") -> Tensor:
    """Return finite ``(N, D)`` points."""
    points = as_float(points, name)
    if points.ndim != 2 or points.shape[1] == 0:
        raise ValueError(f"{name} must have shape (N, D) with D >= 1, got {tuple(points.shape)}")
    check_finite([points], name, indexed=False)
    return points


def unpad(x: Tensor, mask: Tensor | None) -> list[Tensor]:
    """The real rows of each sequence of ``(B, L, ...)``, by a ``mask`` on the CPU."""
    if mask is None:
        return list(x.unbind())
    sequences, positions = upload(mask.nonzero(), x.device).unbind(1)
    return list(x[sequences, positions].split(mask.sum(1).tolist()))


def as_sequences(x: Any, mask: Any = None, name: str = "curves") -> list[Tensor]:
    """Return a padded batch or a ragged list as finite ``(L_i, D_i)`` tensors of one dtype, without padding."""
    if isinstance(x, list | tuple):
        if mask is not None:
            raise ValueError(f"{name} is a list, which has no padding: leave the mask out")
        sequences = [as_float(item, f"{name}[{i}]") for i, item in enumerate(x)]
    else:
        x = as_float(x, name)
        if x.ndim != 3:
            raise ValueError(
                f"{name} must have shape (B, L, D) or be a list of (L, D), got {tuple(x.shape)}; "
                "put a single sequence in a list"
            )
        sequences = unpad(x, None if mask is None else as_mask(mask, x.shape[:2]))
    for i, sequence in enumerate(sequences):
        if sequence.ndim != 2 or sequence.shape[1] == 0:
            raise ValueError(f"{name}[{i}] must have shape (L, D) with D >= 1, got {tuple(sequence.shape)}")
        if sequence.device != sequences[0].device:
            raise ValueError(f"{name}[{i}] is on {sequence.device} but {name}[0] is on {sequences[0].device}")
    check_finite(sequences, name, indexed=True)
    if any(sequence.dtype == torch.float64 for sequence in sequences):
        return [sequence.double() for sequence in sequences]
    return sequences


def check_finite(tensors: Sequence[Tensor], name: str, *, indexed: bool) -> None:
    extremes = [extreme for x in tensors if x.numel() for extreme in torch.aminmax(x.detach())]
    if not extremes or holds(torch.stack(extremes).isfinite()):
        return
    for i, x in enumerate(tensors):
        rows = (~x.isfinite()).any(1).nonzero()
        if len(rows):
            where = f"{name}[{i}]" if indexed else name
            raise NonFiniteError(f"{where} has non-finite values (NaN or infinity), first in row {int(rows[0])}")
