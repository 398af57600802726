"""The unit sphere that shapes lie on."""

from collections.abc import Callable

import torch
from torch import Tensor

from .srv import norms


def arc_of_chord(chord: Tensor) -> Tensor:
    return 2 * torch.asin((chord / 2).clamp(max=1 - 1e-7))


def sphere_log(base: Tensor, weighted_sum: Callable[[Tensor], Tensor], cosine: Tensor) -> Tensor:
    """``θ / sin θ · (q - cos θ · base)``, summed over unit shapes ``q`` at the angles ``θ`` from ``base`` ``(T, D)``.

    The shapes are never held whole: ``weighted_sum(w)`` gives ``Σ w q``, and ``cosine`` has each one's ``cos θ``.
    """
    stretch = _angle_over_sine(cosine)
    return torch.addcmul(weighted_sum(stretch), stretch @ cosine, base, value=-1)


def gram_of_logs(gram: Tensor) -> Tensor:
    """The inner products of the shapes' log maps, from those of their offsets ``q - base``."""
    gap = gram.diagonal() / 2  # 1 - cos θ, which is also how far an offset reaches back along the base
    stretch = _angle_over_sine(1 - gap)
    return (gram - gap * gap[:, None]) * stretch * stretch[:, None]


def _angle_over_sine(cosine: Tensor) -> Tensor:
    """``θ / sin θ``, by its series where ``θ`` is small."""
    gap = 1 - cosine
    near = gap < 1e-3
    angle = torch.acos(torch.where(near, 0.0, cosine).clamp(min=-1 + 1e-6))
    series = 1 + gap * (1 / 3 + gap * (2 / 15 + gap * 2 / 35))
    return torch.where(near, series, angle / angle.sin())


def sphere_exp(base: Tensor, tangent: Tensor) -> Tensor:
    """``cos |v| · base + sin |v| · v / |v|``: along the great circle from ``base`` ``(T, D)``, by the tangent ``v``."""
    angle = norms(tangent)
    point = angle.cos() * base + torch.sinc(angle / torch.pi) * tangent
    return point / norms(point)


def to_tangent(base: Tensor, vector: Tensor) -> Tensor:
    return vector - (vector * base).sum() * base
