"""Ranks against one process. pytest starts this file under torchrun, where it runs the checks below."""

import os
import warnings
from copy import deepcopy
from datetime import timedelta
from importlib.util import find_spec

import pytest
import torch
import torch.distributed as dist
from cases import CASES, LENGTHS, assert_same, feed, inputs_of
from data import randn, walks
from launch import torchrun
from torch import nn

import torchshape as ts
from torchshape._points import neighbors
from torchshape._shapes import polar

EVERY = range(len(LENGTHS))


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.no_stand_in("the processes would each have to make one")
def test_ranks_match_one_process(count, device):
    if device.type == "cuda" and torch.cuda.device_count() < count:
        pytest.skip(f"NCCL needs {count} GPUs")
    assert torchrun(count, __file__, device.type).count("passed") == count


def shares():
    """Unequal shares, and shares that leave the first or the last rank empty."""
    rank, size = dist.get_rank(), dist.get_world_size()
    for cuts in {2: [(0, 3, 10), (0, 0, 10)], 3: [(0, 1, 4, 10), (0, 7, 10, 10)]}[size]:
        yield EVERY[cuts[rank] : cuts[rank + 1]]


def check_every_metric(device):
    for name, case in CASES.items():
        if name == "3d shape space" and dist.get_world_size() > 2:
            continue  # its descent exchanges thousands of sums, which is slow with more ranks than cores
        inputs = inputs_of(case, device=device)
        for options in [{}, {"max_samples": 6}] if case.capped else [{}]:
            alone = case.metric(sync_on_compute=False, **options)
            feed(alone, inputs, EVERY, ids=True)
            expected = alone.compute()
            for times, share in zip((2, 1), shares(), strict=True):
                metric = case.metric(**options).to(device)
                for i in share:
                    feed(metric, inputs, [i], ids=bool(options))
                for _ in range(times):
                    torch.testing.assert_close(metric.compute(), expected, atol=1e-4, rtol=1e-4, msg=name)


def check_ranks_and_counts_over_several_blocks(device):
    x, y = randn(700, 4, device=device), randn(700, 4, seed=1, device=device)
    y, mine = x + y, slice(dist.get_rank(), None, dist.get_world_size())
    for kind in (ts.InformationImbalance, ts.NeighborhoodOverlap, ts.DistanceCorrelation):
        metric = kind()
        metric.update(x[mine], y[mine])
        assert_same(metric.compute(), kind()(x, y))


def check_layer_against_layer(device):
    if dist.get_world_size() > 2 or not all(map(find_spec, ("biotite", "pandas", "safetensors", "tqdm"))):
        return
    from test_similarity_command import PROTEINS, Walks, studies

    model = Walks("a", {0: 4, 1: 9}).to(device)
    table = studies.similarity_study(PROTEINS, model, measure=["cka", "imbalance"], batch_tokens=1)
    assert model.runs < len(PROTEINS)
    metrics = {"cka": ts.CKA(), "far": ts.InformationImbalance()}
    alone = ts.layer_similarity(model(PROTEINS), metrics=metrics)
    assert_same(table.value.tolist(), torch.stack([alone["cka"], alone["far/x_to_y"]]).flatten().tolist())


def check_that_work_is_shared(device):
    queries, settle = [], neighbors._settle
    metric = ts.TwoNN()
    metric.update(randn(60, 5, seed=dist.get_rank(), device=device))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighbors, "_settle", lambda *args: queries.append(len(args[2])) or settle(*args))
        metric.compute()
    assert queries[0] == 60


def check_that_failures_reach_every_rank(device):
    for metric in (ts.TwoNN(), ts.ShapeSpace(), ts.GraphFiltration(), ts.Grouped(ts.TwoNN(), "label")):
        with pytest.raises(ts.UndefinedValueError, match="gathered nothing"):
            metric.to(device).compute()

    def fail(matrix):
        raise torch.linalg.LinAlgError("on one rank")

    metric = ts.ShapeSpace(resolution=30)
    metric.update(walks([9, 12], 20, dist.get_rank(), device=device))
    with pytest.MonkeyPatch.context() as patch, pytest.raises(torch.linalg.LinAlgError, match="on one rank"):
        if dist.get_rank() == 1:
            patch.setattr(polar, "_svd", fail)
        metric.compute()


def check_a_probe(device):
    model, x = nn.Sequential(nn.Identity()), randn(4, 12, 20, device=device)
    x[3] = 1
    probe = ts.Probe(model, {"id": ts.TwoNN(), "radius": ts.FrechetRadius(resolution=30)}, "0").to(device)
    for rank, batch in ((0, x[:3]), (1, x[3:])):
        with probe, torch.inference_mode():
            if dist.get_rank() == rank:
                model(batch)
            values = probe.compute()
        assert values["0/radius"].isnan() == (rank == 1)
    assert_same(values["0/id"], ts.functional.twonn(x.flatten(0, 1)))


def check_that_one_ranks_checkpoint_counts_once(device):
    metric = ts.Collect()
    metric.update(randn(5, 2, device=device))
    saved = [metric.state_dict()]
    dist.broadcast_object_list(saved)
    metric.load_state_dict(saved[0])
    assert len(metric.compute()) == 5


def check_a_loss_under_ddp(device):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(4, 20), nn.Tanh(), nn.Linear(20, 20)).to(device)
    before, model = deepcopy(net), nn.parallel.DistributedDataParallel(net)
    optimizer = torch.optim.SGD(net.parameters(), 0.01)
    metrics = {"id": ts.TwoNN(), "dimension": ts.EffectiveDimension(resolution=30)}
    with ts.Probe(model, metrics, "2", grad=True) as probe:
        for step in range(4):
            too_few = dist.get_rank() == step % 2
            model(randn(*((1, 2) if too_few else (3, 9)), 4, seed=step, device=device))
            sum(probe.last.values()).backward()
            optimizer.step()
            optimizer.zero_grad()
    weights = [None] * dist.get_world_size()
    dist.all_gather_object(weights, net[0].weight.detach().cpu())
    assert all(torch.equal(weight, weights[0]) and weight.isfinite().all() for weight in weights)
    assert not torch.equal(net[0].weight, before[0].weight)


if __name__ == "__main__":
    import sys

    warnings.simplefilter("ignore", ts.GeometryWarning)
    own = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if sys.argv[1] == "cuda" else torch.device("cpu")
    if own.type == "cuda":
        torch.cuda.set_device(own)
    dist.init_process_group("nccl" if own.type == "cuda" else "gloo", timeout=timedelta(seconds=60))
    for check in [value for name, value in globals().items() if name.startswith("check_")]:
        check(own)
    dist.destroy_process_group()
    print("passed")
