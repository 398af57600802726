"""Blocks of work follow the device's free memory, and are halved when it runs out."""

import gc
import inspect
from functools import partial

import pytest
import stand_in
import torch
from cases import assert_same
from data import manifold, walks

import torchshape as ts
import torchshape.functional as F
from torchshape._core import blocks, tiles

# Inputs, and a function of them whose blocks take most of its memory.
CALLS = {
    "twonn": (lambda: [manifold(1500, 4, 16)], F.twonn),
    "idcor": (lambda: manifold(200, 4, 16).chunk(2, 1), lambda x, y: F.idcor(x, y, permutations=30)[:6]),
    "rbf cka": (lambda: manifold(600, 4, 16).chunk(2, 1), partial(F.cka, kernel="rbf")),
    "filtration": (
        lambda: [torch.stack(walks([100] * 24, width)) for width in (16, 3)],
        lambda x, z: F.filtration_moment(x, z, k=iter([2, 5])),  # a second attempt needs k again
    ),
    "distances": (lambda: [torch.stack(walks([20] * 16, 24))], partial(F.pairwise_shape_distance, resolution=50)),
    "shapes": (lambda: [torch.stack(walks([30] * 40, 40))], lambda x: F.shape_space(x, resolution=60)[:2]),
    "elastic": (lambda: [torch.stack(walks([30] * 24, 8))], partial(F.pairwise_elastic_distance, max_stretch=1)),
}


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """Each new attempt collects garbage, which would look through all that earlier tests have imported."""
    gc.freeze()
    yield
    gc.unfreeze()


def test_the_tile_follows_the_free_memory(counted):
    def tile(size):
        with stand_in.memory(size, reported=True):
            return tiles.tile(counted)

    assert tile(2**26) == 2 * tile(2**25) == 4 * tile(2**24 + 1000)
    assert tile(2**40) == tiles.tile(counted) > tiles.tile(torch.device("cpu"))
    with stand_in.memory(2**26, reported=True):
        before = tiles.tile(counted)
        weights = torch.empty(2**25, dtype=torch.uint8, device=counted)
        assert tiles.tile(weights.device) == before // 2


@pytest.mark.parametrize("name", CALLS)
def test_blocks_fit_a_device_that_tells_its_memory_and_are_halved_on_one_that_does_not(counted, name):
    make, call = CALLS[name]
    inputs = [x.to(counted) for x in make()]
    with stand_in.memory() as plenty:
        expected = call(*inputs)
    for reported in (True, False):
        with stand_in.memory(0.7 * plenty.peak, reported=reported) as memory:
            assert_same(call(*inputs), expected)
        assert (memory.refusals == 0) == reported


def test_the_tile_is_halved_until_it_fits(counted):
    tried = []

    def work():
        tried.append(blocks.block_elements(counted))
        return torch.empty(tried[-1], dtype=torch.uint8, device=counted)

    with stand_in.memory(2**24):
        assert len(tiles.within_memory(work)) == 2**24
    assert tried == [2**27, 2**26, 2**25, 2**24]
    assert blocks.block_elements(counted) == 2**27  # the next call may find more memory


def test_a_job_that_no_tile_fits_ends_with_torchs_error_and_loses_nothing(counted):
    points, metric = manifold(500, 4, 16, device=counted), ts.TwoNN()
    metric.update(points)
    for call in (metric.compute, lambda: metric.update(points + 1), lambda: metric(points), lambda: F.twonn(points)):
        with stand_in.memory(40_000), pytest.raises(torch.OutOfMemoryError):
            call()
    assert_same(metric.compute(), F.twonn(points))


def test_a_probe_that_runs_out_of_memory_gathers_each_pass_once(counted):
    model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Tanh())
    x, structures = (torch.stack(walks([100] * 16, width, device=counted)) / 10 for width in (16, 3))
    metrics = {"rows": ts.Collect(), "graph": ts.GraphFiltration(k=3), "id": ts.TwoNN()}

    def measure():
        with ts.Probe(model, metrics, "*") as probe:
            probe.set_batch(structures=structures)
            model(x)
        return probe

    with stand_in.memory() as to_gather:
        probe = measure()
    with stand_in.memory() as to_compute:
        expected = probe.compute()
    with stand_in.memory(to_gather.peak // 2) as gathering:
        probe = measure()
    with stand_in.memory(to_compute.peak // 2) as computing:
        assert_same(probe.compute(), expected)
    assert gathering.refusals and computing.refusals


def test_no_call_can_leave_out_its_device():
    for function in (blocks.block_elements, blocks.slices, blocks.buckets, tiles.tile):
        assert inspect.signature(function).parameters["device"].default is inspect.Parameter.empty
