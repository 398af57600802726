"""Real ESM-2 activations, against what DADApy, scikit-dimension, ckatorch, dcor and NumPy made of them."""

import json
from copy import deepcopy

import pytest
import torch
from conftest import ROOT
from peers.estimator_calls import OURS, residues, short_sequences
from pytest import approx

import torchshape as ts
import torchshape.functional as F
from torchshape._points import scales

pytest.importorskip("biotite")
EXPECTED = json.loads((ROOT / "tests" / "peers" / "estimators.json").read_text())


@pytest.fixture(scope="module")
def layers(esm2_weights):
    model, tokenizer = esm2_weights
    return residues(deepcopy(model).cpu().double(), tokenizer, short_sequences(), [0, 3, 6])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", OURS)
def test_defaults_equal_the_peers(device, layers, name, dtype, monkeypatch):
    monkeypatch.setattr(scales, "shuffled_by_content", lambda *_: torch.tensor(EXPECTED["order"], device=device))
    found = OURS[name][1](layers[1].to(device, dtype), layers[2].to(device, dtype), layers[3])
    assert found.flatten().tolist() == approx(EXPECTED[name], abs=1e-4 if dtype == torch.float32 else 1e-5)


def test_options_equal_the_peers(device, layers):
    x, y = (rows.to(device, torch.float32) for rows in layers[1:3])
    found = {
        "plain cka": F.cka(x, y, debiased=False),
        "plain cka, narrow RBF": F.cka(x, y, debiased=False, kernel="rbf", bandwidth=0.4),
        "debiased distance_correlation": F.distance_correlation(x, y, debiased=True),
    }
    assert {name: value.item() for name, value in found.items()} == approx({n: EXPECTED[n] for n in found}, abs=1e-5)


def test_procrustes_and_rsa_equal_netreps_definition_and_rsatoolbox(device, layers):
    expected = json.loads((ROOT / "tests" / "peers" / "similarities.json").read_text())
    del expected["versions"]
    x, y = (rows.to(device, torch.float32) for rows in layers[1:3])
    found = {"procrustes": F.procrustes_distance(x, y)}
    found["procrustes, 100 rows and unequal widths"] = F.procrustes_distance(x[:100], y[:100, :200])
    for dissimilarity, method in map(str.split, expected.keys() - found.keys()):
        found[f"{dissimilarity} {method}"] = F.rsa(x, y, dissimilarity=dissimilarity, method=method)
    assert {name: value.item() for name, value in found.items()} == approx(expected, abs=1e-6)


def test_streams_equal_the_peers(device, layers):
    metrics = {"cka": ts.CKA(), "svcca": ts.SVCCA()}
    metrics |= {"effective_rank": ts.EffectiveRank(), "participation_ratio": ts.ParticipationRatio()}
    for name, metric in metrics.items():
        for batch in zip(*(rows.to(device, torch.float32).split(300) for rows in layers[1:3]), strict=True):
            metric.update(*batch[: metric._arity])
        assert [metric.compute().item()] == approx(EXPECTED[name], abs=1e-4)


@pytest.mark.filterwarnings("ignore:.*distinct points")
@pytest.mark.parametrize("name", OURS)
def test_the_embedding_layer_gives_a_value_or_a_reason(layers, name):
    x, y, labels = layers[0].float(), layers[2].float(), layers[3]
    if name in ("mle_dimension", "gride", "twonn_decimation"):
        with pytest.raises(ts.UndefinedValueError, match="too few points"):
            OURS[name][1](x[labels != ord("X")], y, labels)
    else:
        assert OURS[name][1](x, y, labels).isfinite().all()
