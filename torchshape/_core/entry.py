"""What happens around every public function."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import wraps
from itertools import tee
from typing import Any, ParamSpec, TypeVar

from .devices import CPU, has_float64, moved_to, results_on, tensors_in
from .precision import full_precision
from .tiles import within_memory

P = ParamSpec("P")
T = TypeVar("T")


def estimator(function: Callable[P, T]) -> Callable[P, T]:
    """Run in full precision, with smaller tiles if memory runs out, and on the CPU if the input's device lacks float64.

    Results then go back to the device of the first tensor that was given.
    """

    @wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        devices = list(dict.fromkeys(x.device for x in tensors_in([args, kwargs])))
        lacking = [device for device in devices if not has_float64(device)]
        given, named = moved_to((args, kwargs), CPU) if lacking else (args, kwargs)
        given, named = [*map(_repeatable, given)], {name: _repeatable(value) for name, value in named.items()}

        def attempt() -> T:
            return function(*map(_from_start, given), **{name: _from_start(value) for name, value in named.items()})

        with full_precision():
            return results_on(devices[0], lambda: within_memory(attempt)) if lacking else within_memory(attempt)

    return run


def _repeatable(value: Any) -> Any:
    """An argument such as ``k`` may be an iterator, which a second attempt would find used up."""
    return tee(value, 1)[0] if isinstance(value, Iterator) else value


def _from_start(value: Any) -> Any:
    return copy(value) if isinstance(value, Iterator) else value
