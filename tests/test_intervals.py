import runpy
from itertools import permutations

import pytest
import torch
from cases import BOTH, R, assert_same, owners
from conftest import ROOT
from data import manifold, randn, rotation, walks
from torch import nn
from torch.testing import assert_close

import torchshape as ts
import torchshape.functional as F
from torchshape._core.intervals import student_quantile
from torchshape._core.ranks import ALONE
from torchshape._points.filtration import FiltrationOptions, filtration_counts
from torchshape._points.halves import Halves
from torchshape._points.twonn import neighbor_lists, twonn_fit
from torchshape._shapes import intervals as shape_intervals
from torchshape.integrations._watch import Watch

LENGTHS = [12, 31, 17, 45, 9, 23, 40, 14, 28, 19, 33, 21]


def centred_gram(vectors):
    return (vectors - vectors.mean(0)) @ (vectors - vectors.mean(0)).mT


def test_students_quantile_equals_scipys():
    stats = pytest.importorskip("scipy.stats")
    for freedom in (4, 5.7, 7, 31, 2000):
        assert student_quantile(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), rel=5e-4)


def test_the_corrected_dimension_is_the_ratio_of_two_u_statistics():
    x = randn(7, 5, dtype=torch.float64).exp()
    a, b, c, d = x[torch.tensor(list(permutations(range(7), 4)))].unbind(1)
    expected = ((a - b).square().sum(1) * (c - d).square().sum(1)).sum() / ((a - b) * (c - d)).sum(1).square().sum()
    assert_close(shape_intervals.corrected_dimension(shape_intervals.gram_sums(centred_gram(x))), expected)


def test_the_corrected_dimension_passes_the_number_of_samples():
    sums = shape_intervals.gram_sums(centred_gram(randn(48, 300, dtype=torch.float64)))
    assert shape_intervals.plain_dimension(sums) < 47
    assert shape_intervals.corrected_dimension(sums) == pytest.approx(300, rel=0.15)


def test_leaving_out_in_closed_form_equals_leaving_out():
    x = randn(9, 6, dtype=torch.float64).exp()
    each = [shape_intervals.gram_sums(centred_gram(x[torch.arange(9) != i]))[1:] for i in range(9)]
    found = shape_intervals.sums_without_each(centred_gram(x))
    assert_close(torch.stack(found[1:], dim=1), torch.tensor(each))


def test_a_halfs_fit_from_full_lists_equals_a_search_within_it():
    points, groups = manifold(120, 3, 8), torch.arange(120) % 10
    lists = neighbor_lists(points, torch.arange(120), 119, "auto", "x", ALONE)
    halves = Halves(lists, groups)
    for first, fits in zip(halves._first[:4], halves.fits(lists, twonn_fit), strict=False):
        assert len(groups[first].unique()) == len(groups[~first].unique()) == 5
        assert_close(fits.float(), torch.stack([F.twonn(points[first]), F.twonn(points[~first])]))


def test_the_filtrations_running_moments_equal_the_sums_over_proteins():
    stats = pytest.importorskip("scipy.stats")
    x, z = walks([*LENGTHS, 4], 8, dtype=torch.float64), walks([*LENGTHS, 4], 3, 1, dtype=torch.float64)
    observed, baseline = filtration_counts(x[:-1], z[:-1], FiltrationOptions((5,)))[..., 0].unbind(1)
    moment, t = observed.sum() / baseline.sum(), stats.t.ppf(0.975, 11)
    influences = (observed - moment * baseline) / baseline.mean()
    shift = stats.skew(influences) / 12**0.5 * (2 * t * t + 1) / 6
    expected = [moment + reach * stats.sem(influences) for reach in (0, min(shift, 0) - t, max(shift, 0) + t)]
    assert_close(torch.cat(F.filtration_moment(x, z, k=5, interval=True)), torch.stack(expected), atol=1e-5, rtol=0)


