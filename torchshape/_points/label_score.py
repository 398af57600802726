"""How well a simple predictor reads labels off points, cross-validated with whole groups held out.

The interval comes from each group's influence on the score. Targets, groups and all that follows from them are on the
CPU; only the fits run on the points' device.
"""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from .._core.errors import MOST_SEED, NonFiniteError, UndefinedValueError, check_choice, check_count, warn
from .._core.intervals import FEWEST_PROTEINS, student_quantile, unbounded
from .._core.memory import require
from .._core.precision import divide_or_zero
from .._core.ragged import plain
from .._core.sampling import hash_labels, sampling_keys
from .cloud import Cloud
from .predictors import nearest_mean, ridge

REPLICATES = 1000


class LabelScoreResult(NamedTuple):
    """``replicates`` are 1,000 draws of the score's error, added to it. ``folds`` holds each row's fold, or -1."""

    score: Tensor
    low: Tensor
    high: Tensor
    chance: Tensor
    replicates: Tensor
    folds: Tensor


@dataclass(frozen=True)
class ScoreOptions:
    method: str
    folds: int
    seed: int

    def __post_init__(self) -> None:
        check_choice("method", self.method, ("linear", "knn"))
        check_count("folds", self.folds, least=2, most=1000)
        check_count("seed", self.seed, least=0, most=MOST_SEED)


def as_targets(targets: Any) -> Tensor:
    """Classes as integers, and numbers as float64."""
    values = plain(targets)
    if all(isinstance(value, Integral | str) for value in values):
        return hash_labels(values)
    if not all(isinstance(value, Real) for value in values):
        raise TypeError("targets must all be classes (integers or strings), or all be numbers (floats)")
    numbers = torch.tensor(values, dtype=torch.float64, device="cpu")
    if not numbers.isfinite().all():
        raise NonFiniteError("targets holds NaN or infinity; leave out the rows that have no target")
    return numbers


def _deal(groups: Tensor, classes: Tensor, folds: int) -> Tensor:
    """Each row's fold. A group goes whole, the largest first, to the fold that has least of its commonest class."""
    pairs, counts = torch.stack([groups, classes]).unique(dim=1, return_counts=True)
    commonest = dict(pairs[:, counts.argsort(stable=True)].mT.tolist())
    sizes, fold_of = groups.bincount().tolist(), {}
    totals, by_class = [0] * folds, {label: [0] * folds for label in commonest.values()}
    for group in sorted(commonest, key=lambda group: (-sizes[group], group)):
        own = by_class[commonest[group]]
        fold_of[group] = fold = min(range(folds), key=list(zip(own, totals, strict=True)).__getitem__)
        own[fold] += sizes[group]
        totals[fold] += sizes[group]
    return torch.tensor([fold_of[group] for group in range(len(sizes))], device="cpu")[groups]


def _groups_in_each_class(classes: Tensor, groups: Tensor) -> Tensor:
    return torch.stack([classes, groups]).unique(dim=1)[0].bincount()


def _learnable(targets: Tensor, groups: Tensor) -> Tensor:
    """The rows whose class has two groups or more: one to learn it from, while the other is held out."""
    classes = targets.unique(return_inverse=True)[1]
    enough = _groups_in_each_class(classes, groups) > 1
    if enough.sum() < 2:
        raise UndefinedValueError(
            "a label score needs two classes that each occur in two groups or more (one to learn from, one to test "
            f"on), and {int(enough.sum())} of the {len(enough)} do. In Python, targets that are measurements must be "
            "floats, since integers count as classes"
        )
    if not enough.all():
        warn(
            f"{int((~enough).sum())} of {len(enough)} classes occur in one group only (one protein, or one set of "
            "relatives), so they cannot be both learned and tested, and the score leaves them out"
        )
    return enough[classes]


def _held_out_predictions(points: Tensor, targets: Tensor, folds: Tensor, method: str) -> Tensor:
    predictions, device = torch.empty_like(targets), points.device
    for fold in folds.unique():
        train, test = points[(folds != fold).to(device)].double(), points[(folds == fold).to(device)].double()
        known = targets[folds != fold].to(device)
        if targets.is_floating_point():
            wanted, weights = known[:, None], torch.ones_like(known)
        else:
            present, classes, sizes = known.unique(return_inverse=True, return_counts=True)
            wanted, weights = one_hot(classes).double(), len(known) / (len(sizes) * sizes.double()[classes])
        if method == "linear":
            found = ridge(train, wanted, weights, test, points.dtype)
        else:
            found = nearest_mean(train, wanted, test, points.dtype)
        predictions[folds == fold] = (found[:, 0] if targets.is_floating_point() else present[found.argmax(1)]).cpu()
    return predictions


