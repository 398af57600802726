"""Graph filtrations: how far a representation's nearest-neighbour graphs are from the structure's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any, Literal, overload

import torch
from torch import Tensor

from .._core.blocks import buckets, in_input_order, stack_padded
from .._core.errors import UndefinedValueError, check_choice, check_count, check_temperature
from .._core.inputs import Sequences, as_sequences
from .._core.intervals import Interval
from .._core.memory import require
from .._core.precision import divide_or_zero, full_precision
from .._core.threads import in_parallel
from .._points.filtration_interval import count_moments, moment_interval
from .._points.graphs import (
    FAR,
    edge_choices,
    neighbor_keys,
    neighbor_ranks,
    ranked_neighbors,
    rounded_distances,
    squared_distances_within,
)

_MOST_LEVELS = 10_000
_LONGEST = 10**9


@dataclass(frozen=True)
class FiltrationOptions:
    k: tuple[int, ...]
    temperature: float | None = None
    min_separation: int = 1
    baseline: str = "expected"
    seed: int = 0

    def __post_init__(self) -> None:
        if not self.k:
            raise ValueError("k must hold at least one number of neighbours")
        for k in self.k:
            check_count("k", k, most=_LONGEST)
        check_temperature(self.temperature)
        check_count("min_separation", self.min_separation, most=_LONGEST)
        check_choice("baseline", self.baseline, ("expected", "sampled"))


def as_levels(k: Any, name: str = "k") -> tuple[int, ...]:
    if hasattr(k, "tolist"):
        k = (k[: _MOST_LEVELS + 1] if getattr(k, "ndim", 1) else k).tolist()
    levels = tuple(islice(k, _MOST_LEVELS + 1)) if isinstance(k, Iterable) else (k,)
    if len(levels) > _MOST_LEVELS:
        raise ValueError(f"{name} may hold at most {_MOST_LEVELS:,} numbers; take fewer, in larger steps")
    return levels


def as_structures(
    structures: Any, mask: Tensor | None, curves: Sequence[Tensor], names: Sequence[object] | None = None
) -> list[Tensor]:
    """Coordinates with a row for each row of ``curves``, on their device."""
    if isinstance(structures, list | tuple):
        mask = None
    elif mask is not None and tuple(structures.shape[:2]) != tuple(torch.as_tensor(mask, device="cpu").shape):
        raise ValueError(
            f"structures has shape {tuple(structures.shape)}, which the curves' mask does not fit: "
            "give it a row for each of the curves' rows, or pass a list of coordinates without padding"
        )
    coordinates = as_sequences(structures, mask, "structures")
    if len(coordinates) != len(curves):
        raise ValueError(f"there are {len(curves)} sequences but {len(coordinates)} structures")
    for name, curve, structure in zip(names or range(len(curves)), curves, coordinates, strict=True):
        if len(curve) != len(structure):
            raise ValueError(f"protein {name} has {len(curve)} residues but {len(structure)} coordinates")
    return [structure.detach().to(curve.device) for curve, structure in zip(curves, coordinates, strict=True)]


def _hard_hamming(neighbors: Tensor, structure_ranks: Tensor, choices: Tensor, k: Tensor) -> Tensor:
    count = neighbors.shape[2]
    place = torch.arange(count, device=k.device)
    edge = place < choices[..., None]
    # An edge is in both graphs from the later of its two ranks on, so one histogram serves every k.
    shared_from = torch.maximum(structure_ranks.gather(2, neighbors).long(), place).flatten(1)
    shared = neighbors.new_zeros(len(neighbors), count + 1).scatter_add_(1, shared_from, edge.flatten(1).long())
    return 2 * (edge.sum(1) - shared[:, :count]).cumsum(1)[:, k.clamp(max=count) - 1].double()


def _soft_hamming(
    squared: Tensor,
    zero: Tensor,
    structure_ranks: Tensor,
    choices: Tensor,
    count: int,
    apart: int,
    options: FiltrationOptions,
) -> Tensor:
    """An edge weighs ``sigmoid(margin / temperature)``, by how far inside the k-th neighbourhood it lies."""
    keys = neighbor_keys(squared.detach().clone(), zero)
    neighbors = ranked_neighbors(keys, count, apart)
    rounded, choices = rounded_distances(keys), choices[..., None]
    allowed = (rounded < FAR) & (choices > 0)
    distinct = allowed & (squared > zero)
    distances = torch.where(distinct, squared, 1.0).sqrt() * distinct
    average = distances.sum((1, 2), keepdim=True) / allowed.sum((1, 2), keepdim=True).clamp(min=1)
    assert options.temperature is not None
    distances = distances * divide_or_zero(1 / options.temperature, average)
    ranks = neighbor_ranks(neighbors)
    counts = []
    for k in options.k:
        k = min(k, neighbors.shape[2] - 1)
        border = neighbors[..., [k - 1, k]]
        weight = torch.sigmoid(distances.gather(2, border).mean(2, keepdim=True) - distances)
        # Rows tied across the border have no margin. They keep their hard edge, so that the limit holds for them.
        inner, outer = rounded.gather(2, border).split(1, dim=2)
        weight = torch.where((inner == outer) & (rounded == inner), ranks < k, weight)
        differs = torch.where(structure_ranks < k, 1 - weight, weight)
        counts.append((differs * (allowed & (choices > k))).sum((1, 2)))
    return torch.stack(counts, dim=1)


def _structure_neighbors(coordinates: Tensor, lengths: Tensor, count: int, apart: int, memo: dict[Any, Any]) -> Tensor:
    """A structure's graph serves every layer that is given the same ``memo``."""
    key = ("structure graph", coordinates.device, count, apart, *coordinates.shape)
    for known_lengths, known, neighbors in memo.setdefault(key, []):
        if torch.equal(known_lengths, lengths) and torch.equal(known, coordinates):
            return neighbors
    neighbors = ranked_neighbors(neighbor_keys(*squared_distances_within(coordinates, lengths)), count, apart)
    memo[key].append((lengths, coordinates, neighbors))
    return neighbors


