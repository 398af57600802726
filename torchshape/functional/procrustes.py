"""Procrustes alignment, and the shape distance that it defines."""

import torch
from torch import Tensor

from .._core.blocks import stack_padded, widen
from .._core.entry import estimator
from .._core.errors import UndefinedValueError
from .._core.inputs import Sequences, as_float, as_mask, as_sequences
from .._shapes.curves import check_spline
from .._shapes.distances import check_pairs, distance_matrix, paired_distances, queries_and_targets
from .._shapes.polar import polar_factor


@estimator
def procrustes_align(source: Sequences, target: Sequences, mask: Tensor | None = None) -> Tensor | list[Tensor]:
    """``source @ R`` for the ``R`` in SO(D) that minimizes ``|source @ R - target|``.

    It rotates about the origin, and neither centres, scales nor reflects: pass SRVs or centred points.

    Args:
        source: ``(L, D)``, ``(B, L, D)`` or a list of ``(L_i, D)``. The result has the same form.
        target: the same lengths, or one ``(L, D)`` for the whole batch. The narrower side gets zero columns.
        mask: ``(B, L)``, for both. Padding comes back as zeros.

    >>> target = torch.tensor([[1.0, 2.0], [3.0, -1.0]])
    >>> procrustes_align(target @ torch.tensor([[0.0, 1.0], [-1.0, 0.0]]), target)
    tensor([[ 1.,  2.],
            [ 3., -1.]])
    """
    ragged = isinstance(source, list | tuple)
    if not ragged and (single := as_float(source, "source")).ndim == 2:
        return procrustes_align(single[None], target, None if mask is None else mask[None])[0]
    if not isinstance(target, list | tuple) and (shared := as_float(target, "target")).ndim == 2:
        target = shared.expand(len(source), -1, -1)
    sources = as_sequences(source, mask, "source")
    targets = as_sequences(target, None if isinstance(target, list | tuple) else mask, "target")
    check_pairs(sources, targets, "source", "target")
    for i, (a, b) in enumerate(zip(sources, targets, strict=True)):
        if len(a) != len(b):
            raise ValueError(f"source[{i}] has {len(a)} rows but target[{i}] has {len(b)}; align their SRVs instead")
    if not any(len(rows) for rows in sources):
        raise UndefinedValueError("there are no points to align")

    moving, fixed = stack_padded(sources), stack_padded(targets)
    dtype, width = torch.promote_types(moving.dtype, fixed.dtype), max(moving.shape[2], fixed.shape[2])
    moving, fixed = moving.double(), widen(fixed.double(), width)
    if moving.shape[1] < moving.shape[2]:
        moving = moving @ torch.linalg.qr(moving.detach().mT).Q
    aligned = (moving @ polar_factor(moving.mT @ fixed)).to(dtype)
    if not ragged and mask is None:
        return aligned
    rows = [matrix[: len(original)] for matrix, original in zip(aligned, sources, strict=True)]
    if mask is None:
        return rows
    mask = as_mask(mask, (len(rows), len(source[0])), aligned.device)
    return aligned.new_zeros(*mask.shape, width).masked_scatter(mask[..., None], torch.cat(rows))


@estimator
def shape_distance(
    a: Sequences,
    b: Sequences,
    mask_a: Tensor | None = None,
    mask_b: Tensor | None = None,
    *,
    geodesic: bool = False,
    resolution: int = 1000,
    order: int = 2,
) -> Tensor:
    """``min |q_a - q_b @ R|`` over rotations ``R``, for each pair of curves: the chord, or with ``geodesic`` the arc.

    ``q`` is the curve's :func:`srv_transform`, which also explains ``resolution`` and ``order``.

    Lengths may differ. So may widths, which compare as if padded with zeros. A mirror image is a different
    shape, unless the curve leaves a dimension free to turn in.

    Returns:
        ``(B,)``.

    Raises:
        UndefinedValueError: a curve is constant or has fewer than 2 points.

    >>> t = torch.linspace(0, 12, 40)
    >>> helix = torch.stack([t.cos(), t.sin(), t], dim=1)
    >>> shape_distance([helix, helix], [3 * helix + 1, -helix]) > 1e-4
    tensor([False,  True])
    """
    check_spline(resolution, order)
    first, second = as_sequences(a, mask_a, "a"), as_sequences(b, mask_b, "b")
    check_pairs(first, second, "a", "b")
    return paired_distances(first, second, geodesic, resolution, order)


@estimator
def pairwise_shape_distance(
    curves: Sequences,
    mask: Tensor | None = None,
    *,
    targets: Sequences | None = None,
    mask_targets: Tensor | None = None,
    geodesic: bool = False,
    resolution: int = 1000,
    order: int = 2,
) -> Tensor:
    """The symmetric ``(B, B)`` matrix of :func:`shape_distance`, ``min |q_i - q_j @ R|``, between all curves.

    With ``targets`` it is ``(B, T)``, from each curve to each target.

    >>> import torch
    >>> line, corner = torch.tensor([[0.0, 0], [1, 0], [2, 0]]), torch.tensor([[0.0, 0], [1, 0], [1, 1]])
    >>> pairwise_shape_distance([line, corner, 5 * line], order=1)[0].round(decimals=2)
    tensor([0.0000, 0.7700, 0.0000])
    """
    check_spline(resolution, order)
    queries, others = queries_and_targets(curves, mask, targets, mask_targets, "curves")
    return distance_matrix(queries, others, geodesic, resolution, order)
