"""Procrustes alignment, and the shape distance that it defines."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._core.blocks import in_input_order
from .._core.errors import UndefinedValueError
from .._core.inputs import Sequences, as_sequences
from .._core.threads import in_parallel
from .curves import curve_steps, reduce_width
from .polar import best_overlap, polar_factor
from .sphere import arc_of_chord
from .srv import norms, shape_blocks, shape_buckets, warn_of_length

# Below this squared chord, 2 - 2 cos has lost three digits, and the distance is taken by subtraction.
_CLOSE = 1e-3


def check_pairs(a: Sequence[Tensor], b: Sequence[Tensor], name_a: str, name_b: str) -> None:
    if len(a) != len(b):
        raise ValueError(f"{name_a} has {len(a)} sequences but {name_b} has {len(b)}")
    if a and a[0].device != b[0].device:
        raise ValueError(f"{name_a} is on {a[0].device} but {name_b} is on {b[0].device}")


def queries_and_targets(
    queries: Sequences, mask: Tensor | None, targets: Sequences | None, mask_targets: Tensor | None, name: str
) -> tuple[list[Tensor], list[Tensor]]:
    """The curves of a distance matrix's rows, and those of its columns: none, if they are the rows' own."""
    rows = as_sequences(queries, mask, name)
    if not rows:
        raise UndefinedValueError("there are no curves")
    if targets is None:
        if mask_targets is not None:
            raise ValueError("mask_targets was given without targets")
        return rows, []
    columns = as_sequences(targets, mask_targets, "targets")
    if not columns:
        raise UndefinedValueError("there are no curves in targets")
    check_pairs(rows[:1], columns[:1], name, "targets")
    dtype = torch.promote_types(rows[0].dtype, columns[0].dtype)
    return [curve.to(dtype) for curve in rows], [curve.to(dtype) for curve in columns]


def _chords(cross: Tensor, a: Tensor, b: Tensor, pairs: Tensor, precision: torch.dtype) -> Tensor:
    """``min |a[i] - b[j] @ R|`` for each ``(i, j)`` in ``pairs`` ``(2, P)``, given ``cross = a[i].mT @ b[j]``."""
    squared = 2 - 2 * best_overlap(cross, precision)
    chords = squared.clamp(min=_CLOSE).sqrt()
    close = (squared < _CLOSE).nonzero()[:, 0]
    if not len(close):
        return chords
    if a.shape[2] < b.shape[2]:
        a, b, pairs, cross = b, a, pairs.flip(0), cross.mT
    exact = [
        # At its optimum the rotation adds nothing to the gradient.
        norms(a[pairs[0, some]] - b[pairs[1, some]] @ polar_factor(cross[some].detach().mT))
        for some in close.split(len(a))
    ]
    return chords.index_put((close,), torch.cat(exact))


def _reduced(curves: Sequence[Tensor], resolution: int, names: Sequence[object] | None = None) -> list[Tensor]:
    warn_of_length(max(map(len, curves), default=0), resolution)
    # A cross-covariance squares the curves' condition numbers, which float32 cannot afford at small distances.
    return [step.double() for step in reduce_width(curve_steps(curves, names))]


def paired_distances(
    a: Sequence[Tensor],
    b: Sequence[Tensor],
    geodesic: bool,
    resolution: int,
    order: int,
    names: Sequence[object] | None = None,
) -> Tensor:
    if not a:
        raise UndefinedValueError("there are no curves")
    sides = [_reduced(curves, resolution, names) for curves in (a, b)]
    width = max(step.shape[1] for steps in sides for step in steps)
    device, dtype = a[0].device, torch.promote_types(a[0].dtype, b[0].dtype)
    groups = shape_buckets([len(x) + len(y) for x, y in zip(*sides, strict=True)], width, resolution, device)

    def measure(group: list[int]) -> Tensor:
        left, right = (shape_blocks(steps, resolution, order, groups=[group])[0].srvs() for steps in sides)
        return _chords(left.mT @ right, left, right, torch.arange(len(group), device=device).expand(2, -1), dtype)

    chords = in_input_order(in_parallel(measure, groups, [*a, *b]), groups)
    return (arc_of_chord(chords) if geodesic else chords).to(dtype)
