"""95% intervals from an estimate's variance between proteins."""

from typing import NamedTuple

import torch
from torch import Tensor

from .errors import IntervalWarning, MissingValueWarning, warn
from .precision import divide_or_zero

FEWEST_PROTEINS = 8
# Below this, a sample often lacks the rare proteins that carry much of the variance of IdCor or of a filtration.
ENOUGH_PROTEINS = 40
_NORMAL = 1.959963984540054


class Interval(NamedTuple):
    """An estimate and the ends of its 95% interval, which carry no gradient."""

    value: Tensor
    low: Tensor
    high: Tensor

    def named(self, field: str) -> dict[str, Tensor]:
        return dict(zip(with_ends(field), self, strict=True))


def with_ends(*fields: str) -> tuple[str, ...]:
    return tuple(field + end for field in fields for end in ("", "_low", "_high"))


def student_quantile(freedom: Tensor | float) -> Tensor | float:
    """The 97.5% point of Student's t, by the Cornish-Fisher expansion: within 0.05% from 4 degrees of freedom on."""
    z, s = _NORMAL, _NORMAL**2
    terms = (
        (s + 1) / 4,
        ((5 * s + 16) * s + 3) / 96,
        (((3 * s + 19) * s + 17) * s - 15) / 384,
        ((((79 * s + 776) * s + 1482) * s - 1920) * s - 945) / 92160,
    )
    return z * (1 + sum(term / freedom**power for power, term in enumerate(terms, 1)))


def skewness(squares: Tensor, cubes: Tensor) -> Tensor:
    """That of a sum of independent terms, from the sums of their centred squares and cubes."""
    return divide_or_zero(cubes, squares**1.5).clamp(-1, 1)


def around(
    value: Tensor, variance: Tensor, freedom: Tensor | float, skew: Tensor | None = None, *, log: bool = False
) -> Interval:
    """Student's interval. With ``log``, ``variance`` and ``skew`` are those of the value's logarithm.

    A sample that lacks the rare proteins of a long tail errs in its mean and its variance at once. So the end on
    that side moves out by the first term of the studentized mean's Edgeworth expansion.
    """
    quantile, error = student_quantile(freedom), variance.detach().sqrt()
    shift = (torch.zeros_like(error) if skew is None else skew.detach()) * (2 * quantile**2 + 1) / 6
    steps = [(reach * error).to(value) for reach in (shift.clamp(max=0) - quantile, shift.clamp(min=0) + quantile)]
    return Interval(value, *(value.detach() * step.exp() if log else value.detach() + step for step in steps))


def unbounded(value: Tensor, reason: str) -> Interval:
    warn(f"no interval: {reason}", MissingValueWarning)
    return Interval(value, torch.full_like(value, torch.nan), torch.full_like(value, torch.nan))


def warn_of_narrowness(reason: str) -> None:
    warn(f"the interval may be too narrow: {reason}", IntervalWarning)


def warn_if_few(count: float) -> None:
    if FEWEST_PROTEINS <= count < ENOUGH_PROTEINS:
        warn_of_narrowness(
            f"with fewer than {ENOUGH_PROTEINS} proteins, a few unusual or related ones can sway the result"
        )


def too_few(count: int) -> str:
    return f"it needs at least {FEWEST_PROTEINS} different proteins, and there {'is' if count == 1 else 'are'} {count}"
