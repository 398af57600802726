"""The families of models, each of which says what it can load."""

from collections.abc import Callable
from functools import partial
from typing import Any

Loader = partial[Any]  # called with no arguments, it gives a ProteinModel
Finder = Callable[[str, Any], Loader | None]

FINDERS: list[Finder] = []


def register(finder: Finder) -> Finder:
    """``finder(name, source)`` gives a loader if the source is of its family. It is quick, and leaves the weights.

    The source is a name, a folder's or a file's ``Path``, the dict in a checkpoint, or a user's module. A loader
    that has the keyword ``options`` is given those of ``load_model``.
    """
    FINDERS.append(finder)
    return finder
