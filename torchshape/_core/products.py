"""Large matrix products, by the fastest route that keeps float32."""

from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import linear

_LARGE = 2**27
_GRAM_ROWS = 256
# The rows of a symmetric product that are computed at a go.
_STRIP, _STRIP_ON_CPU = 128, 64


def _by_onednn(a: Tensor, b: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(a.detach(), b.detach().contiguous(), None, "none", [], "")


@cache
def _has_onednn() -> bool:
    """The operator is private, so a release of torch may lack it, or take other arguments."""
    ones = torch.ones(2, 2, dtype=torch.float32, device="cpu")
    try:
        return torch.equal(_by_onednn(ones, ones), 2 * ones)
    except (AttributeError, RuntimeError, TypeError):
        return False


def _has_avx512() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


def inner_products(a: Tensor, b: Tensor) -> Tensor:
    """``a @ b.mT``. oneDNN uses AVX-512 on every CPU that has it, where torch's default, MKL, does so on Intel's.

    Without AVX-512, MKL is the faster.
    """
    graph = torch.is_grad_enabled() and (a.requires_grad or b.requires_grad)
    suits = a.is_cpu and a.dtype == torch.float32 and a.numel() * len(b) >= _LARGE and not graph
    if suits and torch.backends.mkldnn.enabled and _has_avx512() and _has_onednn():
        return _by_onednn(a, b)
    return linear(a, b)


def symmetric_product(u: Tensor, v: Tensor | None = None) -> Tensor:
    """``uᵀ u`` for little over half the work, of a matrix or a batch. Or ``uᵀ v``, if that is known to be symmetric."""
    v = u if v is None else v
    size = u.shape[-1]
    step = _STRIP_ON_CPU if u.is_cpu else _STRIP
    if size < 2 * step:
        return u.mT @ v
    product = u.new_empty(*u.shape[:-2], size, size)
    for start in range(0, size, step):
        rows = slice(start, start + step)
        product[..., rows, : rows.stop] = strip = u[..., rows].mT @ v[..., : rows.stop]
        product[..., :start, rows] = strip[..., :start].mT
    return product


def add_lower_gram(gram: Tensor, vectors: Tensor, part: int = 0, parts: int = 1) -> None:
    """Add ``vectors @ vectors.mT`` to ``gram``, on and below the diagonal at least, in one of ``parts`` of its rows."""
    size = min(_GRAM_ROWS, -(-len(vectors) // parts))
    for start in range(part * size, len(vectors), parts * size):
        gram[start : start + size, : start + size] += inner_products(
            vectors[start : start + size], vectors[: start + size]
        )
