"""Each estimator's accuracy on an accelerator, and the share of float64 in its work, which only the stand-in counts.

Shapes, filtrations, neighbours, TwoNN and IdCor are in test_device_shapes_and_neighbors.py.
"""

from functools import partial

import pytest
import stand_in
import torch
from data import manifold, randn, rotation, walks
from torch.utils._pytree import tree_leaves, tree_map

import torchshape as ts
import torchshape.functional as F

COUNT, WIDTH = 480, 96
GROUPS, CLASSES = torch.arange(COUNT) // 8, torch.arange(COUNT) // 8 % 3
LENGTHS = [60, 64, 67, 71, 75, 80]
SOFT = {"k": 5, "temperature": 0.05}


def points(count=COUNT, width=WIDTH):
    x = manifold(count, 8, width) + 0.05 * randn(count, width, seed=1)
    return x, (x @ randn(width, width - 16, seed=2) / 4).tanh() + 0.1 * randn(count, width - 16, seed=3)


def few_points():
    """Fewer than features, as in a training step."""
    return points(64, 256)


def curves(lengths=LENGTHS, width=128):
    return walks(lengths, width), walks(lengths, width, 1)


def close_curves():
    first, noise = curves()
    return first, [x + 1e-3 * y for x, y in zip(first, noise, strict=True)]


def of_first(function, *arguments, **options):
    return lambda x, _: function(x, *arguments, **options)


def streamed(kind, arity, **options):
    """Two batches, and the value of both."""

    def value(*inputs):
        metric = kind(**options)
        for half in (slice(0, None, 2), slice(1, None, 2)):
            metric.update(*(x[half] for x in inputs[:arity]))
        return metric.compute()

    return value


def drift(x, y):
    metric = ts.Drift(interval=True)
    metric.update(list(x.split(8)), list(y.split(8)))
    return metric.compute(), torch.tensor(list(metric.by_sequence().values()))


# A metric that is not named here keeps a sample, and gives it to the mathematics of a function that is.
SPECTRAL = {
    "cka": F.cka,
    "svcca": partial(F.svcca, variance=0.9),
    "procrustes_distance": F.procrustes_distance,
    "effective_rank": of_first(F.effective_rank),
    "participation_ratio": of_first(F.participation_ratio),
}
OF_POINTS = SPECTRAL | {
    "cka, rbf": partial(F.cka, kernel="rbf"),
    "distance_correlation": F.distance_correlation,
    "rsa": F.rsa,
    "rsa, euclidean": partial(F.rsa, dissimilarity="euclidean"),
    "rsa, spearman": partial(F.rsa, method="spearman"),
    "pointwise_drift": F.pointwise_drift,
    "neighborhood_overlap": F.neighborhood_overlap,
    "neighborhood_overlap, smooth": partial(F.neighborhood_overlap, **SOFT),
    "neighborhood_overlap, labels": of_first(F.neighborhood_overlap, CLASSES, **SOFT),
    "information_imbalance": F.information_imbalance,
    "information_imbalance, smooth": partial(F.information_imbalance, **SOFT),
    "label_score": of_first(F.label_score, CLASSES, groups=GROUPS),
    "label_score, many classes": of_first(F.label_score, GROUPS % 12, groups=GROUPS),
    "label_score, numbers": of_first(F.label_score, points()[1][:, 0], groups=GROUPS),
    "label_score, knn": of_first(F.label_score, CLASSES, groups=GROUPS, method="knn"),
    "twonn_decimation": of_first(F.twonn_decimation, [1, 2]),
    "mle_dimension": of_first(F.mle_dimension),
    "gride": of_first(F.gride, [2, 8]),
    "CKA": streamed(ts.CKA, 2),
    "SVCCA": streamed(ts.SVCCA, 2),
    "ProcrustesDistance": streamed(ts.ProcrustesDistance, 2),
    "EffectiveRank": streamed(ts.EffectiveRank, 1),
    "ParticipationRatio": streamed(ts.ParticipationRatio, 1),
    "Drift": drift,
}


OF_CURVES = {
    "FlattenedDimension": streamed(ts.FlattenedDimension, 1),
    "elastic_distance": F.elastic_distance,
    "elastic_distance, rotated": partial(F.elastic_distance, rotate=True),
    "elastic_distance, smooth": partial(F.elastic_distance, temperature=0.1, max_stretch=1),
    "elastic_distance, free ends": lambda x, y: F.elastic_distance(x, y[::-1], free_ends=True, max_stretch=1),
    "elastic_align": partial(F.elastic_align, max_stretch=2),
    "pairwise_elastic_distance": of_first(F.pairwise_elastic_distance, max_stretch=2),
}
CASES = {
    **{name: (points, call) for name, call in OF_POINTS.items()},
    **{f"{name}, few points": (few_points, call) for name, call in SPECTRAL.items()},
    **{name: (curves, call) for name, call in OF_CURVES.items()},
    "elastic_distance, close": (close_curves, F.elastic_distance),
}


def moved(inputs, *target):
    return tree_map(lambda x: x.to(*target), inputs)


def values_of(call, inputs):
    return [x for x in tree_leaves(call(*inputs)) if isinstance(x, torch.Tensor) and x.is_floating_point()]


def gradient_of(call, inputs):
    """With respect to the first input, or None if the estimator has none."""
    first = tree_map(lambda x: x.clone().requires_grad_(), inputs[0])
    if not (values := [x.sum() for x in values_of(call, (first, inputs[1])) if x.requires_grad]):
        return None
    return torch.cat(torch.autograd.grad(sum(values), tree_leaves(first))).cpu()


