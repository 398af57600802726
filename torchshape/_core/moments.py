"""Sums from which covariances, and the debiased HSIC of linear kernels, follow exactly.

A row ``x`` is lifted to ``u = [x - origin, |x - origin|², 1]``, and the moments of paired rows are ``Σ u vᵀ`` in
float64. An origin among the data keeps the digits, and moving it is a linear map of ``u``.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from .blocks import slices
from .devices import upload
from .memory import require
from .precise_products import precise_gram, precise_product
from .sampling import Table, Totals


def _lifted(points: Tensor, origin: Tensor) -> tuple[Tensor, Tensor]:
    """``u`` in two parts: the features, and its last two columns."""
    centred = points.to(torch.float64, copy=True).sub_(origin)
    square = centred.square().sum(1, keepdim=True)
    return centred, torch.cat([square, torch.ones_like(square)], dim=1)


def moments(x: Tensor, x_origin: Tensor, y: Tensor, y_origin: Tensor) -> Tensor:
    job = f"the covariance of {x.shape[1]:,} features with {y.shape[1]:,}"
    require(24 * x.shape[1] * y.shape[1], x.device, job, "use fewer features")
    total, given = x_origin.new_zeros(x.shape[1] + 2, y.shape[1] + 2), torch.promote_types(x.dtype, y.dtype)
    for rows in slices(len(x), x.shape[1] + y.shape[1], least=256, device=x.device):
        u, u_last = lifted = _lifted(x[rows], x_origin)
        v, v_last = lifted if x is y else _lifted(y[rows], y_origin)
        total[:-2, :-2] += precise_gram(u.mT, given) if x is y else precise_product(u.mT, v, given)
        # The last columns have other units than the features, so one split product would lose either's gradient.
        total[:-2, -2:] += (v_last.mT @ u).mT
        total[-2:] += torch.cat([u_last.mT @ v, u_last.mT @ v_last], dim=1)
    return total


def _shifted(sums: Tensor, by: Tensor) -> Tensor:
    """The moments after ``by`` is added to each ``x - origin``."""
    first, square, one = sums[:-2], sums[-2], sums[-1]
    return torch.cat([torch.addr(first, by, one), torch.stack([square + 2 * by @ first + by @ by * one, one])])


def _about(table: Table, origins: Table) -> Table:
    if all(table[side] is origins[side] for side in "xy" if side in table):
        return table
    by = {side: table[side] - origins[side] for side in "xy" if side in table}
    if not any(shift.any() for shift in by.values()):
        return table
    pairs = [pair for pair in ("xx", "xy", "yy") if pair in table]
    moved = {pair: _shifted(_shifted(table[pair], by[pair[0]]).mT, by[pair[1]]).mT.contiguous() for pair in pairs}
    return table | moved | {side: origins[side] for side in by}


def about_means(table: Table) -> Table:
    sums = {side: table[2 * side][:, -1] for side in "xy" if side in table}
    return _about(table, {side: table[side] + total[:-2] / total[-1] for side, total in sums.items()})


def given_dtype(table: Table) -> torch.dtype:
    """That of the rows whose moments these are."""
    return torch.result_type(table["like_x"], table["like_y" if "like_y" in table else "like_x"])


class Moments(Totals):
    """The origins ``x`` and ``y``, and the moments ``xx``, ``xy`` and ``yy``; or the two of ``x`` alone."""

    def chunk(self, sides: dict[str, Tensor]) -> Table:
        """What to add for these rows. Changes nothing."""
        kept, origins = self.table(), {}
        for side, rows in sides.items():
            origins[side] = upload(kept[side], rows.device) if kept else rows.mean(0, dtype=torch.float64)
            if rows.shape[1] != len(origins[side]):
                raise ValueError(f"this batch has {rows.shape[1]} features but earlier ones had {len(origins[side])}")
        sums = {a + b: moments(sides[a], origins[a], sides[b], origins[b]) for a in sides for b in sides if a <= b}
        return origins | sums | {f"like_{side}": rows.new_zeros(()) for side, rows in sides.items()}

    @staticmethod
    def _sum(tables: Sequence[Table]) -> Table:
        first, *others = [table for table in tables if table] or [{}]
        for table in others:
            table = _about(table, first)
            first = {name: first[name] if name in ("x", "y") else first[name] + table[name] for name in first}
        return first
