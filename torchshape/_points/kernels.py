"""HSIC between all of several kernels on the same rows, tile by tile: each kernel is evaluated once, and not kept."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import combinations_with_replacement

import torch
from torch import Tensor

from .._core.blocks import block_elements
from .._core.close_pairs import precise_squared_distances
from .._core.errors import UndefinedValueError
from .._core.precise_products import precise_product
from .._core.sharing import shared
from .cloud import Cloud
from .duplicates import first_copies, pair_distances

Kernel = Callable[[slice, slice], Tensor]

# Below this share of a kernel's sum of squares, what centring leaves of it is rounding noise.
_NOISE = 1e-12


def _tiles(cloud: Cloud, kernels: int = 1) -> Iterator[tuple[slice, slice]]:
    """Those on and above the diagonal."""
    side = max(16, math.isqrt(block_elements(cloud.points.device) // max(kernels, 16)))
    blocks = (slice(start, start + side) for start in range(0, len(cloud), side))
    return combinations_with_replacement(blocks, 2)


def _sides(cloud: Cloud, rows: slice, columns: slice) -> tuple[Tensor, Tensor]:
    left = cloud.centred(rows)
    return left, left if rows == columns else cloud.centred(columns)


def inner_products(cloud: Cloud, rows: slice, columns: slice) -> Tensor:
    left, right = _sides(cloud, rows, columns)
    return precise_product(left, right.mT, cloud.given)


def squared_tile(cloud: Cloud, rows: slice, columns: slice) -> Tensor:
    left, right = _sides(cloud, rows, columns)
    squared = precise_squared_distances(left, right, cloud.norms[rows], cloud.norms[columns], cloud.given)
    return squared.fill_diagonal_(0) if rows == columns else squared


@torch.no_grad()
def _pair_at(cloud: Cloud, place: int) -> tuple[int, int]:
    """The pair that has ``place`` closer pairs. Random pairs bracket its distance, and few lie in the bracket."""
    count, device = len(cloud), cloud.points.device
    generator = torch.Generator().manual_seed(0)
    others = torch.randint(1, count, (count, 8), generator=generator, device="cpu").to(device)
    index = torch.arange(count, device=device)
    sample = pair_distances(cloud.points, index, (index[:, None] + others) % count).flatten().double().sort().values
    middle, margin = len(sample) * place // math.comb(count, 2), 3 * math.isqrt(len(sample))
    while True:
        low = sample[middle - margin] ** 2 * (1 - 1e-5) if middle >= margin else -math.inf
        high = sample[middle + margin] ** 2 * (1 + 1e-5) if middle + margin < len(sample) else math.inf
        below, values, pairs = 0, [], []
        for rows, columns in _tiles(cloud):
            squared = squared_tile(cloud, rows, columns)
            if rows == columns:
                squared.masked_fill_(index[rows, None] >= index[columns], torch.inf)
            under = squared < low
            i, j = (under ^ (squared < high)).nonzero().unbind(1)
            below += int(under.count_nonzero())
            values.append(squared[i, j])
            pairs.append((i + rows.start) * count + j + columns.start)
        if 0 <= place - below < sum(map(len, values)):
            return divmod(int(torch.cat(pairs)[torch.cat(values).kthvalue(place - below + 1).indices]), count)
        margin *= 4


def median_squared_distance(cloud: Cloud) -> Tensor:
    """The lower median of the whole N x N matrix, with its diagonal."""
    place = ((len(cloud) ** 2 - 1) // 2 - len(cloud)) // 2
    sizes = shared("group sizes", lambda: first_copies(cloud.points).bincount(), cloud)
    if (sizes * (sizes - 1) // 2).sum() > place:
        raise UndefinedValueError(f"the RBF kernel has no width: half the pairs of rows in {cloud.name} coincide")
    i, j = shared("median pair", lambda: _pair_at(cloud, place), cloud)
    return (cloud.points[i].double() - cloud.points[j].double()).square().sum()


def _sums(kernels: Sequence[Kernel], cloud: Cloud, diagonal: bool) -> Tensor:
    """``Σ K L`` for each two kernels, beside each kernel's row sums: ``(M, M + N)``."""
    products = cloud.centre.new_zeros(len(kernels), len(kernels))
    row_sums = cloud.centre.new_zeros(len(kernels), len(cloud))
    for rows, columns in list(_tiles(cloud, len(kernels)))[cloud.ranks.rank :: cloud.ranks.size]:
        tile = torch.stack([kernel(rows, columns) for kernel in kernels])
        if rows != columns:
            row_sums[:, columns] += tile.sum(1)
        elif not diagonal:
            tile.diagonal(dim1=1, dim2=2).zero_()
        row_sums[:, rows] += tile.sum(2)
        products += (1 if rows == columns else 2) * (tile.flatten(1) @ tile.flatten(1).mT)
    return torch.cat([products, row_sums], dim=1)


