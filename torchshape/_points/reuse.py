"""One neighbour search for all who ask of the same points, within a block of code."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from .duplicates import sketch

_searches: ContextVar[dict[Any, tuple[Tensor, Tensor]] | None] = ContextVar("searches", default=None)


@contextmanager
def shared_searches() -> Iterator[None]:
    """Inside, a search also answers later ones for as many neighbours or fewer. So ask for the most first."""
    token = _searches.set({})
    try:
        yield
    finally:
        _searches.reset(token)


def reused(points: Tensor, k: int, who: Hashable, search: Callable[[], Tensor]) -> Tensor:
    """Points are known by a projection of each row, so that none are kept alive.

    ``who`` is the ranks that search together, so that none skips a collective because of a search that it made alone.
    For a search of some rows only, their number goes with it.
    """
    searches = _searches.get()
    if searches is None:
        return search()
    mark = sketch(points)[:, 0].clone()
    key = (points.shape, points.dtype, points.device, who, float(mark.sum()))
    if key not in searches or searches[key][1].shape[1] < k or not torch.equal(searches[key][0], mark):
        searches[key] = mark, search()
    return searches[key][1][:, :k].clone()


def search_reach(metric: Any) -> int:
    """How many neighbours a metric, or the one that it groups, has declared that it asks for."""
    return getattr(getattr(metric, "_template", metric), "_reach", 0)
