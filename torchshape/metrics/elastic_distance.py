"""The elastic distance between paired curves."""

from dataclasses import asdict
from typing import Any, Literal

from torch import Tensor

from .._shapes.elastic import Warping, distances_of, side_by_side
from .batch import Batch
from .paired_distance import PairedDistance


class ElasticDistance(PairedDistance):
    """:func:`~torchshape.functional.elastic_distance`, ``sqrt(2 - 2 g)`` under the best warp, averaged over all pairs.

    Args:
        reduction: ``"none"`` gives each pair's distance, ordered by id.
        max_samples: keep a sample of this many pairs. With ``"auto"`` the mean covers all, and ``"none"`` 10,000.

    >>> import torch
    >>> curve = torch.eye(6)
    >>> metric = ElasticDistance(reduction="none")
    >>> metric.update([curve, curve], [2 * curve, curve[1:]])  # without one of five steps, g is sqrt(4 / 5)
    >>> metric.compute()
    tensor([0.0000, 0.4595])
    """

    _axis_label = "elastic distance"

    def __init__(
        self,
        *,
        reduction: str = "mean",
        max_stretch: int = 4,
        rotate: bool = False,
        temperature: float | None = None,
        free_ends: bool = False,
        max_samples: int | Literal["auto"] | None = "auto",
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(reduction, max_samples, seed, **kwargs)
        self._warping = Warping(max_stretch, rotate, temperature, free_ends)

    def _settings(self) -> dict[str, Any]:
        kept = {name: getattr(self, name) for name in ("reduction", "max_samples", "seed")}
        return {"kind": "elastic distances", "sums": self._sums} | kept | asdict(self._warping)

    def _distances(self, batch: Batch) -> Tensor:
        a, b = (side.sequences for side in batch.inputs)
        return distances_of(side_by_side(a, b, self._warping, batch.ids), self._warping)
