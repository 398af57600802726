"""The matrix roots that stand in for a float32 SVD, on a CPU's route and on a GPU's."""

import pytest
import torch
from data import randn, rotation, walks
from torch.testing import assert_close

import torchshape.functional as F
from torchshape._core import blocks, tiles
from torchshape._shapes import polar, roots


@pytest.fixture(params=[False, True], ids=["factorized", "by products"])
def route(request, monkeypatch):
    monkeypatch.setattr(roots, "_by_products", lambda gram: request.param)
    for module in (blocks, tiles):
        monkeypatch.setattr(module, "is_accelerator", lambda device: request.param)


@pytest.mark.parametrize("decades", [0, 3, 6, 12])
@pytest.mark.parametrize("rank", [1, 20, 80])
def test_the_overlap_is_the_sum_of_the_singular_values(device, route, decades, rank):
    values = torch.logspace(0, -decades, 80, dtype=torch.float64) * (torch.arange(80) < rank)
    cross = (rotation(80, dtype=torch.float64) * values @ rotation(100, dtype=torch.float64)[:80]).to(device)[None]
    assert polar.best_overlap(cross, torch.float32).item() == pytest.approx(values.sum().item(), abs=2e-6)
    for some in (cross.float(), cross.mT.float()):
        turn, overlap = polar.procrustes(torch.eye(some.shape[1], device=device)[None], some)
        assert [overlap.item(), (turn * some).sum().item()] == pytest.approx([values.sum().item()] * 2, rel=1e-5)
        assert torch.linalg.matrix_norm(turn.double(), 2) < 1.02


CURVES = {
    "short and long": lambda: walks([40, 52, 70, 95, 130, 64], 100),
    "a table's rows": lambda: [randn(20, 100)[(randn(n, seed=n) * 99).long() % 20] for n in (70, 90, 120, 45)],
    "mutants": lambda: [walks([60], 100)[0] + 0.02 * randn(60, 100, seed=i) for i in range(5)],
    "smooth": lambda: [x.cumsum(0).cumsum(0) for x in walks([50, 60, 70, 80], 100)],
}


@pytest.mark.parametrize("name", CURVES)
@pytest.mark.parametrize("convention", ["riemannian", "geomstats"])
def test_float32_shapes_equal_those_of_float64_svds(device, route, name, convention):
    curves = [curve.to(device) for curve in CURVES[name]()]

    def values(curves):
        space = F.shape_space(curves, convention=convention, resolution=200, tol=1e-7)
        return space.frechet_radius, space.effective_dimension / 10, F.pairwise_shape_distance(curves, resolution=200)

    assert_close(values(curves), values([curve.double() for curve in curves]), atol=1e-4, rtol=0, check_dtype=False)


def test_a_cholesky_root_exists_at_any_rank(device):
    rows = randn(3, 400, 2, device=device).double() @ randn(2, 1280, device=device).double()
    rows[0, 5], rows[1] = 0, 0
    root = roots.cholesky_root(rows @ rows.mT)
    assert_close(root @ root.mT, rows @ rows.mT, atol=1e-8, rtol=0)
    assert not root[0, 5].any() and not root[1].any()
