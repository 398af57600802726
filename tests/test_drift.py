"""The metric of what training changed, and the pictures of probes."""

from copy import deepcopy

import pytest
import torch
from data import randn, tiny_esm, tokens
from pytest import approx
from torch import nn

import torchshape as ts
import torchshape.functional as F


def proteins(count, seed, **options):
    """Base and tuned rows ``(count, 6, 8)``. The rows of a protein share an offset, so they are not independent."""
    base = randn(count, 1, 8, seed=seed, **options) + randn(count, 6, 8, seed=10_000 + seed, **options)
    return (base * 0.7 ** torch.arange(8, device=base.device)).tanh(), base


def test_the_fields_are_the_functions_values(device):
    tuned, base = proteins(45, 0, device=device)
    metric, x, y = ts.Drift(5, interval=True), tuned.flatten(0, 1), base.flatten(0, 1)
    for batch in zip(tuned.split(7), base.split(7), strict=True):
        metric.update(*batch)
    found, ranks = metric.compute(), (F.effective_rank(x), F.effective_rank(y))
    expected = {"cka": F.cka(x, y), "overlap": F.neighborhood_overlap(x, y, 5), "rank_ratio": ranks[0] / ranks[1]}
    for name, value in (expected | {"rank": ranks[0], "base_rank": ranks[1]}).items():
        assert found[f"{name}_low"] < found[name].item() == approx(value.item()) and found[name] < found[f"{name}_high"]


def test_the_intervals_cover_over_proteins():
    trials = []
    for seed in range(150):
        metric = ts.Drift(5, interval=True)
        metric.update(*proteins(40, seed))
        trials.append(metric.compute())
    for name in ("cka", "overlap", "rank", "rank_ratio"):
        value, low, high = (torch.stack([trial[name + end] for trial in trials]) for end in ("", "_low", "_high"))
        assert 0.9 <= ((low <= value.mean()) & (value.mean() <= high)).float().mean() < 1, name


def test_what_too_few_rows_or_proteins_leave_undefined_has_its_reason():
    metric = ts.Drift(interval=True)
    metric.update(*proteins(3, 0))
    table = metric.table().set_index("field")
    assert list(table.index[table.value.notna()]) == ["cka", "rank", "base_rank", "rank_ratio"]
    assert "k = 30 needs at least 32" in table.note["overlap"] and "8 different proteins" in table.note["cka_low"]


def test_the_sequence_that_moved_comes_first():
    base = proteins(30, 0)[1]
    tuned = 5 * base.flip(2) + 2
    tuned[17] += 4
    metric = ts.Drift()
    metric.update(tuned, base, ids=[f"p{i}" for i in range(30)])
    (name, first), (_, second), *_ = metric.by_sequence().items()
    assert name == "p17" and first > 4 * second


def networks():
    torch.manual_seed(0)
    base = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8))
    tuned = deepcopy(base)
    tuned[2].weight.data[2:] = 0
    return base, tuned


def test_bind_takes_the_same_layer_of_another_probe():
    (base, tuned), x = networks(), randn(200, 8)
    with ts.Probe(base, {}, "*") as before, ts.Probe(tuned, {"d": ts.Bind(ts.Drift(), to=before)}, "*") as probe:
        for batch in x.split(50):
            base(batch), tuned(batch)
    values = probe.compute()
    assert values["1/d/cka"].item() == approx(1) and values["2/d/cka"].item() == approx(F.cka(tuned(x), base(x)).item())
    assert values["2/d/rank"] <= 2 < values["2/d/base_rank"]  # two features are left
    with pytest.raises(TypeError, match="probe, and not the model"):
        ts.Probe(tuned, {"d": ts.Bind(ts.Drift(), to=base)}, "*")


@pytest.fixture
def pyplot():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    yield pyplot
    pyplot.close("all")


def probed(seed, metrics):
    model = tiny_esm(seed=seed).eval()
    with ts.Probe(model, metrics, [1, 2]) as probe, torch.no_grad():
        model(**tokens([12] * 10))
    return probe


def test_probes_share_panels_with_their_bands(pyplot):
    metrics = {"id": ts.TwoNN(interval=True), "scales": ts.Gride([2, 4, 6, 8, 10]), "rows": ts.Collect()}
    probes = {"_base": probed(0, metrics), r"$\nosuch$": probed(1, metrics | {"rank": ts.EffectiveRank()})}
    figure, axes = ts.plot_probes(probes)
    assert list(axes) == ["id", "scales/dimension", "scales/scale", "rank"] and len(axes["scales/scale"].lines) == 8
    assert [text.get_text() for text in axes["id"].get_legend().texts] == list(probes)
    for probe, line, band in zip(probes.values(), axes["id"].lines, axes["id"].collections, strict=True):
        values = {key: value.item() for key, value in probe.compute().items() if "/id/" in key}
        assert line.get_xydata().tolist() == [[layer, values[f"layer_{layer}/id/value"]] for layer in (1, 2)]
        assert set(band.get_paths()[0].vertices[:, 1]) == {x for key, x in values.items() if "value" not in key}
    figure.draw_without_rendering()  # a name is not read as a formula
    with pytest.raises(ValueError, match="nothing to draw"):
        probed(0, {"rows": ts.Collect()}).plot()


def test_one_call_draws_layer_against_layer(pyplot):
    first, second = (probed(seed, {"rows": ts.Collect()}) for seed in (0, 1))
    _, ax = ts.plot_similarity(first, second, metric=ts.RSA())
    expected = [[F.rsa(x, y).item() for y in second.compute().values()] for x in first.compute().values()]
    torch.testing.assert_close(ax.images[0].get_array().tolist(), expected, atol=1e-6, rtol=0)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["1", "2"]
    with pytest.raises(ValueError, match="one Collect"):
        ts.plot_similarity(probed(0, {"rank": ts.EffectiveRank()}))
