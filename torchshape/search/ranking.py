"""A group of queries against a database, which is read a part at a time: shortlist, rerank, align."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import inf, isqrt, log, nan
from typing import NamedTuple

import torch
from torch import Tensor

from .._core.blocks import block_elements
from .._core.errors import check_count
from .._core.memory import require
from .._core.precision import full_precision
from .._core.products import inner_products
from .._shapes.elastic import BYTES_PER_CELL, Warping, alignments_of, distances_of
from .._shapes.step_pairs import StepPairs
from .database import Database
from .encoding import COMPONENTS, Encoded, runs
from .near_copies import NearCopies
from .significance import LEAST_BACKGROUND, Null

# The gain of unrelated proteins is about 1.3 times what it is with one of them read backwards.
_MOSTLY_RELATED = 2.5


@dataclass(frozen=True)
class Settings:
    """The checked options of a search."""

    shortlist: int | None
    max_hits: int
    max_evalue: float
    free_ends: bool
    skip_self: bool

    def __post_init__(self) -> None:
        check_count("max_hits", self.max_hits)
        if self.shortlist is not None:
            check_count("shortlist", self.shortlist)
        if not self.max_evalue > 0:
            raise ValueError(f"max_evalue must be above 0, got {self.max_evalue!r}")

    @property
    def warping(self) -> Warping:
        return Warping(max_stretch=1, free_ends=self.free_ends)


class Hit(NamedTuple):
    """``query`` and ``target`` are numbers in the group and in the database. ``matches`` are residues, from 0."""

    query: int
    target: int
    distance: float
    log_p: float
    matches: list[tuple[int, int]]


def groups_of(lengths: list[int], device: torch.device) -> Iterator[slice]:
    """Runs of proteins whose steps, and whose pairs with as many others, may be held at once."""
    most = block_elements(device)
    return runs(lengths, 4 * most // COMPONENTS, min(isqrt(most), 2048))


class _Best:
    """For each query, the ``count`` targets of the highest scores so far."""

    def __init__(self, queries: int, count: int) -> None:
        self.count = count
        self.scores = torch.zeros(queries, 0, device="cpu")
        self.targets = torch.zeros(queries, 0, dtype=torch.long, device="cpu")

    def add(self, scores: Tensor, targets: Tensor) -> None:
        """``scores`` ``(Q, T)`` are -inf where a query has no use for one of the ``targets`` ``(T,)``."""
        both = torch.cat([self.scores, scores.float()], 1)
        self.scores, order = both.topk(min(self.count, both.shape[1]))
        self.targets = torch.cat([self.targets, targets.expand_as(scores)], 1).gather(1, order)

    def pairs(self) -> Tensor:
        """``(2, P)``: queries and their targets."""
        kept = self.scores > -inf
        return torch.stack([kept.nonzero()[:, 0], self.targets[kept]])


def _all_pairs(height: int, width: int) -> Tensor:
    return torch.ones(height, width, dtype=torch.bool, device="cpu").nonzero().T


def _step_pairs(queries: list[Tensor], targets: list[Tensor], pairs: Tensor) -> StepPairs:
    device, longest = queries[0].device, [max(map(len, side)) + 1 for side in (queries, targets)]
    job = f"aligning proteins of {longest[0]:,} and {longest[1]:,} residues"
    require(BYTES_PER_CELL * longest[0] * longest[1], device, job, "leave out the longest, or use --long cut")
    joined = torch.cat([*queries, torch.cat(targets).to(device)]).float()
    return StepPairs.of(
        joined.split([len(steps) for steps in (*queries, *targets)]), pairs + pairs.new_tensor([[0], [len(queries)]])
    )


def _lengths(steps: StepPairs) -> Tensor:
    """``(2, P)``: the queries' numbers of steps, and the targets'."""
    return torch.where(steps.swapped, steps.lengths.flip(0), steps.lengths)


def _gain_of(distances: Tensor) -> Tensor:
    return 1 - distances.cpu().double().square() / 2


@full_precision()
def _gains(queries: list[Tensor], targets: list[Tensor], pairs: Tensor, warping: Warping) -> tuple[Tensor, Tensor]:
    """Each pair's gain, and its two numbers of steps ``(2, P)``, on the CPU."""
    steps = _step_pairs(queries, targets, pairs)
    return _gain_of(distances_of(steps, warping)), _lengths(steps)


