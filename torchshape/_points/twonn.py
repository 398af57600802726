"""The TwoNN estimate of intrinsic dimension (Facco et al., 2017)."""

import torch
from torch import Tensor

from .._core.errors import UndefinedValueError, warn
from .._core.intervals import Interval, unbounded
from .._core.precision import eps
from .._core.ranks import Ranks
from .cloud import MANY_COPIES, Cloud
from .duplicates import is_first, pair_distances
from .halves import LISTED, Halves, NeighborLists, on_the_cpu
from .neighbors import nearest
from .repeats import Repeats


def twonn_fits(distances: Tensor) -> Tensor:
    """The slope of ``-log(1 - i/N)`` on ``log(r2 / r1)``, from each point's two nearest distances ``(..., N, 2)``.

    A point whose distances are NaN is left out. Where the slope would be infinite, it is NaN.
    """
    log_ratios = (distances[..., 1].double() / distances[..., 0].double()).log().sort().values
    count = (~log_ratios.isnan()).sum(-1, keepdim=True)
    places = torch.arange(1, log_ratios.shape[-1] + 1, dtype=torch.float64, device=distances.device)
    beyond = places > count * 9 // 10
    log_ratios, heights = log_ratios.masked_fill(beyond, 0), torch.log1p(-places / count).masked_fill_(beyond, 0)
    slope = -(heights * log_ratios).sum(-1) / log_ratios.square().sum(-1)
    return torch.where(log_ratios.amax(-1) > 1e3 * eps(distances), slope, torch.nan).to(distances.dtype)


def checked(fits: Tensor) -> Tensor:
    if fits.isnan().any():
        raise UndefinedValueError("the points' two nearest neighbours are equally far, as on a grid: TwoNN is infinite")
    return fits


def twonn_fit(distances: Tensor) -> Tensor:
    return checked(twonn_fits(distances))


def check_enough(count: int, name: str) -> None:
    if count < 3:
        raise UndefinedValueError(f"too few points: TwoNN needs at least 3 distinct ones, and {name} has {count}")


def warn_of_copies(repeats: Repeats, name: str) -> None:
    repeats.warn_of_doubt(name)
    copies = repeats.copies
    distinct = int(is_first(copies).sum())
    if 3 <= distinct < (1 - MANY_COPIES) * len(copies):
        warn(f"{name} has only {distinct} distinct points among {len(copies)}; repeated ones count once")


def neighbor_lists(points: Tensor, copies: Tensor, k: int, backend: str, name: str, ranks: Ranks) -> NeighborLists:
    distinct = is_first(copies)
    points = points if distinct.all() else points[distinct]
    check_enough(len(points), name)
    rows = torch.arange(len(points), device=points.device)
    indices = nearest(points, min(k, len(points) - 1), backend, ranks=ranks)
    return NeighborLists(indices, pair_distances(points, rows, indices), copies)


def _cloud_lists(cloud: Cloud, k: int, backend: str) -> NeighborLists:
    check_enough(len(cloud), cloud.name)
    warn_of_copies(cloud.found, cloud.name)
    return neighbor_lists(cloud.points, cloud.copies, k, backend, cloud.name, cloud.ranks)


def twonn_of(cloud: Cloud, backend: str) -> Tensor:
    return twonn_fit(_cloud_lists(cloud, 2, backend).distances)


def twonn_interval(cloud: Cloud, groups: Tensor | None, backend: str) -> Interval:
    lists = _cloud_lists(cloud, LISTED, backend)
    dimension = twonn_fit(lists.distances)
    (lists,) = on_the_cpu([lists])
    try:
        halves = Halves(lists, groups)
        return halves.interval(dimension, halves.fits(lists, twonn_fit), log=True)
    except UndefinedValueError as error:
        return unbounded(dimension, str(error))
