import json
from fractions import Fraction
from functools import partial
from itertools import pairwise, product
from math import gcd, sqrt

import numpy as np
import pytest
import torch
from conftest import ROOT
from data import padded, randn, rotation, tiny_esm, tokens, walks
from peers.elastic_inputs import CASES, PAIRS, WIDTHS, related
from torch.autograd import gradcheck
from torch.testing import assert_close

import torchshape as ts
import torchshape.functional as F

DOUBLE = {"dtype": torch.float64}
OPTIONS = [
    {},
    {"max_stretch": 1},
    {"rotate": True},
    {"temperature": 0.3},
    {"free_ends": True},
    {"rotate": True, "temperature": 0.3, "max_stretch": 1},
]
each_option = pytest.mark.parametrize("options", OPTIONS, ids=str)


def pieces(a, b):
    """Where a match of a steps with b cuts [0, 1]: each piece's two steps, and its weight."""
    cuts = sorted({Fraction(k, n) for n in (a, b) for k in range(n + 1)})
    return [(int(low * a), int(low * b), float(high - low) * sqrt(a * b)) for low, high in pairwise(cuts)]


def slow_gain(products, stretch, best=max):
    moves = {(a, b): pieces(a, b) for a, b in product(range(1, stretch + 1), repeat=2) if gcd(a, b) == 1}
    moves |= {(1, 0): [], (0, 1): []}
    gain = {(0, 0): 0.0}
    for i, j in list(product(range(len(products) + 1), range(len(products[0]) + 1)))[1:]:
        gain[i, j] = best(
            [
                gain[i - a, j - b] + sum(weight * products[i - a + k][j - b + m] for k, m, weight in parts)
                for (a, b), parts in moves.items()
                if a <= i and b <= j
            ]
        )
    return gain[len(products), len(products[0])]


def slow_products(a, b):
    qa, qb = (v / v.norm(dim=1, keepdim=True).sqrt() for v in (a.double().diff(dim=0), b.double().diff(dim=0)))
    return (qa / qa.norm() @ (qb / qb.norm()).T).cpu()


def slow_distance(a, b, stretch=4):
    return sqrt(max(2 - 2 * slow_gain(slow_products(a, b).tolist(), stretch), 0))


def assert_near(found, expected, tolerance):
    assert_close(found.cpu().double(), torch.as_tensor(expected).cpu().double(), atol=tolerance, rtol=0)


@pytest.mark.parametrize(("stretch", "width"), [(1, 40), (2, 1), (4, 3), (4, 40), (7, 2)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-7)])
def test_it_equals_the_definition(device, stretch, width, dtype, tolerance):
    a = walks([2, 2, 3, 17, 30, 21], width, device=device, dtype=dtype)
    b = walks([2, 9, 26, 17, 8, 23], width, seed=1, device=device, dtype=dtype)
    expected = [slow_distance(x, y, stretch) for x, y in zip(a, b, strict=True)]
    assert_near(F.elastic_distance(a, b, max_stretch=stretch), expected, tolerance)


@pytest.mark.parametrize("noise", [0, 1e-5, 1e-3, 0.1, 0.3])
def test_long_and_nearly_equal_curves_keep_their_digits(device, noise):
    (a,) = walks([200], 30, device=device)
    b = a + noise * randn(200, 30, seed=7, device=device)
    assert_near(F.elastic_distance([a], [b], max_stretch=1), [slow_distance(a, b, 1)], 1e-5)


@pytest.mark.parametrize("stretch", [1, 3])
def test_a_temperature_takes_the_log_mean_over_all_paths(device, stretch):
    a, b = walks([6, 11], 3, device=device), walks([12, 9], 3, seed=1, device=device)
    expected = []
    for products in map(slow_products, a, b):
        unit = 0.2 / sqrt(products.numel())
        total, count = (slow_gain(x.tolist(), stretch, np.logaddexp.reduce) for x in (products / unit, 0 * products))
        expected.append(sqrt(2 - 2 * unit * (total - count)))
    assert_near(F.elastic_distance(a, b, max_stretch=stretch, temperature=0.2), expected, 1e-5)
    assert_near(F.elastic_distance(a, b, temperature=1e-6), F.elastic_distance(a, b), 1e-4)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("case", CASES)
def test_on_smooth_related_curves_it_is_near_fdasrsf(device, width, case):
    peer = json.loads((ROOT / "tests" / "peers" / "elastic.json").read_text())
    pairs = np.array([related(width, seed, *CASES[case]) for seed in range(PAIRS)])
    found = F.elastic_distance(*torch.tensor(pairs).float().to(device).unbind(1), rotate=CASES[case][0])
    assert (found.cpu() < torch.tensor(peer[case][str(width)]) + 0.05).all()
    assert_near(found, peer.get(f"{case}, repeated", peer[case])[str(width)], 0.05)