def test_a_faithful_representation_has_an_interval_of_no_width():
    z = walks(LENGTHS, 3)
    assert not torch.stack(F.filtration_moment(z, z, k=[2, 5], interval=True)).any()


def every_interval(x, y, z):
    rows, groups = torch.cat(x), [i for i, own in enumerate(x) for _ in own]
    results = F.shape_space(x, **BOTH, **R), F.idcor(rows, torch.cat(y), permutations=5, groups=groups, **BOTH)
    names = [(result, name[:-4]) for result in results for name in result._fields if name.endswith("_low")]
    found = {name: [getattr(result, name + end) for end in ("", "_low", "_high")] for result, name in names}
    moment = F.filtration_moment(x, z, k=[2, 5], temperature=0.1, interval=True)
    return found | {"twonn": F.twonn(rows, groups=groups, interval=True), "moment": moment}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.no_stand_in("it takes too long there")
def test_the_options_leave_values_and_gradients_alone_and_the_ends_enclose_them(device, dtype):
    x, y, z = (walks(LENGTHS, width, width, device=device, dtype=dtype) for width in (24, 20, 3))
    x = [rows.requires_grad_() for rows in x]
    found = every_interval(x, y, z)
    for value, low, high in found.values():
        assert (low < value).all() and (value < high).all() and value.requires_grad and not low.requires_grad
        assert {(end.dtype, end.device.type) for end in (value, low, high)} == {(dtype, device.type)}
    plain = {
        "twonn": F.twonn(torch.cat(x)),
        "correlation": F.idcor(torch.cat(x), torch.cat(y), permutations=0).correlation,
        "moment": F.filtration_moment(x, z, k=[2, 5], temperature=0.1),
    }
    for name, value in plain.items():
        assert_close(found[name][0], value)
        assert_close(*(torch.autograd.grad(v.sum(), x) for v in (found[name][0], value)))


def test_intervals_make_no_tensor_on_the_default_device():
    inputs, threads = [walks(LENGTHS, width, width) for width in (24, 20, 3)], torch.get_num_threads()
    torch.set_num_threads(1)  # workers would not see the default device
    try:
        with torch.device("meta"):
            found = every_interval(*inputs)
    finally:
        torch.set_num_threads(threads)
    assert_same(found, every_interval(*inputs), 1e-3)


def test_twonns_interval_ignores_order_rotation_names_and_repeated_proteins():
    x = walks(LENGTHS, 6, dtype=torch.float64)
    rows, groups, order = torch.cat(x), owners(x), randn(sum(LENGTHS)).argsort()
    expected = F.twonn(rows, groups=groups, interval=True)
    turned = rows[order] @ rotation(6, dtype=torch.float64)
    assert_close(F.twonn(turned, groups=[f"p{i}" for i in groups[order]], interval=True), expected)
    with pytest.warns(ts.GeometryWarning, match="repeated ones count once"):
        assert_close(F.twonn(torch.cat(x + x), groups=owners(x + x), interval=True), expected)


def test_proteins_of_different_dimensions_widen_the_interval_only_if_they_are_named():
    x = [manifold(80, 1 + i % 2 * 7, 12, seed=i) + 5 * randn(12, seed=i) for i in range(12)]
    rows, proteins = (F.twonn(torch.cat(x), interval=True, groups=groups) for groups in (None, owners(x)))
    assert proteins.high - proteins.low > 3 * (rows.high - rows.low)


def test_the_corrected_correlation_is_0_for_unrelated_sides_and_1_for_equal_ones():
    x, y = manifold(1500, 10, 16), manifold(1500, 10, 16, seed=1)
    unrelated, equal = (F.idcor(x, other, permutations=10, **BOTH) for other in (y, x))
    assert unrelated.correlation_low > 0.2
    assert unrelated.corrected_correlation_low < 0 < unrelated.corrected_correlation_high
    assert_close([equal.corrected_correlation, equal.corrected_correlation_low], [torch.tensor(1.0)] * 2)
    with pytest.raises(ValueError, match="permutations cannot be 0"):
        ts.IdCor(corrected=True, permutations=0)


