"""The Karcher mean on the sphere of shapes."""

from torch import Tensor

from .._core.blocks import widest
from .._core.entry import estimator
from .._core.inputs import Sequences, as_sequences
from .._shapes.curves import check_spline, curve_steps, reduce_width
from .._shapes.karcher import KarcherMeanResult, check_descent, mean_of
from .._shapes.shape_set import Curves, ShapeSet


@estimator
def karcher_mean(
    curves: Sequences,
    mask: Tensor | None = None,
    *,
    tol: float | None = None,
    max_steps: int | None = None,
    resolution: int = 1000,
    order: int = 2,
) -> KarcherMeanResult:
    """``argmin over m of Σ arc(m, q_i)²``: the shape that is nearest to all the curves' shapes ``q_i``.

    ``arc`` is :func:`shape_distance` with ``geodesic=True``. The result is a local minimum, defined up to rotation. The
    descent starts from the top eigenvectors of ``Σ q qᵀ``, which depend on no curve's rotation and on no order, and up
    to D = 16 it tries both handednesses.

    Gradients include the mean's dependence on the curves, and hold for anything that ignores its rotation, such as
    ``mean @ mean.mT``. Their memory does not grow with the steps taken.

    Args:
        tol: stop when the objective's estimated remaining change is below this fraction of it. The default
            gives the radius to about 1e-4. It is 2e-4 above D = 16 and 1e-8 otherwise. With gradients it is at most
            1e-7, or 1e-14 in float64.
        max_steps: give up after this many steps, with a warning and ``converged=False``. The default is 200 above
            D = 16, and 5,000 otherwise or with gradients.

    Returns:
        ``mean``, an SRV ``(resolution - 1, min(D, resolution - 1))``; each curve's chord ``distances`` to it
        ``(B,)``; the ``steps`` taken; and whether the descent ``converged``.

    Raises:
        UndefinedValueError: a curve is constant or has fewer than 2 points, or there are no curves.

    >>> import torch
    >>> line, corner = torch.tensor([[0.0, 0], [1, 0], [2, 0]]), torch.tensor([[0.0, 0], [1, 0], [1, 1]])
    >>> result = karcher_mean([line, corner], order=1, resolution=101)
    >>> result.mean.shape, result.distances.round(decimals=2)  # halfway between the two
    (torch.Size([100, 2]), tensor([0.3900, 0.3900]))
    """
    check_spline(resolution, order)
    check_descent(tol, max_steps)
    sequences = as_sequences(curves, mask)
    reduced = Curves.local(reduce_width(curve_steps(sequences)), widest(sequences))
    return mean_of(ShapeSet(reduced, resolution, order), tol, max_steps)
