"""The one way in which estimators share work: inside a block, a result is kept for the objects that it came from."""

import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch

T = TypeVar("T")

# By key and the ids of its sources: weak references to those sources, and the result.
_results: ContextVar[dict[Any, tuple[list[Any], Any]] | None] = ContextVar("shared_work", default=None)


@contextmanager
def shared_work() -> Iterator[None]:
    """Inside this block, metrics that get the same tensors do their common work once, and keep one copy of it.

    That covers checking and sampling rows, a protein's spline steps and graphs, and neighbour searches. A search also
    serves later ones for fewer neighbours, so compute the metric with the largest ``k`` first. A probe does all this
    itself. Do not change a tensor in place between two uses inside one block.

    >>> from torchshape import MLEDimension, TwoNN
    >>> points = torch.rand(500, 3)
    >>> with shared_work():  # one search serves both
    ...     values = MLEDimension()(points), TwoNN()(points)
    """
    outer = _results.get()
    token = _results.set({} if outer is None else outer)
    try:
        yield
    finally:
        _results.reset(token)


@contextmanager
def shared_on_trial() -> Iterator[Callable[[], None]]:
    """Results from inside this block are dropped at its end, unless the function that it gives was called."""
    outer = _results.get()
    if outer is None:
        yield lambda: None
        return
    inner = dict(outer)
    token = _results.set(inner)
    try:
        yield lambda: outer.update(inner)
    finally:
        _results.reset(token)


def forget_shared() -> None:
    if results := _results.get():
        results.clear()


def is_sharing() -> bool:
    return _results.get() is not None


def shared_each(key: Hashable, sources: Sequence[Sequence[Any]], work: Callable[[list[int]], Sequence[T]]) -> list[T]:
    """A result for each entry of ``sources``. ``work`` gets the places of those that have none yet."""
    results = _results.get()
    if results is None:
        return list(work(list(range(len(sources)))))
    keys = [(key, torch.is_grad_enabled(), *map(id, objects)) for objects in sources]
    # An object that has died may have left its id to another.
    missing = [i for i, own in enumerate(keys) if own not in results or any(ref() is None for ref in results[own][0])]
    for i, result in zip(missing, work(missing) if missing else (), strict=True):
        results[keys[i]] = [weakref.ref(source) for source in sources[i]], result
    return [results[own][1] for own in keys]


def shared(key: Hashable, work: Callable[[], T], *sources: Any) -> T:
    """``work()``, unless it has been done under this ``key`` for these very objects."""
    return shared_each(key, [sources], lambda _: [work()])[0]
