"""What shapes, filtrations, TwoNN and IdCor ask of an accelerator, counted on the stand-in: float64 work and waits."""

from functools import partial

import pytest
import stand_in
import torch
from data import manifold, randn, walks
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only

import torchshape.functional as F
from torchshape import GeometryWarning

LENGTHS = [40 + 5 * (i % 12) for i in range(36)]


def counted(function, *inputs):
    """The counts of a call on the stand-in, whose result must be the CPU's."""
    device = stand_in.device()
    moved = tree_map_only(torch.Tensor, lambda x: x.to(device), inputs)
    with stand_in.counting() as counts:
        found = function(*moved)
    assert_close(tree_map_only(torch.Tensor, lambda x: x.cpu(), found), function(*inputs), rtol=2e-4, atol=2e-4)
    return counts


def radius_and_dimension(curves, **options):
    space = F.shape_space(curves, resolution=200, **options)
    return space.frechet_radius, space.effective_dimension / 10


OF_CURVES = {
    "shape space": radius_and_dimension,
    "geomstats' shape space": partial(radius_and_dimension, convention="geomstats"),
    "pairwise distances": partial(F.pairwise_shape_distance, resolution=200),
    "filtration": lambda curves: F.filtration_moment(curves, walks(LENGTHS, 3, 1)),
    "soft filtration": lambda curves: F.filtration_moment(curves, walks(LENGTHS, 3, 1), k=5, temperature=0.1),
    "filtration excess": lambda curves: F.filtration_excess(curves, walks(LENGTHS, 3, 1)),
}


@pytest.mark.parametrize("name", OF_CURVES)
def test_curves_take_little_float64_and_few_waits(name):
    counts = counted(OF_CURVES[name], walks(LENGTHS, 128))
    assert counts.float64_share <= 0.1 and len(counts.waits) <= 60, counts


def test_a_long_descent_waits_after_few_of_its_steps():
    curves = [randn(180, 24, seed=i).to(stand_in.device()) for i in range(12)]
    with stand_in.counting() as counts, pytest.warns(GeometryWarning, match="did not converge in 60 steps"):
        F.karcher_mean(curves, resolution=400, tol=1e-9, max_steps=60)
    assert len(counts.waits) < 40, counts


def test_a_mean_of_close_shapes_takes_little_float64():
    mutants = [walks([60], 100)[0] + 0.02 * randn(60, 100, seed=i) for i in range(8)]
    assert counted(radius_and_dimension, mutants).float64_share <= 0.1


def test_a_filtration_on_an_accelerator_ties_equal_rows_as_the_cpu_does():
    curves = [randn(20, 64)[(randn(n, seed=n) * 99).long() % 20] + 5 for n in LENGTHS]
    on_device = F.filtration_moment([x.to(stand_in.device()) for x in curves], walks(LENGTHS, 3))
    assert torch.equal(on_device.cpu(), F.filtration_moment(curves, walks(LENGTHS, 3)))


POINTS = {
    "smooth": lambda: manifold(2000, 8, 64),
    "tight clusters": lambda: randn(4, 64, seed=1).repeat(500, 1) + 1e-3 * manifold(2000, 8, 64),
}


@pytest.mark.parametrize("name", POINTS)
def test_twonn_takes_little_float64_and_few_waits(name):
    counts = counted(partial(F.twonn, interval=True), POINTS[name]())
    assert counts.float64_share <= 0.1 and len(counts.waits) <= 30, counts


def test_idcor_takes_little_float64_and_no_more_waits_for_more_shuffles():
    x = manifold(2000, 8, 64)
    y = (x @ randn(64, 48) / 4).tanh()
    few, more = (counted(partial(F.idcor, permutations=count, interval=True), x, y) for count in (3, 30))
    assert more.float64_share <= 0.1 and len(few.waits) == len(more.waits) <= 50, more


def test_idcor_of_tight_clusters_takes_little_float64():
    x = POINTS["tight clusters"]()[:800]
    assert counted(partial(F.idcor, permutations=3), x, x.flip(1).tanh()).float64_share <= 0.1
