"""The unit sphere that shapes lie on."""

import torch
from torch import Tensor

from .srv import norms


def arc_of_chord(chord: Tensor) -> Tensor:
    return 2 * torch.asin((chord / 2).clamp(max=1 - 1e-7))


def log_scale(cosine: Tensor) -> Tensor:
    """``θ / sin θ``: the sphere's log map at ``base`` is ``log_scale(cos θ) * (point - cos θ * base)``."""
    gap = 1 - cosine
    near = gap < 1e-3
    angle = torch.acos(torch.where(near, 0.0, cosine).clamp(min=-1 + 1e-6))
    series = 1 + gap * (1 / 3 + gap * (2 / 15 + gap * 2 / 35))
    return torch.where(near, series, angle / angle.sin())


def sphere_exp(base: Tensor, tangent: Tensor) -> Tensor:
    """Follow the great circle from ``base`` ``(T, D)`` along ``tangent``, for the length of ``tangent``."""
    angle = norms(tangent)
    point = angle.cos() * base + torch.sinc(angle / torch.pi) * tangent
    return point / norms(point)


def to_tangent(base: Tensor, vector: Tensor) -> Tensor:
    return vector - (vector * base).sum() * base
