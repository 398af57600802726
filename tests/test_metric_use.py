"""Metrics in shards, in threads, and with arguments that they cannot honour."""

import copy
import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from data import manifold, randn, walks
from torch.testing import assert_close

import torchshape as ts
import torchshape.functional as F
from torchshape.metrics.saved_state import pack, unpack


def places(shard, sequences, length=100):
    """Rows that hold their shard, sequence and position."""
    rows = torch.cartesian_prod(torch.tensor([shard]), torch.arange(sequences), torch.arange(length))
    return rows.float().view(sequences, length, 3)


def as_first_released(state):
    return pack({name: value for name, value in unpack(state).items() if name not in ("numbered", "precision")})


@pytest.mark.parametrize("via", [lambda m: m, lambda m: m.state_dict(), lambda m: as_first_released(m.state_dict())])
def test_shards_without_ids_merge_into_the_sample_that_one_metric_keeps(via):
    merged, whole = ts.Collect(max_samples=200), ts.Collect(max_samples=200)
    for i in range(50):
        shard = ts.Collect(max_samples=200)
        for metric in (shard, whole):
            metric.update(places(i, 1))
        merged.merge_state(via(shard))
    assert torch.equal(merged.compute(), whole.compute()) and merged.sequence_ids() == whole.sequence_ids()


def test_full_shards_merge_in_proportion_to_what_they_saw():
    merged = ts.Collect(max_samples=400)
    for i, sequences in enumerate([10] * 20 + [200]):
        shard = ts.Collect(max_samples=400)
        shard.update(places(i, sequences))
        merged.merge_state(shard)
    rows = merged.compute()
    assert 160 < (rows[:, 0] == 20).sum() < 240  # a half, within 4 standard deviations
    assert len(rows[rows[:, 0] < 20, 2].unique()) > 60
    assert len(set(merged.sequence_ids())) == len(rows[:, :2].unique(dim=0))


def test_grouped_shards_are_numbered_on_and_given_ids_are_kept():
    merged, whole = (ts.Grouped(ts.Collect(max_samples=150), by="kind") for _ in range(2))
    named = ts.Collect()
    for i in range(6):
        shard, other = ts.Grouped(ts.Collect(max_samples=150), by="kind"), ts.Collect()
        for metric in (shard, whole):
            metric.update(places(i, 2), kind=["a", "b"])
        other.update(places(i, 2, 1), ids=[0, 1])
        merged.merge_state(shard)
        named.merge_state(other)
    assert_close(merged.compute(), whole.compute())
    assert set(named.sequence_ids()) == {0, 1}


@pytest.mark.parametrize("make", [ts.EffectiveRank, ts.TwoNN, lambda: ts.Collect(max_samples=None)])
def test_threads_that_update_one_metric_lose_nothing(make):
    x, metric = manifold(2000, 4, 16), make()

    def work(rows):
        for part in rows.split(10):
            metric.update(part)
        return copy.deepcopy(metric)._seen

    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(work, x.split(250))) == 2000
    restored = pickle.loads(pickle.dumps(metric))
    if isinstance(metric, ts.Collect):
        assert restored.sequence_ids() == list(range(2000))
        assert torch.equal(restored.compute().unique(dim=0), x.unique(dim=0))
    else:
        assert_close(restored.compute(), make()(x))
    restored.update(x[:1])


@pytest.mark.parametrize("make", [ts.Collect, ts.EffectiveRank, lambda: ts.KarcherMean(resolution=30)])
def test_changing_a_result_or_an_input_leaves_the_state_alone(make):
    x, metric = randn(1, 20, 4), make()
    metric(x).zero_()
    expected = metric.compute().clone()
    x.zero_()
    metric.compute().zero_()
    assert expected.any() and torch.equal(metric.compute(), expected)


def test_a_cap_holds_for_metrics_that_otherwise_keep_sums():
    x, y = manifold(60, 3, 8), manifold(60, 3, 8).sin()
    metric, rows = ts.CKA(max_samples=10), ts.Collect(max_samples=10)
    metric.update(x, y)
    rows.update(x)
    assert_close(metric.compute(), F.cka(x[rows.sequence_ids()], y[rows.sequence_ids()]))
    a, b = walks([8] * 9, 3), walks([8] * 9, 3, seed=1)
    mean, each = (ts.ShapeDistance(max_samples=3, reduction=reduction) for reduction in ("mean", "none"))
    for metric in (mean, each):
        metric.update(a, b)
    assert len(each.compute()) == 3 and mean.compute() == each.compute().mean()


def test_sums_that_were_saved_under_an_ignored_cap_still_load():
    x, y = manifold(60, 3, 8), manifold(60, 3, 8).sin()
    curves = walks([8] * 4, 3), walks([8] * 4, 3, seed=1)
    for kind, inputs, cap in ((ts.CKA, (x, y), 10), (ts.ShapeDistance, curves, 10_000)):
        saved, capped = kind(), kind(max_samples=cap)
        expected = saved(*inputs)
        with pytest.warns(ts.GeometryWarning, match="goes on without max_samples"):
            capped.load_state_dict(as_first_released(saved.state_dict()))
        assert_close(capped.compute(), expected)


