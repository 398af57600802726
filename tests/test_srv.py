import plain
import pytest
import torch
from data import padded, randn, walks
from torch.testing import assert_close

import torchshape.functional as F
from torchshape import GeometryWarning, UndefinedValueError


@pytest.mark.parametrize("order", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("resolution", [1000, 333])
def test_splines_are_scipys(device, order, resolution):
    curves = walks([2, 3, 4, 5, 6, 7, 30, 47, 48, 49, 97, 98, 99, 250], 4, dtype=torch.float64, device=device)
    expected = torch.stack([plain.srv(curve, resolution, order) for curve in curves])
    assert_close(F.srv_transform(curves, resolution=resolution, order=order), expected, atol=1e-11, rtol=0)


def test_a_curve_longer_than_the_resolution_is_warned_of_and_still_right(device):
    curve = walks([700], 3, dtype=torch.float64, device=device)[0]
    with pytest.warns(GeometryWarning, match="more points than resolution=50"):
        assert_close(F.srv_transform([curve], resolution=50)[0], plain.srv(curve, 50))


def test_padding_on_either_side_and_holes_are_ignored(device):
    curves = walks([9, 20, 14], 5, device=device)
    expected = F.srv_transform(curves)
    for side in ("left", "right"):
        assert_close(F.srv_transform(*padded(curves, side)), expected)
    batch, mask = padded(curves)
    mask[1, 5] = False
    assert_close(F.srv_transform(batch, mask.long())[1], F.srv_transform([curves[1][mask[1, :20]]])[0])


@pytest.mark.parametrize("scale", [1e-25, 1.0, 1e25])
def test_scale_and_translation_drop_out(device, scale):
    curve = walks([25], 6, device=device)[0]
    assert_close(F.srv_transform([scale * (curve + 3)]), F.srv_transform([curve]), atol=1e-6, rtol=1e-4)


def test_a_pause_has_zero_rows(device):
    curve = torch.tensor([[0.0, 0], [1, 0], [1, 0], [1, 0], [1, 1]], device=device)
    q = F.srv_transform([curve], resolution=9, order=1)[0]
    assert (q[2:6] == 0).all() and q.norm().item() == pytest.approx(1)


@pytest.mark.parametrize(
    ("curves", "error", "cause"),
    [
        ([torch.ones(5, 3)], UndefinedValueError, "curve 0 is constant"),
        ([randn(4, 3), torch.zeros(4, 3)], UndefinedValueError, "curve 1 is constant"),
        ([1000 + 1e-5 * randn(5, 3)], UndefinedValueError, "constant"),
        ([randn(1, 3)], UndefinedValueError, "too few points"),
        ([], UndefinedValueError, "no curves"),
        ([randn(4, 3), randn(4, 3).log()], ValueError, r"curves\[1\] has non-finite"),
        (randn(4, 3), ValueError, r"\(B, L, D\)"),
        ("MKV", TypeError, "must be a tensor"),
    ],
)
def test_bad_curves_get_the_cause(curves, error, cause):
    with pytest.raises(error, match=cause):
        F.srv_transform(curves)


def test_bad_arguments_get_the_cause():
    with pytest.raises(ValueError, match="mask has shape"):
        F.srv_transform(randn(2, 5, 3), torch.ones(2, 4))
    with pytest.raises(ValueError, match="at real tokens"):
        F.srv_transform(randn(2, 5, 3), torch.full((2, 5), -1e4))
    with pytest.raises(ValueError, match="order must be an integer from 1 to 5"):
        F.srv_transform(randn(2, 5, 3), order=6)
