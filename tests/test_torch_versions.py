"""torch's global switches, and the parts of torch that differ between its releases."""

import itertools
import threading
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from data import manifold, randn
from torch.testing import assert_close

import torchshape.functional as F
from torchshape._core import products
from torchshape._core.precision import full_precision
from torchshape._points import copied_shortlists

backends = torch.backends
has_switches = pytest.mark.skipif(not hasattr(backends, "fp32_precision"), reason="torch before 2.9 has one switch")


def switches():
    return [backends, backends.cudnn, backends.cuda.matmul, backends.mkldnn.matmul]


def readings():
    return [switch.fp32_precision for switch in (*switches(), backends.mkldnn, backends.cudnn.conv)]


@pytest.fixture(autouse=True)
def default_switches():
    yield
    torch.set_float32_matmul_precision("highest")
    if hasattr(backends, "fp32_precision"):
        for switch in switches():
            switch.fp32_precision = "none"


@has_switches
@pytest.mark.parametrize("onednn", [None, "bf16"])
def test_every_switch_stays_as_it_was_and_follows_its_parent_as_before(onednn):
    def history(values, between):
        for switch, value in zip(switches(), values, strict=True):
            switch.fp32_precision = value
        with backends.mkldnn.flags(True, None, None, fp32_precision=onednn) if onednn else nullcontext():
            between()
            seen = [readings()]
            for parent, value in itertools.product(switches()[:2], ["ieee", "tf32", "none"]):
                parent.fp32_precision = value
                seen.append(readings())
        backends.mkldnn.set_flags(_fp32_precision="none")
        return seen

    def estimate():
        with full_precision():
            assert {switch.fp32_precision for switch in switches()[2:]} <= {"ieee", "none"}
        F.effective_rank(torch.eye(3))

    cuda, cpu = ["none", "ieee", "tf32"], ["none", "ieee", "tf32", "bf16"]
    for values in itertools.product(cpu, cuda, cuda, cpu):
        assert history(values, estimate) == history(values, lambda: None), values


@pytest.mark.parametrize("precision", ["high", "medium"])
def test_the_older_switch_changes_no_value_and_stays_as_it_was(precision):
    x = manifold(300, 4, 64)
    expected = F.shape_distance([x], [x.sin()])
    torch.set_float32_matmul_precision(precision)
    assert torch.equal(F.shape_distance([x], [x.sin()]), expected)
    with pytest.raises(ValueError, match="too few points"):
        F.twonn(x[:2])
    assert torch.get_float32_matmul_precision() == precision and backends.cuda.matmul.allow_tf32


def test_a_thread_that_finishes_leaves_the_switches_off_for_one_that_has_not():
    x = randn(64, 256)
    expected = x @ x.T
    torch.set_float32_matmul_precision("medium")
    entered, may_leave = threading.Event(), threading.Event()

    def first():
        with full_precision():
            entered.set()
            may_leave.wait()

    thread = threading.Thread(target=first)
    thread.start()
    entered.wait()
    with full_precision():
        may_leave.set()
        thread.join()
        assert torch.equal(x @ x.T, expected)
    assert torch.get_float32_matmul_precision() == "medium"


def test_without_torchs_private_parts_the_values_are_the_same(monkeypatch):
    x = manifold(2100, 8, 64)
    expected = F.twonn(x)
    for name in ("get_capabilities", "_is_avx512_bf16_supported"):
        monkeypatch.delattr(torch.cpu, name, raising=False)
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace())
    monkeypatch.setattr(products, "_has_onednn", products._has_onednn.__wrapped__)
    monkeypatch.setattr("torchshape._points.neighbors.fast_bfloat16", copied_shortlists.fast_bfloat16.__wrapped__)
    assert_close(F.twonn(x), expected)
    assert_close(products.inner_products(x, x), x @ x.T)
