"""What a layer's neighbour graph shares with the structure's, beyond what the order of the sequence explains."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._core.errors import UndefinedValueError
from .._core.intervals import Interval
from .._core.precision import divide_or_zero
from .filtration import Graphs, for_each_bucket
from .filtration_interval import ratio_interval


def _edges_by_level(first: Tensor, last: Tensor, bins: Tensor, bin_count: int, most: int) -> Tensor:
    """``(B, bin_count, most + 1)``: each bin's edges at each k. An edge counts from k = ``first`` to ``last``."""
    counted = (first <= last).flatten(1).double()
    changes = counted.new_zeros(len(first), bin_count * (most + 2))
    changes.scatter_add_(1, (bins * (most + 2) + first).flatten(1), counted)
    changes.scatter_add_(1, (bins * (most + 2) + last + 1).expand_as(first).flatten(1), -counted)
    return changes.unflatten(1, (bin_count, most + 2)).cumsum(2)[..., :-1]


def _excess_counts(graphs: Graphs, k: Tensor) -> Tensor:
    """``(B, 2, K)``: shared less expected edges, and all less expected edges."""
    size, most = graphs.in_layer.shape[1:]
    position, lengths = torch.arange(size, device=k.device), graphs.lengths[:, None]
    # An edge is in the graph from its place in the list on, and counts while its row is k or more from both ends.
    first = torch.arange(1, most + 1, device=k.device).expand_as(graphs.in_layer)
    last = torch.minimum(position, lengths - 1 - position).clamp(0, most)[..., None]
    in_layer, in_space = (
        _edges_by_level(first, last, (lists - position[:, None]).abs(), size, most)
        for lists in (graphs.in_layer, graphs.in_space)
    )
    in_both = torch.maximum(first, graphs.places_in_space.gather(2, graphs.in_layer).long() + 1)
    shared = _edges_by_level(in_both, last, torch.zeros_like(first), 1, most)[:, 0]

    level, apart = torch.arange(most + 1, device=k.device), position[:, None]
    pairs = 2 * (lengths[..., None] - torch.maximum(level, apart) - level).clamp(min=0)
    expected = (in_layer * divide_or_zero(in_space, pairs.double())).sum(1)
    counts = torch.stack([shared - expected, in_layer.sum(1) - expected], dim=1)
    return counts[..., k.clamp(max=most)] * (k < most)


def excess_counts(curves: Sequence[Tensor], structures: Sequence[Tensor], levels: tuple[int, ...]) -> Tensor:
    return for_each_bucket(curves, structures, levels, 1, _excess_counts, (2, len(levels)))


def excess_of_sums(
    sums: Tensor, moments: Tensor | None, levels: tuple[int, ...], dtype: torch.dtype
) -> Tensor | Interval:
    """With the ``moments`` of the counts, an interval."""
    beyond_order, possible = sums
    undefined = possible < 1e-6
    excess = (beyond_order / possible).masked_fill(undefined, torch.nan).to(dtype)
    result = excess if moments is None else ratio_interval(excess, moments, levels, "2 k")
    if missing := [str(k) for k, lacks in zip(levels, undefined.tolist(), strict=True) if lacks]:
        raise UndefinedValueError(
            f"the filtration excess has no value at k = {', '.join(missing)}: no protein is longer than 2 k, or each "
            "residue's nearest neighbours in 3D are just its neighbours in the sequence",
            result._asdict() if isinstance(result, Interval) else result,
        )
    return result