def test_idcors_metric_keeps_sequences_whole_even_where_one_side_is_discrete(device):
    y = walks(LENGTHS, 20, device=device)
    x = [randn(20, 8, device=device)[(rows[:, 0].abs() * 100).long() % 20] for rows in y]
    metric = ts.IdCor(permutations=0, interval=True)
    with pytest.warns(ts.GeometryWarning, match="20 distinct"):
        assert list(metric(x, y)) == ["correlation", "id_x", "id_y", "id_joint"]
        expected = F.idcor(torch.cat(x), torch.cat(y), permutations=0, interval=True, groups=owners(x))
        assert_close(metric.compute(), expected.given())
    assert expected.id_x_high / expected.id_x_low < expected.id_y_high / expected.id_y_low


def test_too_few_proteins_leave_the_values_and_give_the_reason():
    with pytest.warns(ts.GeometryWarning, match="no interval.* at least 8") as caught:
        found = every_interval(*(walks(LENGTHS[:7], width, width) for width in (24, 20, 3)))
    assert {warning.filename for warning in caught} == {__file__}
    assert all(
        value.isfinite().all() and low.isnan().all() and high.isnan().all() for value, low, high in found.values()
    )


@pytest.mark.parametrize("count", [2, 3])
def test_too_few_curves_have_no_corrected_dimension(count):
    with pytest.warns(ts.GeometryWarning, match="at least 4 different shapes"):
        result = F.shape_space(walks(LENGTHS[:count], 24), corrected=True, **R)
    assert result.corrected_dimension.isnan() and result.effective_dimension >= 1


def test_a_state_without_moments_is_refused_and_one_with_them_does_not_grow():
    plain, metric, sizes = ts.GraphFiltration(k=3), ts.GraphFiltration(k=3, interval=True), []
    with pytest.raises(ValueError, match="interval"):
        metric.merge_state(plain)
    for _ in range(2):
        metric.update(walks(LENGTHS, 8), walks(LENGTHS, 3))
        sizes.append(sum(x.numel() for name, x in metric.state_dict().items() if name != "header"))
    assert sizes[0] == sizes[1]


def metrics():
    return {
        "id": ts.Grouped(ts.TwoNN(interval=True), "label"),
        "shape": ts.ShapeSpace(**BOTH, **R),
        "graph": ts.GraphFiltration(k=[2, 25, 40], interval=True),
        "cor": ts.Bind(ts.IdCor(permutations=3, **BOTH), to="structures"),
    }


def side_inputs(_=None):
    lengths = [30] * 5 + [20] * 7
    mask = torch.arange(30) < torch.tensor(lengths)[:, None]
    return {"mask": mask, "structures": walks([30] * 12, 3), "label": ["many"] * 9 + ["few"] * 3}


def test_a_table_notes_the_missing_ends_and_nothing_else():
    pytest.importorskip("pandas")
    model = nn.Sequential(nn.Identity())
    with ts.Probe(model, metrics(), "0") as probe, pytest.warns(ts.GeometryWarning):
        probe.set_batch(**side_inputs())
        model(randn(12, 30, 20).cumsum(1))
        assert [key for key in probe.last if "graph" in key or "many" in key] == ["0/id/many/value", "0/graph/value"]
        table = probe.table()
    doubted = table[table.value.notna() & (table.note != "")]
    assert doubted.note.str.contains("may be too narrow").all() and doubted.metric.str.endswith(("low", "high")).all()
    missing = table[table.value.isna()].fillna({"k": 0})
    ends = [("few", "id/", 0), ("all", "graph/", 25), ("all", "graph/", 40)]
    expected = {(group, name + end, k) for group, name, k in ends for end in ("low", "high")}
    assert set(zip(missing.group, missing.metric, missing.k, strict=True)) == expected | {("all", "graph/value", 40)}
    assert missing.note.str.contains("at least 8").all()
    assert {"shape/corrected_dimension_low", "cor/corrected_correlation_high"} < set(table.metric)


