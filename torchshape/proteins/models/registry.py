"""The families of models, each of which says what it can load, and the options for loading."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
Loader = partial[Any]  # called with no arguments, it gives a ProteinModel
Finder = Callable[[str, Any], Loader | None]

FINDERS: list[Finder] = []


class Options(NamedTuple):
    """The arguments of ``load_model`` that a loader may need."""

    tokenizer: Any = None
    dtype: torch.dtype | None = None
    trust_remote_code: bool = False


def as_dtype(dtype: torch.dtype | str | None) -> torch.dtype | None:
    if dtype is None or (isinstance(dtype, torch.dtype) and dtype in DTYPES.values()):
        return dtype
    if not isinstance(dtype, str) or dtype not in DTYPES:
        raise ValueError(f"dtype must be one of {', '.join(DTYPES)}, got {dtype!r}")
    return DTYPES[dtype]


def register(finder: Finder) -> Finder:
    """``finder(name, source)`` gives a loader if the source is of its family. It is quick, and leaves the weights.

    The source is a name, a folder's or a file's ``Path``, the dict in a checkpoint, or a user's module. A loader
    that has the keyword ``options`` is given those of ``load_model``.
    """
    FINDERS.append(finder)
    return finder
