"""Intrinsic dimension correlation, IdCor (Basile et al., 2024), with its permutation test."""

from torch import Tensor

from .._core.entry import estimator
from .._core.errors import warn_unused
from .._core.inputs import Groups
from .._core.ragged import row_labels
from .._points.cloud import paired_points
from .._points.idcor import IdCorOptions, IdCorResult, idcor_of


@estimator
def idcor(
    x: Tensor,
    y: Tensor,
    *,
    permutations: int = 100,
    standardize: bool = True,
    groups: Groups = None,
    seed: int = 0,
    backend: str = "auto",
    interval: bool = False,
    corrected: bool = False,
) -> IdCorResult:
    """``(id_x + id_y - id_joint) / max(id_x, id_y)``, from :func:`twonn` of ``x``, ``y`` and both side by side.

    It is not clipped, and unrelated embeddings score 0.6 or more: read it against ``null_mean``.

    The shuffles depend on ``seed`` and on the rows' content, and not on their order. Above 2,048 rows, the rows are
    dealt at random into sets of at most that many and shuffled within each, which keeps the test exact. A pair of rows
    that occurs twice, as from a repeated protein, is shuffled once, unless pairs repeat no more than twice as often as
    chance would have it.

    All pairings are first fitted on one such set, with neighbours from all rows. If one lies far below the rest, those
    fits give the p-value, which stays exact, and only a fifth of the shuffles or more go on to give ``null_mean``.

    Only groups of one size can trade places. So with ``groups`` the test trims groups of like size to a common one, and
    compares the shuffles with the observed pairing of those same rows. The other fields always use all rows.

    In float32, a pair takes ``12 (D_x + D_y)`` bytes, and 16 kB for the shuffles, whatever the memory budget.

    Args:
        x, y: paired rows, ``(N, D_x)`` and ``(N, D_y)``.
        permutations: how many shuffled pairings to try. With 0, ``p_value`` and ``null_mean`` are None.
        standardize: scale each feature to variance 1, and drop the constant ones.
        groups: a label for each row. The test then shuffles whole groups, such as proteins, and not single
            rows, which would take a shared group for dependence. Intervals keep groups whole too.
        interval: add ``<field>_low`` and ``<field>_high``, a 95% interval, for all but the test's two fields.
        corrected: add ``corrected_correlation``, ``(correlation - null_mean) / (1 - null_mean)``.

    Returns:
        ``correlation``; ``p_value``, ``(1 + shuffles whose id <= id_joint) / (1 + shuffles)``; ``null_mean``,
        the shuffles' mean IdCor; ``id_x``, ``id_y`` and ``id_joint``. The test's two carry no gradient.

    Raises:
        UndefinedValueError: a side has fewer than 3 distinct points.

    >>> import torch
    >>> x = torch.rand(500, 2, generator=torch.Generator().manual_seed(0))
    >>> result = idcor(x, x.sin(), permutations=19)
    >>> round(result.correlation.item()), round(result.p_value.item(), 2)  # 1 / 20 is the least possible
    (1, 0.05)
    """
    options = IdCorOptions(permutations, standardize, seed, backend, interval, corrected)
    x, y = paired_points(x, y)
    if groups is not None and not (permutations or interval):
        warn_unused("groups", "without permutations or interval=True")
    return idcor_of(x, y, None if groups is None else row_labels(groups, len(x), "groups"), options)
