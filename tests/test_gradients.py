import plain
import pytest
import torch
from cases import owners
from data import manifold, padded, randn, walks
from torch.autograd import gradcheck
from torch.testing import assert_close

import torchshape.functional as F

R = {"resolution": 24}


def mean_without_rotation(curves, **options):
    mean = F.karcher_mean(curves, **options).mean
    return mean @ mean.mT


def like(curves, width, seed):
    return walks(map(len, curves), width, seed, dtype=curves[0].dtype, device=curves[0].device)


def halves(curves):
    return torch.cat(curves).tensor_split(2, dim=1)


OF_CURVES = {
    "srv": lambda c: F.srv_transform(c, **R),
    "distance": lambda c: F.shape_distance(c[:2], c[1:3], **R),
    "arcs": lambda c: F.pairwise_shape_distance(c, geodesic=True, **R),
    "procrustes": lambda c: torch.cat(F.procrustes_align([c[0][:5], c[1][:5]], [c[1][:5], c[2][:5]])),
    "mean": lambda c: mean_without_rotation(c, **R),
    "distances to the mean": lambda c: F.karcher_mean(c, **R).distances,
    "radius": lambda c: F.shape_space(c, **R).frechet_radius,
    "dimension": lambda c: F.shape_space(c, **R).effective_dimension,
    "eigenvalues": lambda c: F.shape_space(c, **R).eigenvalues,
    "geomstats": lambda c: torch.stack(F.shape_space(c, convention="geomstats", **R)[:2]),
    "filtration": lambda c: F.filtration_moment(c, like(c, 3, 9), k=[1, 3], temperature=0.1),
    "knn": lambda c: F.knn(torch.cat(c), 2).distances,
    "twonn": lambda c: F.twonn(torch.cat(c)),
    "twonn by faiss": lambda c: F.twonn(torch.cat(c), backend=pytest.importorskip("faiss").__name__),
    "idcor": lambda c: F.idcor(*torch.cat(c).tensor_split(2, dim=1), permutations=0).correlation,
    "mle": lambda c: F.mle_dimension(torch.cat(c), 4).pointwise,
    "gride": lambda c: torch.cat(F.gride(torch.cat(c), [2, 8])),
    "decimation": lambda c: torch.cat(F.twonn_decimation(torch.cat([*c, *(x.sin() for x in c)]), [1, 2])),
    "spectrum": lambda c: torch.stack([F.effective_rank(torch.cat(c)), F.participation_ratio(torch.cat(c))]),
    "cka": lambda c: torch.stack([F.cka(*halves(c), kernel=kernel) for kernel in ("linear", "rbf")]),
    "svcca": lambda c: F.svcca(torch.cat(c), halves(c)[0].sin(), variance=0.8),
    "procrustes distance": lambda c: F.procrustes_distance(torch.cat(c), halves(c)[0].sin()),
    "rsa": lambda c: torch.stack(
        [F.rsa(torch.cat(c), torch.cat(c).sin(), dissimilarity=d) for d in ("correlation", "euclidean")]
    ),
    "distance correlation": lambda c: F.distance_correlation(*halves(c)),
    "overlap": lambda c: F.neighborhood_overlap(*halves(c), 3, temperature=0.1),
    "label overlap": lambda c: F.neighborhood_overlap(torch.cat(c), owners(c), 3, temperature=0.1),
    "imbalance": lambda c: torch.stack(F.information_imbalance(*halves(c), temperature=0.1)),
}


@pytest.mark.parametrize("name", OF_CURVES)
@pytest.mark.parametrize("width", [3, 10, 20, 30], ids=["L > D", "L < D", "L < D, banded", "T < D"])
def test_gradcheck(device, name, width):
    curves = [curve.requires_grad_() for curve in walks([5, 7, 6, 8], width, dtype=torch.float64, device=device)]
    torch.manual_seed(0)
    assert gradcheck(lambda *c: OF_CURVES[name](list(c)), curves, fast_mode=True, nondet_tol=1e-7, atol=1e-7)


