"""The shape distance between paired curves."""

from typing import Any, Literal

from torch import Tensor

from .._core.sampling import Totals
from .._shapes.curves import check_spline
from .._shapes.distances import paired_distances
from .base import warn_of_uncapped_state
from .batch import Batch
from .paired_distance import PairedDistance


class ShapeDistance(PairedDistance):
    """``min |q_a - q_b @ R|``, the :func:`~torchshape.functional.shape_distance`, averaged over all pairs.

    Args:
        reduction: ``"none"`` gives each pair's distance, ordered by id.
        max_samples: keep a sample of this many pairs. With ``"auto"`` the mean covers all, and ``"none"`` 10,000.

    >>> import torch
    >>> line, corner = torch.tensor([[0.0, 0], [1, 0], [2, 0]]), torch.tensor([[0.0, 0], [1, 0], [1, 1]])
    >>> round(ShapeDistance(order=1)([line], [corner]).item(), 2)
    0.77
    """

    _axis_label = "shape distance"

    def __init__(
        self,
        *,
        reduction: str = "mean",
        geodesic: bool = False,
        resolution: int = 1000,
        order: int = 2,
        max_samples: int | Literal["auto"] | None = "auto",
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(reduction, max_samples, seed, **kwargs)
        check_spline(resolution, order)
        self.geodesic, self.resolution, self.order = geodesic, resolution, order

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"_sums": isinstance(state["_store"], Totals)} | state)  # the first release lacked it

    def _settings(self) -> dict[str, Any]:
        names = ("reduction", "geodesic", "resolution", "order", "max_samples", "seed")
        kind = "sampled distances" if self.reduction == "mean" and not self._sums else "distances"
        return {"kind": kind} | {name: getattr(self, name) for name in names}

    def _adopt(self, settings: dict[str, Any]) -> None:
        # The first release kept sums for the mean whatever the cap.
        if settings != self._settings() and settings == self._settings() | {"kind": "distances"}:
            warn_of_uncapped_state(self)
            self._sums = True
            self._clear()

    def _distances(self, batch: Batch) -> Tensor:
        a, b = (side.sequences for side in batch.inputs)
        return paired_distances(a, b, self.geodesic, self.resolution, self.order, batch.ids)
