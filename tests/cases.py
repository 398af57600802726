"""Every metric, with the function that it must equal. One harness runs them all, alone and across ranks."""

from functools import partial
from typing import Any, NamedTuple

import plain
import torch
from data import walks

import torchshape as ts
import torchshape.functional as F

R = {"resolution": 60}
SOFT = {"k": 3, "temperature": 0.05}
LENGTHS = [12, 31, 17, 45, 9, 23, 40, 14, 28, 19]
LABELS = list("abbacabbab")


class Case(NamedTuple):
    metric: Any
    arguments: tuple[str, ...]
    function: Any
    capped: bool = True


def means(curves):
    return torch.stack([curve.mean(0) for curve in curves])


def space(curves, **options):
    result = F.shape_space(curves, **R, **options)
    return {"frechet_radius": result.frechet_radius, "effective_dimension": result.effective_dimension}


def flattened(curves):
    samples = torch.stack([plain.samples(curve).flatten() for curve in curves])
    gram = (samples - samples.mean(0)) @ (samples - samples.mean(0)).mT
    return (gram.trace().square() / gram.square().sum()).to(curves[0].dtype)


def per_label(function):
    def grouped(*inputs):
        places = {label: [i for i, own in enumerate(LABELS) if own == label] for label in sorted(set(LABELS))}
        return {label: function(*([x[i] for i in chosen] for x in inputs)) for label, chosen in places.items()}

    return grouped


def owners(curves):
    return torch.repeat_interleave(torch.tensor([len(curve) for curve in curves]))


def of_rows(function, **options):
    return lambda *inputs: function(*map(torch.cat, inputs), **options)


def given(result, *prefixes):
    return {name: x for name, x in result._asdict().items() if x is not None and name.startswith(prefixes)}


def bare(result, field):
    return dict(zip(("value", "low", "high"), given(result, field).values(), strict=True))