@pytest.mark.parametrize("name", ["radius", "dimension", "mean", "distance"])
@pytest.mark.no_stand_in("it takes too long there")
def test_gradcheck_of_banded_curves_longer_than_wide(device, name):
    curves = [curve.requires_grad_() for curve in walks([19, 22, 20, 7], 17, dtype=torch.float64, device=device)]
    torch.manual_seed(0)
    assert gradcheck(lambda *c: OF_CURVES[name](list(c)), curves, fast_mode=True, nondet_tol=1e-7, atol=1e-7)


def degenerate(kind, width, dtype, device):
    curves = walks([5, 7, 6, 8], width, dtype=dtype, device=device)
    if kind == "repeated points":
        curves[0][3], curves[1][2], curves[2][4] = curves[0][0], curves[1][1], curves[2][1]
    elif kind == "zero velocity":
        curves[3] = torch.cat([curves[3][:3], curves[3][3].expand(14, -1), curves[3][4:]])
    elif kind == "identical curves":
        curves[1] = curves[0].clone()
    else:  # a circle has two equal singular values, and so has its cross-covariance with another
        for i, count in enumerate((9, 13)):
            angle = torch.linspace(0, 2 * torch.pi, count, dtype=dtype, device=device)
            curves[i] = torch.nn.functional.pad(torch.stack([angle.cos(), angle.sin()], 1), (0, width - 2))
    return [curve.requires_grad_() for curve in curves]


def gradient(value, inputs):
    weights = randn(value.numel(), seed=3, dtype=value.dtype, device=value.device)
    return torch.cat(torch.autograd.grad(value.flatten() @ weights, inputs, materialize_grads=True))


@pytest.mark.filterwarnings("ignore:.*distinct points")
@pytest.mark.parametrize("name", OF_CURVES)
@pytest.mark.parametrize("kind", ["repeated points", "zero velocity", "identical curves", "repeated singular values"])
@pytest.mark.parametrize(("width", "dtype"), [(3, torch.float64), (20, torch.float32), (20, torch.float64)])
def test_gradients_are_moderate_at_degenerate_input(device, name, kind, width, dtype):
    curves = degenerate(kind, width, dtype, device)
    assert gradient(OF_CURVES[name](curves), curves).abs().max() < 1e4


@pytest.mark.parametrize("width", [3, 40])
def test_gradients_at_repeated_points_are_those_at_full_width(device, width):
    curves = degenerate("repeated points", width, torch.float64, device)
    pair = (
        [curves[1], curves[3]] if width == 3 else [curves[1], walks([2], width, dtype=torch.float64, device=device)[0]]
    )
    fast, slow = F.shape_distance(pair[:1], pair[1:], **R), plain.distance(*pair, **R)
    assert_close(gradient(fast, pair[:1]), gradient(slow, pair[:1]))


@pytest.mark.parametrize("name", ["distance", "radius", "dimension", "geomstats"])
@pytest.mark.parametrize("width", [3, 40])
def test_gradients_reach_an_embedding_table_whose_rows_repeat(device, name, width):
    table = randn(5, width, dtype=torch.float64, device=device).requires_grad_()
    words = [[0, 1, 0, 2, 2, 3], [4, 1, 3, 1, 0, 4, 2], [2, 3, 3, 0, 1, 2, 4, 0], [1, 4, 0, 4, 2, 3]]
    torch.manual_seed(0)
    assert gradcheck(
        lambda t: OF_CURVES[name]([t[w] for w in words]), table, fast_mode=True, nondet_tol=1e-7, atol=1e-7
    )
    fast, slow = (
        F.shape_distance([table[words[0]]], [table[words[1]]]),
        plain.distance(table[words[0]], table[words[1]]),
    )
    assert_close(gradient(fast, [table]), gradient(slow, [table]))


