"""Representational similarity analysis, RSA (Kriegeskorte et al., 2008)."""

from torch import Tensor

from .._core.entry import estimator
from .._points.cloud import paired_clouds
from .._points.rsa import RSAOptions, rsa_of


@estimator
def rsa(x: Tensor, y: Tensor, *, dissimilarity: str = "correlation", method: str = "pearson") -> Tensor:
    """``corr(d(x_i, x_j), d(y_i, y_j))`` over all ``i < j``, for paired rows ``(N, D_x)`` and ``(N, D_y)``.

    It is 1 where the same pairs of rows are unlike on both sides, and about 0 for unrelated rows. This is
    rsatoolbox's ``compare`` of two ``calc_rdm``.

    Args:
        dissimilarity: ``d``. ``"correlation"`` is 1 - Pearson's r between two rows' features, and ``"euclidean"``
            is their squared distance.
        method: ``"pearson"``; ``"cosine"``, which does not centre, and is high for unrelated rows too; or
            ``"spearman"``, which alone keeps all pairs in memory and has no gradient.

    Raises:
        UndefinedValueError: there are fewer than 3 rows, all pairs of a side are equally unlike, or a row's features
            are all equal where its correlations are needed.

    >>> import torch
    >>> x = torch.randn(100, 5)
    >>> rsa(x, 3 * x.flip(1) + 7).round(decimals=4)
    tensor(1.)
    """
    options, clouds = RSAOptions(dissimilarity, method), paired_clouds(x, y)
    return rsa_of(*clouds, clouds, options)
