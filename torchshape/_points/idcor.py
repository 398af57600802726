"""Intrinsic dimension correlation, IdCor (Basile et al., 2024), with its permutation test and its intervals."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from .._core.errors import MOST_SEED, MissingValueWarning, UndefinedValueError, check_choice, check_count, warn
from .._core.intervals import unbounded, warn_if_few
from .._core.memory import require
from .._core.precision import eps, rescaled
from .._core.ranks import ALONE, Ranks
from .duplicates import is_first, joint_copies, lowest_index, occurrence, sketch
from .halves import LISTED, Halves, NeighborLists, on_the_cpu
from .joint import bytes_needed
from .neighbors import BACKENDS
from .repeats import find_repeats
from .shuffled_fits import shuffled_fits
from .shuffles import draw_shuffles
from .twonn import check_enough, neighbor_lists, twonn_fit, warn_of_copies

DIMENSIONS = ("id_x", "id_y", "id_joint")


def id_correlation(id_x: Tensor, id_y: Tensor, id_joint: Tensor) -> Tensor:
    return (id_x + id_y - id_joint) / torch.maximum(id_x, id_y)


def corrected_correlation(correlation: Tensor, null_mean: Tensor) -> Tensor:
    if null_mean >= 1:
        warn(
            "the corrected IdCor, (IdCor - null) / (1 - null), has no value: the null, which is the mean IdCor of "
            "shuffled pairs, is 1 or more",
            MissingValueWarning,
        )
        return torch.full_like(correlation, torch.nan)
    return (correlation - null_mean) / (1 - null_mean)


def _corrected_fits(fields: dict[str, Tensor], fits: dict[str, Tensor]) -> Tensor:
    """The corrected value is ``(id_null - id_joint) / (id_null - min(id_x, id_y))``: its first-order change.

    ``id_null``, the shuffles' dimension, is an average over many pairings, and is held fixed.
    """
    wanted = [fields[name] for name in ("id_x", "id_y", "null_mean", "corrected_correlation")]
    id_x, id_y, null_mean, value = torch.stack(wanted).detach().cpu()
    lesser = fits["id_x" if id_x < id_y else "id_y"]
    return (value * lesser - fits["id_joint"]) / ((1 - null_mean) * torch.maximum(id_x, id_y))


def correlation_intervals(
    fields: dict[str, Tensor], lists: list[NeighborLists], groups: Tensor | None
) -> dict[str, Tensor]:
    """The ends for IdCor's ``fields``. All three ``lists``, in the order of ``DIMENSIONS``, share their splits."""
    names = [name for name in fields if name not in ("p_value", "null_mean")]
    lists = on_the_cpu(lists)
    try:
        halves = Halves(lists[-1], groups)
        fits = {name: halves.fits(found, twonn_fit) for name, found in zip(DIMENSIONS, lists, strict=True)}
    except UndefinedValueError as error:
        intervals = {name: unbounded(fields[name], str(error)) for name in names}
    else:
        warn_if_few(halves.count)
        fits["correlation"] = id_correlation(**fits)
        if "corrected_correlation" in fields:
            fits["corrected_correlation"] = _corrected_fits(fields, fits)
        intervals = {name: halves.interval(fields[name], fits[name], log=name in DIMENSIONS) for name in names}
    return {key: end for name, interval in intervals.items() for key, end in interval.named(name).items()}


class IdCorResult(NamedTuple):
    correlation: Tensor
    p_value: Tensor | None
    null_mean: Tensor | None
    id_x: Tensor
    id_y: Tensor
    id_joint: Tensor
    corrected_correlation: Tensor | None = None
    correlation_low: Tensor | None = None
    correlation_high: Tensor | None = None
    id_x_low: Tensor | None = None
    id_x_high: Tensor | None = None
    id_y_low: Tensor | None = None
    id_y_high: Tensor | None = None
    id_joint_low: Tensor | None = None
    id_joint_high: Tensor | None = None
    corrected_correlation_low: Tensor | None = None
    corrected_correlation_high: Tensor | None = None

    def given(self) -> dict[str, Tensor]:
        return {name: value for name, value in self._asdict().items() if value is not None}


@dataclass(frozen=True)
class IdCorOptions:
    permutations: int
    standardize: bool
    seed: int
    backend: str
    interval: bool = False
    corrected: bool = False

    def __post_init__(self) -> None:
        check_count("permutations", self.permutations, least=0, most=10**6)
        check_count("seed", self.seed, least=0, most=MOST_SEED)
        check_choice("backend", self.backend, BACKENDS)
        if self.corrected and not self.permutations:
            raise ValueError("corrected=True rescales by the mean of the shuffles, so permutations cannot be 0")


def _standardized(points: Tensor, name: str) -> Tensor:
    """Features of variance 1. They are not centred: distances ignore it, and it would hide their rounding noise."""
    low, high = torch.aminmax(points.detach(), dim=0)
    size = torch.maximum(-low, high)
    varies = (high - low > 8 * eps(points) * size).nonzero()[:, 0]
    if not len(varies):
        raise UndefinedValueError(f"too few points: every feature of {name} is constant, so it has 1 distinct point")
    points = points[:, varies] / torch.ldexp(torch.ones_like(size), torch.frexp(size).exponent - 1)[varies]
    return points / points.std(0)