@each_option
@pytest.mark.parametrize("width", [3, 50])
def test_it_is_symmetric_and_ignores_shift_scale_padding_and_the_rest_of_the_batch(device, options, width):
    a, b = walks([9, 30, 21, 24], width, device=device), walks([14, 5, 21, 33], width, seed=1, device=device)
    distance = partial(F.elastic_distance, **options)
    expected = distance(a, b)
    assert_near(distance(b, a), expected, 1e-5)
    assert_near(distance([1e-12 * x for x in a], [5 * y + 3 for y in b]), expected, 1e-5)
    (left, mask_a), (right, mask_b) = padded(a, "left"), padded(b)
    assert_near(distance(left, right, mask_a, mask_b), expected, 1e-6)
    assert_near(torch.cat([distance([x], [y]) for x, y in zip(a, b, strict=True)]), expected, 1e-5)


@each_option
@pytest.mark.parametrize("width", [3, 9])
def test_the_gradient_is_right(device, options, width):
    curves = [x.requires_grad_() for x in walks([5, 4, 7, 5], width, device=device, **DOUBLE)]
    assert gradcheck(lambda *x: F.elastic_distance(x[:2], x[2:], **options), curves, fast_mode=True)


@each_option
def test_equal_curves_and_repeated_points_have_finite_gradients(device, options):
    a, b = walks([8, 12], 5, device=device)
    stuttering = a[[0, 1, 1, 2, 3, 3, 3, 4, 5, 6, 7]].requires_grad_()
    distances = F.elastic_distance([stuttering] * 3, [stuttering, a, b], **options)
    distances.sum().backward()
    assert stuttering.grad.isfinite().all() and stuttering.grad.any()
    assert "temperature" in options or distances[0] < 1e-6


@pytest.mark.parametrize("width", [3, 40])
def test_rotation_is_undone_whatever_the_widths(device, width):
    a, b = walks([25, 31], width, device=device)
    turn = rotation(width + 4, device=device)
    turned, other = a @ turn[:width], b @ rotation(width, device=device)
    assert F.elastic_distance([a], [turned], rotate=True) < 1e-5
    assert_near(F.elastic_distance([a], [other], rotate=True), F.elastic_distance([a], [b], rotate=True), 1e-5)
    with pytest.raises(ValueError, match=rf"{width} and {width + 4} features .* rotate=True"):
        F.elastic_distance([a], [turned])


def test_a_mirror_image_is_another_shape(device):
    t = torch.linspace(0, 20, 60, device=device)
    helix = torch.stack([t.cos(), t.sin(), t / 2], dim=1)
    assert F.elastic_distance([helix], [-helix], rotate=True) > 0.3


@pytest.mark.parametrize("options", [{}, {"max_stretch": 1}, {"free_ends": True}], ids=str)
def test_kept_points_are_matched_to_themselves(device, options):
    parent, foreign = randn(60, 64, device=device), randn(10, 64, seed=1, device=device)
    found = F.elastic_align([parent] * 2, [parent[10:], torch.cat([parent[:30], foreign, parent[30:]])], **options)
    assert found.matches[0].tolist() == [[i + 10, i] for i in range(50)]
    assert found.matches[1].tolist() == [[i, i + 10 * (i >= 30)] for i in range(60)]
    assert all(points.device.type == device.type for points in found.matches)


def test_a_turned_structure_with_an_insertion_is_matched(device):
    steps = randn(70, 3, device=device)
    parent, child = torch.cat([steps[:40], steps[50:]]).cumsum(0), steps.cumsum(0) @ rotation(3, device=device)
    matches = F.elastic_align([parent], [child], rotate=True).matches[0].tolist()
    assert sum(j == i + 10 * (i >= 40) for i, j in matches) >= 57


@each_option
def test_matches_rise_strictly_and_mirror_with_the_pair(device, options):
    a, b = walks([9, 30, 2], 3, device=device), walks([14, 5, 2], 3, seed=1, device=device)
    found, mirrored = F.elastic_align(a, b, **options), F.elastic_align(b, a, **options)
    assert_close(found.distances, F.elastic_distance(a, b, **options))
    for points, others, x, y in zip(found.matches, mirrored.matches, a, b, strict=True):
        assert (points.diff(dim=0) > 0).all() and points.equal(others.flip(1))
        assert (points >= 0).all() and (points[:, 0] < len(x)).all() and (points[:, 1] < len(y)).all()


