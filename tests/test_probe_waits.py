"""A probed pass waits for an accelerator as often with many layers as with few."""

from collections import Counter
from contextlib import nullcontext
from functools import cache, partial

import pytest
import stand_in
import torch
from cases import CASES, assert_same
from data import tiny_esm, tokens, walks

import torchshape as ts

LENGTHS = [36, 33, 35, 34]
NAMES = ["twonn", "twonn of sequences", "collect", "idcor", "shape space", "geomstats", "flattened", "filtration"]
NAMES += ["grouped twonn", "grouped filtration", "effective rank", "cka", "rbf cka", "label overlap", "distance"]
METRICS = {name: CASES[name].metric for name in NAMES} | {
    "label score": ts.LabelScore,
    "drift": ts.Drift,
    "elastic distance": partial(ts.ElasticDistance, max_stretch=1),
    "hard filtration": partial(ts.GraphFiltration, k=3),
    "excess": partial(ts.GraphFiltration, k=3, excess=True),
}


@cache
def model_on(device):
    return tiny_esm("EsmModel", num_hidden_layers=3).eval().to(device)


def counts_of_a_pass(metric, layers, device):
    """Of the second pass, which finds a state, with all side inputs on the device."""
    model, numbers = model_on(device), torch.arange(len(LENGTHS), device=device)
    probe = ts.Probe(model, {"metric": ts.Bind(metric, 0) if metric._arity == 2 else metric}, layers)
    side_inputs = dict.fromkeys(["label", "labels", "targets", "groups"], numbers % 2)
    side_inputs |= {"structures": walks(LENGTHS, 3, device=device)}
    wanted = {name: value for name, value in side_inputs.items() if name in metric._side_inputs()}
    with probe, torch.no_grad():
        for seed in range(2):
            batch = tokens(LENGTHS, seed, device)
            probe.set_batch(ids=numbers + 4 * seed, mask=batch["input_ids"] != 4, **wanted)
            with stand_in.counting() as counts:
                model(**batch)
    return counts


@pytest.mark.parametrize("state", ["on the device", "on the CPU", "without float64"])
@pytest.mark.parametrize("name", METRICS)
def test_waits_do_not_grow_with_the_layers(counted, name, state):
    metric = METRICS[name](state_device="cpu" if state == "on the CPU" else None)
    with stand_in.without_float64() if state == "without float64" else nullcontext():
        few, many = (counts_of_a_pass(metric, layers, counted) for layers in ([1], [1, 2, 3]))
    assert Counter(many.waits) == Counter(few.waits) and few.waits
    assert Counter(many.uploads) == Counter(few.uploads)


@pytest.mark.parametrize("state_device", [None, "cpu"])
def test_a_check_that_was_put_off_still_names_its_layer_and_loses_nothing(accelerator, state_device):
    model = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(3))).to(accelerator)
    x = torch.stack(walks([9, 9], 4, device=accelerator))
    with ts.Probe(model, {"rows": ts.Collect(state_device=state_device)}, "*") as probe, torch.no_grad():
        model(x)
        before = probe.compute()
        model[1].bias[2] = torch.inf
        with pytest.raises(ValueError, match=r"^1 has non-finite values .* row 0"):
            model(x)
    assert_same(probe.compute(), before, 0)


def test_a_curve_without_a_shape_is_found_among_the_checks_that_were_put_off(accelerator):
    model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.ReLU())
    x = torch.stack(walks([9] * 4, 12, device=accelerator))
    x[2] = -x[2].abs()
    with ts.Probe(model, {"radius": ts.FrechetRadius(resolution=20)}, "*") as probe:
        model(x)
    with pytest.warns(ts.GeometryWarning, match="1/radius"):
        values = probe.compute()
    assert values["0/radius"].isfinite() and values["1/radius"].isnan()


@pytest.mark.parametrize("metric", [partial(ts.ShapeDistance, resolution=60), ts.ElasticDistance])
def test_a_pass_with_curves_that_coincide_is_done_again_with_care(accelerator, metric):
    model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Identity())
    with ts.Probe(model, {"distance": ts.Bind(metric(), "previous")}, "*") as probe:
        model(torch.stack(walks([20, 20], 24, device=accelerator)))
    assert probe.compute()["1/distance"] < 1e-5