def _observations(x_copies: Tensor, y_copies: Tensor) -> Tensor:
    """Which rows to shuffle.

    A pair that was recorded twice counts once. A shuffle would part its copies, and leave points that coincide
    on one side, whose dimension is lower. But pairs that repeat no more than chance has them do, as those of two
    discrete sides, are separate observations.
    """
    joint = joint_copies(x_copies, y_copies)
    in_x, in_y, in_both = (2 * occurrence(labels).sum().double() for labels in (x_copies, y_copies, joint))
    by_chance = in_x * in_y / (len(joint) * (len(joint) - 1))
    return is_first(joint) | (in_both <= 2 * by_chance)


@torch.no_grad()
def _permutation_test(
    sides: list[Tensor],
    copies: list[Tensor],
    ids: list[Tensor],
    groups: Tensor | None,
    options: IdCorOptions,
    ranks: Ranks,
) -> tuple[Tensor, Tensor]:
    x, y = sides
    by_content = ranks.first((sketch(x)[:, 0] + 2**0.5 * sketch(y)[:, 0]).argsort(stable=True))
    by_content = by_content[_observations(*copies)[by_content]]
    shuffles = draw_shuffles(by_content, groups, options.permutations, options.seed)
    sides = [side[shuffles.rows] for side in sides]
    copies = [lowest_index(labels[shuffles.rows]) for labels in copies]
    if len(shuffles.rows) < len(by_content):
        name = "the part that can be shuffled (the groups that have another of the same size)"
        lists = [neighbor_lists(sides[i], copies[i], 2, options.backend, name, ranks) for i in (0, 1)]
        ids = [twonn_fit(found.distances) for found in lists]
    ranked, whole = shuffled_fits(sides, copies, shuffles, ranks)
    # A shuffle that only re-creates the observed pairs must count as a tie, whatever its rounding.
    as_low = (ranked[1:] <= ranked[0] * (1 + 1e3 * eps(ranked))).sum().to(x.dtype)
    return (1 + as_low) / len(ranked), id_correlation(ids[0], ids[1], whole[1:]).mean()


def _require_memory(x: Tensor, y: Tensor, options: IdCorOptions) -> None:
    width, size = x.shape[1] + y.shape[1], max(x.element_size(), y.element_size())
    joined = len(x) * width * size
    shuffling = bytes_needed(len(x), width, options.permutations, size) if options.permutations else 0
    remedy = "use fewer pairs (max_samples=), or no shuffles (permutations=0)"
    require(joined + max(shuffling, joined), x.device, f"IdCor of {len(x):,} pairs", remedy)


def idcor_of(
    x: Tensor,
    y: Tensor,
    groups: Tensor | None,
    options: IdCorOptions,
    ranks: Ranks = ALONE,
    proteins: Tensor | None = None,
) -> IdCorResult:
    """Where there are no ``groups``, intervals keep ``proteins`` whole."""
    check_enough(len(x), "x")
    ranks.together(partial(_require_memory, x, y, options))
    given = x, y
    if options.standardize:
        x, y = _standardized(x, "x"), _standardized(y, "y")
    # Repeats are judged in each side's own precision and scale, before the two are joined.
    repeats = [find_repeats(x, given[0], ranks), find_repeats(y, given[1], ranks)]
    copies = [found.copies for found in repeats]
    joint, _ = rescaled(torch.cat([x, y], dim=1))
    sides = list(joint.split([x.shape[1], y.shape[1]], dim=1))
    del x, y  # the standardized copies
    lists, listed = [], LISTED if options.interval else 2
    for side, found, name in zip(sides, repeats, "xy", strict=True):
        warn_of_copies(found, name)
        lists.append(neighbor_lists(rescaled(side.contiguous())[0], found.copies, listed, options.backend, name, ranks))
    lists.append(neighbor_lists(joint, joint_copies(*copies), listed, options.backend, "the pair", ranks))
    *ids, id_joint = (twonn_fit(found.distances) for found in lists)
    result = IdCorResult(id_correlation(ids[0], ids[1], id_joint), None, None, ids[0], ids[1], id_joint)

    def completed(result: IdCorResult) -> IdCorResult:
        fields = result.given()
        if options.corrected:
            fields["corrected_correlation"] = corrected_correlation(fields["correlation"], fields["null_mean"])
        if options.interval:
            fields |= correlation_intervals(fields, lists, proteins if groups is None else groups)
        return result._replace(**fields)

    if not options.permutations:
        return completed(result)
    try:
        p_value, null_mean = _permutation_test(sides, copies, ids, groups, options, ranks)
    except UndefinedValueError as error:
        missing = torch.full_like(id_joint, torch.nan)
        known = completed(result._replace(p_value=missing, null_mean=missing)).given()
        raise UndefinedValueError(
            f"IdCor's shuffles have no value, so there is no null or p-value: {error}", known
        ) from None
    return completed(result._replace(p_value=p_value, null_mean=null_mean))