def _balanced_accuracy(predictions: Tensor, classes: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
    """The mean of the classes' recalls, and its independent errors: one for each group, and one for each class."""
    correct, sizes = (predictions == classes).double(), classes.bincount()
    recalls, members = classes.bincount(correct) / sizes, _groups_in_each_class(classes, groups).double()
    weights = (members / (members - 1)).sqrt() / (len(sizes) * sizes)
    by_group = groups.bincount((correct - recalls[classes]) * weights[classes])
    # The two groups of a small class are learnt from each other, and so are right or wrong together.
    by_class = (recalls - recalls.mean()) / (len(sizes) * (members - 1))
    return recalls.mean(), torch.cat([by_group, by_class])


def _standard_places(values: Tensor, folds: Tensor) -> Tensor:
    """Each value's place in the order of its fold, scaled to mean 0 and variance 1. Ties share their mean place."""
    result = torch.empty_like(values)
    for fold in folds.unique():
        _, inverse, counts = values[folds == fold].unique(return_inverse=True, return_counts=True)
        places = (counts.cumsum(0) - counts.double() / 2)[inverse]
        result[folds == fold] = divide_or_zero(places - places.mean(), places.std(correction=0))
    return result


def _spearman(predictions: Tensor, numbers: Tensor, groups: Tensor, folds: Tensor) -> tuple[Tensor, Tensor]:
    """Within each fold, averaged by size: across folds, predictors' different offsets would bias it below 0."""
    u, v = _standard_places(predictions, folds), _standard_places(numbers, folds)
    rho = (u * v).mean()
    by_group = groups.bincount(u * v - rho * (u.square() + v.square()) / 2) / len(u)
    # Each fold's own centring takes one degree of freedom.
    return rho, by_group * (len(by_group) / max(len(by_group) - len(folds.unique()), 1)) ** 0.5


def _ends(score: Tensor, variance: Tensor, count: int, is_accuracy: bool) -> tuple[Tensor, Tensor]:
    """Wilson's interval for an accuracy, and Fisher's for a correlation. Both stay within the score's range."""
    quantile = student_quantile(count - 1)
    if not is_accuracy:
        centre = score.clamp(-1 + 1e-9, 1 - 1e-9)
        reach = quantile * variance.sqrt() / (1 - centre.square())
        return (centre.atanh() - reach).tanh(), (centre.atanh() + reach).tanh()
    trials = score * (1 - score) / variance if variance > 0 else count
    pull = quantile**2 / trials
    reach = (pull * score * (1 - score) + pull**2 / 4).sqrt()
    return (score + pull / 2 - reach) / (1 + pull), (score + pull / 2 + reach) / (1 + pull)


@torch.no_grad()
def label_score_of(points: Tensor, targets: Tensor, groups: Tensor, options: ScoreOptions) -> LabelScoreResult:
    """``targets`` are those of :func:`as_targets`, and ``groups`` are integers."""
    has_classes, every_fold = not targets.is_floating_point(), torch.full_like(groups, -1)
    cloud = Cloud(points)
    cloud.check(2 * options.folds, f"a label score with {options.folds} folds")
    if not has_classes and targets.min() == targets.max():
        raise UndefinedValueError("all targets are equal, so there is nothing to predict")
    kept = _learnable(targets, groups) if has_classes else torch.ones_like(groups, dtype=torch.bool)
    points, targets = cloud.points[kept.to(points.device)], targets[kept]
    # Groups are numbered in a seeded order that does not depend on the order of the rows.
    keys = sampling_keys([0], torch.zeros_like(groups), groups, options.seed)[kept]
    groups = keys.unique(return_inverse=True)[1]
    count = int(groups.max()) + 1
    if count < options.folds:
        raise UndefinedValueError(
            f"cross-validation in {options.folds} folds needs at least {options.folds} groups or proteins, and there "
            f"are {count}"
        )
    targets = targets.unique(return_inverse=True)[1] if has_classes else targets
    outputs = int(targets.max()) + 1 if has_classes else 1
    size = 8 * len(points) * (7 * points.shape[1] + 5 * outputs)
    require(size, points.device, f"the label score of {len(points):,} points", "use fewer points (max_samples=)")

    every_fold[kept] = folds = _deal(groups, targets if has_classes else torch.zeros_like(groups), options.folds)
    predictions = _held_out_predictions(points, targets, folds, options.method)
    if has_classes:
        score, errors = _balanced_accuracy(predictions, targets, groups)
    else:
        score, errors = _spearman(predictions, targets, groups, folds)
    chance = torch.full_like(score, 1 / outputs if has_classes else 0)
    # Each group also trains the other folds' predictors, which its own errors do not show. That doubles the variance
    # of a predictor that fits noise, and adds nothing to that of a perfect one.
    errors = errors * (2 - ((score - chance) / (1 - chance)).clamp(min=0)).sqrt()
    generator = torch.Generator().manual_seed(options.seed)
    blocks = (torch.randn(REPLICATES // 10, len(errors), generator=generator, device="cpu") for _ in range(10))
    replicates = score + torch.cat([draws @ errors.float() for draws in blocks])
    if count < FEWEST_PROTEINS:
        _, low, high = unbounded(score, f"it needs at least {FEWEST_PROTEINS} groups, and there are {count}")
        replicates = replicates.fill_(torch.nan)
    else:
        low, high = _ends(score, errors.square().sum(), count, has_classes)
    score, low, high, chance, replicates = (x.to(points) for x in (score, low, high, chance, replicates))
    return LabelScoreResult(score, low, high, chance, replicates, every_fold.to(points.device))
