"""Off the CPU, functions, metrics and the probe give the CPU's values and gradients.

That holds on a device without float64 too, whose tensors are measured on the CPU.
"""

from copy import deepcopy
from functools import cache

import pytest
import stand_in
import torch
from cases import CASES, LENGTHS, R, assert_same, feed, inputs_of
from data import randn, tiny_esm, tokens, walks
from test_contract import CALLS, curves
from torch.utils._pytree import tree_leaves, tree_map_only

import torchshape as ts
import torchshape.functional as F
from torchshape._core import devices

EVERY = range(len(LENGTHS))


def fetched(found, device):
    """``found`` on the CPU, after a check that all of it was on ``device``."""
    assert {x.device for x in tree_leaves(found) if isinstance(x, torch.Tensor)} == {device}
    return tree_map_only(torch.Tensor, lambda x: x.detach().cpu(), found)


def gradients(value, inputs):
    """Of a sum in which each entry has a weight of its own, or None if ``value`` has no gradient."""
    parts = [x for x in tree_leaves(value) if x.requires_grad]
    loss = sum((x * randn(*x.shape, 1, device=x.device)[..., 0]).sum() for x in parts)
    return torch.autograd.grad(loss, inputs, materialize_grads=True) if parts else None


def of_function(name, device):
    inputs = [x.requires_grad_() for x in curves(device)]
    value = CALLS[name](inputs)
    return fetched([value, gradients(value, inputs)], device)


def of_metric(name, device):
    """The value of the last batch with its gradients, and that of both batches."""
    metric = CASES[name].metric()
    # Curves that are shorter than they are wide need far fewer operations, and the stand-in is slow at each.
    inputs = [[x[: 9 + i % 2] for i, x in enumerate(side)] for side in inputs_of(CASES[name], device=device)]
    feed(metric, inputs, EVERY[:2])
    inputs[0] = [x.requires_grad_() for x in inputs[0]]
    value = feed(metric, inputs, EVERY[2:], call="forward")
    values = [value, metric.compute()]
    if name == "mean":  # it is defined up to a rotation
        values = [mean @ mean.mT for mean in values]
    return fetched([values, gradients(values[0], inputs[0])], device)


def of_probe(state_device, device):
    """The gathered values after saving and loading, and the last pass's with the gradients of the weights."""
    model, lengths = tiny_esm("EsmModel").eval().to(device), [14, 15, 15, 14, 15]
    metrics = {
        "id": ts.TwoNN(state_device=state_device),
        "cka": ts.Bind(ts.CKA(state_device=state_device), "previous"),
        "fit": ts.Bind(ts.CKA(state_device=state_device), "structures"),
        "shape": ts.ShapeSpace(**R, state_device=state_device),
        "graph": ts.Grouped(ts.GraphFiltration(k=3, temperature=0.1, state_device=state_device), "fold"),
    }
    with ts.Probe(model, metrics, [1, 2], grad=True) as probe:
        for seed in range(2):
            probe.set_batch(structures=walks(lengths, 3, seed, dtype=torch.float64), fold=list("abbab"))
            model(**tokens(lengths, seed, device))
    loaded = ts.Probe(model, metrics, [1, 2]).to(device)
    loaded.load_state_dict(deepcopy(probe).state_dict())
    values = [{key: x.float() for key, x in found.items()} for found in (loaded.compute(), probe.last)]
    return fetched([values, gradients(values[1], [model.encoder.layer[0].output.dense.weight])], device)


@cache
def on_the_cpu(measure, name):
    return measure(name, torch.device("cpu"))


@pytest.mark.parametrize("name", CALLS)
def test_functions(accelerator, name):
    assert_same(of_function(name, accelerator), on_the_cpu(of_function, name))


@pytest.mark.parametrize("name", CALLS)
def test_functions_without_float64(lacking_float64, name):
    assert_same(of_function(name, lacking_float64), on_the_cpu(of_function, name))


@pytest.mark.parametrize("name", CASES)
def test_metrics(accelerator, name):
    assert_same(of_metric(name, accelerator), on_the_cpu(of_metric, name))


@pytest.mark.parametrize("name", CASES)
def test_metrics_without_float64(lacking_float64, name):
    assert_same(of_metric(name, lacking_float64), on_the_cpu(of_metric, name))


@pytest.mark.parametrize("state_device", [None, "cpu"])
def test_a_probe(accelerator, state_device):
    assert_same(of_probe(state_device, accelerator), on_the_cpu(of_probe, None), 1e-3)


@pytest.mark.parametrize("state_device", [None, "cpu"])
def test_a_probe_without_float64(lacking_float64, state_device):
    assert_same(of_probe(state_device, lacking_float64), on_the_cpu(of_probe, None), 1e-3)


def test_layers_are_compared_without_float64(lacking_float64):
    layers, metrics = [randn(40, 6, seed=seed) for seed in range(3)], {"cka": ts.CKA(), "rsa": ts.RSA()}
    found = ts.layer_similarity([x.to(lacking_float64) for x in layers], metrics=metrics)
    assert_same(fetched(found, lacking_float64), ts.layer_similarity(layers, metrics=metrics))


def test_a_call_without_float64_takes_other_inputs_from_the_cpu(lacking_float64):
    x, structures = walks([12, 15], 8), walks([12, 15], 3, dtype=torch.float64)
    found = F.filtration_moment([rows.to(lacking_float64) for rows in x], structures, k=[2, 4])
    assert_same(fetched(found, lacking_float64), F.filtration_moment(x, structures, k=[2, 4]))


def test_an_undefined_value_without_float64_keeps_its_defined_part_on_the_device(lacking_float64):
    x, structures = walks([6], 8, device=lacking_float64), walks([6], 3)
    with pytest.raises(ts.UndefinedValueError) as raised:
        F.filtration_moment(x, structures, k=[2, 9])
    assert fetched(raised.value.partial, lacking_float64).isnan().tolist() == [False, True]


def test_what_a_device_can_do_is_asked_of_it(counted, monkeypatch):
    assert devices.has_float64(counted) and devices.free_memory(counted) is None
    with stand_in.without_float64():
        assert devices.working_device(counted).type == "cpu"
    assert devices.default_device().type == "cpu"
    with stand_in.announced():
        assert devices.default_device().type == counted.type

    def offer(**functions):
        for name, count in functions.items():
            monkeypatch.setattr(devices.backend(counted), name, lambda *_, count=count: count, raising=False)

    offer(recommended_max_memory=900, current_allocated_memory=200)  # as torch.mps
    assert devices.free_memory(counted) == 700
    offer(mem_get_info=(500, 1000))
    assert devices.free_memory(counted) == 500
    offer(memory_reserved=300, memory_allocated=100)  # as torch.cuda, whose cache is free for torch
    assert devices.free_memory(counted) == 700
