"""A set of points, with what depends on it alone: its repeats, its centre and its neighbours."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .._core.blocks import fill_rows, slices
from .._core.close_pairs import precise_squared_distances
from .._core.errors import UndefinedValueError, warn
from .._core.inputs import as_points
from .._core.memory import require
from .._core.precision import eps, rescaled
from .._core.ranks import ALONE, Ranks
from .._core.sharing import shared
from .duplicates import is_first
from .neighbors import nearest
from .repeats import Repeats, find_repeats

MANY_COPIES = 0.1


def check_points(count: int, least: int, estimator: str, name: str) -> None:
    if count < least:
        raise UndefinedValueError(f"too few points: {estimator} needs at least {least}, and {name} has {count}")


def check_varies(variance: Tensor, mean: Tensor, like: Tensor, name: str) -> None:
    if not variance > (2 * eps(like) * mean.norm()).square():
        raise UndefinedValueError(f"too few points: all rows of {name} are the same")


def root(squared: Tensor) -> Tensor:
    """The square root, with value and gradient 0 from 0 down."""
    if not squared.requires_grad:
        return squared.clamp(min=0).sqrt_()
    return torch.where(squared > 0, squared, 1.0).sqrt() * (squared > 0)


class Cloud:
    """``points`` are the given ones over ``unit``. All ``ranks`` hold the same, and split the work."""

    def __init__(self, points: Tensor, name: str = "the input", ranks: Ranks = ALONE) -> None:
        self.points, self.unit = rescaled(points) if len(points) else (points, 1.0)
        self.name, self.ranks = name, ranks

    def __len__(self) -> int:
        return len(self.points)

    @property
    def given(self) -> torch.dtype:
        """The precision of the input, which work in float64 must keep."""
        return self.points.dtype

    @cached_property
    def found(self) -> Repeats:
        return find_repeats(self.points, ranks=self.ranks)

    @property
    def copies(self) -> Tensor:
        return self.found.copies

    @cached_property
    def distinct(self) -> Tensor:
        first = is_first(self.copies)
        return self.points if first.all() else self.points[first]

    @property
    def repeats(self) -> bool:
        return len(self.distinct) < len(self)

    @cached_property
    def centre(self) -> Tensor:
        blocks = slices(len(self.points), self.points.shape[1], device=self.points.device)
        total = sum(self.points[rows].sum(0, dtype=torch.float64) for rows in blocks)
        return torch.as_tensor(total / len(self), device=self.points.device)

    @cached_property
    def norms(self) -> Tensor:
        """Squared, from the centre."""
        result = self.centre.new_empty(len(self))
        return fill_rows(result, 8 * self.points.shape[1], lambda rows: self.centred(rows).square().sum(1))

    @cached_property
    def _in_float64(self) -> Tensor:
        """The parts of a short distance's gradient nearly cancel. Here they meet before they are rounded to float32."""
        return self.points.double()

    def centred(self, rows: slice = slice(None)) -> Tensor:
        """In float64, where distances by matrix product survive tight clusters."""
        points = self._in_float64 if torch.is_grad_enabled() and self.points.requires_grad else self.points
        return points[rows].to(torch.float64, copy=True).sub_(self.centre)

    def check(self, least: int, estimator: str) -> None:
        check_points(len(self), least, estimator, self.name)
        check_varies(self.norms.mean(), self.centre, self.points, self.name)

    def warn_of_ties(self) -> None:
        self.found.warn_of_doubt(self.name)
        if len(self.distinct) < (1 - MANY_COPIES) * len(self):
            warn(
                f"{self.name} has only {len(self.distinct)} distinct points among {len(self)}, so many distances tie, "
                "and the order of the input decides which are neighbours (which is usual at layer 0)"
            )

    def neighbors(self, k: int, backend: str) -> Tensor:
        """``(N, k)``. Rows that coincide up to rounding noise are equally far, and the earlier comes first."""

        def search() -> Tensor:
            if self.repeats:
                return nearest(self.points[self.copies], k, backend, self.copies, self.ranks)
            return nearest(self.points, k, backend, ranks=self.ranks)

        return shared(("neighbors", k), search, self)

    def strips(self, cost: int = 4) -> Iterator[tuple[slice, Tensor]]:
        """This rank's blocks of rows, with their distances to all. Each distance takes ``cost`` numbers of memory.

        Copies are at 0 from each other, and exactly as far from any other row.
        """
        self.afford_graph(cost)
        centred, share = self.centred(), self.ranks.share(len(self))
        for block in slices(share.stop - share.start, cost * len(self), least=64, device=centred.device):
            rows = slice(share.start + block.start, share.start + block.stop)
            squared = precise_squared_distances(centred[rows], centred, self.norms[rows], self.norms, self.given)
            squared = squared.scatter_(1, self.copies[rows, None], 0.0)
            yield rows, root(squared[:, self.copies] if self.repeats else squared)

    def afford_graph(self, cost: int) -> None:
        """A backward pass keeps every block."""
        if torch.is_grad_enabled() and self.points.requires_grad:
            job = f"the gradient over all pairs of {len(self):,} points"
            require(8 * cost * len(self) ** 2, self.points.device, job, "take fewer points, or no gradient")


def paired_points(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    x, y = as_points(x, "x"), as_points(y, "y")
    if len(x) != len(y):
        raise ValueError(f"x has {len(x)} rows but y has {len(y)}: they are paired row by row")
    if x.device != y.device:
        raise ValueError(f"x is on {x.device} but y is on {y.device}")
    return x, y


def paired_clouds(x: Any, y: Any) -> tuple[Cloud, Cloud]:
    x, y = paired_points(x, y)
    return Cloud(x, "x"), Cloud(y, "y")


def given_both(x: Cloud, y: Cloud) -> torch.dtype:
    return torch.promote_types(x.given, y.given)


def like_both(value: Tensor, x: Cloud, y: Cloud) -> Tensor:
    return value.to(given_both(x, y))