BOTH = {"interval": True, "corrected": True}
CASES = {
    "twonn": Case(ts.TwoNN, ("x",), lambda x: F.twonn(torch.cat(x))),
    "twonn of sequences": Case(lambda **o: ts.TwoNN(level="sequence", **o), ("x",), lambda x: F.twonn(means(x))),
    "collect": Case(ts.Collect, ("x",), torch.cat),
    "idcor": Case(
        lambda **o: ts.IdCor(permutations=7, **o),
        ("x", "y"),
        lambda x, y: F.idcor(torch.cat(x), torch.cat(y), permutations=7).given(),
    ),
    "idcor of sequences": Case(
        lambda **o: ts.IdCor(permutations=1, level="sequence", **o),
        ("x", "y"),
        lambda x, y: F.idcor(means(x), means(y), permutations=1).given(),
    ),
    "shape space": Case(lambda **o: ts.ShapeSpace(**R, **o), ("x",), space),
    "3d shape space": Case(lambda **o: ts.ShapeSpace(**R, **o), ("z",), space),
    "geomstats": Case(
        lambda **o: ts.ShapeSpace(convention="geomstats", **R, **o), ("x",), lambda x: space(x, convention="geomstats")
    ),
    "radius": Case(lambda **o: ts.FrechetRadius(**R, **o), ("x",), lambda x: space(x)["frechet_radius"]),
    "dimension": Case(lambda **o: ts.EffectiveDimension(**R, **o), ("x",), lambda x: space(x)["effective_dimension"]),
    "mean": Case(lambda **o: ts.KarcherMean(**R, **o), ("x",), lambda x: F.karcher_mean(x, **R).mean),
    "flattened": Case(ts.FlattenedDimension, ("x",), flattened),
    "distance": Case(
        lambda **o: ts.ShapeDistance(**R, **o), ("x", "z"), lambda x, z: F.shape_distance(x, z, **R).mean(), False
    ),
    "distances": Case(
        lambda **o: ts.ShapeDistance(reduction="none", **R, **o), ("x", "y"), lambda x, y: F.shape_distance(x, y, **R)
    ),
    "elastic distances": Case(
        partial(ts.ElasticDistance, reduction="none", max_stretch=1, rotate=True),
        ("x", "z"),
        partial(F.elastic_distance, max_stretch=1, rotate=True),
    ),
    "filtration": Case(
        lambda **o: ts.GraphFiltration(k=[2, 5], temperature=0.1, **o),
        ("x", "z"),
        lambda x, z: F.filtration_moment(x, z, k=[2, 5], temperature=0.1),
        False,
    ),
    "twonn interval": Case(
        lambda **o: ts.TwoNN(interval=True, **o),
        ("x",),
        lambda x: F.twonn(torch.cat(x), interval=True, groups=owners(x))._asdict(),
        False,
    ),
    "shape intervals": Case(
        lambda **o: ts.ShapeSpace(**BOTH, **R, **o),
        ("x",),
        lambda x: given(F.shape_space(x, **BOTH, **R), "frechet", "effective", "corrected"),
        False,
    ),
    "radius interval": Case(
        lambda **o: ts.FrechetRadius(interval=True, **R, **o),
        ("x",),
        lambda x: bare(F.shape_space(x, interval=True, **R), "frechet_radius"),
        False,
    ),
    "corrected dimension": Case(
        lambda **o: ts.EffectiveDimension(**BOTH, **R, **o),
        ("x",),
        lambda x: bare(F.shape_space(x, **BOTH, **R), "corrected_dimension"),
        False,
    ),
    "filtration interval": Case(
        lambda **o: ts.GraphFiltration(k=[2, 5], temperature=0.1, interval=True, **o),
        ("x", "z"),
        lambda x, z: F.filtration_moment(x, z, k=[2, 5], temperature=0.1, interval=True)._asdict(),
        False,
    ),
    "grouped twonn": Case(
        lambda **o: ts.Grouped(ts.TwoNN(**o), "label"), ("x",), per_label(lambda x: F.twonn(torch.cat(x)))
    ),
    "grouped filtration": Case(
        lambda **o: ts.Grouped(ts.GraphFiltration(k=3, temperature=0.1, **o), "label"),
        ("x", "z"),
        per_label(lambda x, z: F.filtration_moment(x, z, k=3, temperature=0.1)),
        False,
    ),
    "mle": Case(lambda **o: ts.MLEDimension(4, **o), ("x",), of_rows(lambda x: F.mle_dimension(x, 4).dimension)),
    "gride": Case(lambda **o: ts.Gride([2, 4], **o), ("x",), of_rows(lambda x: F.gride(x, [2, 4])._asdict())),
    "decimation": Case(
        lambda **o: ts.TwoNNDecimation([1, 2], **o),
        ("x",),
        of_rows(lambda x: F.twonn_decimation(x, [1, 2])._asdict()),
        False,
    ),
    "effective rank": Case(ts.EffectiveRank, ("x",), of_rows(F.effective_rank), False),
    "participation ratio of sequences": Case(
        lambda **o: ts.ParticipationRatio(level="sequence", **o),
        ("x",),
        lambda x: F.participation_ratio(means(x)),
        False,
    ),
    "cka": Case(ts.CKA, ("x", "y"), of_rows(F.cka), False),
    "rbf cka": Case(partial(ts.CKA, kernel="rbf"), ("x", "y"), of_rows(F.cka, kernel="rbf")),
    "svcca": Case(ts.SVCCA, ("x", "y"), of_rows(F.svcca), False),
    "procrustes distance": Case(ts.ProcrustesDistance, ("x", "y"), of_rows(F.procrustes_distance), False),
    "rsa": Case(ts.RSA, ("x", "y"), of_rows(F.rsa)),
    "distance correlation": Case(ts.DistanceCorrelation, ("x", "y"), of_rows(F.distance_correlation)),
    "overlap": Case(partial(ts.NeighborhoodOverlap, **SOFT), ("x", "y"), of_rows(F.neighborhood_overlap, **SOFT)),
    "label overlap": Case(
        partial(ts.LabelOverlap, **SOFT),
        ("x",),
        lambda x: F.neighborhood_overlap(torch.cat(x), [LABELS[i] for i in owners(x)], **SOFT),
    ),
    "imbalance": Case(
        partial(ts.InformationImbalance, **SOFT),
        ("x", "y"),
        of_rows(lambda x, y: F.information_imbalance(x, y, **SOFT)._asdict()),
    ),
    "grouped cka": Case(
        lambda **o: ts.Grouped(ts.CKA(False, **o), "label"),
        ("x", "y"),
        per_label(of_rows(F.cka, debiased=False)),
        False,
    ),
}


def inputs_of(case, **options):
    data = {"x": (24, 0), "y": (20, 1), "z": (3, 2)}
    return [walks(LENGTHS, *data[name], **options) for name in case.arguments]


def labels_for(metric, places):
    name = {ts.Grouped: "label", ts.LabelOverlap: "labels"}.get(type(metric))
    return {name: [LABELS[i] for i in places]} if name else {}


def feed(metric, inputs, places, *, ids=False, call="update"):
    keywords = labels_for(metric, places) | ({"ids": list(places)} if ids else {})
    return getattr(metric, call)(*([x[i] for i in places] for x in inputs), **keywords)


def assert_same(found, expected, tolerance=1e-4):
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)
