"""The order in which a probe's metrics are computed, so that those of one layer share a neighbour search."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from itertools import groupby
from typing import Any

from .._points.reuse import search_reach, shared_searches
from .results import Result


def results_of(slots: list[Any], progress: Callable[[list[Any]], Iterable[Any]]) -> list[Result]:
    sites = list(dict.fromkeys(slot.site for slot in slots))
    order = sorted(slots, key=lambda slot: (sites.index(slot.site), -search_reach(slot.module)))
    scope = shared_searches if any(search_reach(slot.module) for slot in slots) else nullcontext
    found: dict[str, list[Result]] = {}
    for _, of_one_layer in groupby(progress(order), lambda slot: slot.site):
        with scope():
            found |= {slot.key: slot.results(slot.module._cells()) for slot in of_one_layer}
    return [result for slot in slots for result in found[slot.key]]
