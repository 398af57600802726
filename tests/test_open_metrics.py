"""Our metrics among torchmetrics' tools, other people's in a probe, and what every metric offers."""

import inspect
import pickle
from copy import deepcopy

import pytest
import torch
import torchmetrics
from cases import CASES, LABELS, LENGTHS, assert_same, feed, inputs_of
from data import padded, randn, walks
from torchmetrics.wrappers import BootStrapper, MetricTracker, MinMaxMetric, MultitaskWrapper, Running

import torchshape as ts
import torchshape.functional as F
from torchshape._points import filtration, neighbors
from torchshape.metrics import shape_space

CURVES, CHAINS = walks(LENGTHS, 24), walks(LENGTHS, 3, 2)


class MeanLength(torchmetrics.Metric):
    def __init__(self):
        super().__init__()
        self.add_state("sums", torch.zeros(2), dist_reduce_fx="sum")

    def update(self, sequences, weights=None):
        weights = torch.ones(len(sequences)) if weights is None else torch.as_tensor(weights)
        lengths = torch.tensor([float(len(rows)) for rows in sequences])
        self.sums = self.sums + torch.stack([weights @ lengths, weights.sum()]).to(self.device)

    def compute(self):
        return {"mean": self.sums[0] / self.sums[1], "count": float(self.sums[1])}


class Spread(ts.PointMetric):
    def measure(self, points):
        return points.std(0)[:2]


@pytest.mark.parametrize("name", ["twonn", "idcor", "shape space", "cka", "filtration", "grouped twonn"])
def test_running_gives_the_value_of_its_window(name):
    case = CASES[name]
    running, plain, inputs = Running(case.metric(), window=2), case.metric(), inputs_of(case)
    for places in (range(3), range(3, 6), range(6, 10)):
        keywords = {"label": [LABELS[i] for i in places]} if name.startswith("grouped") else {}
        running.update(*([x[i] for i in places] for x in inputs), ids=list(places), **keywords)
    feed(plain, inputs, range(3, 10), ids=True)
    assert_same(running.to(torch.float16).compute(), plain.compute())


def test_the_other_wrappers():
    points = randn(300, 4)
    boot, extremes = BootStrapper(ts.EffectiveRank(), 5), MinMaxMetric(ts.TwoNN())
    tracker, tasks = MetricTracker(ts.TwoNN(), maximize=True), MultitaskWrapper({"a": ts.CKA()})
    for metric in (boot, extremes):
        metric.update(points)
    for width in (2, 4):
        tracker.increment()
        tracker.update(points[:, :width])
    tasks.update({"a": points}, {"a": -points})
    assert boot.compute()["mean"] == pytest.approx(4, abs=0.1) and extremes.compute()["max"] == F.twonn(points)
    assert tracker.best_metric(return_step=True)[1] == 1 and tasks.compute()["a"] == pytest.approx(1)


def test_a_collection_keeps_metrics_apart_and_an_interval_keeps_its_name():
    collection = torchmetrics.MetricCollection({"id": ts.TwoNN(interval=True), "few": ts.TwoNN(max_samples=50)})
    for part in (CURVES[:5], CURVES[5:]):
        assert {"id_value", "few"} <= collection(part).keys()
    values = collection.compute()
    assert values["id_low"] < values["id_value"] == values["value"] == F.twonn(torch.cat(CURVES)) != values["few"]
    assert collection["id"].compute().keys() == {"value", "low", "high"}
    both = torchmetrics.MetricCollection({"a": ts.TwoNN(interval=True), "b": ts.TwoNN(interval=True, seed=1)})
    both.update(CURVES)
    assert both.compute().keys() == {f"{name}_{field}" for name in "ab" for field in ("value", "low", "high")}


def test_torchmetrics_keywords():
    def with_another(state, group):
        return [state, other.gathered[0]]

    other, usual = ts.TwoNN(), {"compute_on_cpu": True, "compute_with_cache": True, "dist_sync_on_step": True}
    other.update(CURVES[5:])
    metric = ts.TwoNN(dist_sync_fn=with_another, distributed_available_fn=lambda: True)
    metric.update(CURVES[:5])
    assert_same(metric.compute(), F.twonn(torch.cat(CURVES)))
    assert_same(ts.TwoNN(**usual)(CURVES), F.twonn(torch.cat(CURVES)))
    assert ts.TwoNN(**usual).state_device == torch.device("cpu")


@pytest.mark.parametrize("temperature", [None, 0.1])
def test_is_differentiable_tells_the_truth(temperature):
    curves, options = [x.clone().requires_grad_() for x in CURVES], {"k": 3, "temperature": temperature}
    calls = [
        (ts.GraphFiltration(**options), [curves, CHAINS], {}),
        (ts.NeighborhoodOverlap(**options), [curves, CHAINS], {}),
        (ts.InformationImbalance(**options), [curves, CHAINS], {}),
        (ts.LabelOverlap(**options), [curves], {"labels": LABELS}),
        (ts.Grouped(ts.GraphFiltration(**options), "c"), [curves, CHAINS], {"c": LABELS}),
    ]
    for metric, inputs, keywords in calls:
        value = metric(*inputs, **keywords)
        value = next(iter(value.values())) if isinstance(value, dict) else value
        assert value.requires_grad == deepcopy(metric).is_differentiable == (temperature is not None)


def test_update_shows_its_arguments():
    grouped = pickle.loads(pickle.dumps(ts.Grouped(ts.GraphFiltration(), "fold")))
    assert list(inspect.signature(grouped.update).parameters) == ["curves", "structures", "mask", "ids", "fold"]
    for case in CASES.values():
        assert "args" not in inspect.signature(case.metric().update).parameters


