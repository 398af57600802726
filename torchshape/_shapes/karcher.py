"""The Karcher mean on the sphere of shapes, and its gradient by implicit differentiation."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .._core.blocks import widen
from .._core.errors import check_count, warn
from .._core.precision import divide_or_zero, eps, full_precision
from .shape_set import NARROW, ShapeSet
from .sphere import sphere_exp, sphere_log, to_tangent
from .srv import ShapeBlock, norms

_MAX_ITERATIONS = 500
# The quick rotations serve shapes whose mean squared arc from their mean is above this, and tolerances from this on.
_FAR_APART, _LOOSE = 0.1, 1e-5
# A descent goes on for this share of its steps, one in so many, before it looks again whether it may end.
_LOOK_EVERY = 8


class KarcherMeanResult(NamedTuple):
    mean: Tensor
    distances: Tensor
    steps: int
    converged: bool


class Descent(NamedTuple):
    mean: Tensor
    objective: float
    steps: int
    converged: bool


def check_descent(tol: float | None, max_steps: int | None) -> None:
    if tol is not None and not tol > 0:
        raise ValueError(f"tol must be positive, got {tol!r}")
    if max_steps is not None:
        check_count("max_steps", max_steps)


def spectral_start(shapes: ShapeSet) -> Tensor:
    """The top eigenvectors of ``Σ q qᵀ`` times ``√λ``, which depend on no curve's rotation and on no order."""
    scatter = shapes.total(lambda block: block.scatter(), shapes.zeros(shapes.times, shapes.times).double())
    values, vectors = torch.linalg.eigh(scatter)
    width = min(shapes.width, shapes.times, shapes.spanned)
    start = (vectors[:, -width:] * values[-width:].clamp(min=0).sqrt()).flip(1)
    # An eigenvector's sign is arbitrary. Fix it against weights that have no symmetry in time.
    weights = torch.arange(1, len(start) + 1, dtype=start.dtype, device=start.device).rsqrt()
    start = start * torch.where(weights @ start < 0, -1, 1)
    return shapes.ranks.first((start / norms(start)).to(shapes.dtype).contiguous())


def average_log(shapes: ShapeSet, mean: Tensor, quick: bool = False) -> tuple[Tensor, Tensor]:
    """The average log map at ``mean`` of the shapes aligned to it, and their average squared arc."""

    def terms(block: ShapeBlock) -> Tensor:
        weighted_sum, cosine = block.aligned_sum(mean, quick)
        logs = sphere_log(mean, weighted_sum, cosine)
        # One vector holds both, so that ranks exchange a single sum at each step.
        return torch.cat([logs.flatten(), cosine.detach().clamp(-1, 1).acos().square().sum()[None]]).double()

    average = shapes.total(terms, shapes.zeros(mean.numel() + 1).double()) / shapes.count
    return to_tangent(mean, average[:-1].view_as(mean).to(mean.dtype)), average[-1]


def step_size(squared_arc: Tensor) -> Tensor:
    """Newton's step for the sphere's Hessian, ``θ cot θ``. No Hessian here exceeds 1, so any step below 2 descends."""
    arc = squared_arc.sqrt().clamp(1e-4, 1.0)
    return arc.tan() / arc


