"""The elastic distance, which lets either curve run faster, slower or skip steps to match the other."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._core.entry import estimator
from .._core.inputs import Sequences, as_sequences
from .._core.memory import require
from .._shapes.distances import check_pairs, queries_and_targets
from .._shapes.elastic import Warping, alignments_of, distances_of, side_by_side, step_pairs


class AlignmentResult(NamedTuple):
    """What :func:`elastic_align` finds.

    Attributes:
        distances: ``(B,)``.
        matches: for each pair ``(K, 2)``: a point of ``a`` and its partner in ``b``, counted from 0 among the real
            points. Both columns rise strictly.
    """

    distances: Tensor
    matches: list[Tensor]


@estimator
def elastic_distance(
    a: Sequences,
    b: Sequences,
    mask_a: Tensor | None = None,
    mask_b: Tensor | None = None,
    *,
    max_stretch: int = 4,
    rotate: bool = False,
    temperature: float | None = None,
    free_ends: bool = False,
) -> Tensor:
    """``sqrt(2 - 2 g)`` for each pair of curves, with ``g`` the inner product of their SRVs under the best warp.

    A curve is the polygon through its points. A warp goes along both curves, and either skips a step of one, or
    matches some steps of one evenly with some of the other. The distance is symmetric, lies between 0 and ``sqrt(2)``,
    and ignores shift and scale. Its gradient is that of the best warp.

    Args:
        max_stretch: the most steps of a curve in one match, from 1 to 12.
        rotate: also turn one curve, in SO(D), as for 3D structures or two models. Widths may then differ. Warp and
            rotation are improved in turn, which finds a local optimum.
        temperature: soften the maximum to ``T log mean exp(g / T)`` over all warps, which is smooth and lower. Its
            unit is the gain of one step between equal curves.
        free_ends: cut the longer curve to the part that the shorter one matches, as for a domain in a chain.

    Returns:
        ``(B,)``.

    Raises:
        UndefinedValueError: a curve is constant or has fewer than 2 points.

    >>> corner = torch.tensor([[0.0, 0.0], [2.0, 0.0], [2.0, 1.0]])
    >>> slower = torch.tensor([[0.0, 0.0], [1.0, 0.0], [2.0, 0.0], [2.0, 1.0]])
    >>> elastic_distance([corner, corner], [slower, corner.flip(0)])
    tensor([0.0000, 1.4142])
    """
    warping = Warping(max_stretch, rotate, temperature, free_ends)
    first, second = as_sequences(a, mask_a, "a"), as_sequences(b, mask_b, "b")
    check_pairs(first, second, "a", "b")
    return distances_of(side_by_side(first, second, warping), warping)


@estimator
def elastic_align(
    a: Sequences,
    b: Sequences,
    mask_a: Tensor | None = None,
    mask_b: Tensor | None = None,
    *,
    max_stretch: int = 4,
    rotate: bool = False,
    temperature: float | None = None,
    free_ends: bool = False,
) -> AlignmentResult:
    """:func:`elastic_distance`, ``sqrt(2 - 2 g)``, and the points that the warp of gain ``g`` matches, one to one.

    A ``temperature`` changes the distances alone.

    >>> curve = torch.eye(6)
    >>> elastic_align([curve], [curve[[0, 1, 4, 5]]]).matches[0].tolist()
    [[0, 0], [1, 1], [4, 2], [5, 3]]
    """
    warping = Warping(max_stretch, rotate, temperature, free_ends)
    first, second = as_sequences(a, mask_a, "a"), as_sequences(b, mask_b, "b")
    check_pairs(first, second, "a", "b")
    return AlignmentResult(*alignments_of(side_by_side(first, second, warping), warping))


@estimator
def pairwise_elastic_distance(
    queries: Sequences,
    targets: Sequences | None = None,
    *,
    mask_queries: Tensor | None = None,
    mask_targets: Tensor | None = None,
    max_stretch: int = 4,
    rotate: bool = False,
    temperature: float | None = None,
    free_ends: bool = False,
) -> Tensor:
    """The ``(Q, T)`` matrix of :func:`elastic_distance`, ``sqrt(2 - 2 g)``, from each query to each target.

    Without ``targets``, it is that of the queries among themselves.

    >>> curve = torch.eye(6)
    >>> pairwise_elastic_distance([curve], [curve + 1, curve[1:], curve[3:]])
    tensor([[0.0000, 0.4595, 0.8574]])
    """
    warping = Warping(max_stretch, rotate, temperature, free_ends)
    rows, columns = queries_and_targets(queries, mask_queries, targets, mask_targets, "queries")
    height, width, device = len(rows), len(columns or rows), rows[0].device
    require(160 * height * width, device, f"a matrix of {height:,} by {width:,} curves", "use fewer curves")
    if columns:
        pairs = torch.ones(height, width, device="cpu").nonzero().T + torch.tensor([[0], [height]], device="cpu")
        names = [*(f"{i} of the queries" for i in range(height)), *(f"{j} of the targets" for j in range(width))]
        return distances_of(step_pairs([*rows, *columns], pairs, warping, names), warping).view(height, width)
    # Only a softened distance is above 0 between a curve and itself.
    pairs = torch.triu_indices(height, height, int(temperature is None), device="cpu")
    distances = distances_of(step_pairs(rows, pairs, warping), warping)
    half = distances.new_zeros(height, height).index_put(tuple(pairs.to(device)), distances)
    return half + half.triu(1).mT
