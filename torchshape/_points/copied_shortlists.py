"""Shortlists from a copy of the points, whose plain products are their squared distances.

Each copied row ends in its squared norm and in ones. So the product's float32 sum is the squared distance itself: no
further pass adds the norms, and rounding it to bfloat16 costs a relative error only.
"""

from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._core.devices import backend
from .._core.memory import available
from .._core.products import inner_products
from .all_lists import all_lists, bytes_for_all_lists, halving_pays
from .shortlists import Shortlist, least

# A norm is held as the sum of this many numbers, which in bfloat16 have 8 bits each.
_DIGITS = 3


@cache
def fast_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies in bfloat16 itself, and sums in float32."""
    if device.type == "cpu":
        if hasattr(torch.cpu, "get_capabilities"):
            capabilities = torch.cpu.get_capabilities()
            return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
        return getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()  # private, and all there is before 2.11
    try:
        return bool(backend(device).is_bf16_supported(including_emulation=False))
    except (AttributeError, TypeError):
        return False


class CopiedShortlist(Shortlist):
    """The true distances between points that were rounded to ``stored``, each by ``_moved`` of its norm at most."""

    stored, bits = torch.float32, torch.int32

    def __init__(self, points: Tensor, eligible: Tensor) -> None:
        super().__init__(points, eligible)
        self._moved = torch.zeros((), dtype=self.dtype, device=points.device)
        self.base = self.copied(self._as_point)

    @classmethod
    def fits(cls, points: Tensor, size: int) -> bool:
        return cls.stored.itemsize * points.numel() + bytes_for_all_lists(points, size) < available(points.device) / 2

    def _extended(self, centred: Tensor) -> Tensor:
        """``[x, |x|², 1]``, and zeros up to a width that suits the hardware."""
        rounded = centred.to(self.stored)
        rest, digits = rounded.float().square().sum(1), []
        for _ in range(_DIGITS):
            digits.append(rest.to(self.stored))
            rest = rest - digits[-1]
        norms = torch.stack(digits, dim=1)
        tail = pad(torch.cat([norms, torch.ones_like(norms)], dim=1), (0, -(centred.shape[1] + 2 * _DIGITS) % 8))
        return torch.cat([rounded, tail], dim=1)

    def _as_point(self, centred: Tensor) -> Tensor:
        if self.stored != centred.dtype:
            moved = (centred - centred.to(self.stored)).norm(dim=1) / centred.norm(dim=1)
            self._moved = moved.nan_to_num().max().clamp(min=self._moved)
        return self._extended(centred)

    def _as_query(self, extended: Tensor) -> Tensor:
        """``[-2 x, 1, |x|²]``."""
        queries, tail = -2 * extended, slice(self.points.shape[1], self.points.shape[1] + 2 * _DIGITS)
        queries[:, tail] = extended[:, tail].roll(_DIGITS, 1)
        return queries

    def _keys(self, queries: Tensor, points: Tensor) -> Tensor:
        """Positive floats sort as their bits do. Negative ones come first either way, and make no usable cutoff."""
        return inner_products(queries, points).view(self.bits)

    def _cutoff(self, keys: Tensor) -> Tensor:
        return keys.view(self.stored).float() * (1 - torch.finfo(self.stored).eps / 2)

    def search(self, queries: Tensor, size: int) -> tuple[Tensor, Tensor]:
        keys, columns = least(self._keys(self._as_query(self._extended(queries)), self.base), size)
        return self._cutoff(keys[:, -1]), columns

    def search_all(self, size: int) -> tuple[Tensor, Tensor] | None:
        if not halving_pays(self.points, size):
            return None
        keys, columns = all_lists(self.base, self._as_query, self._keys, size)
        return self._cutoff(keys), columns

    def vouches(self, queries: Tensor, cutoff: Tensor, reach: Tensor) -> Tensor:
        return super().vouches(queries, cutoff, reach + self._moved * (2 * queries.norm(dim=1) + reach))


class BFloat16Shortlist(CopiedShortlist):
    stored, bits = torch.bfloat16, torch.int16