def test_callbacks_log_the_ends_that_exist():
    model, watch = nn.Sequential(nn.Identity()), Watch(metrics(), "0", 1, side_inputs, None, {})
    with watch.watching("train", model, None):
        model(randn(12, 30, 20).cumsum(1))
    with pytest.warns(ts.GeometryWarning):
        logged = watch.take("train", model)
    assert logged["0/graph/low/k_2"] < logged["0/graph/value/k_2"] < logged["0/graph/high/k_2"]
    assert "0/id/few/value" in logged and "0/id/few/low" not in logged


def test_curves_of_one_shape_keep_their_radius_and_every_key():
    metric = ts.Grouped(ts.ShapeSpace(**BOTH, **R), "label")
    metric.update(walks([9], 24) * 2 + walks(LENGTHS, 24), label=["same"] * 2 + ["varied"] * 12)
    with pytest.warns(ts.GeometryWarning, match="the same shape"):
        same, varied = metric.compute().values()
    assert same.keys() == varied.keys() and [name for name in same if not same[name].isnan()] == ["frechet_radius"]


def test_grouped_filtrations_are_drawn_with_bands():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    metric = ts.Grouped(ts.GraphFiltration(k=[2, 5], interval=True), "label")
    metric.update(walks(LENGTHS * 2, 8), walks(LENGTHS * 2, 3), label=[0] * 12 + [1] * 12)
    figure, ax = metric.plot()
    assert len(ax.lines) == len(ax.collections) == 2
    pyplot.close(figure)


@pytest.mark.parametrize("sample", ["clustered rows", "curves"])
def test_the_simulations_intervals_are_as_wide_as_its_estimates_vary(sample):
    """50 trials give the deviation to 10%, so a factor of 1.5 either way is a wrong variance and not chance."""
    s = runpy.run_path(ROOT / "benchmarks" / "intervals.py")

    def trial():
        if sample == "curves":
            return s["of_shapes"](*(curves := s["curves"](16, 24))) | s["of_graphs"](*curves)
        return s["of_points"](*s["pairs"](s["clustered_rows"], 24))

    with torch.random.fork_rng():
        for name, (value, low, high) in s["simulate"](trial, 50, 0).items():
            assert 1 / 1.5 < (high - low).median() / (2 * 2.1 * value.std()) < 1.5, name


def test_shapes_too_close_for_float32_are_told_apart_in_float64():
    generator = torch.Generator().manual_seed(0)
    walk = torch.randn(30, 40, generator=generator).cumsum(0)
    curves = walk + 3e-5 * torch.randn(4, 30, 40, generator=generator)
    with pytest.raises(ts.UndefinedValueError, match="the same shape, to within 9e-05; float64"):
        F.shape_space(curves, resolution=100)
    assert 2.5 < F.shape_space(curves.double(), resolution=100).effective_dimension <= 3


def test_intervals_that_were_measured_to_be_too_narrow_say_so():
    curves, chains = walks(range(20, 32), 6), walks(range(20, 32), 3, 1)
    groups = [i for i, rows in enumerate(curves) for _ in rows]
    for call in (
        lambda: F.filtration_moment(curves, chains, k=3, interval=True),
        lambda: F.idcor(torch.cat(curves), torch.cat(chains), permutations=0, groups=groups, interval=True),
        lambda: F.shape_space(curves, convention="geomstats", resolution=40, interval=True),
    ):
        with pytest.warns(ts.GeometryWarning, match="the interval may be too narrow"):
            call()
    pytest.importorskip("pandas")
    metric = ts.GraphFiltration(k=3, interval=True)
    metric.update(curves, chains)
    assert [bool(note) for note in metric.table().note] == [False, True, True]
