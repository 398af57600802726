"""Which rows are one point, computed twice in half precision.

Such copies lie 1% to 7% of their norm apart in bfloat16, and so do the rows of a protein and of its mutant. No
tolerance parts the two. What marks copies is a gap: they are many times nearer to each other than to any other row,
more often than chance allows, and hardly any rows are in between. Mutants fill that gap.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .._core.devices import upload
from .._core.errors import warn
from .._core.precision import HALVES, coarsest, rescaled, rounded_to, stated_precision
from .._core.ranks import ALONE, Ranks
from .duplicates import first_copies, is_first, lowest_index, pair_distances
from .neighbors import nearest_to_spaced

_LISTED = 16  # neighbours of a row, and so the most copies of one that can be found
_FEWEST_SAMPLED = 512
# A gap is the distance to a row's last copy over that to the next row. ESM-2's are up to 0.1 in bfloat16.
_GAPS = [0.15 / 2**i for i in range(8)]
# Rows with a gap, for each row with half of it. A plane has 1/3; they stand out above that, and stand alone at 12.
_STAND_OUT, _STAND_ALONE = 0.5, 12
# But mutants have rows near the mutation, which are farther apart than noise puts them. One in 100 gives them away.
_NEAR_A_MUTATION, _FEW_MUTATED = 0.04, 0.01
# How likely so many gaps may be by chance. On lines and planes gaps are common, and are judged more strictly.
_BY_CHANCE, _BY_CHANCE_IF_FLAT = 1e-3, 1e-7
# Fewer copies a row than this move TwoNN by under 2%, which is not worth a guess.
_WORTH_A_GUESS = 0.003
_USUAL_COPIES = 7  # larger groups are clusters, unless the precision is known

# In units of a precision's eps times a row's norm: copies are at most so far apart; rows this near are copies
# whatever else is near; and with neighbours this near, rounding moves TwoNN of ESM-2's mutants by 5% or so.
_FARTHEST, _SURELY, _BLURRED = 16, 2, 10
_BLURRED_IF_WIDER = 6  # rows that were averaged, or summed in float32 under autocast, have less noise

_SETTLE = "say which precision the model ran in, as in: with torchshape.computed_in(torch.float32)"


class Repeats(NamedTuple):
    """For each row, the lowest index among its ``copies``. ``doubt`` ends a warning that starts with their name."""

    copies: Tensor
    doubt: str = ""

    def warn_of_doubt(self, name: str) -> None:
        if self.doubt:
            warn(f"{name} {self.doubt}")


class _Lists:
    """Some rows' nearest neighbours, with their ``distances`` as shares of the row's norm. Those are on the CPU."""

    def __init__(self, points: Tensor, count: int, ranks: Ranks = ALONE) -> None:
        rows, self.indices = nearest_to_spaced(points, count, min(_LISTED, len(points) - 1), ranks)
        both = torch.cat([pair_distances(points, rows, self.indices), points.norm(dim=1)[rows, None]], dim=1).cpu()
        distances, norms = both[:, :-1], both[:, -1:]
        self.distances = distances / norms
        self.gaps = (distances[:, :-1] / distances[:, 1:])[:, : len(points) // 3 - 1]
        # Twice as many neighbours reach 2 ** (1 / dimension) times as far, which a few copies hardly change.
        half = min(_LISTED // 2, max(2, len(points) // 4))
        growth = float((distances[:, 2 * half - 1] / distances[:, half - 1]).log2().median())
        self.dimension = 1 / max(growth, 0.05)

    def copies(self, gap: float, reach: float) -> Tensor:
        """For each row, how many of its neighbours are within ``reach`` and come before such a ``gap``."""
        places = torch.arange(1, self.gaps.shape[1] + 1, device=self.gaps.device)
        return (places * ((self.gaps <= gap) & (self.distances[:, : len(places)] <= reach))).amax(1)

    def beat_chance(self, copies: Tensor) -> bool:
        """In ``d`` dimensions, a share ``gap ** d`` of the rows has a gap anyway. To be safe, ``d`` is halved."""
        if not copies.any():
            return False
        gap = max(float(self.gaps.amin(1)[copies > 0].max()), 1e-30)
        expected = len(copies) / 2 * gap ** max(1, self.dimension / 2)
        pairs = float(copies.count_nonzero()) / 2
        poisson = math.exp(pairs * math.log(expected) - expected - math.lgamma(pairs + 1))
        return pairs > expected and poisson < (_BY_CHANCE if self.dimension > 2.5 else _BY_CHANCE_IF_FLAT)

    def widest_gap(self, reach: float, alone: bool) -> float | None:
        """The widest at which the rows with copies stand out from those that narrowly have none, or stand ``alone``."""
        narrowest, place = self.gaps.min(1)
        far = self.distances.gather(1, place[:, None])[:, 0] > _NEAR_A_MUTATION
        for gap in _GAPS if alone else [2 * _GAPS[0], *_GAPS]:
            copies = self.copies(gap, reach)
            count, between = int(copies.count_nonzero()), (copies == 0) & (narrowest <= 2 * gap)
            if not count:
                break
            if alone:
                clear = count >= _STAND_ALONE * between.sum() and (between & far).sum() <= _FEW_MUTATED * count
            else:
                clear = count >= _STAND_OUT * between.sum()
            if clear and self.beat_chance(copies):
                return gap
        return None


def _look_like_repeats(copies: Tensor, count: int) -> bool:
    """Whether the groups are small, as those of repeats mostly are, and enough to matter among ``count`` rows."""
    sizes = copies[copies > 0] + 1
    share = float((1 / sizes).sum()) / len(copies)
    enough = share >= _WORTH_A_GUESS and (share * count > 2.5 or share >= 10 * _WORTH_A_GUESS)
    return enough and int(sizes.median()) <= _USUAL_COPIES + 1


def _merged(points: Tensor, gap: float, reach: float, ranks: Ranks) -> Tensor:
    """``first_copies``, where a row's copies are those within ``reach`` and before such a ``gap``."""
    parent = torch.arange(len(points), device="cpu")
    lists = _Lists(points, len(points), ranks)
    indices = lists.indices.cpu()
    rows, places = (parent[: indices.shape[1]] < lists.copies(gap, reach)[:, None]).nonzero().unbind(1)
    others = indices[rows, places]
    while not torch.equal(parent[rows], parent[others]):
        lower = torch.minimum(parent[rows], parent[others])
        parent = parent.scatter_reduce(0, rows, lower, "amin").scatter_reduce(0, others, lower, "amin")
    return upload(parent, points.device)


