"""The TwoNN dimension of each pairing in IdCor's permutation test, from no more rows than the answer needs.

All pairings are first fitted on some of the rows, whose neighbours are sought among all. If one pairing then lies far
below the rest, those fits give the p-value, and only enough shuffles for the null's mean go on to the other rows. That
rule does not look at which pairing is the observed one, so the test stays exact.
"""

import math

import torch
from torch import Tensor

from .._core.blocks import fill_rows
from .._core.ranks import Ranks
from .joint import JointDistances
from .shuffles import MOST_ROWS, Shuffles
from .twonn import checked, twonn_fits

# The null's mean rests on one shuffle in so many, and on as many shuffled rows as 100 shuffles of 2,000 have.
_ONE_IN, _ROWS_FOR_THE_MEAN = 5, 200_000


def one_stands_apart(fits: Tensor) -> bool:
    """Whether the lowest lies further below the next than that does below the highest: 5 deviations, among 100."""
    ordered = fits.log().sort().values
    return bool(ordered[1] - ordered[0] > ordered[-1] - ordered[1])


@torch.no_grad()
def shuffled_fits(sides: list[Tensor], copies: list[Tensor], shuffles: Shuffles, ranks: Ranks) -> tuple[Tensor, Tensor]:
    """The fits that rank all pairings, and those on all rows, of the first pairings at least."""
    pairings, strata = shuffles.pairings, shuffles.strata
    count, rows = pairings.shape
    mine = pairings[ranks.rank :: ranks.size]

    def prepare() -> tuple[JointDistances, Tensor]:
        most_rows = max(stratum.stop - stratum.start for stratum in strata)
        return JointDistances(sides[0], sides[1], copies[0], copies[1], most_rows), sides[0].new_empty(*mine.shape, 2)

    joint, distances = ranks.together(prepare)

    def fits_after(more: list[slice], wanted: int) -> Tensor:
        """Of the first ``wanted`` pairings, on all rows up to the end of these ``more`` strata."""

        def my_share() -> Tensor:
            fits = distances.new_zeros(wanted)
            share, end = fits[ranks.rank :: ranks.size], more[-1].stop
            joint.fill(distances, mine[: len(share)], more)
            fill_rows(share, 16 * end, lambda some: twonn_fits(distances[some, :end]))
            return fits

        return ranks.sum(ranks.together(my_share))

    first = [stratum for stratum in strata if stratum.start < MOST_ROWS // 2]
    others, fits = strata[len(first) :], fits_after(first, count)
    for_the_mean = 1 + max((count - 1) // _ONE_IN, math.ceil(_ROWS_FOR_THE_MEAN / rows), 10)
    if others and for_the_mean < count and one_stands_apart(fits):
        return fits, checked(fits_after(others, for_the_mean))
    fits = checked(fits_after(others, count) if others else fits)
    return fits, fits
