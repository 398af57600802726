import shutil
import subprocess
import sys

import pytest
import torch
from data import SEQUENCES
from launch import torchrun

import torchshape.functional as F
from torchshape.cli import main

pd = pytest.importorskip("pandas")
pytest.importorskip("biotite")
from torchshape.proteins import read_proteins  # noqa: E402
from torchshape.proteins.files import SAMPLE  # noqa: E402

HOSTILE = "=1+<b>$x^$"
OPTIONS = ["--layers", "3-5, 20-30, last", "--measure", "default,flattened"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, esm2_weights):
    root = tmp_path_factory.mktemp("proteins")
    for label, names in {"small": ["1AS5_A", "1EJG_A", "2SDF_A"], HOSTILE: ["1LCD_A", "7CFN_G"]}.items():
        (root / label).mkdir()
        for name in names:
            shutil.copy(next(SAMPLE.rglob(f"{name}.*")), root / label)
    (root / "small" / "<i>broken.pdb.gz").write_bytes(b"not gzip")
    return root


@pytest.fixture(scope="module")
def report(folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("report")
    assert main(["layers", str(folder), "--out", str(out), *OPTIONS]) == 0
    return out


def table_in(out):
    return pd.read_csv(out / "layers.csv", dtype={"layer": str}).fillna({"note": ""})


@pytest.mark.filterwarnings("ignore:skipped")
def test_the_table_holds_the_functions_values(folder, report, esm2):
    model, tokenize = esm2
    table, proteins = table_in(report), read_proteins(folder)
    assert list(table) == ["model", "layer", "group", "metric", "k", "value", "note"]
    assert list(table.layer.unique()) == ["structure", "straight_line", *"3456"]
    assert (table.value.notna() | (table.note != "")).all()
    with torch.no_grad():
        states = [model(**tokenize([p.sequence]), output_hidden_states=True).hidden_states for p in proteins]
    rows, before = ([layers[layer][0, 1:-1] for layers in states] for layer in (4, 3))
    chains, cor = [protein.ca for protein in proteins], F.idcor(torch.cat(rows), torch.cat(before))
    expected = {
        ("structure", "all", "frechet_radius"): F.shape_space(chains).frechet_radius,
        ("4", "all", "effective_dimension"): F.shape_space(rows).effective_dimension,
        ("4", "all", "filtration_moment"): F.filtration_moment(rows, chains),
        ("4", "small", "filtration_moment"): F.filtration_moment(rows[2:], chains[2:]),
        ("4", "all", "twonn_residue"): F.twonn(torch.cat(rows)),
        ("4", "all", "twonn_protein"): F.twonn(torch.stack([x.mean(0) for x in rows])),
        ("4", "all", "idcor_previous_layer"): cor.correlation,
        ("4", "all", "idcor_previous_layer_null_mean"): cor.null_mean,
    }
    cells = table.groupby(["layer", "group", "metric"]).value
    for key, value in expected.items():
        assert cells.get_group(key).tolist() == pytest.approx(value.flatten().tolist(), rel=1e-3), key


def test_the_page_is_self_contained_and_users_text_stays_text(report):
    page = (report / "report.html").read_text()
    assert page.count('src="data:image/png') == page.count("src=") == len(list(report.glob("*.png"))) == 12
    assert "Cannot tell which layer" in page and "the same residues score when paired at random" in page
    assert "1 skipped" in page and "&lt;i&gt;broken" in page and "<i>" not in page and "<b>" not in page
    assert set(table_in(report).group) == {"all", "small", f"'{HOSTILE}"}


def test_two_processes_write_the_table_of_one(folder, report, tmp_path):
    options = ["--out", tmp_path, "--device", "cpu", "--batch-tokens", "50", *OPTIONS]
    torchrun(2, "-m", "torchshape", "layers", folder, *options)
    pd.testing.assert_frame_equal(table_in(tmp_path), table_in(report), rtol=1e-4, atol=1e-4)


def test_awkward_sequences_give_values_or_reasons(tmp_path, capsys, esm2_weights):
    (tmp_path / "a.fasta").write_text(f">poly\n{'A' * 20}\n>two\nMK\n>two\njjzz{SEQUENCES[1]}\n>one\nM\n")
    assert main(["layers", str(tmp_path / "a.fasta"), "--out", str(tmp_path), "--layers", "0,1"]) == 0
    printed, table = capsys.readouterr(), table_in(tmp_path)
    assert "3 proteins, 72 residues, 1 skipped" in printed.out and "record one" in printed.err
    radii = table[table.metric == "frechet_radius"]
    assert radii.note.tolist() == ["curve poly is constant (all its points coincide), so it has no shape", ""]
    assert radii.value.isna().tolist() == [True, False]
    assert "structure" not in set(table.layer) and not (tmp_path / "filtration.png").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing"], "missing does not exist"),
        (["."], "no protein could be read"),
        (["--device", "tpu"], "cpu, cuda or cuda:N"),
        (["--batch-tokens", "0"], "at least 1"),
        (["--model", "."], "as an ESM-2 model"),
        (["--measure", "shape"], "must be one of"),
        (["--layers", "7-9"], "has no layer '7-9'; it has 0, 1"),
        (["--as-published", "--convention", "riemannian"], "uses the geomstats convention"),
        (["--out", "file/below"], "cannot write"),
    ],
)
def test_mistakes_end_with_one_line(tmp_path, monkeypatch, capsys, esm2_weights, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    assert main(["layers", *arguments]) == 1
    assert cause in capsys.readouterr().err


def test_the_core_needs_only_torch_and_torchmetrics():
    extras = ["biotite", "pandas", "transformers", "faiss", "lightning", "matplotlib", "scipy"]
    script = f"""
import sys, torchmetrics
sys.modules.update(dict.fromkeys({extras}))
import torch, torchshape
from torchshape.cli import main
model = torch.nn.Sequential(torch.nn.Identity())
with torchshape.Probe(model, {{"id": torchshape.TwoNN(), "shape": torchshape.ShapeSpace()}}, "0") as probe:
    model(torch.rand(3, 9, 20))
print(len(probe.compute()))
main(["layers"])
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout == "3\n" and "pip install '.[proteins]'" in run.stderr


@pytest.mark.parametrize(
    ("arguments", "form"),
    [
        (["--measure", "shapes", "idcor"], "--measure shapes,idcor"),
        ([".", "--measure=shapes,", "idcor"], "--measure shapes,idcor"),
        (["--layers", "3", "6", "--out", "x"], "--layers 3,6"),
        (["--model", "one", "two"], "--model one --model two"),
    ],
)
def test_values_with_spaces_between_get_the_right_form(tmp_path, monkeypatch, capsys, arguments, form):
    monkeypatch.chdir(tmp_path)
    assert main(["layers", *arguments]) == 1
    assert capsys.readouterr().err.endswith(f"write {form}\n")


def test_a_repeated_option_is_honoured_or_announced(folder, tmp_path, capsys):
    options = ["--layer", "3", "--layer", "6", "--permutations", "9", "--permutations", "3"]
    assert main(["context", str(folder), "--out", str(tmp_path), *options]) == 0
    assert "--permutations takes one value, so 3 replaces 9" in capsys.readouterr().err
    assert set(pd.read_csv(tmp_path / "context.csv").layer) == {3, 6}


def test_permutations_set_the_shuffles_of_layers_and_a_new_number_is_computed_anew(folder, tmp_path, capsys):
    options = ["layers", str(folder), "--out", str(tmp_path), "--layers", "4", "--measure", "idcor", "--permutations"]
    for count in (9, 3):
        assert main([*options, str(count)]) == 0
        values = table_in(tmp_path).set_index("metric").value
        assert values["idcor_previous_layer_p_value"] == pytest.approx(1 / (count + 1))
        assert f"{count} shuffles" in (tmp_path / "report.html").read_text()
    assert main([*options, "0"]) == 1
    assert "permutations" in capsys.readouterr().err
