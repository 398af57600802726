import io
from copy import deepcopy
from pathlib import Path

import pytest
import torch
from cases import CASES, LENGTHS, R, assert_same, feed, inputs_of, labels_for, owners
from data import padded, randn, walks
from torchmetrics import MetricCollection

import torchshape as ts
import torchshape.functional as F

EVERY = range(len(LENGTHS))


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


def leaves(value):
    return [leaf for item in value.values() for leaf in leaves(item)] if isinstance(value, dict) else [value]


@pytest.mark.parametrize("size", [1, 4, 10])
def test_batches_of_any_size_give_the_functions_value(device, case, size):
    metric, inputs = case.metric(), inputs_of(case, device=device)
    for start in EVERY[::size]:
        feed(metric, inputs, EVERY[start : start + size])
    assert_same(metric.compute(), case.function(*inputs))


@pytest.mark.parametrize("side", ["left", "right"])
def test_padded_batches_give_the_functions_value(device, case, side):
    metric, inputs = case.metric(state_device="cpu"), inputs_of(case, device=device, dtype=torch.float64)
    batches, masks = zip(*(padded(x, side) for x in inputs), strict=True)
    masks = masks if isinstance(metric, ts.ShapeDistance | ts.ElasticDistance) else masks[:1]
    metric.update(*batches, *masks, **labels_for(metric, EVERY))
    assert_same(metric.compute(), case.function(*inputs))


def test_order_does_not_matter_below_the_cap(device, case):
    metric, inputs = case.metric(), inputs_of(case, device=device)
    ordered = isinstance(metric, ts.Collect | ts.ShapeDistance | ts.ElasticDistance)
    feed(metric, inputs, EVERY[::-1], ids=ordered)
    assert_same(metric.compute(), case.function(*inputs))


def test_above_the_cap_the_sample_ignores_batch_size_and_with_ids_order(device, case):
    options, inputs = {"max_samples": 6} if case.capped else {}, inputs_of(case, device=device)
    whole, single, backwards = (case.metric(**options) for _ in range(3))
    feed(whole, inputs, EVERY)
    for i in EVERY:
        feed(single, inputs, [i])
        feed(backwards, inputs, [EVERY[-1 - i]], ids=True)
    assert_same(single.compute(), whole.compute())
    assert_same(backwards.compute(), whole.compute())


def test_a_call_gives_the_batchs_value_with_gradients_and_keeps_no_graph(device, case):
    metric, inputs = case.metric(), inputs_of(case, device=device)
    feed(metric, inputs, [3])
    inputs[0] = [x.requires_grad_() for x in inputs[0]]
    value = feed(metric, inputs, EVERY, call="forward")
    expected = case.function(*inputs)
    assert_same(value, {key: expected[key] for key in value} if isinstance(value, dict) else expected)
    sum(leaf.square().sum() for leaf in leaves(value)).backward()
    assert all(x.grad.isfinite().all() for x in inputs[0]) and any(x.grad.any() for x in inputs[0])
    assert not any(tensor.requires_grad for tensor in deepcopy(metric).state_dict().values())


@pytest.mark.parametrize("call", ["update", "forward"])
def test_a_rejected_batch_leaves_the_state_as_it_was(device, case, call):
    metric, inputs = case.metric(), inputs_of(case, device=device)
    feed(metric, inputs, EVERY)
    before = metric.state_dict()
    inputs[-1][4][2, 1] = torch.inf
    with pytest.raises(ValueError, match=r"\[4\] has non-finite values .* row 2"):
        feed(metric, inputs, EVERY, call=call)
    assert_same(metric.state_dict(), before, 0)


@pytest.mark.parametrize("way", ["file", "deepcopy", "pickle", "merge"])
def test_state_survives_and_goes_on_as_if_never_stopped(device, case, way):
    options, inputs = {"max_samples": 6} if case.capped else {}, inputs_of(case, device=device)
    first, resumed, buffer = case.metric(**options), case.metric(**options).to(device), io.BytesIO()
    with torch.inference_mode():
        feed(first, inputs, EVERY[:8])
    torch.save(first if way == "pickle" else first.state_dict(), buffer)
    saved = torch.load(io.BytesIO(buffer.getvalue()), weights_only=way != "pickle")
    if way == "file":
        feed(resumed, inputs, [0])  # loading replaces this
        resumed.load_state_dict(saved)
    elif way == "merge":
        resumed.merge_state(first)
    else:
        resumed = saved if way == "pickle" else deepcopy(first)
    for metric in (first, resumed):
        feed(metric, inputs, EVERY[8:])
    assert_same(resumed.compute(), first.compute(), 1e-6)


def test_casting_the_parent_leaves_the_state_alone_and_reset_empties_it(case):
    metric, inputs = case.metric(), inputs_of(case)
    feed(metric, inputs, EVERY)
    torch.nn.Sequential(metric).to(torch.bfloat16).half()
    assert_same(metric.compute(), case.function(*inputs))
    metric.reset()
    with pytest.raises(ts.UndefinedValueError, match="gathered nothing"):
        metric.compute()