def hamming_counts(
    curves: Sequence[Tensor],
    structures: Sequence[Tensor],
    options: FiltrationOptions,
    memo: dict[Any, Any] | None = None,
    wider: Sequence[int] = (),
) -> Tensor:
    """``(B, S, K)`` in float64: at the options' separation and at each of the rising ``wider`` ones."""
    if not curves:
        raise UndefinedValueError("there are no proteins")
    device, width = curves[0].device, max(curve.shape[1] for curve in curves)
    k = torch.tensor(options.k, device=device)
    longest, separations = max(map(len, curves)), (options.min_separation, *wider)
    size = 10 if options.temperature is None else 48 + 20 * len(k) * curves[0].requires_grad
    require(size * longest**2, device, f"the graph of a sequence of {longest:,} rows", "use shorter sequences")
    groups = buckets([len(curve) for curve in curves], lambda length: 8 * length * max(length, width), device)
    known = {} if memo is None else memo

    def measure(group: list[int]) -> Tensor:
        rows = stack_padded([curves[i] for i in group])
        if rows.shape[1] < 2:
            return torch.zeros(len(group), len(separations), len(k), dtype=torch.float64, device=device)
        lengths = torch.tensor([len(curves[i]) for i in group], device=device)
        count, coordinates = min(max(options.k) + 1, rows.shape[1]), stack_padded([structures[i] for i in group])
        hard, counts = options.temperature is None, []
        squared, zero = squared_distances_within(rows.detach() if hard else rows, lengths)
        keys = neighbor_keys(squared, zero) if hard else None
        for apart in separations:
            choices = edge_choices(lengths, rows.shape[1], apart)
            in_space = neighbor_ranks(_structure_neighbors(coordinates, lengths, count, apart, known))
            if keys is None:
                counts.append(_soft_hamming(squared, zero, in_space, choices, count, apart, options))
            else:
                counts.append(_hard_hamming(ranked_neighbors(keys, count, apart), in_space, choices, k))
        return torch.stack(counts, dim=1)

    return in_input_order(in_parallel(measure, groups, curves), groups)


@lru_cache(maxsize=4096)
def _expected(length: int, levels: tuple[int, ...], min_separation: int) -> list[float]:
    k = torch.tensor(levels, dtype=torch.float64, device="cpu")[:, None]
    choices = edge_choices(torch.tensor([length], device="cpu"), length, min_separation)
    return (2 * k * (1 - k / choices).clamp(min=0)).sum(1).tolist()


def expected_counts(lengths: Sequence[int], options: FiltrationOptions) -> Tensor:
    """``Σ 2k (1 - k / n)`` over the rows, each with ``n`` to choose from: a random graph's distances ``(B, K)``."""
    return torch.tensor(
        [_expected(n, options.k, options.min_separation) for n in lengths], dtype=torch.float64, device="cpu"
    )


def filtration_counts(
    curves: Sequence[Tensor],
    structures: Sequence[Tensor],
    options: FiltrationOptions,
    memo: dict[Any, Any] | None = None,
) -> Tensor:
    """``(B, 2, K)``: each protein's Hamming distances, and the same for a random cloud."""
    observed = hamming_counts(curves, structures, options, memo)[:, 0]
    if options.baseline == "expected":
        return torch.stack([observed, expected_counts([len(curve) for curve in curves], options).to(observed)], dim=1)
    # Seeded by length, a protein's cloud is the same in any batch and any order.
    clouds = [
        torch.randn(
            curve.shape, generator=torch.Generator().manual_seed(options.seed * 100_003 + len(curve)), device="cpu"
        )
        for curve in curves
    ]
    hard = FiltrationOptions(options.k, min_separation=options.min_separation)
    sampled = hamming_counts([cloud.to(observed.device) for cloud in clouds], structures, hard, memo)[:, 0]
    return torch.stack([observed, sampled], dim=1)


