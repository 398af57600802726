"""Whether neighbours stay near: neighbourhood overlap (Doimo et al., 2020), information imbalance (Glielmo, 2022)."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.blocks import slices
from .._core.errors import UndefinedValueError, check_choice, check_count, check_temperature
from .._core.sharing import shared, shared_work
from .cloud import Cloud, like_both
from .neighbors import BACKENDS

# How many more than its k nearest can share in a point's smooth neighbourhood, in the imbalance.
_CANDIDATES = 7


class ImbalanceResult(NamedTuple):
    x_to_y: Tensor
    y_to_x: Tensor


@dataclass(frozen=True)
class NeighborOptions:
    k: int
    temperature: float | None
    backend: str

    def __post_init__(self) -> None:
        check_count("k", self.k)
        check_choice("backend", self.backend, BACKENDS)
        check_temperature(self.temperature)

    def reach(self, spare: int = 1) -> int:
        return self.k + (0 if self.temperature is None else spare)

    def neighbors(self, cloud: Cloud, estimator: str, spare: int = 1) -> Tensor:
        cloud.check(self.k + 2, f"{estimator} with k = {self.k}")
        return cloud.neighbors(min(self.reach(spare), len(cloud) - 1), self.backend)


def _in_temperatures(distances: Tensor, temperature: float) -> Tensor:
    return distances / (temperature * distances.sum(1, keepdim=True) / (distances.shape[1] - 1))


def _soft_members(distances: Tensor, neighbors: Tensor, rows: slice, options: NeighborOptions) -> Tensor:
    """A point weighs ``sigmoid(margin / temperature)``, by how far inside the k-th neighbourhood it lies."""
    assert options.temperature is not None
    distances, k = _in_temperatures(distances, options.temperature), options.k
    inner, outer = distances.gather(1, neighbors[rows, k - 1 : k + 1]).split(1, dim=1)
    hard = torch.zeros_like(distances).scatter_(1, neighbors[rows, :k], 1.0)
    # Points tied across the border have no margin. They keep their hard weight, so that the limit holds for them.
    weights = torch.where((inner == outer) & (distances == inner), hard, torch.sigmoid((inner + outer) / 2 - distances))
    return weights.scatter(1, torch.arange(rows.start, rows.stop, device=weights.device)[:, None], 0.0)


def _mean_over_rows(cloud: Cloud, terms: Any) -> Tensor:
    """``terms`` is lazy, and yields the values of this process's rows."""
    total = cloud.ranks.together(lambda: sum((term.sum(0) for term in terms), cloud.centre.new_zeros(())))
    return cloud.ranks.sum(total) / len(cloud)


def overlap_of(x: Cloud, y: Cloud, options: NeighborOptions) -> Tensor:
    near_x, near_y = (options.neighbors(cloud, "the overlap") for cloud in (x, y))
    x.warn_of_ties()
    y.warn_of_ties()
    if options.temperature is None:
        parts = slices(len(x), 8 * options.k, device=near_x.device)
        blocks = (torch.cat([near_x[rows], near_y[rows]], 1).sort().values for rows in parts)
        shared = torch.stack([(both.diff() == 0).sum() for both in blocks]).sum()
        return like_both(shared.double() / near_x.numel(), x, y)
    cosines = (
        torch.cosine_similarity(_soft_members(a, near_x, rows, options), _soft_members(b, near_y, rows, options))
        for (rows, a), (_, b) in zip(x.strips(20), y.strips(20), strict=True)
    )
    return like_both(_mean_over_rows(x, cosines), x, y)


def label_overlap_of(x: Cloud, labels: Tensor, options: NeighborOptions, balanced: bool) -> Tensor:
    neighbors = options.neighbors(x, "the overlap")
    x.warn_of_ties()
    _, labels, sizes = labels.to(neighbors.device).unique(return_inverse=True, return_counts=True)
    weights = len(x) / (len(sizes) * sizes[labels].double()) if balanced else x.centre.new_ones(len(x))
    if options.temperature is None:
        return like_both(((labels[neighbors] == labels[:, None]).double().mean(1) * weights).mean(), x, x)
    members = ((rows, _soft_members(distances, neighbors, rows, options)) for rows, distances in x.strips(10))
    shares = (weights[rows] * (soft * (labels[rows, None] == labels)).sum(1) / soft.sum(1) for rows, soft in members)
    return like_both(_mean_over_rows(x, shares), x, x)


def _places(distances: Tensor, targets: Tensor, smooth: bool) -> Tensor:
    """The places, from 1, of the columns ``targets`` among each row's others. Ties share the mean of theirs."""

    def side(margin: Tensor) -> Tensor:
        return (margin / 2).tanh() if smooth else margin.sign_()

    reached = distances.gather(1, targets)
    nearer_less_farther = torch.stack([side(own - distances).sum(1) for own in reached.split(1, dim=1)], dim=1)
    return (nearer_less_farther - side(reached.clone()) + distances.shape[1]) / 2


def _hard_imbalances(y: Cloud, among: Sequence[Cloud], options: NeighborOptions) -> dict[int, Tensor]:
    """From each of ``among`` to ``y``, in one pass over ``y``'s distances."""
    found = {}
    for cloud in among:
        with suppress(UndefinedValueError):  # it is raised when that cloud is asked about
            found[id(cloud)] = options.neighbors(cloud, "the imbalance")
    targets = torch.cat(list(found.values()), dim=1)

    def my_total() -> Tensor:
        places = (_places(distances, targets[rows], smooth=False).sum(0) for rows, distances in y.strips())
        return sum(places, y.centre.new_zeros(targets.shape[1]))

    with torch.no_grad():
        totals = y.ranks.sum(y.ranks.together(my_total))
    return dict(zip(found, 2 * totals.view(len(found), -1).mean(1) / len(y) ** 2, strict=True))


def _imbalance(x: Cloud, y: Cloud, among: Sequence[Cloud], options: NeighborOptions) -> Tensor:
    neighbors, temperature = options.neighbors(x, "the imbalance", _CANDIDATES), options.temperature
    if temperature is None:
        return shared(("imbalances", options), lambda: _hard_imbalances(y, among, options), y, *among)[id(x)]

    def mean_place(rows: slice, in_x: Tensor, in_y: Tensor) -> Tensor:
        weights = _soft_members(in_x, neighbors, rows, options).gather(1, neighbors[rows])
        places = _places(_in_temperatures(in_y, temperature), neighbors[rows], smooth=True)
        return (weights * places).sum(1) / weights.sum(1)

    strips = zip(*(cloud.strips(2 * (12 + neighbors.shape[1])) for cloud in (x, y)), strict=True)
    return 2 * _mean_over_rows(x, (mean_place(rows, a, b) for (rows, a), (_, b) in strips)) / len(x)


@shared_work()
def imbalance_of(x: Cloud, y: Cloud, among: Sequence[Cloud], options: NeighborOptions) -> ImbalanceResult:
    for cloud in (x, y):
        options.neighbors(cloud, "the imbalance", _CANDIDATES)
        cloud.warn_of_ties()
    return ImbalanceResult(*(like_both(_imbalance(a, b, among, options), x, y) for a, b in ((x, y), (y, x))))
