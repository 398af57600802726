"""The Fréchet radius, tangent PCA and the effective dimension, in both conventions."""

from torch import Tensor

from .._core.blocks import widest
from .._core.entry import estimator
from .._core.inputs import Sequences, as_sequences
from .._shapes.curves import curve_steps
from .._shapes.shape_set import Curves
from .._shapes.tangent_pca import (
    ShapeOptions,
    ShapeSpaceResult,
    spread_of,
    tangent_pca,
)


@estimator
def shape_space(
    curves: Sequences,
    mask: Tensor | None = None,
    *,
    convention: str = "riemannian",
    tol: float | None = None,
    max_steps: int | None = None,
    resolution: int = 1000,
    order: int = 2,
    interval: bool = False,
    corrected: bool = False,
) -> ShapeSpaceResult:
    """How far the curves' shapes lie from their mean, and in how many directions.

    The Fréchet radius is ``mean(distance(q_i, mean shape))``. The effective dimension is ``(Σλ)² / Σλ²``, over the
    eigenvalues of a PCA at the mean shape, and is at most the number of curves less one.

    In float32 a curve takes about ``4 L (min(L, D) + min(D, resolution))`` bytes and 120 kB, and the PCA ``40 B²``
    bytes.

    Args:
        convention: ``"riemannian"`` scales curves to unit length, and takes the :func:`karcher_mean` and the log maps
            of the aligned shapes. ``"geomstats"`` scales them to unit root-mean-square speed, takes the plain average
            of unaligned SRVs and runs PCA in curve coordinates, as geomstats 2.8 does. Their effective dimensions are
            not comparable.
        tol, max_steps: as for :func:`karcher_mean`.
        interval: add ``<field>_low`` and ``<field>_high``, a 95% interval, for the radius and the dimensions.
        corrected: add ``corrected_dimension``, the estimate that the number of curves does not cap.

    Returns:
        ``frechet_radius``; ``effective_dimension``; the PCA's ``eigenvalues`` ``(B - 1,)``, largest first; each curve's
        ``scores`` ``(B, B - 1)``, which carry no gradient; and whether the mean ``converged``.

    Raises:
        UndefinedValueError: a curve is constant or has fewer than 2 points, or all curves have one shape (a radius
            below 9e-5, or 4e-9 in float64).

    >>> import torch
    >>> line = torch.tensor([[0.0, 0], [1, 0], [2, 0]])
    >>> left, right = torch.tensor([[0.0, 0], [1, 0], [1, 1]]), torch.tensor([[0.0, 0], [1, 0], [1, -1]])
    >>> result = shape_space([left, line, right], order=1, resolution=101)  # they differ in one way: the bend
    >>> round(result.frechet_radius.item(), 2), round(result.effective_dimension.item(), 2)
    (0.51, 1.0)
    """
    options = ShapeOptions(convention, tol, max_steps, resolution, order)
    sequences = as_sequences(curves, mask)
    compact = Curves.local(options.compact(curve_steps(sequences)), widest(sequences))
    return tangent_pca(spread_of(compact, options, pca=True), interval=interval, corrected=corrected)