def moment_of_sums(sums: Tensor, options: FiltrationOptions, dtype: torch.dtype) -> Tensor:
    observed, baseline = sums
    moment = divide_or_zero(observed, baseline).to(dtype)
    missing = [k for k, value in zip(options.k, baseline.tolist(), strict=True) if value <= 0]
    if missing:
        cause = f"no protein is longer than k + {options.min_separation}"
        if options.baseline == "sampled":
            cause += ", or the sampled clouds match every structure"
        levels = ", ".join(map(str, missing))
        raise UndefinedValueError(
            f"the filtration moment has no value at k = {levels}: {cause}", moment.masked_fill(baseline <= 0, torch.nan)
        )
    return moment


def interval_of_sums(sums: Tensor, moments: Tensor, options: FiltrationOptions, dtype: torch.dtype) -> Interval:
    """``sums`` and ``moments`` are ``counts.sum(0)`` and ``count_moments(counts)``, of ``filtration_counts``."""
    try:
        return moment_interval(moment_of_sums(sums, options, dtype), moments, options.k)
    except UndefinedValueError as error:
        raise UndefinedValueError(str(error), moment_interval(error.partial, moments, options.k)._asdict()) from None


@full_precision()
def knn_hamming(
    curves: Sequences,
    structures: Sequences,
    mask: Tensor | None = None,
    *,
    k: int | Iterable[int] = range(1, 20),
    temperature: float | None = None,
    min_separation: int = 1,
) -> Tensor:
    """In how many entries the directed k-nearest-neighbour graphs of each curve and its structure differ.

    Ties go to the lower index. Both graphs are complete from ``k = L - 1`` on, and the count is 0.

    Args:
        structures: a row for each row of ``curves``, such as C-alpha coordinates. ``mask`` applies to them too
            if they are padded.
        temperature: makes the curve's graph smooth, so that the count has gradients. It is in units of the
            curve's mean distance between points; the count tends to the hard one as it falls.
        min_separation: leave out pairs fewer than this many places apart in the sequence.

    Returns:
        ``(B, K)``.

    >>> line, hairpin = torch.tensor([[[0.0], [1.0], [2.5]]]), torch.tensor([[[0.0], [2.0], [0.5]]])
    >>> knn_hamming(line, hairpin, k=[1, 2])
    tensor([[6., 0.]])
    """
    options = FiltrationOptions(as_levels(k), temperature, min_separation)
    sequences = as_sequences(curves, mask)
    counts = hamming_counts(sequences, as_structures(structures, mask, sequences), options)
    return counts[:, 0].to(sequences[0].dtype)


@overload
def filtration_moment(*args: Any, interval: Literal[True], **options: Any) -> Interval: ...
@overload
def filtration_moment(*args: Any, interval: Literal[False] = ..., **options: Any) -> Tensor: ...
@full_precision()  # type: ignore[misc]
def filtration_moment(
    curves: Sequences,
    structures: Sequences,
    mask: Tensor | None = None,
    *,
    k: int | Iterable[int] = range(1, 20),
    temperature: float | None = None,
    min_separation: int = 1,
    baseline: str = "expected",
    seed: int = 0,
    interval: bool = False,
) -> Tensor | Interval:
    """:func:`knn_hamming` summed over the proteins, over the same sum for random clouds: 0 is faithful, 1 is chance.

    Args:
        baseline: ``"expected"`` is the exact expectation, ``2 L k (1 - k / (L - 1))`` a protein when no pairs
            are left out. ``"sampled"`` draws a Gaussian cloud for each protein from ``seed``.
        interval: return ``.value``, with the ends ``.low`` and ``.high`` of its 95% interval at each ``k``.

    Returns:
        ``(K,)``.

    Raises:
        UndefinedValueError: at some ``k``, no protein is longer than ``k + 1``.
    """
    options = FiltrationOptions(as_levels(k), temperature, min_separation, baseline, seed)
    sequences = as_sequences(curves, mask)
    counts = filtration_counts(sequences, as_structures(structures, mask, sequences), options)
    if interval:
        return interval_of_sums(counts.sum(0), count_moments(counts), options, sequences[0].dtype)
    return moment_of_sums(counts.sum(0), options, sequences[0].dtype)
