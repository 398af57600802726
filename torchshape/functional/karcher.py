"""The Karcher mean on the sphere of shapes."""

from torch import Tensor

from .._core.blocks import widest
from .._core.inputs import Sequences, as_sequences
from .._core.precision import full_precision
from .._shapes.curves import check_spline, curve_steps, reduce_width
from .._shapes.karcher import KarcherMeanResult, check_descent, mean_of
from .._shapes.shape_set import Curves, ShapeSet


@full_precision()
def karcher_mean(
    curves: Sequences,
    mask: Tensor | None = None,
    *,
    tol: float | None = None,
    max_steps: int | None = None,
    resolution: int = 1000,
    order: int = 2,
) -> KarcherMeanResult:
    """The shape that minimizes the summed squared arcs to the curves: a local minimum, defined up to rotation.

    Gradients include the mean's dependence on the curves, and hold for anything that ignores its rotation.

    Args:
        tol: stop when the objective's estimated remaining change is below this fraction of it. The default
            gives the radius to about 1e-4, and is tighter when gradients are wanted.
        max_steps: give up after this many steps, with a warning and ``converged=False``.

    Returns:
        ``mean``, an SRV ``(resolution - 1, min(D, resolution - 1))``; each curve's chord ``distances`` to it
        ``(B,)``; the ``steps`` taken; and whether the descent ``converged``.

    Raises:
        UndefinedValueError: a curve is constant or has fewer than 2 points, or there are no curves.
    """
    check_spline(resolution, order)
    check_descent(tol, max_steps)
    sequences = as_sequences(curves, mask)
    reduced = Curves.local(reduce_width(curve_steps(sequences)), widest(sequences))
    return mean_of(ShapeSet(reduced, resolution, order), tol, max_steps)
