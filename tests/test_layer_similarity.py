"""Layer against layer, and the work that metrics share."""

import re

import pytest
import torch
from cases import assert_same
from conftest import ROOT
from data import padded, randn, tiny_esm, tokens, walks

import torchshape as ts
import torchshape.functional as F
from torchshape._points import alignment, canonical, kernels, neighbors

LENGTHS = [20, 31, 17, 25]
METRICS = {
    "cka": ts.CKA(),
    "rbf": ts.CKA(kernel="rbf", max_samples=50),
    "dcor": ts.DistanceCorrelation(level="sequence"),
    "svcca": ts.SVCCA(),
    "procrustes": ts.ProcrustesDistance(),
    "rsa": ts.RSA(max_samples=50),
    "imbalance": ts.InformationImbalance(2),
    "overlap": ts.NeighborhoodOverlap(5, max_samples=50, seed=3),
    "cor": ts.IdCor(permutations=0, max_samples=60),
    "shape": ts.ShapeDistance(resolution=40),
}


def model(widths, seed, **options):
    return [walks(LENGTHS, width, seed + i, **options) for i, width in enumerate(widths)]


def calls_of(monkeypatch, module, name):
    calls, original = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args, **kwargs: calls.append(args) or original(*args, **kwargs))
    return calls


@pytest.mark.parametrize("between", [False, True])
def test_each_entry_is_what_the_metric_gives_for_that_pair(device, between):
    first, second = model([3, 3, 40], 0, device=device), model([8, 5], 7, device=device)
    found = ts.layer_similarity(first, second if between else None, metrics=METRICS)
    for name, template in METRICS.items():
        for i, x in enumerate(first):
            for j, y in enumerate(second if between else first):
                metric = template.clone()
                metric.update(x, y)
                value = metric.compute()
                expected = {f"{name}/{f}": v for f, v in value.items()} if isinstance(value, dict) else {name: value}
                assert_same({key: found[key][i, j] for key in expected}, expected)


def test_padded_layers_lists_and_points_agree():
    layers, metrics = model([6, 9], 0), {"cka": ts.CKA(), "cor": ts.IdCor(permutations=5)}
    batches, masks = zip(*map(padded, layers), strict=True)
    expected = ts.layer_similarity(layers, metrics=metrics, groups=list("abcd"))
    assert_same(ts.layer_similarity(batches, metrics=metrics, mask=masks[0], groups=list("abcd")), expected)
    points, groups = [torch.cat(x) for x in layers], [g for g, n in zip("abcd", LENGTHS, strict=True) for _ in range(n)]
    assert_same(ts.layer_similarity(points, metrics=metrics, groups=groups), expected)
    assert expected["cor/null_mean"][0, 1] == F.idcor(*points, permutations=5, groups=groups).null_mean


def test_each_layers_own_work_is_done_once(monkeypatch):
    spied = [(neighbors, "_search"), (kernels, "_pair_at"), (canonical, "whitening"), (alignment, "squared_tile")]
    searches, medians, bases, tiles = (calls_of(monkeypatch, *place) for place in spied)
    layers = [randn(80, 4 + i, seed=i) for i in range(5)]
    metrics = {
        "few": ts.NeighborhoodOverlap(5),
        "imbalance": ts.InformationImbalance(),
        "many": ts.NeighborhoodOverlap(),
    }
    ts.layer_similarity(layers, metrics=metrics | {"rbf": ts.CKA(kernel="rbf"), "svcca": ts.SVCCA()})
    assert [len(calls) for calls in (searches, medians, bases, tiles)] == [5, 5, 5, 5]
    searches.clear()
    ts.layer_similarity(layers[:2], layers[2:], metrics={"cor": ts.IdCor(permutations=3)})
    assert len(searches) == 5 + 2 * 3  # each layer, and each pair side by side


def test_a_layer_without_a_value_spares_the_others():
    layers = dict(zip("abc", model([4, 4, 4], 0), strict=True))
    layers["b"] = [torch.ones_like(curve) for curve in layers["b"]]
    with pytest.warns(ts.GeometryWarning) as caught:
        found = ts.layer_similarity(layers, metrics=METRICS)
    assert {str(w.message).partition(":")[0] for w in caught} == set(METRICS)
    assert all("layers['b']" in str(w.message) or "shape" in str(w.message) for w in caught)
    expected = ts.layer_similarity([layers["a"], layers["c"]], metrics=METRICS)
    assert_same({key: matrix[::2, ::2] for key, matrix in found.items()}, expected)
    assert all(matrix[1].isnan().all() and matrix[:, 1].isnan().all() for matrix in found.values())


def test_mistakes_are_named():
    x = randn(40, 3)
    with pytest.raises(ValueError, match=r"other\[0\] as y: x has 40 rows but y has 39"):
        ts.layer_similarity([x], [x[1:]], metrics={"cka": ts.CKA()})
    with pytest.raises(TypeError, match="'id' must be a metric of two inputs"):
        ts.layer_similarity([x], metrics={"id": ts.TwoNN()})
    with pytest.raises(ValueError, match="layers is empty"):
        ts.layer_similarity({}, metrics={"cka": ts.CKA()})


def test_a_probe_searches_each_layer_once_and_feeds_the_matrix(monkeypatch):
    net, batch, labels = tiny_esm().eval(), tokens([40, 31, 50]), ["a", "b", "a"]
    metrics = {"id": ts.TwoNN(), "mle": ts.MLEDimension(), "class": ts.LabelOverlap(), "gride": ts.Gride()}
    metrics |= {"near": ts.Bind(ts.NeighborhoodOverlap(), to="previous"), "cka": ts.Bind(ts.CKA(), to="previous")}
    metrics |= {"by": ts.Grouped(ts.EffectiveRank(), by="labels")}
    with ts.Probe(net, metrics, [1, 2]) as probe, ts.Probe(net, {"rows": ts.Collect()}, [1, 2]) as rows:
        probe.set_batch(labels=labels)
        net(**batch)
    searches = calls_of(monkeypatch, neighbors, "_search")
    values = probe.compute()
    assert len(searches) == 3  # layer 1 is also layer 2's second input
    assert list(values)[:3] == ["layer_1/id", "layer_1/mle", "layer_1/class"]
    x, by_row = rows.compute()["layer_2/rows"], ["a"] * 40 + ["b"] * 31 + ["a"] * 50
    matrices = ts.layer_similarity(rows.compute(), metrics={"near": ts.NeighborhoodOverlap(), "cka": ts.CKA()})
    expected = {"id": F.twonn(x), "mle": F.mle_dimension(x).dimension, "gride/dimension": F.gride(x).dimension}
    expected |= {"class": F.neighborhood_overlap(x, by_row), "by/b": F.effective_rank(x[40:71])}
    expected |= {name: matrix[1, 0] for name, matrix in matrices.items()}
    assert_same({name: values[f"layer_2/{name}"] for name in expected}, expected, 1e-6)


def test_the_code_in_the_manual_runs(capsys):
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "points.md").read_text("utf-8"), re.DOTALL)), {})
    printed = capsys.readouterr().out
    assert printed.count("tensor([[") == 3 and "nan" not in printed