X = manifold(40, 3, 6)
CURVES = walks([6, 7, 8], 3)


@pytest.mark.parametrize(
    ("call", "argument"),
    [
        (lambda: ts.CKA(bandwidth=2), "bandwidth"),
        (lambda: F.twonn(X, groups=[0] * 40), "groups"),
        (lambda: F.idcor(X, X, permutations=0, groups=[0] * 40), "groups"),
        (lambda: F.neighborhood_overlap(X, X, balanced=False), "balanced"),
        (lambda: ts.ShapeSpace(convention="geomstats", tol=1e-3), "tol or max_steps"),
        (lambda: ts.layer_similarity([X], metrics={"cka": ts.CKA()}, groups=[0] * 40), "groups"),
        (lambda: ts.layer_similarity([X], metrics={"cka": ts.CKA()}, other_mask=X > 0), "other_mask"),
    ],
)
def test_an_argument_without_effect_is_named(call, argument):
    with pytest.warns(UserWarning, match=f"{argument} has no effect"):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ts.MLEDimension(interval=True), "MLEDimension has no argument 'interval': TwoNN, .* takes k, reduc"),
        (lambda: ts.SVCCA(max_samples=10), "SVCCA has no argument 'max_samples': it keeps sums"),
        (lambda: ts.EffectiveRank(seed=1), "takes level, state_device, sync_on_compute, process_group, "),
        (lambda: ts.KarcherMean(resolutoin=5), "KarcherMean has no argument 'resolutoin'.* resolution"),
    ],
)
def test_what_a_metric_cannot_do_is_named(call, message):
    with pytest.raises(TypeError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.shape_distance(CURVES, CURVES, resolution=10**9), "resolution"),
        (lambda: F.pairwise_shape_distance(CURVES, resolution=10**9), "resolution"),
        (lambda: F.karcher_mean(CURVES, resolution=10**9), "resolution"),
        (lambda: ts.ShapeSpace(resolution=10**9), "resolution"),
        (lambda: F.filtration_moment(CURVES, CURVES, k=range(1, 10**12)), "k may hold at most 10,000"),
        (lambda: F.knn_hamming(CURVES, CURVES, k=10**30), "k must be"),
        (lambda: ts.GraphFiltration(min_separation=10**30), "min_separation"),
        (lambda: ts.GraphFiltration(temperature=float("inf")), "temperature"),
        (lambda: F.gride(X, itertools.count(2, 2)), "k may hold"),
        (lambda: ts.TwoNNDecimation(torch.ones(1, dtype=torch.long).expand(10**12)), "factors may hold"),
        (lambda: ts.IdCor(permutations=10**9), "permutations"),
        (lambda: F.idcor(X, X, seed=10**30), "seed"),
    ],
)
def test_an_absurd_size_is_refused_before_any_work(call, message):
    with pytest.raises(ValueError, match=message):
        call()


SPREADS = {
    "rank": (lambda x, y: F.effective_rank(x), ts.EffectiveRank),
    "ratio": (lambda x, y: F.participation_ratio(x), ts.ParticipationRatio),
    "cka": (F.cka, ts.CKA),
    "rbf": (lambda x, y: F.cka(x, y, kernel="rbf"), lambda: ts.CKA(kernel="rbf")),
    "svcca": (F.svcca, ts.SVCCA),
    "distance": (F.distance_correlation, ts.DistanceCorrelation),
}


@pytest.mark.parametrize("name", SPREADS)
@pytest.mark.parametrize("length", [5, 60])
def test_a_huge_first_token_is_warned_of_until_a_mask_leaves_it_out(device, name, length):
    function, make = SPREADS[name]
    x, y = (randn(300 // length, length, 24, seed=seed, device=device) for seed in (0, 1))
    x[:, 0, 3] += 300
    mask = (torch.arange(length, device=device) > 0).expand(len(x), -1)
    metric = make()
    inputs = (x, y)[: metric._arity]
    metric.update(*inputs)
    for call in (metric.compute, lambda: function(x.flatten(0, 1), y.flatten(0, 1))):
        with pytest.warns(ts.GeometryWarning, match=r"a few rows .* first token.*probe\.set_batch\(mask="):
            call()
    metric.reset()
    metric.update(*inputs, mask=mask)
    assert_close(metric.compute(), function(x[mask], y[mask]))


def test_one_direction_that_all_rows_share_in_is_not_warned_of():
    assert F.effective_rank(randn(500, 1) * randn(1, 24, seed=1) + 0.01 * randn(500, 24, seed=2)) < 1.1
