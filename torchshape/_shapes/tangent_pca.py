"""The Fréchet radius, tangent PCA and the effective dimension, in both conventions."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from .._core.blocks import slices, widen
from .._core.errors import MissingValueWarning, UndefinedValueError, check_choice, warn, warn_unused
from .._core.precision import divide_or_zero, eps
from .._core.products import add_lower_gram
from .curves import check_spline, reduce_width
from .intervals import dimension_fields, radius_interval
from .karcher import check_descent, find_mean
from .shape_set import NEAR, Curves, ShapeSet
from .sphere import gram_of_logs


class ShapeSpaceResult(NamedTuple):
    frechet_radius: Tensor
    effective_dimension: Tensor
    eigenvalues: Tensor
    scores: Tensor
    converged: bool
    corrected_dimension: Tensor | None = None
    frechet_radius_low: Tensor | None = None
    frechet_radius_high: Tensor | None = None
    effective_dimension_low: Tensor | None = None
    effective_dimension_high: Tensor | None = None
    corrected_dimension_low: Tensor | None = None
    corrected_dimension_high: Tensor | None = None


class Spread(NamedTuple):
    """Curves about their mean: their distances to it, and on request the Gram matrix of their tangent vectors."""

    distances: Tensor
    gram: Tensor | None
    converged: bool
    is_aligned: bool = True


@dataclass(frozen=True)
class ShapeOptions:
    convention: str = "riemannian"
    tol: float | None = None
    max_steps: int | None = None
    resolution: int = 1000
    order: int = 2

    def __post_init__(self) -> None:
        check_choice("convention", self.convention, ("riemannian", "geomstats"))
        check_descent(self.tol, self.max_steps)
        check_spline(self.resolution, self.order)
        if self.convention == "geomstats" and (self.tol, self.max_steps) != (None, None):
            warn_unused("tol or max_steps", 'in the "geomstats" convention, whose mean is a plain average')

    def compact(self, steps: Sequence[Tensor]) -> list[Tensor]:
        """The least that the convention needs. geomstats averages unaligned curves, so it needs their rotation."""
        return reduce_width(steps) if self.convention == "riemannian" else [step.clone() for step in steps]


def _offsets(shapes: ShapeSet, coefficients: Sequence[Tensor], mean: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """``mean`` ``(t, D)`` and every SRV minus it ``(N, t, D)``, for ``t`` time samples at a go."""
    for times in slices(len(mean), shapes.count * mean.shape[1], device=mean.device):
        parts = [block.expand(rows, times) for block, rows in zip(shapes.blocks, coefficients, strict=True)]
        yield mean[times], shapes.join(parts, *mean[times].shape).sub_(mean[times])


def _gram(shapes: ShapeSet, pieces: Iterable[Tensor]) -> Tensor:
    """The inner products of vectors that come in pieces, in the order of the input. Each rank takes some rows."""
    gram = shapes.zeros(shapes.count, shapes.count).double()
    for piece in pieces:
        add_lower_gram(gram, piece.flatten(1), shapes.ranks.rank, shapes.ranks.size)
    gram = shapes.ranks.sum(gram)
    return (gram.tril() + gram.tril(-1).mT)[shapes.input_order][:, shapes.input_order]


def riemannian_spread(curves: Curves, options: ShapeOptions, pca: bool) -> Spread:
    shapes = ShapeSet(curves, options.resolution, options.order)
    mean, _, _, converged = find_mean(shapes, options.tol, options.max_steps)
    if not pca:
        return Spread(shapes.distances_to(mean), None, converged)
    aligned = shapes.each(lambda block: block.align(mean))
    gram = _gram(shapes, (offsets for _, offsets in _offsets(shapes, [rows for rows, _ in aligned], mean)))
    # A rotation may drop what a curve has in directions where the mean has next to nothing. Its cosine still counts it.
    by_cosine = 2 - 2 * shapes.join([cosine for _, cosine in aligned])[shapes.input_order].double()
    squared = torch.where(by_cosine > NEAR, by_cosine, gram.diagonal())
    gram = gram.diagonal_scatter(squared)
    distances = squared.clamp(min=1e-300).sqrt().to(mean.dtype) * (squared > 0)
    return Spread(distances, gram_of_logs(gram), converged)


def _pulled_back(offsets: Iterable[tuple[Tensor, Tensor]], position: Tensor) -> Iterator[Tensor]:
    """Tangent vectors at the mean, from SRV coordinates to those of curves that start at ``position``."""
    for mean, offset in offsets:
        direction = divide_or_zero(mean, mean.norm(dim=1, keepdim=True))
        along = torch.einsum("ntd,td->nt", offset, direction)[..., None]
        # A running sum over a few time samples is one small product, which also applies the mean's speed.
        speeds = mean.norm(dim=1).expand(len(mean), -1).tril().expand(len(offset), -1, -1)
        piece = torch.baddbmm(position, speeds, torch.addcmul(offset, along, direction))
        position = piece[:, -1:]
        yield piece


def geomstats_spread(curves: Curves, options: ShapeOptions, pca: bool) -> Spread:
    def unit_speed(steps: Sequence[Tensor]) -> ShapeSet:
        return ShapeSet(replace(curves, steps=steps), options.resolution, options.order, unit_speed=True)

    shapes = unit_speed([widen(step, curves.width) for step in curves.steps])
    mean = shapes.total(lambda block: block.total(block.coefficients), shapes.zeros(shapes.times, shapes.width))
    mean = mean / shapes.count
    speed = mean.square().sum(1).norm() * len(mean) ** 0.5
    if speed < eps(mean):
        raise UndefinedValueError("the unaligned curves cancel out, so their mean is constant and has no shape")
    distances = unit_speed(reduce_width(curves.steps)).distances_to(mean / speed.sqrt())
    if not pca:
        return Spread(distances, None, True, is_aligned=False)
    offsets = _offsets(shapes, [block.coefficients for block in shapes.blocks], mean)
    return Spread(distances, _gram(shapes, _pulled_back(offsets, shapes.zeros())), True, is_aligned=False)


def spread_of(curves: Curves, options: ShapeOptions, *, pca: bool) -> Spread:
    """For steps that went through ``options.compact``."""
    spread = riemannian_spread if options.convention == "riemannian" else geomstats_spread
    return spread(curves, options, pca)


def effective_dimension(gram: Tensor) -> Tensor:
    """``(Σλ)² / Σλ²`` over the eigenvalues of ``gram``, which are not needed one by one for it."""
    return gram.trace().square() / gram.square().sum()


def length_share(scores: Tensor, lengths: Sequence[int]) -> Tensor:
    """The share of the variance in all ``scores`` that a cubic in log length explains, beyond chance."""
    logs = torch.tensor(lengths, dtype=torch.float64, device="cpu").log()
    terms = min(3, len(set(lengths)) - 1)
    if len(lengths) < 2 * (terms + 1):
        warn("the share of the variation in shape that length explains needs at least 8 curves", MissingValueWarning)
        return scores.new_full((), torch.nan)
    basis = torch.linalg.qr((logs - logs.mean())[:, None] ** torch.arange(terms + 1, device="cpu")).Q.to(scores)
    unexplained = 1 - (basis.mT @ scores).square().sum() / scores.square().sum()
    return 1 - unexplained * (len(lengths) - 1) / (len(lengths) - 1 - terms)


def tangent_pca(spread: Spread, *, interval: bool = False, corrected: bool = False) -> ShapeSpaceResult:
    distances, gram, converged, is_aligned = spread
    assert gram is not None
    radius, count = distances.mean(), len(distances)
    gram = gram - gram.mean(0) - gram.mean(1, keepdim=True) + gram.mean()
    floor = eps(distances) / 16
    if count < 2 or gram.trace() < count * floor:
        alike = f"the {count} curves all have the same shape, to within {floor**0.5:.0e}"
        if distances.dtype != torch.float64:
            alike += "; float64 input tells closer ones apart"
        raise UndefinedValueError(
            "the effective dimension needs at least 2 different shapes, and "
            + ("there is one curve" if count < 2 else alike),
            partial={"frechet_radius": radius, "effective_dimension": torch.full_like(radius, torch.nan)},
        )
    values, vectors = torch.linalg.eigh(gram)
    values, vectors = values[1:].flip(0).clamp(min=0), vectors.detach()[:, 1:].flip(1)
    signs = vectors.gather(0, vectors.abs().argmax(0, keepdim=True)).sign()
    scores = vectors * signs * values.detach().sqrt()
    dimension, eigenvalues = effective_dimension(gram).to(radius.dtype), (values / (count - 1)).to(radius.dtype)
    extra = dimension_fields(dimension, gram, interval=interval, corrected=corrected)
    extra |= radius_interval(distances, is_aligned).named("frechet_radius") if interval else {}
    return ShapeSpaceResult(radius, dimension, eigenvalues, scores.to(radius.dtype), converged)._replace(**extra)
