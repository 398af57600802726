"""Graph filtrations: how far a representation's nearest-neighbour graphs are from the structure's."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from .._core.blocks import buckets, in_input_order, stack_padded, widest
from .._core.devices import upload
from .._core.errors import UndefinedValueError, check_choice, check_count, check_temperature
from .._core.intervals import Interval
from .._core.memory import require
from .._core.precision import divide_or_zero
from .._core.ragged import as_ragged
from .._core.sharing import shared, shared_each
from .._core.threads import in_parallel
from .filtration_interval import moment_interval
from .graphs import (
    FAR,
    edge_choices,
    far_in_sequence,
    neighbor_keys,
    neighbor_ranks,
    ranked_neighbors,
    rounded_distances,
    squared_distances_within,
)

_MOST_LEVELS = 10_000
_LONGEST = 10**9
# Neighbour lists are long enough for this separation, so that filtrations with and without it share them.
_USUAL_SEPARATION = 6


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


def as_structures(structures: Any, mask: Tensor | None, curves: Sequence[Tensor]) -> list[Tensor]:
    """Coordinates with a row for each row of ``curves``."""
    if isinstance(structures, list | tuple):
        mask = None
    elif mask is not None and tuple(structures.shape[:2]) != tuple(torch.as_tensor(mask, device="cpu").shape):
        raise ValueError(
            f"structures has shape {tuple(structures.shape)}, which the curves' mask does not fit: "
            "give it a row for each of the curves' rows, or pass a list of coordinates without padding"
        )
    coordinates = as_ragged(structures, mask, "structures", curves=True).sequences
    if len(coordinates) != len(curves):
        raise ValueError(f"there are {len(curves)} sequences but {len(coordinates)} structures")
    for name, (curve, structure) in enumerate(zip(curves, coordinates, strict=True)):
        if len(curve) != len(structure):
            raise ValueError(f"protein {name} has {len(curve)} residues but {len(structure)} coordinates")
    return coordinates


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
        border = neighbors[..., k - 1 : k + 1]
        weight = torch.sigmoid(distances.gather(2, border).mean(2, keepdim=True) - distances)
        # Rows tied across the border have no margin. They keep their hard edge, so that the limit holds for them.
        inner, outer = rounded.gather(2, border).split(1, dim=2)
        weight = torch.where((inner == outer) & (rounded == inner), ranks < k, weight)
        differs = torch.where(structure_ranks < k, 1 - weight, weight)
        counts.append((differs * (allowed & (choices > k))).sum((1, 2)))
    return torch.stack(counts, dim=1)


def _neighbors(sequences: list[Tensor], lengths: Tensor, count: int, apart: int) -> Tensor:
    """``(B, L, count)``: each row's nearest among those at least ``apart`` from it in the sequence."""
    listed = min(count + 2 * (max(apart, _USUAL_SEPARATION) - 1), max(map(len, sequences)))

    def search() -> Tensor:
        rows = stack_padded(sequences).detach().to(lengths.device)
        return ranked_neighbors(neighbor_keys(*squared_distances_within(rows, lengths)), listed, 1)

    nearest = shared(("nearest in a sequence", listed, lengths.device), search, *sequences)
    return nearest[..., :count] if apart == 1 else far_in_sequence(nearest, count, apart)


@dataclass(frozen=True)
class Graphs:
    """Proteins of like length, with each row's ``count`` nearest among those ``apart`` or more from it in sequence."""

    curves: list[Tensor]
    structures: list[Tensor]
    lengths: Tensor
    count: int
    apart: int

    @cached_property
    def in_layer(self) -> Tensor:
        return _neighbors(self.curves, self.lengths, self.count, self.apart)

    @property
    def in_space(self) -> Tensor:
        return _neighbors(self.structures, self.lengths, self.count, self.apart)

    @property
    def places_in_space(self) -> Tensor:
        """A structure's graph serves every layer."""
        key = ("graph", self.count, self.apart, self.lengths.device)
        return shared(key, lambda: neighbor_ranks(self.in_space), *self.structures)