def kernel_sums(kernels: Sequence[Kernel], cloud: Cloud, diagonal: bool) -> tuple[Tensor, Tensor]:
    """Over all ranks: ``Σ K L`` for each two kernels, ``(M, M)``, and each kernel's row sums, ``(M, N)``."""
    sums = cloud.ranks.sum(cloud.ranks.together(lambda: _sums(kernels, cloud, diagonal)))
    return sums[:, : len(kernels)], sums[:, len(kernels) :]


def without_noise(hsic: Tensor, uncentred: Tensor, product_error: float = 0.0) -> Tensor:
    """``product_error`` is that of sums over features. A kernel's own error is centred with it, and counts squared."""
    return hsic * (hsic.abs() > (_NOISE + 2 * product_error) * uncentred)


def _hsic_matrix(kernels: Sequence[Kernel], cloud: Cloud, debiased: bool) -> tuple[Tensor, Tensor]:
    """HSIC up to a common factor, and the sums before centring. Debiased, it is Song et al.'s U-statistic."""
    n, (products, row_sums) = len(cloud), kernel_sums(kernels, cloud, not debiased)
    totals, (a, b) = row_sums.sum(1), (n - 2, n - 1) if debiased else (n, n)
    return products - 2 / a * row_sums @ row_sums.mT + totals.outer(totals) / (a * b), products


def hsic_terms(
    x: Cloud, y: Cloud, among: Sequence[Cloud], kernel_of: Callable[[Cloud], Kernel], debiased: bool, key: Hashable
) -> tuple[Tensor, Tensor, Tensor]:
    """HSIC of ``xy``, ``xx`` and ``yy``."""
    return kernel_terms(x, y, among, kernel_of, partial(_hsic_matrix, debiased=debiased), key)


def kernel_terms(
    x: Cloud,
    y: Cloud,
    among: Sequence[Cloud],
    kernel_of: Callable[[Cloud], Kernel],
    products: Callable[[Sequence[Kernel], Cloud], tuple[Tensor, Tensor]],
    key: Hashable,
) -> tuple[Tensor, Tensor, Tensor]:
    """The entries ``xy``, ``xx`` and ``yy`` of ``products``, which gives them centred and uncentred.

    The first call for a ``key`` does the work for all pairs ``among`` these.
    """

    def of_all() -> tuple[list[int], Tensor, Tensor]:
        kernels = {}
        for cloud in among:
            with suppress(UndefinedValueError):  # it is raised when that cloud is asked about
                kernels[id(cloud)] = kernel_of(cloud)
                cloud.afford_graph(2 * len(among))
        return list(kernels), *products(list(kernels.values()), x)

    for cloud in (x, y):
        kernel_of(cloud)
    members, hsic, uncentred = shared(("hsic", key), of_all, *among)
    i, j = members.index(id(x)), members.index(id(y))
    return hsic[i, j], without_noise(hsic[i, i], uncentred[i, i]), without_noise(hsic[j, j], uncentred[j, j])


def alignment(xy: Tensor, xx: Tensor, yy: Tensor, names: Sequence[str]) -> Tensor:
    for own, name in zip((xx, yy), names, strict=True):
        if not own > 0:
            raise UndefinedValueError(
                "the debiased estimate has no value, since it ignores each point's similarity to itself, and the "
                f"points of {name} vary in no other way, as when all but one are equal; try debiased=False"
            )
    return xy / (xx.sqrt() * yy.sqrt())
