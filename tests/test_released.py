"""Programs written against a release keep working. Its state, stores and tables have tests of their own."""

import inspect
import json

import pytest
import released
import torch
from cases import assert_same
from conftest import ROOT

SAVED = ROOT / "tests" / "saved"
# Defaults that are written differently now, and mean the same.
SAME_MEANING = {("max_samples", "10000", "'auto'")}
# An argument that every program had to give may gain a default.
REQUIRED = repr(inspect.Parameter.empty)


@pytest.mark.parametrize("path", sorted(SAVED.glob("surface_*.json")), ids=lambda path: path.stem)
def test_every_released_name_parameter_and_flag_is_still_there(path):
    for extra in ("biotite", "lightning", "transformers"):
        pytest.importorskip(extra)
    then, now = json.loads(path.read_text()), released.surface()
    for command, flags in then["flags"].items():
        assert set(flags) <= set(now["flags"][command]), command
    for call, parameters in then["calls"].items():
        current = {name: (place, kind, default) for place, (name, kind, default) in enumerate(now["calls"][call])}
        for place, (name, kind, default) in enumerate(parameters):
            assert kind == "KEYWORD_ONLY" or current[name][:2] == (place, kind), (call, name)
            same = default in (current[name][2], REQUIRED) or (name, default, current[name][2]) in SAME_MEANING
            assert same, (call, name)


@pytest.mark.parametrize("path", sorted(SAVED.glob("whole_*.pt")), ids=lambda path: path.stem)
def test_a_metric_that_was_pickled_whole_goes_on(path):
    loaded = torch.load(path, weights_only=False)
    for name, (fresh, inputs, keywords) in released.filled_metrics().items():
        assert_same(loaded[name].compute(), fresh.compute())
        for metric in (loaded[name], fresh):
            metric.update(*([rows.flip(0) + 1 for rows in side] for side in inputs), **keywords)
        assert_same(loaded[name].compute(), fresh.compute())
