"""The angular Procrustes distance between paired points (Williams et al., 2021), and each row's part in it."""

from torch import Tensor

from .._core.entry import estimator
from .._points.cloud import paired_clouds
from .._points.procrustes import pointwise_drift_of, procrustes_distance_of


@estimator
def procrustes_distance(x: Tensor, y: Tensor) -> Tensor:
    """``arccos(Σ svdvals(XᵀY) / (‖X‖ ‖Y‖))``, for centred paired rows ``(N, D_x)`` and ``(N, D_y)``.

    It is the angle that is left between them after the best rotation or reflection: 0 for points that differ by
    that, a shift and a scale, and at most π/2. Unlike 1 - CKA it obeys the triangle inequality. Unrelated rows come
    near π/2 only if they far outnumber the features. This is netrep's ``LinearMetric(alpha=1)``.

    Raises:
        UndefinedValueError: there are fewer than 3 rows, or those of a side are all the same.

    >>> import torch
    >>> square = torch.tensor([[1.0, 1.0], [1.0, -1.0], [-1.0, -1.0], [-1.0, 1.0]])
    >>> procrustes_distance(square, square[:, :1]).rad2deg().round()  # against its shadow on one axis
    tensor(45.)
    """
    return procrustes_distance_of(*paired_clouds(x, y))


@estimator
def pointwise_drift(x: Tensor, y: Tensor) -> Tensor:
    """``‖x_i R - y_i‖`` for each of the paired rows, ``(N,)``: how far it moved, against all the others.

    Each side is first centred and scaled so that its rows have a mean square of 1, and ``R`` is the best rotation or
    reflection. The result's root mean square is ``2 sin(θ / 2)``, with ``θ`` the :func:`procrustes_distance`. It has
    no gradient.

    Raises:
        UndefinedValueError: there are fewer than 3 rows, or those of a side are all the same.

    >>> import torch
    >>> base = torch.randn(100, 5)
    >>> tuned = 2 * base.flip(1)
    >>> tuned[7] += 3
    >>> pointwise_drift(tuned, base).argmax()
    tensor(7)
    """
    return pointwise_drift_of(*paired_clouds(x, y))
