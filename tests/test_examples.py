import ast
import re

import pytest
from conftest import ROOT
from data import SEQUENCES
from launch import python, torchrun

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


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_in_the_docs_runs(page, capsys):
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), {})
    printed = capsys.readouterr().out
    assert re.search(r"\d\.\d", printed) and not re.search(r"\bnan\b", printed, re.IGNORECASE)
