"""Singular vector canonical correlation analysis, SVCCA (Raghu et al., 2017)."""

from torch import Tensor

from .._core.precision import full_precision
from .._points.canonical import check_variance, svcca_of
from .._points.cloud import paired_clouds


@full_precision()
def svcca(x: Tensor, y: Tensor, *, variance: float = 0.99) -> Tensor:
    """The mean canonical correlation between the leading principal components of ``(N, D_x)`` and ``(N, D_y)``.

    Each side keeps the fewest components that hold the share ``variance`` of its variance. Unrelated rows score
    about ``√(components / N)``, and there is a warning if the components of both reach ``N``.

    Raises:
        UndefinedValueError: the rows of a side are all the same.
    """
    check_variance(variance)
    return svcca_of(*paired_clouds(x, y), variance)
