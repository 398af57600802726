"""The two estimators that map curves to curves, as plain modules."""

from torch import Tensor, nn

from .._core.inputs import Sequences
from .._shapes.curves import check_spline
from ..functional import procrustes_align, srv_transform


class SRVTransform(nn.Module):
    """:func:`~torchshape.functional.srv_transform`. A probe keeps its output in ``last``."""

    def __init__(self, *, resolution: int = 1000, order: int = 2) -> None:
        super().__init__()
        check_spline(resolution, order)
        self.resolution, self.order = resolution, order

    def forward(self, curves: Sequences, mask: Tensor | None = None) -> Tensor:
        return srv_transform(curves, mask, resolution=self.resolution, order=self.order)


class ProcrustesAlign(nn.Module):
    """:func:`~torchshape.functional.procrustes_align`. In a probe, ``Bind`` names the target."""

    _arity = 2

    def forward(self, source: Sequences, target: Sequences, mask: Tensor | None = None) -> Tensor | list[Tensor]:
        return procrustes_align(source, target, mask)