def assert_same_gradient(found, expected, name):
    assert (found - expected).norm() <= 1e-3 * expected.norm(), name


def assert_little_float64(counts, device):
    if device.type != stand_in.NAME:
        return
    costliest = [(place, work) for (dtype, place), work in counts.product_places.most_common() if dtype.itemsize == 8]
    assert counts.products and counts.float64_share <= 0.1, (counts.products, costliest[:5])


def test_every_function_has_a_case():
    functions = {name for name in F.__all__ if name.islower()}
    of_shapes = {"srv_transform", "shape_distance", "pairwise_shape_distance", "karcher_mean", "shape_space"}
    of_neighbors = {"knn", "twonn", "idcor", "knn_hamming", "filtration_moment", "filtration_excess"}
    others = functions - of_shapes - of_neighbors - {name.partition(",")[0] for name in CASES}
    assert others == {"procrustes_align"}  # it keeps its SVD


@pytest.mark.parametrize("name", CASES)
def test_a_tenth_of_the_products_at_most_is_float64(name, accelerator):
    make, call = CASES[name]
    inputs = make()
    with stand_in.counting() as counts:
        found = values_of(call, moved(inputs, accelerator))
    torch.testing.assert_close(moved(found, "cpu"), values_of(call, inputs), rtol=1e-4, atol=1e-5)
    assert_little_float64(counts, accelerator)

    if (expected := gradient_of(call, inputs)) is not None:
        with stand_in.counting() as counts:
            gradient = gradient_of(call, moved(inputs, accelerator))
        assert_same_gradient(gradient, expected, name)
        assert_little_float64(counts, accelerator)


@pytest.mark.parametrize("name", ["cka", "svcca", "distance_correlation", "rsa", "label_score", "EffectiveRank"])
def test_half_precision_spares_float64_and_float64_input_keeps_it(name):
    for dtype, least, most in (torch.bfloat16, 0, 0.1), (torch.float64, 1, 1):
        with stand_in.counting() as counts:
            OF_POINTS[name](*moved(points(), stand_in.device(), dtype))
        assert least <= counts.float64_share <= most


def hard_points(kind):
    x, y = points()
    return {
        "far from the origin": (x + 1e3, y - 1e3),
        "small": (1e-6 * x, 1e5 * y),
        "tight clusters": (1e-5 * x + randn(3, WIDTH)[CLASSES], y),
        "twenty distinct rows": (x[torch.arange(COUNT) % 20], y),
        "one wild feature": (x * torch.tensor([1e4] + [1] * (WIDTH - 1)), y),
        "one wild row": (x * torch.tensor([1e3] + [1] * (COUNT - 1))[:, None], y),
    }[kind]


@pytest.mark.filterwarnings("ignore::torchshape.GeometryWarning")
@pytest.mark.parametrize(
    "kind",
    ["far from the origin", "small", "tight clusters", "twenty distinct rows", "one wild feature", "one wild row"],
)
def test_hard_input_keeps_the_digits_that_it_has_on_the_cpu(kind, accelerator):
    inputs = hard_points(kind)
    names = [*SPECTRAL, "cka, rbf", "distance_correlation", "rsa", "rsa, spearman", "information_imbalance", "CKA"]
    # Singular values of 0, and ties for the median distance, leave a choice of gradients.
    ambiguous = ["procrustes_distance", "cka, rbf"] if kind == "twenty distinct rows" else []
    for name in [*names, "label_score, knn", "pointwise_drift"]:
        call = OF_POINTS[name]
        found = moved(values_of(call, moved(inputs, accelerator)), "cpu")
        torch.testing.assert_close(found, values_of(call, inputs), rtol=1e-6, atol=1e-6, msg=f"{name}: {{}}".format)
        if name not in ambiguous and (expected := gradient_of(call, inputs)) is not None:
            assert_same_gradient(gradient_of(call, moved(inputs, accelerator)), expected, name)


@pytest.mark.parametrize("kind", ["tight clusters", "twenty distinct rows"])
def test_short_distances_have_the_gradient_that_they_have_in_float64(kind, device):
    inputs = hard_points(kind)
    expected = gradient_of(F.distance_correlation, moved(inputs, torch.float64))
    assert (gradient_of(F.distance_correlation, moved(inputs, device)) - expected).norm() <= 1e-5 * expected.norm()


def test_copies_are_at_no_distance(accelerator):
    x, first = points()[0].to(accelerator), moved(curves()[0], accelerator)
    assert not F.elastic_distance(first, first).any() and not F.elastic_distance(first, first, rotate=True).any()
    turned = x @ rotation(WIDTH, device=accelerator)
    assert F.procrustes_distance(x, turned) < 1e-6 and F.pointwise_drift(x, turned).max() < 1e-6


def test_rounding_noise_never_becomes_a_value(accelerator):
    x, y = moved(points(), accelerator)
    all_but_one_equal = torch.cat([x[:1], x[1:2].expand(COUNT - 1, -1)])
    for call in F.cka, streamed(ts.CKA, 2), partial(F.distance_correlation, debiased=True):
        for count in (COUNT, 64):
            with pytest.raises(ts.UndefinedValueError, match="debiased"):
                call(all_but_one_equal[:count], y[:count])
    with pytest.raises(ts.UndefinedValueError, match="equally far"):
        F.rsa(x[:, :1].exp() * x[0] + x[:, 1:2], y)
    few_directions = x[torch.arange(COUNT) % 20]
    assert F.svcca(few_directions, few_directions[:, :50], variance=1.0).item() == pytest.approx(1, abs=1e-6)