def doubt_of_background(database: Database) -> str | None:
    """Why the E-values will be missing, or mean something else than they seem to."""
    background, advice = database._background(), "name a background of diverse proteins (--background)"
    if (count := len(background)) < LEAST_BACKGROUND:
        return (
            f"there are no E-values: they need {LEAST_BACKGROUND} unrelated proteins, and there are {count}; {advice}"
        )
    neighbours = torch.arange(count, device="cpu").unfold(0, 2, 1).T
    forwards, backwards = (
        _gains(background, others, neighbours, Warping(max_stretch=1))[0].median()
        for others in (background, [steps.flip(0) for steps in background])
    )
    if forwards > _MOSTLY_RELATED * backwards:
        return f"the background's proteins are mostly related, so even close relatives get high E-values; {advice}"
    return None


class Ranking:
    """The work for one group of queries.

    Args:
        sequences: those of the ``queries``.
        skipped: for each query, the number of a target that is no hit of it, or -1.
        tick: is told how many pairs were just compared.
    """

    def __init__(
        self,
        queries: Encoded,
        sequences: list[str],
        skipped: list[int],
        database: Database,
        settings: Settings,
        tick: Callable[[int], object],
    ) -> None:
        self.queries, self.database, self.settings, self.tick = queries, database, settings, tick
        self.sequences = sequences
        self.count, self.device = len(queries.steps), queries.means.device
        self.skipped = torch.tensor(skipped, device="cpu")[:, None]
        self.null, background = None, database._background()
        if len(background) >= LEAST_BACKGROUND:
            gains, lengths = _gains(
                queries.steps, background, _all_pairs(self.count, len(background)), settings.warping
            )
            self.null = Null.fit(gains.view(self.count, -1), lengths.view(2, self.count, -1), settings.free_ends)

    @full_precision()
    def _shortlist(self, size: int) -> Tensor:
        """Near copies of the query come first, and then the targets of the nearest means."""
        best, copies = _Best(self.count, size), NearCopies(self.sequences)
        for start, means in self.database._means():
            cosines = inner_products(self.queries.means.float(), means.to(self.device).float())
            targets = torch.arange(start, start + len(means), device="cpu")
            scores = cosines.cpu() + 2 * copies.among(self.database.sequences[start : start + len(means)])
            best.add(scores.masked_fill(targets == self.skipped, -inf), targets)
        return best.pairs()

    def _parts(self, pairs: Tensor | None) -> Iterator[tuple[Tensor, list[Tensor], Tensor]]:
        """Some targets' numbers and steps, and the ``pairs`` (or all) that they are in, by their place among these."""
        wanted = torch.arange(len(self.database), device="cpu") if pairs is None else pairs[1].unique()
        for run in groups_of([len(self.database.sequences[i]) for i in wanted.tolist()], self.device):
            targets = wanted[run]
            if pairs is None:
                some = _all_pairs(self.count, len(targets))
            else:
                some = pairs[:, (targets[0] <= pairs[1]) & (pairs[1] <= targets[-1])]
                some[1] = torch.searchsorted(targets, some[1])
            yield targets, self.database._steps(targets.tolist()), some

    def _log_p(self, queries: Tensor, gains: Tensor, lengths: Tensor) -> Tensor:
        return torch.full_like(gains, nan) if self.null is None else self.null.log_p(queries, gains, lengths)

    def _reranked(self, candidates: Tensor | None) -> Tensor:
        """The pairs to report: by significance or, where there is none, by distance."""
        best, most = _Best(self.count, self.settings.max_hits), log(self.settings.max_evalue / len(self.database))
        for targets, steps, pairs in self._parts(candidates):
            gains, lengths = _gains(self.queries.steps, steps, pairs, self.settings.warping)
            log_p = self._log_p(pairs[0], gains, lengths)
            scores = gains.new_full((self.count, len(targets)), -inf)
            scores[pairs[0], pairs[1]] = gains if self.null is None else (-log_p).masked_fill(log_p > most, -inf)
            best.add(scores.masked_fill(targets == self.skipped, -inf), targets)
            self.tick(len(gains))
        return best.pairs()

    def hits(self) -> Iterator[Hit]:
        """In no order. A pair without one matched residue is no hit."""
        size = self.settings.shortlist
        chosen = self._reranked(None if size is None or size >= len(self.database) else self._shortlist(size))
        for targets, steps, pairs in self._parts(chosen):
            both = _step_pairs(self.queries.steps, steps, pairs)
            with full_precision():
                distances, matches = alignments_of(both, self.settings.warping)
            log_p = self._log_p(pairs[0], _gain_of(distances), _lengths(both))
            columns = (pairs[0], targets[pairs[1]], distances, log_p)
            for query, target, distance, chance, points in zip(*(x.tolist() for x in columns), matches, strict=True):
                if len(points):
                    yield Hit(query, target, distance, chance, list(zip(*points.T.tolist(), strict=True)))
