"""Graph filtrations: how far a representation's nearest-neighbour graphs are from the structure's."""

from collections.abc import Iterable
from typing import Any, Literal, overload

from torch import Tensor

from .._core.entry import estimator
from .._core.inputs import Sequences, as_sequences
from .._core.intervals import Interval
from .._core.sharing import shared_work
from .._points.filtration import (
    FiltrationOptions,
    as_levels,
    as_structures,
    filtration_counts,
    hamming_counts,
    interval_of_sums,
    moment_of_sums,
)
from .._points.filtration_excess import excess_counts, excess_of_sums
from .._points.filtration_interval import count_moments


@estimator
def knn_hamming(
    curves: Sequences,
    structures: Sequences,
    mask: Tensor | None = None,
    *,
    k: int | Iterable[int] = range(1, 20),
    temperature: float | None = None,
    min_separation: int = 1,
) -> Tensor:
    """``Σ |A_ij - B_ij|``: in how many entries the k-nearest-neighbour graphs of a curve and its structure differ.

    ``A_ij`` is 1 if row ``j`` of the curve is among the ``k`` nearest to row ``i``, and ``B_ij`` likewise in the
    structure.

    Ties go to the lower index. Both graphs are complete from ``k = L - 1`` on, and the count is 0.

    In float32 it takes ``10 L²`` bytes for the longest sequence, and with gradients ``20 L²`` for each ``k``.

    Args:
        structures: a row for each row of ``curves``, such as C-alpha coordinates. ``mask`` applies to them too
            if they are padded.
        temperature: makes the curve's graph smooth, so that the count has gradients. It is in units of the
            curve's mean distance between points; 0.02 is a fair start. The count tends to the hard one as it falls.
        min_separation: leave out pairs fewer than this many places apart in the sequence.

    Returns:
        ``(B, K)``.

    >>> import torch
    >>> line, hairpin = torch.tensor([[[0.0], [1.0], [2.5]]]), torch.tensor([[[0.0], [2.0], [0.5]]])
    >>> knn_hamming(line, hairpin, k=[1, 2])
    tensor([[6., 0.]])
    """
    options = FiltrationOptions(as_levels(k), temperature, min_separation)
    sequences = as_sequences(curves, mask)
    counts = hamming_counts(sequences, as_structures(structures, mask, sequences), options)
    return counts.to(sequences[0].dtype)


@overload
def filtration_moment(*args: Any, interval: Literal[True], **options: Any) -> Interval: ...
@overload
def filtration_moment(*args: Any, interval: Literal[False] = ..., **options: Any) -> Tensor: ...
@estimator  # type: ignore[misc]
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
    """``Σ knn_hamming(curve) / Σ knn_hamming(random cloud)``, summed over the proteins: 0 is faithful, 1 is chance.

    The other arguments are those of :func:`knn_hamming`. A protein adds nothing at ``k >= L - 1``. Sequence order alone
    scores well, which :func:`filtration_excess` allows for.

    Args:
        baseline: ``"expected"`` is the exact expectation, ``2 L k (1 - k / (L - 1))`` a protein when no pairs
            are left out. ``"sampled"`` draws a Gaussian cloud for each protein from ``seed``, as Beshkov and
            Malthe-Sørenssen (2026) do.
        interval: return ``.value``, with the ends ``.low`` and ``.high`` of its 95% interval at each ``k``.

    Returns:
        ``(K,)``.

    Raises:
        UndefinedValueError: at some ``k``, no protein is longer than ``k + 1``.

    >>> import torch
    >>> line, hairpin = torch.tensor([[0.0], [1.0], [2.5]]), torch.tensor([[0.0], [2.0], [0.5]])
    >>> filtration_moment([hairpin], [hairpin], k=1), filtration_moment([line], [hairpin], k=1)
    (tensor([0.]), tensor([2.]))
    """
    options = FiltrationOptions(as_levels(k), temperature, min_separation, baseline, seed)
    sequences = as_sequences(curves, mask)
    counts = filtration_counts(sequences, as_structures(structures, mask, sequences), options)
    if interval:
        return interval_of_sums(counts.sum(0), count_moments(counts), options, sequences[0].dtype)
    return moment_of_sums(counts.sum(0), options, sequences[0].dtype)


@estimator
@shared_work()
def filtration_excess(
    curves: Sequences,
    structures: Sequences,
    mask: Tensor | None = None,
    *,
    k: int | Iterable[int] = range(1, 20),
    interval: bool = False,
) -> Any:
    """``(shared - expected) / (edges - expected)``: 1 is the structure, and 0 what the sequence's order alone gives.

    ``edges`` counts the edges of the curves' k-nearest-neighbour graphs, and ``shared`` those that the structures'
    graphs have too. An edge between residues ``s`` apart is expected there as often as the protein's pairs ``s`` apart
    are edges. Edges from a chain's first and last ``k`` residues are left out. It has no gradient.

    Args:
        structures: as for :func:`knn_hamming`.
        interval: return ``.value``, with the ends ``.low`` and ``.high`` of its 95% interval at each ``k``.

    Returns:
        ``(K,)``.

    Raises:
        UndefinedValueError: at some ``k``, no protein is longer than ``2 k``.

    >>> import torch
    >>> chain = torch.randn(60, 3, generator=torch.Generator().manual_seed(0)).cumsum(0)
    >>> line = torch.arange(60.0)[:, None]
    >>> filtration_excess([chain], [chain], k=8), filtration_excess([line], [chain], k=8).abs().round(decimals=6)
    (tensor([1.]), tensor([0.]))
    """
    levels, sequences = FiltrationOptions(as_levels(k)).k, as_sequences(curves, mask)
    counts = excess_counts(sequences, as_structures(structures, mask, sequences), levels)
    return excess_of_sums(counts.sum(0), count_moments(counts) if interval else None, levels, sequences[0].dtype)
