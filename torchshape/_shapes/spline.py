"""The interpolating spline of evenly spaced points, as two banded linear maps.

Both act on differences, so a curve's distance from the origin costs no digits:

    steps between points --(coefficient_band)--> steps between B-spline coefficients --(velocity_band)--> velocities

The knots are those of ``scipy.interpolate.make_interp_spline`` ("not a knot").
"""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from .._core.blocks import stack_padded
from .._core.devices import upload

# The inverse of the collocation matrix decays geometrically from its diagonal. For each order, this is the
# distance at which it has fallen below float64 rounding.
_REACH = {1: 0, 2: 23, 3: 30, 4: 40, 5: 48}


class Band(NamedTuple):
    """A matrix whose row ``i`` holds ``weights[i]`` in the columns ``columns[i]``. Leading dimensions are a batch."""

    columns: Tensor
    weights: Tensor

    def at(self, rows: slice) -> "Band":
        return Band(self.columns[:, rows], self.weights[:, rows])

    def __matmul__(self, rows: Tensor) -> Tensor:
        """Multiply ``rows``, whose leading dimensions ``columns`` index as if flattened."""
        width = self.columns.shape[-1]
        product = embedding_bag(
            self.columns.reshape(-1, width),
            rows.reshape(-1, rows.shape[-1]).contiguous(),
            per_sample_weights=self.weights.reshape(-1, width).contiguous(),
            mode="sum",
        )
        return product.view(*self.columns.shape[:-1], -1)


def spline(steps: list[Tensor], resolution: int, order: int) -> tuple[Band, Tensor]:
    """The two factors of the velocities ``(B, resolution - 1, D)`` of curves of like length, given by their steps."""
    padded, lengths = stack_padded(steps), [len(step) + 1 for step in steps]
    coefficients = _stacked([coefficient_band(length, order) for length in lengths], padded) @ padded
    return _stacked([velocity_band(length, order, resolution) for length in lengths], padded), coefficients


def _stacked(bands: list[Band], operand: Tensor) -> Band:
    """One batched band for the padded batch ``operand``, on its device."""
    height, width = (max(band.columns.shape[axis] for band in bands) for axis in (0, 1))
    margins = [(0, width - band.columns.shape[1], 0, height - len(band.columns)) for band in bands]
    columns = torch.stack([pad(band.columns, margin) for band, margin in zip(bands, margins, strict=True)])
    weights = torch.stack([pad(band.weights, margin) for band, margin in zip(bands, margins, strict=True)])
    offsets = _range(len(bands))[:, None, None] * operand.shape[1]
    return Band(upload(columns + offsets, operand.device), upload(weights.to(operand.dtype), operand.device))


def _range(count: int) -> Tensor:
    return torch.arange(count, device="cpu")


def _knots(length: int, order: int) -> Tensor:
    interior = _range(length - order - 1).double() + (order + 1) / 2
    return pad(pad(interior, (order + 1, 0)), (0, order + 1), value=length - 1.0)


def _basis(times: Tensor, length: int, order: int) -> tuple[Tensor, Tensor]:
    """The first B-spline that is not zero at each time, and the ``order + 1`` values from there (Cox-de Boor)."""
    knots = _knots(length, order)
    span = (torch.searchsorted(knots, times, right=True) - 1).clamp(order, length - 1)[:, None]
    values = torch.ones_like(times)[:, None]
    for degree in range(1, order + 1):
        left, right = knots[span + _range(degree) + 1 - degree], knots[span + _range(degree) + 1]
        rising = values * (times[:, None] - left) / (right - left)
        values = pad(values - rising, (0, 1)) + pad(rising, (1, 0))
    return span[:, 0] - order, values


@lru_cache(maxsize=2048)
def velocity_band(length: int, order: int, resolution: int) -> Band:
    """From the ``length - 1`` coefficient steps to the forward differences of ``resolution`` samples."""
    order = min(order, length - 1)
    first, values = _basis(_range(resolution).double() * (length - 1) / (resolution - 1), length, order)
    # Coefficient step j has been taken to the extent of the B-splines after j: 1 well before the time, 0 after.
    extent = pad(values.flip(1).cumsum(1).flip(1), (0, 1))
    columns = first[:-1, None] + _range(order + int(first.diff().max()))
    before = extent[:-1].gather(1, (columns + 1 - first[:-1, None]).clamp(0, order + 1))
    after = extent[1:].gather(1, (columns + 1 - first[1:, None]).clamp(0, order + 1))
    return Band(columns.clamp(max=length - 2), after - before)


@lru_cache(maxsize=512)
def _inverse_collocation(length: int, order: int) -> Tensor:
    identity = torch.eye(length - 1, dtype=torch.float64, device="cpu")
    return torch.linalg.inv(velocity_band(length, order, length) @ identity)


def coefficient_band(length: int, order: int) -> Band:
    """From the ``length - 1`` steps between points to the steps between B-spline coefficients.

    Away from the ends every row is a shifted copy of the same row, so one short curve's matrix serves all
    longer ones and the cost is linear in the length.
    """
    order = min(order, length - 1)
    reach, size = _REACH[order], length - 1
    inverse = _inverse_collocation(min(length, 2 * reach + 2), order)
    rows = _range(size)
    shift = (rows - reach).clamp(0, size - len(inverse))
    weights = inverse[rows - shift]
    # Far entries would be subnormal in float32, which is slow.
    return Band(shift[:, None] + _range(len(inverse)), weights * (weights.abs() > 1e-18))
