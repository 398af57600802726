"""Train mode, results that stay current, and threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from cases import assert_same
from data import randn
from tiny_models import text, tiny
from torch import nn
from torch.utils.checkpoint import checkpoint

import torchshape as ts
import torchshape.functional as F

ROWS = {"rows": ts.Collect()}


@pytest.mark.parametrize(
    "noisy",
    [
        nn.Dropout(0.2),
        nn.TransformerEncoderLayer(4, 2, 4, batch_first=True),
        nn.GRU(4, 4, 2, dropout=0.2),
        nn.BatchNorm1d(4),
    ],
)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_train_mode_without_gradients_gets_a_warning(noisy, mode):
    model, x = nn.Sequential(nn.Linear(4, 4), noisy).train(), randn(2, 4, 4)
    with ts.Probe(model, ROWS, "0") as before, mode():
        model(x)
    with ts.Probe(model, ROWS, "1") as probe:
        model(x)
        with mode(), pytest.warns(ts.GeometryWarning, match=r"train mode.*model\.eval\(\)"):
            model(x)
        with mode():
            model.eval()(x)
    assert len(before.compute()["0/rows"]) == 8 and len(probe.compute()["1/rows"]) == 24


def test_dropout_by_a_function_is_seen_and_a_rate_of_zero_is_none():
    with torch.no_grad():
        with ts.Probe(model := tiny("BartModel", dropout=0.0).train(), ROWS, [1]):
            model(**text()[0])
        with ts.Probe(model := tiny("BartModel").train(), ROWS, [1]), pytest.warns(ts.GeometryWarning, match="dropout"):
            model(**text()[0])


def test_a_reentrant_checkpoint_is_training(monkeypatch):
    model, x = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.2)), randn(6, 4).requires_grad_()
    with ts.Probe(model, ROWS, "1") as probe:
        checkpoint(model, x, use_reentrant=True).sum().backward()
        monkeypatch.delattr(torch._C, "_current_graph_task_id")
        model(x)
        with pytest.raises(RuntimeError, match="_current_graph_task_id"):
            checkpoint(model, x, use_reentrant=True).sum().backward()
    assert len(probe.compute()["1/rows"]) == 18


def test_compute_gives_what_the_metrics_hold_now():
    model, x, other = nn.Sequential(nn.Identity()), randn(80, 3), ts.TwoNN()
    with ts.Probe(model, ROWS | {"id": ts.TwoNN()}, "0") as probe:
        model(x[:40])
    for values in (probe.compute(), probe.last):
        for value in values.values():
            value.zero_()
    for values in (probe.compute(), probe.last):
        assert_same(dict(values), {"0/rows": x[:40], "0/id": F.twonn(x[:40])})
    other.update(x[40:], ids=range(40, 80))
    probe.metrics["0/id"].merge_state(other)
    assert_same(probe.compute()["0/id"], F.twonn(x))
    probe.metrics["0/id"].reset()
    probe.metrics["0/id"].update(x[40:])
    assert_same(probe.compute()["0/id"], F.twonn(x[40:]))


def test_a_change_to_the_models_output_does_not_reach_the_probe():
    model, (batch, real) = tiny("BertModel"), text()
    with ts.Probe(model, ROWS, [-1]) as probe, torch.no_grad():
        output = model(**batch).last_hidden_state
    expected = output[real]
    output.zero_()
    assert_same(probe.last["layer_3/rows"], expected)


def meeting_model():
    """Two threads are always inside it at once."""
    model, barrier = nn.Sequential(nn.Identity(), nn.Tanh()), threading.Barrier(2, timeout=20)
    model[1].register_forward_pre_hook(lambda *_: [barrier.wait(), None][1])
    return model


def test_threads_that_call_one_model_keep_their_own_passes_and_side_inputs():
    model, x = meeting_model(), randn(2, 5, 4, 3)

    def work(name, batches):
        for batch in batches:
            probe.set_batch(thread=[name] * len(batch))
            model(batch)

    with ts.Probe(model, {"rows": ts.Grouped(ts.Collect(), "thread")}, "*") as probe, ThreadPoolExecutor(2) as pool:
        list(pool.map(work, "ab", x))
    a, b = x.flatten(1, 2)
    assert_same(probe.compute(), {"0/rows/a": a, "0/rows/b": b, "1/rows/a": a.tanh(), "1/rows/b": b.tanh()})


def test_threads_with_a_probe_each_see_their_own_passes():
    model, x = meeting_model(), randn(2, 5, 3)

    def work(batch):
        with ts.Probe(model, ROWS, "1") as probe:
            model(batch)
        return probe.compute()["1/rows"]

    with ThreadPoolExecutor(2) as pool:
        assert_same(list(pool.map(work, x)), list(x.tanh()))


def test_one_thread_may_give_the_side_inputs_for_another():
    model, x = nn.Sequential(nn.Identity()), randn(1, 3, 2)
    with ts.Probe(model, ROWS, "0") as probe, ThreadPoolExecutor(1) as pool:
        probe.set_batch(mask=[[0, 1, 1]])
        pool.submit(model, x).result()
    assert_same(probe.compute()["0/rows"], x[0, 1:])


def test_threads_cannot_share_a_loss():
    model = meeting_model()
    with (
        ts.Probe(model, ROWS, "1", grad=True),
        ThreadPoolExecutor(2) as pool,
        pytest.raises(RuntimeError, match="threads"),
    ):
        list(pool.map(model, randn(2, 5, 3)))
