import ast
import re
import shutil

import pytest
from conftest import ROOT
from data import SEQUENCES
from launch import python, torchrun
from manual import code_blocks, follow, write_readers_files

pytest.importorskip("biotite")
pytestmark = pytest.mark.usefixtures("esm2_weights")
EXAMPLES = ROOT / "examples"


def test_inference():
    printed = python(EXAMPLES / "inference.py")
    assert printed.count("shape/frechet_radius") == 3 and printed.count("cor/p_value") == 2 and "NaN" not in printed


def test_geometry_loss_lowers_the_moment():
    moments = [float(m) for m in re.findall(r"moment ([\d.]+)", python(EXAMPLES / "geometry_loss.py"))]
    assert moments[-1] < moments[0] - 0.05


def test_finetuning_on_a_users_table(tmp_path):
    rows = [f"{SEQUENCES[3][:i]}W{SEQUENCES[3][i + 1 :]},{i / 10}" for i in range(24)]
    (tmp_path / "t.csv").write_text("\n".join(["seq,y", *rows]))
    printed = python(EXAMPLES / "finetune.py", "t.csv", "--sequence=seq", "--score=y", "--steps=2", cwd=tmp_path)
    assert printed.count("'geometry/layer_6/drift/rank_ratio'") == 2 and "eval_geometry/layer_3/rank" in printed


def test_finetuning_on_real_mutants(shared, tmp_path):
    printed = python(EXAMPLES / "finetune.py", next(shared.glob("data/mutants/*.csv")), "--steps=1", cwd=tmp_path)
    assert 10 < ast.literal_eval(printed.splitlines()[-1])["eval_geometry/layer_6/rank"] < 65  # of 65 sites


def test_many_devices():
    values = ast.literal_eval(torchrun(2, EXAMPLES / "many_devices.py").splitlines()[-1])
    assert 0.5 < values["layer_6/shape/frechet_radius"] < 1.2 and 5 < values["layer_6/id"] < 30


@pytest.fixture(scope="module")
def readers_files(tmp_path_factory, esm2_weights):
    folder = tmp_path_factory.mktemp("reader")
    write_readers_files(folder, *esm2_weights)
    return folder


@pytest.fixture
def in_readers_folder(readers_files, tmp_path, monkeypatch):
    """Models are linked, and the rest is copied, since a page may write over it."""
    for path in readers_files.iterdir():
        if path.is_dir():
            (tmp_path / path.name).symlink_to(path)
        else:
            shutil.copy(path, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")


GUIDES = [ROOT / "README.md", *ROOT.glob("docs/tutorial.md"), *sorted(ROOT.glob("docs/guides/*.md"))]
REFERENCE = [p for p in sorted(ROOT.glob("docs/*.md")) if p not in GUIDES and code_blocks(p, "python")]


def assert_numbers(printed):
    assert re.search(r"\d\.\d", printed) and not re.search(r"\bnan\b", printed, re.IGNORECASE), printed


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
@pytest.mark.usefixtures("in_readers_folder")
def test_a_reader_can_follow_the_guide(page, capsys):
    follow(code_blocks(page, "python", "sh"))
    assert_numbers(capsys.readouterr().out)


@pytest.mark.parametrize("page", REFERENCE, ids=lambda page: page.name)
def test_the_code_in_the_reference_runs(page, capsys):
    follow(code_blocks(page, "python"))
    assert_numbers(capsys.readouterr().out)