def for_each_bucket(
    curves: Sequence[Tensor],
    structures: Sequence[Tensor],
    levels: tuple[int, ...],
    apart: int,
    work: Callable[[Graphs, Tensor], Tensor],
    shape: tuple[int, ...],
    bytes_per_pair: int = 10,
) -> Tensor:
    """``(B, *shape)`` in float64, from ``work`` on the graphs of proteins of like length and the ``levels``."""
    if not curves:
        raise UndefinedValueError("there are no proteins")
    device, width, longest = curves[0].device, widest(curves), max(map(len, curves))
    require(
        bytes_per_pair * longest**2, device, f"the graph of a sequence of {longest:,} rows", "use shorter sequences"
    )
    groups = buckets([len(curve) for curve in curves], lambda length: 8 * length * max(length, width), device)
    k = upload(torch.tensor(levels, device="cpu"), device)

    def measure(group: list[int]) -> Tensor:
        lengths = [len(curves[i]) for i in group]
        if max(lengths) < 2:
            return torch.zeros(len(group), *shape, dtype=torch.float64, device=device)
        some, theirs, count = (
            [curves[i] for i in group],
            [structures[i] for i in group],
            min(max(levels) + 1, max(lengths)),
        )
        return work(Graphs(some, theirs, upload(torch.tensor(lengths, device="cpu"), device), count, apart), k)

    return in_input_order(in_parallel(measure, groups, curves), groups)


def hamming_counts(curves: Sequence[Tensor], structures: Sequence[Tensor], options: FiltrationOptions) -> Tensor:
    """``(B, K)`` in float64."""

    def count(graphs: Graphs, k: Tensor) -> Tensor:
        choices = edge_choices(graphs.lengths, max(map(len, graphs.curves)), graphs.apart)
        if options.temperature is None:
            return _hard_hamming(graphs.in_layer, graphs.places_in_space, choices, k)
        squared, zero = squared_distances_within(stack_padded(graphs.curves), graphs.lengths)
        return _soft_hamming(squared, zero, graphs.places_in_space, choices, graphs.count, graphs.apart, options)

    size = 10 if options.temperature is None else 48 + 20 * len(options.k) * any(x.requires_grad for x in curves)
    return for_each_bucket(curves, structures, options.k, options.min_separation, count, (len(options.k),), size)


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


def filtration_counts(curves: Sequence[Tensor], structures: Sequence[Tensor], options: FiltrationOptions) -> Tensor:
    """``(B, 2, K)``: each protein's Hamming distances, and the same for a random cloud."""
    if not curves:
        raise UndefinedValueError("there are no proteins")

    def count(some: list[int]) -> Sequence[Tensor]:
        return _counts([curves[i] for i in some], [structures[i] for i in some], options).unbind()

    return torch.stack(shared_each(("filtration", options), list(zip(curves, structures, strict=True)), count))


def _counts(curves: Sequence[Tensor], structures: Sequence[Tensor], options: FiltrationOptions) -> Tensor:
    observed = hamming_counts(curves, structures, options)
    if options.baseline == "expected":
        expected = expected_counts([len(curve) for curve in curves], options)
        return torch.stack([observed, upload(expected, observed.device)], dim=1)
    # Seeded by length, a protein's cloud is the same in any batch and any order.
    clouds = [
        torch.randn(
            curve.shape, generator=torch.Generator().manual_seed(options.seed * 100_003 + len(curve)), device="cpu"
        )
        for curve in curves
    ]
    hard = FiltrationOptions(options.k, min_separation=options.min_separation)
    sampled = hamming_counts([upload(cloud, observed.device) for cloud in clouds], structures, hard)
    return torch.stack([observed, sampled], dim=1)


def moment_of_sums(sums: Tensor, options: FiltrationOptions, dtype: torch.dtype) -> Tensor:
    observed, baseline = sums
    moment = divide_or_zero(observed, baseline).to(dtype)
    missing = [k for k, value in zip(options.k, baseline.tolist(), strict=True) if value <= 0]
    if missing:
        cause = f"no protein is longer than k + {options.min_separation}"
        if options.baseline == "sampled":
            cause += ', or the random points of baseline="sampled" have the same neighbours as every structure'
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