@pytest.mark.no_stand_in("it takes too long there")
def test_free_ends_find_a_part_anywhere_and_never_lengthen_a_distance(device):
    chain = randn(150, 32, device=device)
    parts = [chain[:30], chain[60:100], chain[125:]]
    assert_near(F.elastic_distance(parts, [chain] * 3, free_ends=True), [0, 0, 0], 1e-6)
    noisy = [part + 0.7 * randn(*part.shape, seed=3, device=device) for part in parts]
    assert_near(F.elastic_distance(noisy, [chain] * 3, free_ends=True), F.elastic_distance(noisy, parts), 0.02)
    others = [*walks([2, 10, 150], 32, device=device), chain[:2].flip(0)]
    free, whole = (F.pairwise_elastic_distance(others, [chain, chain[:2]], free_ends=on) for on in (True, False))
    assert (free <= whole + 1e-6).all()


@each_option
def test_the_matrix_holds_each_pairs_distance(device, options):
    curves = walks([9, 30, 21, 12, 5], 4, device=device)
    expected = F.elastic_distance(*map(list, zip(*product(curves, curves), strict=True)), **options).view(5, 5)
    square = F.pairwise_elastic_distance(curves, **options)
    assert_near(square, expected, 1e-5)
    assert square.equal(square.T)
    (queries, mask_queries), (targets, mask_targets) = padded(curves[:2]), padded(curves[1:], "left")
    masks = {"mask_queries": mask_queries, "mask_targets": mask_targets}
    assert_near(F.pairwise_elastic_distance(queries, targets, **masks, **options), expected[:2, 1:], 1e-5)
    assert F.pairwise_elastic_distance(curves[:1], **options).shape == (1, 1)


@pytest.mark.parametrize("widths", [(3, 3), (40, 40), (3, 40)])
def test_the_rigid_matrix_takes_targets_too(device, widths):
    queries, targets = walks([9, 30], widths[0], device=device), walks([21, 5, 9], widths[1], seed=1, device=device)
    batch, mask = padded([*targets, torch.nn.functional.pad(queries[1], (0, widths[1] - widths[0]))])
    found = F.pairwise_shape_distance(queries, targets=batch, mask_targets=mask, resolution=60)
    expected = [F.shape_distance([query] * 4, [*targets, queries[1]], resolution=60) for query in queries]
    assert_near(found, torch.stack(expected), 1e-5)


def test_a_probe_binds_two_layers_and_layer_similarity_keeps_their_frame(device):
    model, batch = tiny_esm().eval().to(device), tokens([12, 20, 7], device=device)
    metrics = {"elastic": ts.Bind(ts.ElasticDistance(), to=1)}
    with ts.Probe(model, metrics, layers=[2]) as probe, torch.no_grad():
        states = model(**batch, output_hidden_states=True).hidden_states
    layers = [[x[1 : n + 1] for x, n in zip(states[i], [12, 20, 7], strict=True)] for i in (1, 2)]
    expected = F.elastic_distance(*layers).mean()
    assert_close(probe.compute()["layer_2/elastic"], expected)
    matrix = ts.layer_similarity(layers, metrics={"elastic": ts.ElasticDistance()})["elastic"]
    assert_near(matrix, expected * (1 - torch.eye(2, device=device)), 1e-5)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda c: F.elastic_distance(c, c[:1]), ValueError, "a has 2 sequences but b has 1"),
        (lambda c: F.elastic_distance([], []), ts.UndefinedValueError, "no curves"),
        (lambda c: F.elastic_align(c, [c[0], c[1][:1]]), ts.UndefinedValueError, "curve 1 has too few points"),
        (lambda c: F.pairwise_elastic_distance(c, [0 * c[0]]), ts.UndefinedValueError, "0 of the targets is constant"),
        (lambda c: F.pairwise_elastic_distance(c, []), ts.UndefinedValueError, "no curves in targets"),
        (lambda c: F.pairwise_elastic_distance(c, mask_targets=c[0]), ValueError, "without targets"),
        (lambda c: F.pairwise_elastic_distance(c, [c[0] / 0]), ValueError, r"targets\[0\] has non-finite"),
        (lambda c: F.elastic_distance(c, c, max_stretch=0), ValueError, "max_stretch must be an integer from 1"),
        (lambda c: ts.ElasticDistance(temperature=0), ValueError, "temperature must be positive"),
        (lambda c: ts.ElasticDistance(rotate=True, free_ends=True), ValueError, "excludes rotate"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(walks([5, 6], 3))