@pytest.mark.parametrize("convention", ["riemannian", "geomstats"])
def test_gradients_are_zero_at_padding_and_right_in_float32(device, convention):
    found = []
    for dtype in (torch.float32, torch.float64):
        batch, mask = padded(walks([15, 27, 20, 33], 48, dtype=dtype, device=device), "left")
        value = F.shape_space(batch.requires_grad_(), mask, convention=convention, resolution=60).effective_dimension
        found.append(gradient(value, [batch]))
        assert (found[-1][~mask] == 0).all()
    assert (found[0] - found[1]).norm() < 0.01 * found[1].norm()


def test_the_means_graph_does_not_grow_with_the_steps():
    def run(tol):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()) or x, lambda x: x):
            result = F.karcher_mean([c.requires_grad_() for c in walks([9, 12, 15, 20], 3)], tol=tol, **R)
        return result.steps, sum(sizes)

    (few, small), (many, large) = run(1e-2), run(1e-10)
    assert many > 2 * few and large == small


def test_a_loss_on_the_means_free_rotation_has_a_finite_gradient(device):
    curves = [curve.requires_grad_() for curve in walks([5, 7, 6, 8], 20, device=device)]
    assert gradient(F.karcher_mean(curves, **R).mean, curves).abs().max() < 1e3


STRUCTURES, TARGET = walks([20] * 5, 3, 7), walks([20], 24, 8)[0]
FIXED = manifold(100, 3, 6, seed=4)
LOSSES = {
    "srv": lambda x, hard: (F.srv_transform(x, **R) - F.srv_transform([TARGET.to(x)], **R)).norm(),
    "procrustes": lambda x, hard: (F.procrustes_align(x, TARGET.to(x)) - TARGET.to(x)).norm(),
    "distance": lambda x, hard: F.shape_distance(x, x.roll(1, 0), **R).mean(),
    "mean": lambda x, hard: -(mean_without_rotation(x, **R) ** 2).sum(),
    "radius": lambda x, hard: F.shape_space(x, **R).frechet_radius,
    "dimension": lambda x, hard: F.shape_space(x, **R).effective_dimension,
    "filtration": lambda x, hard: F.filtration_moment(
        x, STRUCTURES, k=[2, 4], temperature=None if hard else 0.05
    ).mean(),
    "twonn": lambda x, hard: F.twonn(x.flatten(0, 1)),
    "idcor": lambda x, hard: -F.idcor(x.flatten(0, 1), FIXED.to(x), permutations=0).correlation,
    "mle": lambda x, hard: F.mle_dimension(x.flatten(0, 1)).dimension,
    "gride": lambda x, hard: F.gride(x.flatten(0, 1), 8).dimension[0],
    "effective rank": lambda x, hard: F.effective_rank(x.flatten(0, 1)),
    "cka": lambda x, hard: -F.cka(x.flatten(0, 1), FIXED.to(x), False, kernel="rbf"),
    "svcca": lambda x, hard: -F.svcca(x.flatten(0, 1), FIXED.to(x)),
    "overlap": lambda x, hard: (
        -F.neighborhood_overlap(x.flatten(0, 1), FIXED.to(x), 10, temperature=None if hard else 0.02)
    ),
    "imbalance": lambda x, hard: sum(
        F.information_imbalance(x.flatten(0, 1), FIXED.to(x), temperature=None if hard else 0.02)
    ),
}


@pytest.mark.parametrize("name", LOSSES)
def test_optimizer_steps_move_the_hard_value(device, name):
    x = randn(5, 20, 24, device=device).requires_grad_()
    before, optimizer = LOSSES[name](x, True).item(), torch.optim.Adam([x], lr=0.03)
    for _ in range(36):
        optimizer.zero_grad()
        LOSSES[name](x, False).backward()
        optimizer.step()
    assert LOSSES[name](x, True).item() < before - 0.1 * abs(before)
