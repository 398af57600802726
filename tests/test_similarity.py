"""Properties of the estimators that compare two sets of rows."""

import pytest
import torch
from data import manifold, randn, rotation
from peers.estimator_calls import svcca
from pytest import approx
from torch.testing import assert_close

import torchshape as ts
import torchshape.functional as F
from torchshape._points import kernels
from torchshape._points.cloud import Cloud

CALLS = {
    "cka": F.cka,
    "rbf cka": lambda x, y: F.cka(x, y, kernel="rbf"),
    "distance correlation": lambda x, y: F.distance_correlation(x, y, debiased=True),
    "svcca": F.svcca,
    "procrustes": lambda x, y: F.procrustes_distance(x, y).cos().square(),
    "rsa": lambda x, y: F.rsa(x, y, dissimilarity="euclidean"),
    "rsa of ranks": lambda x, y: F.rsa(x, y, dissimilarity="euclidean", method="spearman"),
    "overlap": lambda x, y: F.neighborhood_overlap(x, y, 10),
    "imbalance": lambda x, y: 1 - F.information_imbalance(x, y).x_to_y,
}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def related(count=600, **options):
    x = manifold(count, 4, 12, **options)
    return x, x[:, :7].sin() + 0.2 * randn(count, 7, seed=9, **options)


@every_call
def test_a_moved_copy_scores_one_and_noise_about_zero(device, call):
    x = manifold(600, 4, 12, device=device)
    assert call(x, 1e25 * (x @ rotation(12, device=device) + 30)).item() == approx(1, abs=0.005)
    assert call(x, randn(600, 7, seed=9, device=device)).abs() < 0.15 < 0.25 < call(*related(device=device))


@every_call
def test_input_without_a_value_says_why(call):
    x, y = related(40)
    with pytest.raises(ts.UndefinedValueError, match="all rows of y are the same"):
        call(x, torch.full_like(y, 0.1))
    for count in (0, 1):
        with pytest.raises(ts.UndefinedValueError, match=f"too few points.* x has {count}"):
            call(x[:count], y[:count])
    with pytest.raises(ValueError, match="x has 40 rows but y has 39"):
        call(x, y[1:])


@pytest.mark.parametrize("width", [3, 60])
def test_cka_of_one_outlier_is_undefined_once_debiased(width):
    x = torch.zeros(40, width).index_fill(0, torch.tensor(7), 0.3)
    with pytest.raises(ts.UndefinedValueError, match="the points of x vary in no other way"):
        F.cka(x, randn(40, 4))
    with pytest.raises(ts.UndefinedValueError, match="half the pairs of rows in x coincide"):
        F.cka(x, randn(40, 4), kernel="rbf")


@pytest.mark.parametrize("debiased", [False, True])
@pytest.mark.filterwarnings("ignore:a few rows of x")
def test_streamed_cka_is_the_full_batch_formula_far_from_the_origin_in_constant_memory(device, debiased):
    x, y = related(300, device=device, dtype=torch.float64)
    x[:20] += 50  # the first batch is no guide to the mean

    def centred(rows):
        gram, n = rows @ rows.mT, len(rows)
        gram = gram.fill_diagonal_(0) if debiased else gram
        a, b = (n - 2, n - 1) if debiased else (n, n)
        gram = gram - gram.sum(0) / a - gram.sum(1, keepdim=True) / a + gram.sum() / (a * b)
        return (gram.fill_diagonal_(0) if debiased else gram).flatten()

    expected = torch.cosine_similarity(centred(x), centred(y), dim=0)
    halves, sizes = [ts.CKA(debiased), ts.CKA(debiased)], set()
    for i, batch in enumerate(zip((x + 1e8).split(20), (y - 1e7).split(20), strict=True)):
        halves[i % 2].update(*batch)
        sizes.add(sum(t.numel() for t in halves[0].state_dict().values() if t.is_floating_point()))
    halves[0].merge_state(halves[1])
    assert len(sizes) == 1
    assert_close(halves[0].compute(), expected, atol=1e-7, rtol=0)
    assert_close(F.cka(x + 1e8, y, debiased), expected, atol=1e-7, rtol=0)
    assert_close(F.cka(x.repeat(1, 30), y, debiased), expected)  # more features than rows
    with pytest.raises(ValueError, match="11 features but earlier ones had 12"):
        halves[0].update(x[:, 1:], y)


@pytest.mark.parametrize("count", [3, 4, 31, 1100])
@pytest.mark.parametrize("kind", ["plain", "tight clusters", "ties"])
def test_the_median_distance_is_exact(device, count, kind):
    x = randn(count, 5, device=device)
    x = {"plain": x, "tight clusters": 1e-3 * x + 10 * (x[:, :1] > 1), "ties": x.round()}[kind]
    squared = torch.cdist(x.double(), x.double(), compute_mode="donot_use_mm_for_euclid_dist").square()
    assert_close(kernels.median_squared_distance(Cloud(x)), squared.median(), rtol=1e-7, atol=0)


