"""What a layer knows about labels or scores."""

from typing import Any

import torch
from torch import Tensor

from .._core.entry import estimator
from .._core.inputs import Groups, as_points
from .._core.ragged import row_labels
from .._points.label_score import LabelScoreResult, ScoreOptions, as_targets, label_score_of


@estimator
def label_score(
    points: Tensor, targets: Any, *, method: str = "linear", groups: Groups = None, folds: int = 5, seed: int = 0
) -> LabelScoreResult:
    """How well a simple predictor reads ``targets`` off ``(N, D)`` points, for rows that it was not fitted on.

    For classes the score is the balanced accuracy, ``mean over classes of (right / all)``. For numbers it is
    Spearman's rho within each fold, averaged by the folds' sizes. It has no gradient.

    Args:
        targets: one for each row: classes as integers or strings, or numbers as floats.
        method: ``"linear"`` is ridge regression, with its scaling and its penalty fitted inside each training fold,
            and each class weighted alike. ``"knn"`` is the five nearest rows' vote or mean, weighted by 1 / distance.
        groups: an integer or a string for each row. Rows of one group, such as a protein family, stay in one fold,
            so that relatives cannot give each other away. A class that has one group only is left out.

    Returns:
        ``score``; the ends ``low`` and ``high`` of its 95% interval; ``chance``; and each row's fold as ``folds``.
        ``replicates`` are 1,000 draws from the score's error. With the same targets, groups and seed they are paired,
        so that the spread of ``a.replicates - b.replicates`` is the error of the difference between two layers.

    Raises:
        UndefinedValueError: there are fewer groups than folds, or the targets or the points are all the same.

    >>> points = torch.randn(200, 8, generator=torch.Generator().manual_seed(0))
    >>> result = label_score(points, ["up" if x > 0 else "down" for x in points[:, 0]])
    >>> bool(result.low > 0.85), result.chance
    (True, tensor(0.5000))
    """
    options, points, targets = ScoreOptions(method, folds, seed), as_points(points), as_targets(targets)
    if len(targets) != len(points):
        raise ValueError(f"there are {len(points)} points but {len(targets)} targets")
    labels = None if groups is None else row_labels(groups, len(points), "groups")
    return label_score_of(
        points, targets, torch.arange(len(points), device="cpu") if labels is None else labels, options
    )