def _in_half_precision(
    points: Tensor, precision: torch.dtype | None, blurred: int, ranks: Ranks
) -> tuple[Tensor | None, str]:
    """The copies among rows that differ in float32, if there are any, and what is in doubt."""
    count = min(len(points), max(_FEWEST_SAMPLED, len(points) // 20))
    sample = _Lists(points, count, ranks)
    widest = _FARTHEST * torch.finfo(torch.bfloat16).eps
    eps = 0.0 if precision is None else torch.finfo(precision).eps

    doubt, merge = "", None
    if (gap := sample.widest_gap(widest, alone=True)) is not None:
        copies = sample.copies(gap, widest)
        if torch.equal(copies, sample.copies(gap, _FARTHEST * eps)):
            merge = gap, _FARTHEST * eps
        elif _look_like_repeats(copies, len(points)):
            merge = gap, widest
            doubt = (
                "has points that nearly coincide. They look like repeats of one point that differ only by rounding in "
                f"half precision, so they count once. If they are different points, {_SETTLE}"
            )
    if merge is None:
        gap = sample.widest_gap(widest, alone=False)
        copies = sample.copies(max(gap or 0, _GAPS[0]), widest)
        if gap is not None and _look_like_repeats(copies, len(points)) and (copies > 0).float().mean() > 0.03:
            advice = "remove repeated sequences, or run the model in float32" if eps else _SETTLE
            doubt = (
                "has points that nearly coincide. They may be real near neighbours, such as mutants, or repeats of "
                "one point that differ only by rounding in half precision. They are kept, so if they are repeats, the "
                f"dimension is too low; {advice}"
            )
        elif sample.beat_chance(sample.copies(_GAPS[0], _SURELY * eps)):
            merge = _GAPS[0], _SURELY * eps

    skipped = torch.zeros(count, dtype=torch.long, device="cpu") if merge is None else sample.copies(*merge)
    if (nearest := float(sample.distances.gather(1, skipped[:, None]).median())) < blurred * eps:
        doubt = (
            f"has nearest neighbours that are only {nearest:.1%} of their norm apart, so rounding to "
            f"{str(precision).removeprefix('torch.')} blurs their distances, and repeats cannot be told from real near "
            "neighbours; compute the points in float32"
        )
    return None if merge is None else _merged(points, *merge, ranks), doubt


@torch.no_grad()
def find_repeats(points: Tensor, given: Tensor | None = None, ranks: Ranks = ALONE) -> Repeats:
    """The rows that coincide up to the precision that they were computed in.

    ``given`` holds the same rows as the caller gave them, if ``points`` have been scaled since. The ``ranks``, which
    all hold the same points, split the searches.
    """
    rounding = rounded_to(points if given is None else given)
    points = rescaled(points.detach())[0]
    copies, precision = first_copies(points), coarsest([rounding, stated_precision()])
    first = is_first(copies)
    if precision not in (None, *HALVES) or (distinct := int(first.sum())) < 6:
        return Repeats(copies)
    blurred = _BLURRED if rounding else _BLURRED_IF_WIDER
    merged, doubt = _in_half_precision(points if distinct == len(points) else points[first], precision, blurred, ranks)
    return Repeats(copies if merged is None else lowest_index(merged[(first.cumsum(0) - 1)[copies]]), doubt)