def test_plot_draws_something(case):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    metric = case.metric()
    feed(metric, inputs_of(case), EVERY)
    figure, ax = metric.plot()
    assert ax.lines
    pyplot.close(figure)


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("saved/format_*.pt")), ids=lambda path: path.name)
def test_states_of_every_released_format_load_and_go_on(path):
    """Each was saved after the first eight sequences, with a cap of six."""
    for name, state in torch.load(path, weights_only=True).items():
        case = CASES[name]
        options, inputs = {"max_samples": 6} if case.capped else {}, inputs_of(case)
        resumed, unbroken = case.metric(**options), case.metric(**options)
        resumed.load_state_dict(state)
        feed(resumed, inputs, EVERY[8:])
        feed(unbroken, inputs, EVERY)
        assert_same(resumed.compute(), unbroken.compute())


def test_state_of_other_settings_or_a_later_format_is_refused_and_nothing_is_lost():
    metric, x = ts.TwoNN(), randn(30, 4)
    metric.update(x)
    with pytest.raises(ValueError, match=r"gathered with .*'sequence'"):
        metric.load_state_dict(ts.TwoNN(level="sequence").state_dict())
    with pytest.raises(ValueError, match="'max_samples': 50"):  # a smaller sample would weigh too little in this one
        metric.merge_state(ts.TwoNN(max_samples=50))
    with pytest.raises(ValueError, match="format version 2"):
        metric.load_state_dict(metric.state_dict() | {"format_version": torch.tensor(2)})
    with pytest.raises(ValueError, match="5 features but earlier ones had 4"):
        metric.update(randn(30, 5))
    assert metric.compute() == F.twonn(x)
    metric.persistent(False)
    assert not metric.state_dict()


def test_the_sample_is_uniform_bounded_and_seeded():
    stream = torch.arange(40_000.0).view(400, 100, 1)
    samples = []
    for seed in (0, 1):
        metric = ts.Collect(max_samples=2000, seed=seed)
        for batch in stream.split(8):
            metric.update(batch)
            assert sum(len(chunk["x"]) for chunk in metric._store.chunks) <= 2500
        samples.append(kept := metric.compute()[:, 0].long())
        assert len(kept) == 2000 and metric.sequence_ids() == (kept // 100).tolist()
        for tenths in (kept // 4000, kept % 100 // 10):
            assert ((tenths.bincount() - 200).abs() < 4 * 200**0.5).all()
    assert torch.isin(*samples).float().mean() < 0.1


def test_curves_are_kept_in_their_reduced_form():
    metric = ts.ShapeSpace()
    metric.update(walks([50] * 4, 1280))
    assert sum(x.numel() for x in metric.state_dict().values() if x.is_floating_point()) <= 4 * 50 * 50


def test_a_collection_keeps_its_metrics_apart():
    curves = walks(LENGTHS, 24)
    members = {"id": ts.TwoNN(), "few": ts.TwoNN(max_samples=50), "radius": ts.FrechetRadius(**R)}
    alone, collection = deepcopy(members), MetricCollection(members)
    for batch in (curves[:1], curves[1:]):
        for metric in (collection, *alone.values()):
            metric.update(*padded(batch)[:1], mask=padded(batch)[1])
    assert_same(collection.compute(), {name: metric.compute() for name, metric in alone.items()})


def test_idcor_takes_groups_by_sequence_or_by_row():
    x, y = walks(LENGTHS, 8), walks(LENGTHS, 6, 1)
    expected = F.idcor(torch.cat(x), torch.cat(y), permutations=9, groups=owners(x)).given()
    by_sequence, by_row = ts.IdCor(permutations=9), ts.IdCor(permutations=9)
    by_sequence.update(x, y, groups=[f"protein {i}" for i in EVERY])
    by_row.update(torch.cat(x), torch.cat(y), groups=owners(x))
    assert_same([by_sequence.compute(), by_row.compute()], [expected, expected])
    with pytest.raises(ValueError, match='level="sequence"'):
        by_sequence.update(x, y[::-1])


def test_grouping_by_residue_has_a_cap_for_each_label_and_spares_the_defined_ones():
    x, labels = randn(2, 40, 5), torch.arange(80).view(2, 40) % 2
    labels[0, 0] = 7
    rows, dimension = ts.Grouped(ts.Collect(max_samples=30), "kind"), ts.Grouped(ts.TwoNN(), "kind")
    rows.update(x, kind=labels)
    assert {label: len(kept) for label, kept in rows.compute().items()} == {0: 30, 1: 30, 7: 1}
    dimension.update(x, kind=labels.tolist())
    with pytest.warns(ts.GeometryWarning, match="kind 7: too few points"):
        values = dimension.compute()
    with pytest.raises(ValueError, match="sequence 1 of the batch has 40 residues but 39 rows in kind"):
        rows.update(x, kind=["MKVLA" * 8, "MKV" * 13])
    assert values[7].isnan() and values[1] == F.twonn(x[labels == 1])


def test_the_plain_modules_are_their_functions():
    a, b = walks([9, 14], 5), walks([9, 14], 5, 1)
    assert_same(ts.SRVTransform(order=3, **R)(a), F.srv_transform(a, order=3, **R), 0)
    assert_same(ts.ProcrustesAlign()(a, b), F.procrustes_align(a, b), 0)


def test_a_grouped_vector_plots_a_line_for_each_label():
    pytest.importorskip("matplotlib")
    metric = ts.Grouped(ts.Gride(k=[2, 4]), by="label")
    metric.update(torch.rand(2, 30, 4, generator=torch.Generator().manual_seed(0)), label=["a", "b"])
    _, ax = metric.plot()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["a", "b"] and ax.get_xlabel() == "scale"
