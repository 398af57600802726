"""The Karcher mean's dependence on the data, by implicit differentiation.

At the mean, the average log map ``F(mean, data)`` is zero, and ``-∂F/∂mean`` is the objective's Hessian ``H``.
So ``d mean = H⁻¹ ∂F/∂data``: the backward pass solves one linear system and needs the graph of one step only.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .._core.errors import warn
from .._core.precision import divide_or_zero, eps, full_precision
from .sphere import to_tangent

_MAX_ITERATIONS = 500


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
    """Return ``mean``, a root of ``average_log``, with the gradient of that root."""
    mean = mean.detach().requires_grad_()
    return _Root.apply(average_log(mean), mean)
