"""Plain PCA of curves as they lie: nothing is translated, scaled or rotated."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._core.blocks import buckets, slices
from .._core.errors import UndefinedValueError
from .._core.precision import eps
from .._core.ranks import ALONE, Ranks
from .spline import spline
from .tangent_pca import effective_dimension


def flattened_dimension(
    curves: Sequence[Tensor], like: Tensor, resolution: int = 1000, order: int = 2, ranks: Ranks = ALONE
) -> Tensor:
    """``(Σλ)² / Σλ²`` of the PCA of the curves' ``resolution * D`` spline samples, through their Gram matrix.

    ``curves`` are this rank's, perhaps none; ``like`` ``(D,)`` has their width, type and device.
    """
    counts, width = ranks.gather(len(curves)), len(like)
    count, first, rows = sum(counts), sum(counts[: ranks.rank]), ranks.share(sum(counts))
    places = buckets(list(map(len, curves)), lambda length: length * width, like.device)
    groups = [[curves[i] for i in group] for group in places]
    splines = [spline([curve.diff(dim=0) for curve in group], resolution, order) for group in groups]

    def joined(parts: Sequence[Tensor], times: int) -> Tensor:
        before, after = (like.new_zeros(n, times, width) for n in (first, count - first - len(curves)))
        return ranks.sum(torch.cat([before, *parts, after]))

    def products(samples: Tensor) -> Tensor:
        centred = (samples - samples.mean(0)).flatten(1)
        return (centred[rows] @ centred.mT).double()

    samples = joined([curve[None, :1] for group in groups for curve in group], 1)
    gram, size = products(samples), samples.square().sum()
    for times in slices(resolution - 1, count * width, device=like.device):
        moves = [velocity.at(times) @ coefficients for velocity, coefficients in splines]
        samples = samples[:, -1:] + joined(moves, times.stop - times.start).cumsum(1)
        gram, size = gram + products(samples), size + samples.square().sum()
    gram = ranks.sum(torch.nn.functional.pad(gram, (0, 0, rows.start, count - rows.stop)))
    if not gram.trace() > size * (64 * eps(like)) ** 2:
        raise UndefinedValueError("the PCA of flattened curves needs at least 2 different curves")
    return effective_dimension(gram).to(like.dtype)
