"""The two estimators that map curves to curves, as plain modules."""

from torch import Tensor, nn

from .._core.inputs import Sequences
from .._shapes.curves import check_spline
from ..functional import procrustes_align, srv_transform


class SRVTransform(nn.Module):
    """``q = v / sqrt(|v|)``: :func:`~torchshape.functional.srv_transform` as a module. A probe keeps it in ``last``.

    >>> import torch
    >>> SRVTransform(resolution=50)(torch.randn(2, 30, 8)).shape
    torch.Size([2, 49, 8])
    """

    def __init__(self, *, resolution: int = 1000, order: int = 2) -> None:
        super().__init__()
        check_spline(resolution, order)
        self.resolution, self.order = resolution, order

    def forward(self, curves: Sequences, mask: Tensor | None = None) -> Tensor:
        return srv_transform(curves, mask, resolution=self.resolution, order=self.order)


class ProcrustesAlign(nn.Module):
    """``source @ R`` for the rotation that minimizes ``|source @ R - target|``, as a module.

    See :func:`~torchshape.functional.procrustes_align`. In a probe, :class:`Bind` names the target.

    >>> import torch
    >>> target = torch.tensor([[1.0, 2.0], [3.0, -1.0]])
    >>> ProcrustesAlign()(-target, target).round().tolist()  # a half turn is undone
    [[1.0, 2.0], [3.0, -1.0]]
    """

    _arity = 2

    def forward(self, source: Sequences, target: Sequences, mask: Tensor | None = None) -> Tensor | list[Tensor]:
        return procrustes_align(source, target, mask)