def _step(shapes: ShapeSet, mean: Tensor, quick: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The next mean, by how much the objective falls on the way there, and the objective at ``mean``."""
    tangent, squared_arc = average_log(shapes, mean, quick)
    # A step lowers the objective by about 2 |tangent|², which rounding blurs far less than it does a difference of
    # objectives.
    change, objective = shapes.ranks.first(torch.stack([2 * norms(tangent).double() ** 2, squared_arc]))
    return sphere_exp(mean, step_size(squared_arc).to(mean.dtype) * tangent), change, objective


def _looks(max_steps: int) -> Iterator[bool]:
    """After which steps the descent reads its progress, which an accelerator waits for: ever fewer of the late ones."""
    look = 1
    for step in range(1, max_steps + 1):
        yield step in (look, max_steps)
        if step == look:
            look += max(1, step // _LOOK_EVERY)


def _still_to_come(change: float, previous: float) -> float:
    """The sum of all later changes, as a geometric series."""
    return change**2 / (previous - change) if change < previous else torch.inf


def descend(shapes: ShapeSet, mean: Tensor, tol: float, max_steps: int) -> Descent:
    fall = shapes.zeros().double()
    for step, looks in enumerate(_looks(max_steps), 1):
        last_fall = fall
        mean, fall, height = _step(shapes, mean, quick=False)
        if not looks:
            continue
        previous, change, objective = torch.stack([last_fall, fall, height]).tolist()
        if math.isnan(change):
            raise torch.linalg.LinAlgError("the shapes could not be aligned to their mean in float32; try float64")
        settled = step > 2 and max(_still_to_come(change, previous), change) < tol * objective
        only_noise = change < (64 * eps(mean)) ** 2 or max(change, objective) < 64 * eps(mean)
        if settled or only_noise:
            return Descent(mean, objective, step, True)
    return Descent(mean, objective, max_steps, False)


def descend_quickly(shapes: ShapeSet, mean: Tensor, tol: float, max_steps: int) -> Descent | None:
    """With quick rotations and Nesterov's momentum, or None where the shapes are too much alike for those.

    It ends at the last point that the shapes were aligned to, so that they need not be aligned again.
    """
    fall = run = momentum = shapes.zeros().double()
    reached, height = mean, fall + torch.inf
    for step, looks in enumerate(_looks(max_steps), 1):
        before, last_fall, last_height = reached, fall, height
        reached, fall, height = _step(shapes, mean, quick=True)
        if looks:
            previous, change, objective, kept = torch.stack([last_fall, fall, height, momentum]).tolist()
            if not objective > _FAR_APART:
                return None
            remaining = _still_to_come(change, previous) / (1 - kept)
            if (step > 2 and max(remaining, change) < tol * objective) or change < (64 * eps(mean)) ** 2:
                return Descent(mean, objective, step, True)
        run = run * (height < last_height)  # the steps since the objective last rose
        momentum = run / (run + 3)
        ahead = reached + momentum * (reached - before)
        mean, run = ahead / norms(ahead), run + 1
    return Descent(reached, objective, max_steps, False)


def find_mean(shapes: ShapeSet, tol: float | None, max_steps: int | None) -> Descent:
    """The mean, with its gradient if the shapes have one."""
    # For narrow curves steps are cheap, the objective has plateaus, and the start's handedness matters.
    narrow = shapes.width <= NARROW
    polish = tol is None and shapes.wants_gradient and shapes.dtype == torch.float64
    if tol is None:
        tol = 1e-8 if narrow else 2e-4
        if shapes.wants_gradient:
            tol = 1e-14 if shapes.dtype == torch.float64 else min(tol, 1e-7)
    max_steps = max_steps or (5000 if narrow or shapes.wants_gradient else 200)
    with torch.no_grad():
        starts = [spectral_start(shapes)]
        if narrow:
            starts.append(torch.cat([starts[0][:, :-1], -starts[0][:, -1:]], dim=1))
        may_hurry = shapes.dtype == torch.float32 and tol >= _LOOSE and not (narrow or shapes.wants_gradient)
        best = descend_quickly(shapes, starts[0], tol, max_steps) if may_hurry else None
        if best is None:  # a copy of a start is new to the blocks, which remember their last alignment
            descents = (descend(shapes, start.clone(), tol, max_steps) for start in starts)
            best = min(descents, key=lambda found: found.objective)
        if polish and best.converged:
            # The radius errs by the root of the objective's error, which finite differences would still see.
            polished = descend(shapes, best.mean, tol**2, best.steps)
            best = polished._replace(steps=best.steps + polished.steps, converged=True)
    if not best.converged:
        warn(f"the Karcher mean did not converge in {max_steps} steps; raise max_steps or tol")
    if shapes.wants_gradient:
        return best._replace(mean=attach_gradient(best.mean, lambda mean: average_log(shapes, mean)[0]))
    return best


def mean_of(shapes: ShapeSet, tol: float | None, max_steps: int | None) -> KarcherMeanResult:
    mean, _, steps, converged = find_mean(shapes, tol, max_steps)
    return KarcherMeanResult(widen(mean, min(shapes.width, shapes.times)), shapes.distances_to(mean), steps, converged)


def _without_rotation(mean: Tensor, vector: Tensor) -> Tensor:
    """Remove the part of ``vector`` that only rotates ``mean``, along which the Hessian is zero."""
    variances, axes = torch.linalg.eigh(mean.mT.double() @ mean.double())
    mean, turned = mean.double() @ axes, vector.double() @ axes
    inner = mean.mT @ turned
    spin = divide_or_zero(inner - inner.mT, variances + variances[:, None], eps(vector) ** 2)
    return ((turned - mean @ spin) @ axes.mT).to(vector.dtype)


def _conjugate_gradients(hessian: Callable[[Tensor], Tensor], target: Tensor) -> Tensor:
    solution, residual, direction = torch.zeros_like(target), target, target
    error = residual.square().sum()
    enough = error * eps(target) * 16
    for _ in range(_MAX_ITERATIONS):
        if not error > enough:
            return solution
        product = hessian(direction)
        curvature = (direction * product).sum()
        # A flat direction means that the mean is not unique along it, so no derivative exists there.
        if curvature <= eps(target) ** 0.5 * direction.square().sum():
            return solution
        solution = solution + error / curvature * direction
        residual = residual - error / curvature * product
        error, previous = residual.square().sum(), error
        direction = residual + error / previous * direction
    warn(f"the Karcher mean's gradient did not converge in {_MAX_ITERATIONS} iterations")
    return solution


class _Root(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, average_log: Tensor, mean: Tensor) -> Tensor:
        ctx.save_for_backward(average_log, mean)
        return mean.clone()

    @staticmethod
    @once_differentiable
    @full_precision()
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        average_log, mean = ctx.saved_tensors

        def hessian(vector: Tensor) -> Tensor:
            return -to_tangent(mean, torch.autograd.grad(average_log, mean, vector, retain_graph=True)[0])

        # Solving at unit size keeps a scaled loss from overflowing or vanishing in the squares.
        size = grad.abs().max().clamp(min=torch.finfo(grad.dtype).tiny)
        target = to_tangent(mean, _without_rotation(mean, grad / size))
        return _conjugate_gradients(hessian, target) * size, None


def attach_gradient(mean: Tensor, average_log: Callable[[Tensor], Tensor]) -> Tensor:
    """Return ``mean``, a root of ``average_log``, with the gradient of that root.

    At the mean, the average log map ``F(mean, data)`` is zero, and ``-∂F/∂mean`` is the objective's Hessian ``H``.
    So ``d mean = H⁻¹ ∂F/∂data``: the backward pass solves one linear system and needs the graph of one step only.
    """
    mean = mean.detach().requires_grad_()
    return _Root.apply(average_log(mean), mean)
