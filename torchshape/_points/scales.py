"""Intrinsic dimension beyond the two nearest: Levina and Bickel's MLE, Gride (Denti et al., 2022) and decimation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.errors import UndefinedValueError, check_count
from .._core.precision import eps
from .._core.ranks import Ranks
from .cloud import Cloud, check_points
from .duplicates import is_first, pair_distances, sketch
from .filtration import as_levels
from .neighbors import nearest
from .twonn import twonn_fit, warn_of_copies

GRIDE_K = (2, 4, 8, 16, 32, 64)
FACTORS = (1, 2, 4, 8, 16, 32, 64)
_FEWEST_IN_A_SUBSET = 11


class MLEResult(NamedTuple):
    dimension: Tensor
    pointwise: Tensor


class ScalesResult(NamedTuple):
    dimension: Tensor
    scale: Tensor


def as_scales(levels: Any, name: str, *, even: bool = False) -> tuple[int, ...]:
    if not (levels := as_levels(levels, name)):
        raise ValueError(f"{name} must hold at least one number")
    for level in levels:
        check_count(name, level)
        if even and level % 2:
            raise ValueError(f"{name} must be even, since neighbour k is compared with neighbour k / 2, got {level}")
    return tuple(map(int, levels))


def _distinct(cloud: Cloud, least: int, estimator: str) -> Tensor:
    check_points(len(cloud), least, estimator, cloud.name)
    check_points(len(cloud.distinct), least, estimator, f"{cloud.name}, without its repeats,")
    warn_of_copies(cloud.found, cloud.name)
    return cloud.distinct


def _radii(points: Tensor, places: Sequence[int], backend: str, ranks: Ranks) -> Tensor:
    """Each point's distances to its neighbours at these places, counted from 1."""
    neighbors = nearest(points, max(places), backend, ranks=ranks)[:, [place - 1 for place in places]]
    return pair_distances(points, torch.arange(len(points), device=points.device), neighbors)


def _by_scale(cloud: Cloud, levels: Sequence[int], name: str, estimate: Any) -> ScalesResult:
    """Stack each level's ``estimate``, a dimension and a scale. One that is undefined spares the others."""
    nan, rows, reasons = cloud.points.new_full((2,), torch.nan), [], {}
    for level in levels:
        try:
            dimension, scale = estimate(level)
            rows.append(torch.stack([dimension.to(nan.dtype), cloud.unit * scale.to(nan.dtype)]))
        except UndefinedValueError as error:
            rows.append(nan)
            reasons[level] = error
    result = ScalesResult(*torch.stack(rows, dim=1))
    if reasons:
        where = f"no value at {name} = {', '.join(map(str, reasons))}"
        raise UndefinedValueError(f"{where}: {reasons[min(reasons)]}", result._asdict())
    return result


def mle_of(cloud: Cloud, k: int, backend: str) -> MLEResult:
    points = _distinct(cloud, k + 1, f"the MLE with k = {k}")
    # A point's value moves by its square times the distances' relative error, which float32 would let show.
    neighbors = nearest(points, k, backend, ranks=cloud.ranks)
    logs = pair_distances(points.double(), torch.arange(len(points), device=points.device), neighbors).log()
    inverse = (logs[:, -1:] - logs[:, :-1]).mean(1)
    if not inverse.mean() > 1e3 * eps(points):
        raise UndefinedValueError(f"each point's {k} nearest neighbours are equally far: the MLE is infinite")
    place = (is_first(cloud.copies).cumsum(0) - 1)[cloud.copies]
    return MLEResult((1 / inverse.mean()).to(points.dtype), (1 / inverse[place]).to(points.dtype))


def gride_fit(inner: Tensor, outer: Tensor, n: int) -> Tensor:
    """The likeliest dimension for the distances to neighbours ``n`` and ``2n``. Far outliers are left out."""
    ratios = outer.double() / inner.double()
    median, high = ratios.detach().quantile(ratios.new_tensor([0.5, 0.95]))
    if not high > 1 + 1e3 * eps(inner):
        raise UndefinedValueError(f"neighbours {n} and {2 * n} are equally far, as on a grid: Gride is infinite")
    logs = ratios[ratios <= median + 20 * (high - median)].log().clamp(min=1e-15)

    def newton_step(d: Tensor, logs: Tensor) -> Tensor:
        odds = 1 / torch.expm1((d * logs).clamp(max=300))
        score = (len(logs) - 1) / d + (((n - 1) * odds - n) * logs).sum()
        information = (len(logs) - 1) / d**2 + (n - 1) * (logs**2 * odds * (1 + odds)).sum()
        return score / information.detach()

    # The score is convex and falls, so Newton's steps rise to its root from this bound below it.
    fixed = logs.detach()
    d = (len(fixed) - 1) / (n * fixed.sum())
    while (step := newton_step(d, fixed)) > 1e-12 * d:
        d = d + step
    return d + newton_step(d, logs)  # at the root, one more step carries the root's gradient


def gride_of(cloud: Cloud, levels: Sequence[int], backend: str) -> ScalesResult:
    points = _distinct(cloud, min(levels) + 1, f"Gride with k = {min(levels)}")
    places = sorted({place for k in levels if k < len(points) for place in (k // 2, k)})
    radii = dict(zip(places, _radii(points, places, backend, cloud.ranks).unbind(1), strict=True))

    def estimate(k: int) -> tuple[Tensor, Tensor]:
        if k >= len(points):
            raise UndefinedValueError(f"too few points: {cloud.name} has {len(points)} distinct ones")
        return gride_fit(radii[k // 2], radii[k], k // 2), (radii[k // 2] + radii[k]).mean() / 2

    return _by_scale(cloud, levels, "k", estimate)


def shuffled_by_content(points: Tensor, seed: int, ranks: Ranks) -> Tensor:
    """A random order of the rows that depends on their content, and not on how they arrived."""
    by_content = ranks.first(sketch(points.detach())[:, 0].argsort(stable=True))
    shuffle = torch.randperm(len(points), generator=torch.Generator().manual_seed(seed), device="cpu")
    return by_content[shuffle.to(points.device)]


def decimation_of(cloud: Cloud, factors: Sequence[int], seed: int, backend: str) -> ScalesResult:
    points = _distinct(cloud, 3, "TwoNN")
    order = shuffled_by_content(points, seed, cloud.ranks)

    def estimate(factor: int) -> tuple[Tensor, Tensor]:
        size = len(points) // factor
        if factor > 1 and size < _FEWEST_IN_A_SUBSET:
            raise UndefinedValueError(
                f"too few points: split into {factor} subsets, each would have {size}, and needs {_FEWEST_IN_A_SUBSET}"
            )
        subsets = [points] if factor == 1 else (points[rows] for rows in order[: size * factor].view(factor, size))
        radii = torch.stack([_radii(subset, (1, 2), backend, cloud.ranks) for subset in subsets])
        return torch.stack([twonn_fit(two) for two in radii]).mean(), radii.mean()

    return _by_scale(cloud, factors, "factor", estimate)
