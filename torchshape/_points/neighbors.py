"""Exact nearest neighbours: shortlist cheaply, measure by subtraction, and redo the rows left in doubt."""

from collections.abc import Callable, Hashable, Iterator

import torch
from torch import Tensor

from .._core.memory import require
from .._core.precise_products import splits_products
from .._core.ranks import ALONE, Ranks
from .._core.sharing import is_sharing, shared
from .._core.threads import in_parallel
from .all_lists import halving_pays
from .copied_shortlists import BFloat16Shortlist, CopiedShortlist, fast_bfloat16
from .duplicates import occurrence, pair_distances, sketch
from .faiss_shortlist import FaissShortlist
from .shortlists import Float32Shortlist, Float64Shortlist, Shortlist, SplitShortlist, rounding

BACKENDS = ("auto", "torch", "faiss")


@torch.no_grad()
def nearest(points: Tensor, k: int, backend: str, copies: Tensor | None = None, ranks: Ranks = ALONE) -> Tensor:
    """Indices ``(N, k)`` of each row's nearest other rows, nearest first, ties to the lower index.

    ``copies`` labels the rows that are exactly equal, if there may be any. The ``ranks``, which all hold the
    same points, split the queries.
    """
    index = torch.arange(len(points), device=points.device)
    # Past its first k + 1 copies, a repeated row is nobody's neighbour.
    eligible = index if copies is None else index[occurrence(copies) <= k]
    mine = index[ranks.share(len(points))]
    return _reused(
        points, k, ranks, lambda: ranks.sum(ranks.together(lambda: _search(points, mine, eligible, k, backend)))
    )


@torch.no_grad()
def nearest_to_spaced(points: Tensor, count: int, k: int, ranks: Ranks) -> tuple[Tensor, Tensor]:
    """``count`` of the distinct ``points``, chosen by content, and :func:`nearest` for those."""
    rows = index = torch.arange(len(points), device=points.device)
    if count < len(points):
        rows = ranks.first(sketch(points)[:, 0].argsort(stable=True)[index[:count] * len(points) // count])

    def my_part() -> Tensor:
        _require_lists(points, count, k)
        found, share = index.new_zeros(count, k), ranks.share(count)
        found[share] = _lists(points, rows[share], index, k, "torch")
        return found

    return rows, _reused(points, k, (ranks, count), lambda: ranks.sum(ranks.together(my_part)))


def _reused(points: Tensor, k: int, who: Hashable, search: Callable[[], Tensor]) -> Tensor:
    """Each metric has its own copy of its points, so an earlier search is known by a projection of each row.

    ``who`` holds the ranks that search together, so that none skips a collective for a search that it made alone.
    """
    if not is_sharing():
        return search()
    searches: list[tuple[Tensor, Tensor]] = shared(("searches", points.shape, points.dtype, points.device, who), list)
    mark = sketch(points)[:, 0].clone()
    for known, lists in searches:
        if lists.shape[1] >= k and torch.equal(known, mark):
            return lists[:, :k].clone()
    searches.append((mark, search()))
    return searches[-1][1].clone()


def _require_lists(points: Tensor, count: int, k: int) -> None:
    job = f"finding {k} neighbours of {count:,} points"
    require(count * (128 + 24 * k), points.device, job, "lower k, or use fewer points (max_samples=)")


def _search(points: Tensor, rows: Tensor, eligible: Tensor, k: int, backend: str) -> Tensor:
    """``(N, k)``, with zeros outside these ``rows``."""
    _require_lists(points, len(points), k)
    found = _lists(points, rows, eligible, k, backend)
    return found if len(found) == len(points) else found.new_zeros(len(points), k).index_copy_(0, rows, found)


def _attempts(points: Tensor, queries: int, k: int, backend: str) -> Iterator[tuple[type[Shortlist], int]]:
    """Ever more precise shortlists, and then ever longer ones, for ties."""
    size = k + 5
    if backend == "faiss":
        yield FaissShortlist, size
    else:
        # Below this much work, longer lists cost more than the faster product saves.
        pays = queries * points.shape[1] > 2**17 and points.shape[1] >= 32 and fast_bfloat16(points.device)
        longer = size + k // 4 + 2
        if pays and BFloat16Shortlist.fits(points, longer):
            yield BFloat16Shortlist, longer
        elif queries == len(points) and halving_pays(points, size) and CopiedShortlist.fits(points, size):
            yield CopiedShortlist, size
        yield Float32Shortlist, size
    for _ in range(2 if splits_products(points.device, points.dtype) else 0):
        size *= 3
        yield SplitShortlist, size
    while True:
        size *= 3
        yield Float64Shortlist, size


def _settle(shortlist: Shortlist, size: int, asked: Tensor, pending: Tensor, result: Tensor) -> Tensor:
    """Fill in ``result`` at the ``pending`` places of ``asked``. Returns those that the shortlist cannot vouch for."""
    points, eligible, k = shortlist.points, shortlist.eligible, result.shape[1]
    ready = shortlist.search_all(size) if len(pending) == len(eligible) == len(points) else None

    def settle_block(block: slice) -> Tensor:
        places = pending[block]
        rows = asked[places]
        queries = shortlist.centred(rows)
        cutoff, candidates = shortlist.search(queries, size) if ready is None else (part[rows] for part in ready)
        candidates = eligible[candidates].sort().values
        distances = pair_distances(points, rows, candidates).masked_fill_(candidates == rows[:, None], torch.inf)
        distances, order = distances.sort(stable=True)
        result[places] = candidates.gather(1, order[:, :k])
        reach = distances[:, k - 1].to(shortlist.dtype) * (1 + rounding(points.shape[1], points.dtype))
        return shortlist.vouches(queries, cutoff, reach)

    blocks = shortlist.query_blocks(len(pending), size)
    if isinstance(shortlist, FaissShortlist):  # it has threads of its own
        return pending[~torch.cat([settle_block(block) for block in blocks])]
    return pending[~torch.cat(in_parallel(settle_block, blocks, [points]))]


def _lists(points: Tensor, asked: Tensor, eligible: Tensor, k: int, backend: str) -> Tensor:
    result, pending = asked.new_zeros(len(asked), k), torch.arange(len(asked), device=asked.device)
    for kind, size in _attempts(points, len(asked), k, backend):
        if not len(pending):
            break
        pending = _settle(kind(points, eligible), min(size, len(eligible)), asked, pending, result)
        if size >= len(eligible):
            break
    return result
