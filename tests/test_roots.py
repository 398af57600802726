"""The iteration and the matrix roots that stand in for a float32 SVD."""

import pytest
import torch
from data import randn, rotation, walks
from torch.testing import assert_close

import torchshape.functional as F
from torchshape._shapes import polar, roots
from torchshape._shapes.curves import packed, reduce_width, unpacked


@pytest.mark.parametrize("decades", [0, 3, 6, 12])
@pytest.mark.parametrize("rank", [1, 20, 80])
def test_the_overlap_is_the_sum_of_the_singular_values(device, decades, rank):
    values = torch.logspace(0, -decades, 80, dtype=torch.float64) * (torch.arange(80) < rank)
    cross = (rotation(80, dtype=torch.float64) * values @ rotation(100, dtype=torch.float64)[:80]).to(device)[None]
    assert polar.best_overlap(cross, torch.float32).item() == pytest.approx(values.sum().item(), abs=2e-6)
    for some in (cross.float(), cross.mT.float()):
        turn, overlap = polar.procrustes(torch.eye(some.shape[1], device=device)[None], some)
        assert [overlap.item(), (turn * some).sum().item()] == pytest.approx([values.sum().item()] * 2, rel=1e-5)
        assert torch.linalg.matrix_norm(turn.double(), 2) < 1.02


@pytest.mark.parametrize("quick", [False, True])
@pytest.mark.parametrize("least", [0.3, 0.01, 0.001])
def test_a_square_matrix_gets_a_rotation_and_never_a_reflection(device, quick, least):
    values = torch.linspace(1, least, 40)
    signs = torch.tensor([[1.0] * 40, [1.0] * 39 + [-1.0]])
    cross = (rotation(40) * (values * signs)[:, None] @ rotation(40).mT.roll(2, 0)).to(device)
    turn, overlap = polar.procrustes(torch.eye(40, device=device)[None], cross, quick=quick)
    assert_close(turn.cpu().det(), torch.ones(2), atol=5e-3, rtol=0)
    assert_close(overlap.cpu(), (values * signs).sum(1), atol=0, rtol=1e-5)


CURVES = {
    "one rough among smooth": lambda: [*(x.cumsum(0).cumsum(0) for x in walks([60] * 40, 100)), randn(95, 100)],
    "longer than wide": lambda: walks([40, 52, 70, 95, 130, 64], 36),
    "short and long": lambda: walks([40, 52, 70, 95, 130, 64], 100),
    "a table's rows": lambda: [randn(20, 100)[(randn(n, seed=n) * 99).long() % 20] for n in (70, 90, 120, 45)],
    "mutants": lambda: [walks([60], 100)[0] + 0.02 * randn(60, 100, seed=i) for i in range(5)],
    "smooth": lambda: [x.cumsum(0).cumsum(0) for x in walks([50, 60, 70, 80], 100)],
}


@pytest.mark.parametrize("name", CURVES)
@pytest.mark.parametrize("convention", ["riemannian", "geomstats"])
def test_float32_shapes_equal_those_of_float64_svds(device, name, convention):
    curves = [curve.to(device) for curve in CURVES[name]()]

    def values(curves):
        tol = {"tol": 1e-6} if convention == "riemannian" else {}
        space = F.shape_space(curves, convention=convention, resolution=200, **tol)
        return space.frechet_radius, space.effective_dimension / 10, F.pairwise_shape_distance(curves, resolution=200)

    assert_close(values(curves), values([curve.double() for curve in curves]), atol=1e-4, rtol=0, check_dtype=False)


@pytest.mark.parametrize("name", CURVES)
def test_the_default_descent_ends_near_the_mean(device, name):
    curves = CURVES[name]()
    found = F.shape_space([curve.to(device) for curve in curves], resolution=200)
    exact = F.shape_space([curve.double() for curve in curves], resolution=200, tol=1e-6)
    assert found.frechet_radius.item() == pytest.approx(exact.frechet_radius.item(), abs=3e-4)
    assert found.effective_dimension.item() == pytest.approx(exact.effective_dimension.item(), rel=3e-3)


def test_a_cholesky_root_exists_at_any_rank(device):
    rows = randn(3, 400, 2, device=device).double() @ randn(2, 1280, device=device).double()
    rows[0, 5], rows[1] = 0, 0
    root = roots.cholesky_root(rows @ rows.mT)
    assert_close(root @ root.mT, rows @ rows.mT, atol=1e-8, rtol=0)
    assert not root[0, 5].any() and not root[1].any()


def test_a_reduced_curve_is_kept_without_its_zeros_and_comes_back_whole():
    triangle, full = reduce_width([randn(40, 100)])[0], randn(40, 41)
    assert packed(triangle).numel() == 40 * 41 // 2
    for steps in (triangle, full, full[:1, :2].tril()):
        assert torch.equal(unpacked(packed(steps)), steps)
