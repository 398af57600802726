"""The library's error and warning, and checks of plain arguments."""

import importlib
import inspect
import warnings
from collections.abc import Collection
from numbers import Integral
from types import ModuleType
from typing import Any

MOST_SEED = 2**64 - 1  # of a torch.Generator

_BETWEEN = ("torchshape", "torch", "torchmetrics", "contextlib")


class UndefinedValueError(ValueError):
    """The input is well formed, but the quantity has no value for it.

    ``partial`` holds the result with NaN in the undefined places, when other places do have a value.
    """

    def __init__(self, reason: str, partial: Any = None) -> None:
        super().__init__(reason)
        self.partial = partial


class NonFiniteError(ValueError):
    """The input holds NaN or infinity."""


class MemoryBudgetError(MemoryError):
    """A job was refused before it started, since it needs more memory than there is."""


class GeometryWarning(UserWarning):
    """A value was computed, or left as NaN, for a reason that its reader should know."""


class MissingValueWarning(GeometryWarning):
    """The reason why an optional part of a result is NaN. It says nothing against the other parts."""


class IntervalWarning(GeometryWarning):
    """The reason why an interval may be too narrow. It says nothing against the value."""


def warn(message: str, category: type[Warning] = GeometryWarning) -> None:
    """Warn at the user's own line."""
    level, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _BETWEEN:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


def warn_unused(argument: str, when: str) -> None:
    """The value is sound, so this is no :class:`GeometryWarning`."""
    warn(f"{argument} has no effect {when}", UserWarning)


def check_temperature(temperature: float | None) -> None:
    if temperature is not None and not 0 < temperature < float("inf"):
        raise ValueError(f"temperature must be positive or None, got {temperature!r}")


def check_count(name: str, value: Any, least: int = 1, most: int | None = None) -> None:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or value < least or (most is not None and value > most):
        bounds = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise ValueError(f"{name} must be an integer {bounds}, got {value!r}")


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")


def as_level(level: str) -> str:
    """``residue`` and ``protein`` are other names for the two levels."""
    level = {"residue": "token", "protein": "sequence"}.get(level, level)
    check_choice("level", level, ("token", "sequence"))
    return level


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except (ImportError, RuntimeError) as error:  # faiss-gpu raises RuntimeError without CUDA's libraries
        raise ImportError(
            f"{module} could not be imported ({error}). In a clone of this project, run: pip install '.[{extra}]'"
        ) from error


def keywords_of(kind: type) -> list[str]:
    names: list[str] = []
    for base in kind.__mro__:
        if "__init__" in vars(base) and not base.__module__.startswith(("torch.", "torchmetrics.metric", "builtins")):
            parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            names += [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    return list(dict.fromkeys(names))