def test_a_bracket_that_misses_the_median_is_widened(monkeypatch):
    x, exact = randn(300, 5), kernels.pair_distances
    expected = kernels.median_squared_distance(Cloud(x))
    monkeypatch.setattr(kernels, "pair_distances", lambda *arguments: 3 * exact(*arguments))
    assert kernels.median_squared_distance(Cloud(x)) == expected


def test_svcca_of_wide_rows_is_its_definition_and_warns_when_chance_fills_it(device):
    x, y = manifold(40, 3, 90, device=device), manifold(40, 3, 70, device=device).square()
    assert F.svcca(x, y, variance=0.9).item() == approx(svcca(*(a.double().cpu().numpy() for a in (x, y)), 0.9))
    with pytest.warns(ts.GeometryWarning, match="correlate fully by chance"):
        assert F.svcca(randn(20, 50), randn(20, 50, seed=1), variance=1).item() == approx(1)


def test_the_imbalance_knows_which_side_holds_more(device):
    x = randn(700, 3, device=device)
    result = F.information_imbalance(x, x[:, :1])
    assert result.x_to_y < 0.25 < 0.5 < result.y_to_x


def test_tied_ranks_are_averaged(device):
    x, kinds = randn(90, 3, device=device), torch.arange(90, device=device) % 4
    y = randn(4, 50, seed=1, device=device)[kinds]
    in_y = (y[:, None] - y).norm(dim=2).fill_diagonal_(torch.inf)
    reached = in_y.gather(1, F.knn(x, 2).indices)[..., None]
    ranks = (in_y[:, None] < reached).sum(2) + ((in_y[:, None] == reached).sum(2) + 1) / 2
    with pytest.warns(ts.GeometryWarning, match="y has only 4 distinct points among 90"):
        assert_close(F.information_imbalance(x, y * (1 + 1e-7 * x[:, :1]), 2).x_to_y, ranks.mean() / 45)


def test_labels_weigh_alike_unless_told_otherwise():
    x = torch.tensor([0.0, 1, 2.1, 3.3, 4.6, 6, 20, 22])[:, None]
    labels = ["a"] * 7 + ["b"]
    assert F.neighborhood_overlap(x, labels, 1).item() == approx(3 / 7)
    assert F.neighborhood_overlap(x, labels, 1, balanced=False).item() == approx(6 / 8)
    with pytest.raises(ValueError, match="an integer or a string for each of the 8 rows"):
        F.neighborhood_overlap(x, x[:, 0], 1)


@pytest.mark.filterwarnings("ignore:.*distinct points")
@pytest.mark.parametrize("repeats", [False, True])
def test_smooth_values_tend_to_the_hard_ones(device, repeats):
    x, y = related(500, device=device)
    x = x[torch.arange(500, device=device) % 20] if repeats else x

    def values(temperature):
        overlaps = [F.neighborhood_overlap(x, other, 10, temperature=temperature) for other in (y, (y[:, 0] > 0).int())]
        return torch.stack([*overlaps, *F.information_imbalance(x, y, temperature=temperature)])

    assert_close(values(1e-7), values(None), atol=1e-3, rtol=0)


def test_a_gradient_over_too_many_pairs_is_refused_at_the_start():
    x = randn(3000, 2).requires_grad_()
    with ts.memory_budget("32MB"), pytest.raises(ts.MemoryBudgetError, match="all pairs of 3,000 points"):
        F.distance_correlation(x, x)


def test_the_procrustes_distance_is_a_metric_and_its_rows_add_up_to_it(device):
    x, y = related(60, device=device)
    z = randn(60, 80, seed=3, device=device)
    assert F.procrustes_distance(x, z) <= F.procrustes_distance(x, y) + F.procrustes_distance(y, z)
    for other in (y, z):
        chord = 2 * (F.procrustes_distance(x, other) / 2).sin()
        assert_close(F.pointwise_drift(x, other).square().mean().sqrt(), chord)
    same = F.procrustes_distance(x.requires_grad_(), x.detach().clone())
    assert same < 1e-6 and torch.autograd.grad(same, x)[0].abs().max() < 1e-6


def test_rsa_gives_repeated_rows_equal_ranks_and_says_why_it_has_no_value():
    spatial, stats = pytest.importorskip("scipy.spatial"), pytest.importorskip("scipy.stats")
    x, y = randn(6, 9)[torch.arange(40) % 6], randn(40, 5, seed=1)
    distances = (spatial.distance.pdist(side.double(), "correlation").round(12) for side in (x, y))
    assert F.rsa(x, y, method="spearman").item() == approx(stats.spearmanr(*distances).statistic)
    with pytest.raises(ts.UndefinedValueError, match="all features of row 3 of y are equal"):
        F.rsa(x, y.index_fill(0, torch.tensor(3), 0.1))
    for equally_unlike in (torch.eye(40), torch.arange(1.0, 41)[:, None].double() * y[0].double()):
        with pytest.raises(ts.UndefinedValueError, match="all pairs of rows in x are equally far apart"):
            F.rsa(equally_unlike, y)
