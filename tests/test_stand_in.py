"""The stand-in device refuses and counts what it says, and leaves the CPU alone."""

import copy
from contextlib import nullcontext

import pytest
import stand_in
import torch
from data import randn
from torch import nn
from torch.testing import assert_close


@pytest.fixture
def x(counted):
    return randn(6, 4, device=counted)


def test_values_and_gradients_are_the_cpus(x):
    model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 4))
    model[2].weight = model[0].weight
    moved = copy.deepcopy(model).to(x.device)
    for net, rows in ((model, x.cpu()), (moved, x)):
        torch.linalg.svdvals(net(rows)).sum().backward()
    assert moved[0].weight.grad.device == x.device
    assert_close(moved[0].weight.grad.cpu(), model[0].weight.grad)


@pytest.mark.parametrize("mode", [nullcontext, torch.inference_mode])
def test_tensors_can_be_made_and_changed_in_place(x, mode):
    def made(device):
        rows = x.to(device).clone()
        rows[1:3].unsqueeze_(0).mul_(2)
        rows[0, [1, 2]] = 5
        factories = [(torch.arange, 5), (torch.eye, 3), (torch.linspace, 0, 1, 4), (torch.triu_indices, 3, 3)]
        return [
            rows.t_(),
            x.to(device)[1],
            *(f(*args, device=device) for f, *args in [*factories, (torch.tensor, [1])]),
        ]

    with mode():
        for found, expected in zip(made(x.device), made("cpu"), strict=True):
            assert (found.device, found.shape, found.tolist()) == (x.device, expected.shape, expected.tolist())


def test_it_refuses_what_cuda_refuses(x):
    for mixed in (lambda: x + x.cpu(), lambda: x.cpu() @ x.T, lambda: torch.cat([x, x.cpu()])):
        with pytest.raises(RuntimeError, match="same device"):
            mixed()
    with pytest.raises(RuntimeError, match="indices should be"):
        x.cpu()[x[:, 0] > 0]
    with pytest.raises(RuntimeError, match="generator"):
        torch.randperm(3, generator=torch.Generator(), device=x.device)
    assert (x[torch.tensor([0, 1])] * torch.tensor(2.0)).device == x.device


def test_it_can_lack_float64(x):
    with stand_in.without_float64():
        for cast in (x.double, lambda: x.to("cpu", torch.float64), lambda: x.sum(dtype=torch.float64)):
            with pytest.raises(TypeError, match="float64"):
                cast()
        assert_close(x.cpu().double().to(x.device, torch.float32), x)
    assert x.double().dtype == torch.float64


def test_it_can_run_out_of_memory(x):
    with stand_in.memory(250) as memory:
        held = [x + 1, x.T, (x + 2)[0]]
        with pytest.raises(torch.OutOfMemoryError):
            x + 3
        held.clear()
        assert (memory.used, memory.peak, memory.refusals) == (0, 192, 1)


@pytest.mark.parametrize("mode", [nullcontext, torch.inference_mode])
def test_it_counts_products_and_waits(x, mode):
    with mode(), stand_in.counting() as counts:
        gram = x.T @ x
        x.double() @ x[0].double()
        torch.where(x > 0, x, 0).sum(0)
        assert not counts.waits
        torch.linalg.eigh(gram), torch.linalg.cholesky(gram), x[x > 0], x.tolist(), bool(x[0, 0]), x.unique()
        torch.tensor([1, 2], device=x.device), torch.ones(2).to(x.device, non_blocking=True)
    assert counts.products == {torch.float32: 96, torch.float64: 24}
    assert counts.factorizations == {torch.float32: 128}
    assert (len(counts.waits), len(counts.uploads)) == (6, 1), counts
    assert all(place.startswith("test_stand_in.py:") for place in counts.waits)


def test_it_has_autocast(x):
    with torch.autocast(x.device.type, torch.bfloat16):
        assert ((x @ x.T).dtype, (x + x).dtype) == (torch.bfloat16, torch.float32)


def test_code_that_looks_for_an_accelerator_finds_none(x):
    assert not torch.accelerator.is_available()
    assert torch.accelerator.current_accelerator(check_available=True) is None
    with stand_in.announced():
        assert torch.accelerator.current_accelerator(check_available=True).type == x.device.type
