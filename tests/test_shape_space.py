import plain
import pytest
import torch
from data import padded, randn, rotation, walks
from peers.inputs import CURVE_SETS, curves
from torch.testing import assert_close

import torchshape.functional as F
from torchshape import GeometryWarning, UndefinedValueError

LENGTHS = [12, 31, 17, 45, 2, 23, 40, 9]


@pytest.mark.parametrize("name", CURVE_SETS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-8), (torch.float32, 1e-4)])
def test_the_geomstats_convention_is_geomstats(peers, device, name, dtype, tolerance):
    inputs = [torch.from_numpy(curve).to(device, dtype) for curve in curves(name)]
    result = F.shape_space(inputs, convention="geomstats", resolution=CURVE_SETS[name][1])
    for field in ("frechet_radius", "effective_dimension", "eigenvalues"):
        assert getattr(result, field).tolist() == pytest.approx(peers["shape_space"][name][field], rel=tolerance)


@pytest.mark.parametrize("width", [2, 3, 20, 64, 130])
@pytest.mark.no_stand_in("it takes too long there")
def test_the_mean_is_stationary_and_the_pca_is_that_of_its_log_maps(device, width):
    shapes = walks(LENGTHS, width, dtype=torch.float64, device=device)
    options = {"resolution": 100, "tol": 1e-13, "max_steps": 20_000}
    found, space = F.karcher_mean(shapes, **options), F.shape_space(shapes, **options)
    assert found.converged and found.mean.shape == (99, min(width, 99))
    mean = torch.nn.functional.pad(found.mean, (0, width - found.mean.shape[1]))
    logs, distances = plain.log_maps([plain.srv(curve, 100) for curve in shapes], mean)
    assert logs.mean(0).norm() < 1e-6
    assert_close(found.distances, distances)
    assert_close(space.frechet_radius, distances.mean())
    flat = logs.flatten(1) - logs.flatten(1).mean(0)
    eigenvalues = torch.linalg.svdvals(flat)[:-1].square() / (len(shapes) - 1)
    assert_close(space.eigenvalues, eigenvalues)
    assert_close(space.effective_dimension, eigenvalues.sum() ** 2 / eigenvalues.square().sum())
    assert_close(space.scores @ space.scores.mT, flat @ flat.mT)


@pytest.mark.parametrize("width", [3, 24, 64])
@pytest.mark.parametrize("seed", range(3))
def test_the_result_ignores_order_padding_and_each_curves_rotation(device, width, seed):
    shapes = walks(LENGTHS, width, seed, device=device)
    moved = [2 * curve @ rotation(width, i, device=device) + i for i, curve in enumerate(shapes)][::-1]
    expected, result = F.shape_space(shapes, resolution=200), F.shape_space(*padded(moved, "left"), resolution=200)
    assert_close(result[:3], expected[:3], rtol=1e-3, atol=1e-6)


@pytest.mark.no_stand_in("it takes too long there")
def test_mirroring_all_3d_curves_changes_nothing(device):
    shapes = walks([30] * 12, 3, device=device)
    assert_close(F.shape_space([-curve for curve in shapes])[:2], F.shape_space(shapes)[:2], rtol=1e-3, atol=0)


def test_the_mean_of_two_shapes_lies_halfway(device):
    pair = walks([20, 33], 50, device=device)
    half = F.shape_distance(pair[:1], pair[1:], geodesic=True) / 2
    assert_close(F.karcher_mean(pair, tol=1e-7).distances, 2 * (half / 2).sin().expand(2), atol=1e-3, rtol=0)


def test_a_family_of_mutants_is_as_precise_in_float32(device):
    wild = walks([60], 320, dtype=torch.float64, device=device)[0]
    family = [wild + 2e-3 * randn(60, 320, seed=i + 1, dtype=torch.float64, device=device) for i in range(6)]
    exact, single = F.shape_space(family), F.shape_space([curve.float() for curve in family])
    assert exact.frechet_radius < 5e-3
    assert_close(single[:2], exact[:2], rtol=1e-3, atol=0, check_dtype=False)


def test_a_descent_that_does_not_converge_says_so(device):
    with pytest.warns(GeometryWarning, match="did not converge in 2 steps"):
        result = F.karcher_mean(walks(LENGTHS, 3, device=device), max_steps=2)
    assert (result.converged, result.steps) == (False, 2)


@pytest.mark.parametrize("width", [3, 64])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_one_shape_has_radius_zero_and_no_dimension(device, width, dtype):
    curve = walks([25], width, device=device, dtype=dtype)[0]
    for same in ([curve], [curve, 3 * curve @ rotation(width, device=device, dtype=dtype), curve]):
        found = F.karcher_mean(same)
        assert found.converged and found.distances.max() < 1e-4
        with pytest.raises(UndefinedValueError, match="at least 2 different shapes"):
            F.shape_space(same)


def test_unaligned_curves_that_cancel_have_no_geomstats_mean():
    curve = walks([10], 3)[0]
    with pytest.raises(UndefinedValueError, match="cancel out"):
        F.shape_space([curve, -curve], convention="geomstats")
