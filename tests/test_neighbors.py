import sys

import plain
import pytest
import torch
from data import manifold, randn
from peers.inputs import POINT_SETS, points
from scipy.spatial import cKDTree
from torch.testing import assert_close

import torchshape.functional as F
from torchshape import GeometryWarning, UndefinedValueError
from torchshape._points import all_lists, copied_shortlists, neighbors


@pytest.fixture(params=["float32", "bfloat16", "faiss"])
def backend(request, monkeypatch):
    """Both of torch's shortlists run here, whatever this processor would pick."""
    if request.param == "faiss":
        pytest.importorskip("faiss")
        return "faiss"
    monkeypatch.setattr(neighbors, "fast_bfloat16", lambda device: request.param == "bfloat16")
    return "torch"


HARD_SETS = {
    "smooth": lambda: manifold(2100, 8, 64),
    "far from the origin": lambda: manifold(2100, 8, 64) + 1000,
    "tight clusters far apart": lambda: (300 * randn(7, 64, seed=1)).repeat(300, 1) + 0.01 * randn(2100, 64),
    "few distinct rows": lambda: randn(20, 64).repeat(110, 1),
    "a grid": lambda: torch.cartesian_prod(*[torch.arange(7.0)] * 3),
    "all equally far": lambda: torch.eye(100),
    "huge": lambda: 2.0**90 * randn(200, 5),
    "tiny": lambda: 2.0**-90 * randn(200, 5),
    "barely enough": lambda: randn(6, 2),
}


@pytest.mark.parametrize("name", HARD_SETS)
def test_neighbours_are_exact_with_ties_to_the_lower_index(device, backend, name):
    x = HARD_SETS[name]().to(device)
    distances, indices = plain.neighbors(x, 5)
    found = F.knn(x, 5, backend=backend)
    assert_close(found.distances, distances.float(), atol=0, rtol=1e-6)
    assert torch.equal(found.indices, indices)


@pytest.mark.parametrize("name", [*list(HARD_SETS)[:4], "a large grid"])
@pytest.mark.parametrize("in_bfloat16", [False, True])
def test_neighbours_from_half_of_the_distances_are_exact(device, monkeypatch, name, in_bfloat16):
    monkeypatch.setattr(neighbors, "fast_bfloat16", lambda device: in_bfloat16)
    for module in (neighbors, copied_shortlists):
        monkeypatch.setattr(module, "halving_pays", lambda points, size: True)
    calls = []
    monkeypatch.setattr(copied_shortlists, "all_lists", lambda *a: calls.append(a) or all_lists.all_lists(*a))
    x = HARD_SETS.get(name, lambda: torch.cartesian_prod(*[torch.arange(13.0)] * 3))().to(device)
    assert torch.equal(F.knn(x, 5).indices, plain.neighbors(x, 5)[1])
    assert len(calls) == (name != "few distinct rows")


def test_neighbours_among_many_points_are_scipys(device, backend):
    x = manifold(9000, 3, 32, dtype=torch.float64)
    distances, indices = cKDTree(x.numpy()).query(x.numpy(), 4)
    found = F.knn(x.to(device), 3, backend=backend)
    assert (found.indices.cpu().numpy() == indices[:, 1:]).all()
    assert_close(found.distances.cpu(), torch.from_numpy(distances[:, 1:]))


@pytest.mark.parametrize("name", POINT_SETS)
def test_twonn_is_dadapys_and_scikit_dimensions(peers, device, backend, name):
    x = torch.from_numpy(points(name)).to(device)
    for expected in peers["twonn"][name].values():
        assert F.twonn(x, backend=backend).item() == pytest.approx(expected, rel=1e-6)
        assert F.twonn(x.float(), backend=backend).item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("dimension", "width"), [(1, 3), (2, 2), (9, 64), (20, 320)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("noise", [0, 1e-7])
def test_twonn_ignores_repeated_rows(device, backend, dimension, width, dtype, noise):
    x = manifold(1500, dimension, width, device=device, dtype=dtype)
    copies = x[:500] * (1 + noise * randn(500, width, seed=3, device=device, dtype=dtype))
    with pytest.warns(GeometryWarning, match="distinct points among 2000"):
        repeated = F.twonn(torch.cat([copies, x]), backend=backend)
    assert repeated.item() == pytest.approx(plain.twonn(x).item(), rel=0.01)


@pytest.mark.parametrize(("dimension", "width"), [(2, 2), (3, 10), (9, 64), (20, 320)])
def test_twonn_ignores_a_shift_and_the_order_of_rows(device, backend, dimension, width):
    x = manifold(1500, dimension, width, device=device)
    assert F.twonn(x + 1000, backend=backend).item() == pytest.approx(F.twonn(x).item(), rel=0.01)
    assert_close(F.twonn(x.flip(0), backend=backend), F.twonn(x))


def test_one_wild_row_does_not_make_the_others_look_alike(device):
    x = randn(500, 4, device=device)
    assert F.twonn(torch.cat([1e9 * x[:1], x])).item() == pytest.approx(F.twonn(x).item(), rel=0.01)


@pytest.mark.parametrize(
    ("x", "error", "cause"),
    [
        (randn(2, 3), UndefinedValueError, "too few points"),
        (randn(0, 3), UndefinedValueError, "too few points"),
        (randn(2, 3).repeat(50, 1), UndefinedValueError, "3 distinct ones, and the input has 2"),
        (torch.cartesian_prod(*[torch.linspace(0, 1, 20)] * 2), UndefinedValueError, "grid"),
        (randn(9, 3).log(), ValueError, "non-finite"),
        (randn(2, 9, 3), ValueError, r"\(N, D\)"),
    ],
)
def test_twonn_of_bad_input_gets_the_cause(x, error, cause):
    with pytest.raises(error, match=cause):
        F.twonn(x)


def test_knn_of_bad_input_gets_the_cause(monkeypatch):
    with pytest.raises(UndefinedValueError, match="5 neighbours need at least 6, got 5"):
        F.knn(randn(5, 2), 5)
    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.raises(ImportError, match=r"pip install '\.\[faiss\]'"):
        F.knn(randn(5, 2), 1, backend="faiss")
