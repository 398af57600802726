"""Whether neighbours stay near: neighbourhood overlap (Doimo et al., 2020), information imbalance (Glielmo, 2022)."""

from collections.abc import Sequence

from torch import Tensor

from .._core.entry import estimator
from .._core.errors import warn_unused
from .._core.inputs import as_points
from .._core.ragged import row_labels
from .._points.cloud import Cloud, paired_clouds
from .._points.neighborhoods import (
    ImbalanceResult,
    NeighborOptions,
    imbalance_of,
    label_overlap_of,
    overlap_of,
)


@estimator
def neighborhood_overlap(
    x: Tensor,
    y: Tensor | Sequence[int | str],
    k: int = 30,
    *,
    balanced: bool = True,
    temperature: float | None = None,
    backend: str = "auto",
) -> Tensor:
    """``mean |near_x(i) ∩ near_y(i)| / k``: the share of a point's ``k`` nearest in ``x`` that it keeps in ``y``.

    ``x`` is ``(N, D)``. Repeated rows stay, at one place, since each has a partner.

    Chance is ``k / (N - 1)``. Ties go to the earlier row, with a warning if over a tenth of the rows are repeats.

    Args:
        y: paired rows ``(N, D_y)``; or an integer or a string for each row, and then the result is the share of
            the neighbours that have the point's own label.
        balanced: with labels, give each label the same weight, so that chance is about 1 over their number.
        temperature: makes neighbourhoods smooth, so that the value has gradients. It is in units of a point's mean
            distance to the others; 0.02 is a fair start. A neighbour then weighs ``sigmoid(margin / temperature)``, the
            value tends to the hard one as it falls, and gradients take memory in N².

    Raises:
        UndefinedValueError: there are fewer than ``k + 2`` rows, or those of a side are all the same.

    >>> import torch
    >>> line = torch.tensor([[0.0], [1.0], [3.0], [4.0]])
    >>> neighborhood_overlap(line, -line, k=1), neighborhood_overlap(line, ["a", "b", "c", "c"], k=1, balanced=False)
    (tensor(1.), tensor(0.5000))
    """
    options = NeighborOptions(k, temperature, backend)
    if getattr(y, "ndim", 1) != 1:
        if not balanced:
            warn_unused("balanced", "where y holds points, and not labels")
        return overlap_of(*paired_clouds(x, y), options)
    cloud = Cloud(as_points(x, "x"), "x")
    return label_overlap_of(cloud, row_labels(y, len(cloud), "y, unless it is points (N, D),"), options, balanced)


@estimator
def information_imbalance(
    x: Tensor, y: Tensor, k: int = 1, *, temperature: float | None = None, backend: str = "auto"
) -> ImbalanceResult:
    """``2 / N`` times the mean rank in ``y`` of a point's ``k`` nearest in ``x``, and the reverse, for paired rows.

    ``x_to_y`` is near 0 if nearness in ``x`` predicts nearness in ``y``, and about 1 if it says nothing. Ranks are
    among all rows, and no N x N matrix is kept. Tied ranks are averaged; neighbours and ``temperature`` are as in
    :func:`neighborhood_overlap`.

    It equals DADApy's with full ranks. Above 2,000 rows DADApy averages over subsets unless ``subset_size`` is raised.

    Returns:
        ``x_to_y`` and ``y_to_x``.

    Raises:
        UndefinedValueError: there are fewer than ``k + 2`` rows, or those of a side are all the same.

    >>> import torch
    >>> plane = torch.rand(1000, 2, generator=torch.Generator().manual_seed(0))
    >>> result = information_imbalance(plane, plane[:, :1])
    >>> bool(result.x_to_y < 0.1 < result.y_to_x)  # the plane tells its first axis, and not the reverse
    True
    """
    options, (first, second) = NeighborOptions(k, temperature, backend), paired_clouds(x, y)
    return imbalance_of(first, second, (first, second), options)
