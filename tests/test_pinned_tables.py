"""Every command against the tables that release 0.1.0 wrote for the built-in sample. Never regenerate those.

``ubiquitin_scan.csv`` is made up: a mutant's score is minus its change in hydropathy.
"""

import json

import pytest
from conftest import ROOT
from data import SEQUENCES

from torchshape.cli import main

pd = pytest.importorskip("pandas")
pytest.importorskip("biotite")

PINNED = ROOT / "tests" / "pinned"
COMMANDS = {
    "layers": "layers",
    "layers_all": "layers --measure all --layers 3",
    "layers_published": "layers --as-published --layers 3 --measure default,flattened",
    "compare": "compare --no-umap --residues 2000 --pairs 500 --permutations 20",
    "context": "context --permutations 20",
    "similarity": "similarity --layers 0,3,6 --points 500",
    "mutants": f"mutants ubiquitin_scan.csv --wild-type {SEQUENCES[0]} --no-umap --permutations 20",
}
NUMBERS = ["value", "value_low", "value_high", "null_mean", "p_value", "filtration_minimum"]
NUMBERS += ["filtration_minimum_separated"]


def accuracy(row):
    """As the manual states it, for the value that this row holds."""
    metric = getattr(row, "metric", "filtration")
    if getattr(row, "stage", "") == "after":
        return {"rel": 0.25, "abs": 0.25}  # 2,000 steps of training magnify another machine's rounding
    if metric.startswith(("effective_dimension", "flattened")):
        return {"rel": 0.02 if row.layer == "structure" else 0.01}
    if metric.startswith("twonn"):
        return {"rel": 0.005}
    if metric.startswith("idcor") or "spearman" in metric:
        return {"abs": 0.01}
    return {"abs": 3e-3 if row.layer == "structure" else 1e-3}


def assert_same_table(found, pinned):
    assert list(found) == list(pinned)
    if "metric" in pinned:  # later releases add rows of new metrics
        found = found[found.metric.isin(pinned.metric)].reset_index(drop=True)
    numbers = [name for name in pinned if name in NUMBERS]
    labels = [name for name in pinned if name not in [*numbers, "note"]]
    pd.testing.assert_frame_equal(found[labels], pinned[labels])
    for row, expected in zip(found.itertuples(), pinned.itertuples(), strict=True):
        for name in numbers:
            assert getattr(row, name) == pytest.approx(getattr(expected, name), nan_ok=True, **accuracy(row)), row
    if "note" in pinned:
        assert found.note[pinned.note.notna()].notna().all()


def assert_independent_values(table):
    """Those of ``peers/make_sample_values.py``, which shares no estimator with the package."""
    expected = json.loads((ROOT / "tests" / "peers" / "sample.json").read_text())
    table = table[(table.layer == str(expected["layer"])) & (table.group == "all")]
    for metric, k, value in expected["rows"]:
        (row,) = table[(table.metric == metric) & ((table.k == k) | (k is None))].itertuples()
        assert row.value == pytest.approx(value, **accuracy(row)), row


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_writes_the_released_tables(name, tmp_path, monkeypatch, esm2_weights):
    monkeypatch.chdir(PINNED)
    assert main([*COMMANDS[name].split(), "--device", "cpu", "--out", str(tmp_path)]) == 0
    for path in (PINNED / name).iterdir():
        found, pinned = (pd.read_csv(file, dtype={"layer": str}) for file in (tmp_path / path.stem, path))
        assert_same_table(found, pinned)
    if name == "layers":
        assert_independent_values(pd.read_csv(tmp_path / "layers.csv", dtype={"layer": str}))