def test_both_names_of_a_level_are_one_setting():
    metric = ts.TwoNN(level="protein")
    metric.update(CURVES)
    same = ts.TwoNN(level="sequence")
    same.load_state_dict(metric.state_dict())
    assert same.compute() == metric.compute() and ts.CKA(level="residue").level == "token"


def test_a_probe_takes_any_metric(device):
    model, (batch, mask) = torch.nn.Sequential(torch.nn.Linear(24, 24)).to(device), padded(CURVES, fill=0.0)
    metrics = {"length": MeanLength(), "recent": Running(ts.EffectiveRank(), 1), "own": Spread()}
    with ts.Probe(model, metrics, "0") as probe, torch.no_grad():
        for part in (slice(0, 4), slice(4, 10)):
            probe.set_batch(mask=mask[part].to(device), weights=[1.0] * len(mask[part]))
            rows = model(batch[part].to(device))[mask[part].to(device)]
    values = probe.compute()
    assert values["0/length/mean"].item() == pytest.approx(sum(LENGTHS) / 10) and values["0/length/count"] == 10
    assert probe.last["0/length/count"] == 6 and values["0/own"].shape == (2,)
    assert_same(values["0/recent"], F.effective_rank(rows))
    pytest.importorskip("pandas")
    assert probe.table().metric.tolist() == ["length/mean", "length/count", "recent", "own", "own"]
    probe.reset()
    assert not probe.metric("0", "length").sums.any()


def test_a_probe_takes_rows_that_were_computed_elsewhere():
    model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Identity())
    probe = ts.Probe(model, {"cka": ts.Bind(ts.CKA(), to={"1": "0"}), "id": ts.TwoNN()}, "1")
    with pytest.raises(ValueError, match="also needs the rows of layer '0'"):
        probe.update({"1": CURVES})
    probe.update({"0": CHAINS, "1": CURVES})
    expected = {"1/cka": F.cka(torch.cat(CURVES), torch.cat(CHAINS)), "1/id": F.twonn(torch.cat(CURVES))}
    assert_same(probe.compute(), expected)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.capped and "label" not in name])
def test_a_metric_that_knows_what_is_coming_needs_less_and_gives_the_same(name):
    case, by_row = CASES[name], name in ("twonn", "collect", "mle")
    inputs, (told, plain) = inputs_of(case), (case.metric(max_samples=8 if by_row else 7, seed=2) for _ in "ab")
    labels = {"label": LABELS} if isinstance(told, ts.Grouped) else {}
    needs = told.expect(LENGTHS, 24, ids=range(10), **labels)
    assert len(needs.ids) < 10 or labels
    for i in needs.ids:
        feed(told, inputs, [i], ids=True)
    feed(plain, inputs, range(10), ids=True)
    assert_same([cell.value for cell in told._cells()], [cell.value for cell in plain._cells()], 1e-3)


def test_the_estimate_is_what_the_state_takes():
    for metric in (ts.TwoNN(max_samples=100), ts.ShapeSpace(), ts.FlattenedDimension(), ts.EffectiveRank()):
        kept = sum(metric.expect(LENGTHS, 24).kept.values())
        metric.update(CURVES)
        held = sum(x.nbytes for x in metric.state_dict().values() if x.is_floating_point())
        assert held == pytest.approx(kept, rel=0.25), metric


def test_work_is_shared_inside_the_block_alone(monkeypatch):
    calls = []
    for module, name in (neighbors, "_search"), (filtration, "squared_distances_within"), (shape_space, "curve_steps"):
        work = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, name=name, work=work: calls.append(name) or work(*a))
    curves, chains = walks([30] * 4, 8), walks([30] * 4, 3, 1)

    def values():
        calls.clear()
        found = [ts.MLEDimension()(curves), ts.TwoNN()(curves)]
        for metric in (ts.ShapeSpace(resolution=40), ts.FrechetRadius(resolution=50)):
            metric.update(curves)
            found.append(metric.compute())
        found += [ts.GraphFiltration(k=2, min_separation=apart)(curves, chains) for apart in (1, 6)]
        return [*found, ts.Grouped(ts.GraphFiltration(k=2), "c")(curves, chains, c=list("abab"))]

    with ts.shared_work():
        together, count = values(), calls.count("_search") + calls.count("curve_steps")
        assert count == 2 and calls.count("squared_distances_within") <= 4
    assert_same(together, values())
    assert len(calls) > 12


def test_a_smaller_sample_of_the_same_rows_takes_no_memory_of_its_own():
    large, small = ts.TwoNN(max_samples=100), ts.IdCor(max_samples=50)
    with ts.shared_work():
        large.update(CURVES)
        small.update(CURVES, CHAINS)
    assert large._store.chunks[0]["x"].data_ptr() == small._store.chunks[0]["x"].data_ptr()


def test_each_proteins_own_filtration(device):
    curves, chains = ([x.to(device) for x in side] for side in (CURVES, CHAINS))
    metric, ids = ts.GraphFiltration(k=[2, 10], reduction="none"), list("jihgfedcba")
    metric.update(curves, chains, ids=ids)
    found = metric.compute().flip(0)
    assert metric.sequence_ids() == sorted(ids) and found[:, 1].isnan().tolist() == [n < 12 for n in LENGTHS]
    assert_same(found[3], F.filtration_moment(curves[3:4], chains[3:4], k=[2, 10]))


def test_a_table_gives_the_reason_for_a_missing_value():
    pytest.importorskip("pandas")
    metric = ts.ShapeSpace()
    metric.update([torch.eye(4)])
    radius, dimension = metric.table().itertuples()
    assert (radius.field, radius.note) == ("frechet_radius", "") and radius.value == pytest.approx(0, abs=1e-3)
    assert dimension.value != dimension.value and "one curve" in dimension.note
