"""CKA (Kornblith et al., 2019), distance correlation (Székely et al., 2007) and SVCCA (Raghu et al., 2017)."""

from torch import Tensor

from .._core.entry import estimator
from .._points.alignment import CKAOptions, cka_of, distance_correlation_of
from .._points.canonical import check_variance, svcca_of
from .._points.cloud import paired_clouds


@estimator
def cka(x: Tensor, y: Tensor, debiased: bool = True, *, kernel: str = "linear", bandwidth: float = 1.0) -> Tensor:
    """``HSIC(K, L) / √(HSIC(K, K) HSIC(L, L))``, for the kernel matrices of paired rows ``(N, D_x)`` and ``(N, D_y)``.

    It is 1 for points that differ by a rotation, a shift and a scale. No N x N matrix is kept.

    HSIC is the inner product of two kernel matrices after centring, so CKA is the cosine between them. With gradients,
    the RBF kernel does take memory in N².

    Args:
        debiased: use the unbiased HSIC, with which unrelated rows score about 0, and may score below it. The plain
            one tends to 1 as the features outnumber the rows.
        kernel: ``"linear"``, or ``"rbf"``: ``exp(-d² / 2s²)``, with ``s`` the median distance times ``bandwidth``.

    Raises:
        UndefinedValueError: there are fewer than 4 rows (3 if not debiased), or those of a side are all the same. With
            the RBF kernel, also if half of all pairs of rows coincide.

    >>> import torch
    >>> x = torch.randn(100, 5)
    >>> cka(x, 3 * x.flip(1) + 7).round(decimals=4)
    tensor(1.)
    """
    clouds = paired_clouds(x, y)
    return cka_of(*clouds, clouds, CKAOptions(debiased, kernel, bandwidth))


@estimator
def distance_correlation(x: Tensor, y: Tensor, *, debiased: bool = False) -> Tensor:
    """``√(<A, B> / (‖A‖ ‖B‖))``, for the double-centred distance matrices ``A`` and ``B`` of paired rows.

    It runs from 0 to 1, and with many rows it is 0 only for independent ``x`` and ``y``. No N x N matrix is kept,
    except for gradients.

    Args:
        debiased: centre as for the unbiased estimate, and keep the cosine's sign. Unrelated rows then score about
            0, where the plain value tends to 1 as the features outnumber the rows. This is the signed root of dcor's
            ``u_distance_correlation_sqr``.

    Raises:
        UndefinedValueError: there are fewer than 2 rows (4 if debiased), or those of a side are all the same.

    >>> import torch
    >>> x = torch.randn(100, 5)
    >>> round(distance_correlation(x, 3 * x.flip(1) + 7).item(), 3)
    1.0
    """
    clouds = paired_clouds(x, y)
    return distance_correlation_of(*clouds, clouds, debiased)


@estimator
def svcca(x: Tensor, y: Tensor, *, variance: float = 0.99) -> Tensor:
    """``mean(svdvals(UᵀV))``: the mean canonical correlation of paired rows ``(N, D_x)`` and ``(N, D_y)``.

    The orthonormal columns of ``U`` and ``V`` are the leading principal components of ``x`` and of ``y``.

    Each side keeps the fewest components that hold the share ``variance`` of its variance. Unrelated rows score
    about ``√(components / N)``, and there is a warning if the components of both reach ``N``.

    Raises:
        UndefinedValueError: the rows of a side are all the same.

    >>> import torch
    >>> x = torch.randn(100, 3)
    >>> stretched = x * torch.tensor([1.0, 2.0, 3.0])
    >>> round(svcca(x, stretched).item(), 3)
    1.0
    """
    check_variance(variance)
    return svcca_of(*paired_clouds(x, y), variance)
