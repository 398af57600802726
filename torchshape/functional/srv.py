"""The square-root velocity (SRV) transform."""

from torch import Tensor

from .._core.blocks import in_input_order, widest
from .._core.entry import estimator
from .._core.errors import check_count
from .._core.inputs import Sequences, as_sequences
from .._core.memory import require
from .._shapes.curves import check_spline, curve_steps
from .._shapes.srv import shape_blocks, warn_of_length


@estimator
def srv_transform(curves: Sequences, mask: Tensor | None = None, *, resolution: int = 1000, order: int = 2) -> Tensor:
    """``q = v / sqrt(|v|)``, scaled to norm 1, with ``v`` the forward differences of the curve's spline.

    The points are joined by the interpolating spline of ``order`` 1 to 5 (or the highest that their number
    allows) and sampled at ``resolution`` evenly spaced times. Translation and scale drop out; rotation stays.

    The spline is that of SciPy's ``make_interp_spline``. A curve of more points than ``resolution`` gets a warning.

    Returns:
        ``(B, resolution - 1, D)``.

    Raises:
        UndefinedValueError: a curve is constant or has fewer than 2 points.

    >>> import torch
    >>> srv_transform([torch.tensor([[0.0, 0.0], [3.0, 0.0]])], resolution=5)[0, :, 0]
    tensor([0.5000, 0.5000, 0.5000, 0.5000])
    """
    check_count("resolution", resolution, least=2)
    sequences = as_sequences(curves, mask)
    for first in sequences[:1]:
        size = 3 * len(sequences) * resolution * widest(sequences) * first.element_size()
        require(size, first.device, f"holding {len(sequences):,} SRVs", "transform fewer at once, or lower resolution=")
    check_spline(resolution, order)
    blocks = shape_blocks(curve_steps(sequences), resolution, order)
    warn_of_length(max(map(len, sequences)), resolution)
    return in_input_order([block.srvs() for block in blocks], [block.members for block in blocks])
