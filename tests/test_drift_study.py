"""The commands drift and residues, on models whose damage is known."""

import gc
import zlib
from dataclasses import replace

import pytest
import torch
from data import is_fingerprint, randn
from pytest import approx

import torchshape.functional as F
from torchshape.cli import main

pd = pytest.importorskip("pandas")
studies = pytest.importorskip("torchshape.studies", exc_type=ImportError)
from torchshape.proteins import Protein, read_proteins  # noqa: E402
from torchshape.proteins.b_factors import with_b_factors  # noqa: E402
from torchshape.proteins.files import SAMPLE  # noqa: E402
from torchshape.proteins.models.base import ProteinModel  # noqa: E402

LETTERS = "ACDEFGHIKLMNPQRSTVWY"
PROTEINS = [Protein(f"p{i}", "AW"[i % 2] + LETTERS[i // 20] + LETTERS[i % 20] + "MKVLA") for i in range(60)]
LABELLED = [replace(protein, label=protein.sequence[0]) for protein in PROTEINS]


class Tuned(ProteinModel):
    """Random rows, whose feature 0 tells the first letter. The arguments say what becomes of layers 1 and 2."""

    def __init__(self, name, *, keep=12, signal=1.0, noise=0.0, lacks=(), depth=3):
        super().__init__(name, dict.fromkeys(range(depth), 12), revision=f"{keep} {signal} {noise}")
        self.keep, self.signal, self.noise, self.lacks, self.runs = keep, signal, noise, lacks, 0

    def obstacle(self, protein):
        return "it is missing" if protein.id in self.lacks else None

    def rows(self, proteins, layers):
        self.runs += 0 if is_fingerprint(proteins) else len(proteins)
        return {layer: [self.of(protein.sequence, layer) for protein in proteins] for layer in layers}

    def of(self, sequence, layer):
        rows, other = randn(2, len(sequence), 12, seed=zlib.crc32(sequence.encode()) + layer, device=self.device)
        rows[:, 0] += (self.signal if layer else 1) * (1 if sequence[0] == "A" else -1)
        return (rows + self.noise * other) * (torch.arange(12, device=self.device) < self.keep) if layer else rows


def values_of(found, model, layer):
    table = found.layers
    return table[(table.model == model) & (table.layer == layer)].set_index("metric")


@pytest.mark.no_stand_in("it takes too long there")
def test_damage_is_told_from_change(device):
    models = [
        Tuned("base"),
        Tuned("narrow", keep=3),
        Tuned("blind", signal=0),
        Tuned("moved", noise=0.3),
        Tuned("same"),
    ]
    found = studies.drift_study(LABELLED, models, device=device)
    assert found.answer[0] == (
        "narrow was damaged in layers 1 and 2; blind was damaged in layers 1 and 2; "
        "moved and same show no sign of damage. The base is base, the first model given."
    )
    assert found.answer[1].startswith("narrow: the effective rank collapsed in layers 1 and 2, to 2")
    assert found.answer[2].startswith("blind: the label score fell in layers 1 and 2, by 0.")
    assert found.answer[3].startswith(
        "moved: layers 1 and 2 changed without a sign of damage, down to a similarity to the base (CKA) of 0.9"
    )
    assert found.answer[4] == "same: layers 0 to 2 stayed nearly the same."

    base, tuned = (model(PROTEINS)[2] for model in models[:3:2])
    x, y, means = torch.cat(tuned), torch.cat(base), [torch.stack(side).mean(1) for side in (tuned, base)]
    expected = {"cka": F.cka(x, y), "overlap": F.neighborhood_overlap(x, y), "effective_rank": F.effective_rank(x)}
    own, before = values_of(found, "blind", 2).value, values_of(found, "base", 2).value
    assert own[list(expected)].to_dict() == approx({name: value.item() for name, value in expected.items()}, abs=1e-4)
    assert own["label_score_change"] == approx(own["label_score"] - before["label_score"], abs=1e-6)
    moved = found.proteins[(found.proteins.model == "blind") & (found.proteins.layer == 2)]
    drift = dict(zip((p.id for p in PROTEINS), F.pointwise_drift(*means).tolist(), strict=True))
    assert dict(zip(moved.protein, moved.drift, strict=True)) == approx(drift, abs=1e-4)
    assert moved.drift.is_monotonic_decreasing


def test_a_narrower_layer_that_reads_the_labels_better_is_not_damaged():
    models = [Tuned("base", signal=0), Tuned("focused", keep=3)]
    assert set(values_of(studies.drift_study(LABELLED, models, layers=2), "focused", 2).verdict) == {"changed"}
    unlabelled = studies.drift_study(PROTEINS, models, layers=2).answer
    assert unlabelled[0].startswith("focused was damaged in layer 2. ") and "could show is a collapse" in unlabelled[-1]


def test_too_few_proteins_cannot_tell_but_a_broken_model_is_damaged():
    few = studies.drift_study(PROTEINS[:7], [Tuned("base"), Tuned("narrow", keep=1)])
    assert few.answer[0].startswith("Cannot tell for narrow in layers 0 to 2. ") and "there are 7" in few.answer[1]
    broken = studies.drift_study(
        LABELLED, [Tuned("base"), Tuned("nan", noise=torch.nan), Tuned("flat", keep=0)], layers=1
    )
    assert broken.answer[1:3] == [
        "nan: layer 1 gave NaN or infinity.",
        "flat: the embeddings of layer 1 are now all the same.",
    ]
    assert broken.layers[broken.layers.model != "base"].value.isna().all() and broken.proteins.empty


@pytest.mark.filterwarnings("ignore:.*cannot run")
@pytest.mark.parametrize("level", ["residue", "protein"])
def test_a_model_is_compared_on_the_proteins_that_it_shares_with_the_base(level):
    models = [Tuned("base", lacks=["p3"]), Tuned("same", lacks=["p0", "p8"])]
    rows = values_of(studies.drift_study(LABELLED, models, layers=2, points=200, level=level), "same", 2)
    assert rows.value[["cka", "overlap", "rank_ratio", "label_score_change"]].tolist() == approx([1, 1, 1, 0])
    assert set(rows.proteins) == {57}
    with pytest.raises(ValueError, match="deep has other layers"):
        studies.drift_study(PROTEINS, [models[0], Tuned("deep", depth=4)], points=50)


def test_a_later_call_runs_only_the_new_checkpoint(tmp_path):
    models = [Tuned("base"), Tuned("first", noise=0.5), Tuned("second", noise=0.5)]
    earlier = studies.drift_study(PROTEINS, models[:2], layers=2, out=tmp_path).layers
    later = studies.drift_study(PROTEINS, models, layers=2, out=tmp_path).layers
    assert [model.runs for model in models] == [60, 60, 60]
    pd.testing.assert_frame_equal(later[later.model != "second"], earlier)
    assert later[later.model == "second"].value.tolist() == earlier[earlier.model == "first"].value.tolist()
    other_base = studies.drift_study(PROTEINS, [Tuned("base", noise=0.5), models[1]], layers=2, out=tmp_path)
    assert set(other_base.layers.verdict) == {"base", "unchanged"}


def loaded(name, **damage):
    """As the command loads a model. None of the earlier ones may still be in memory."""
    gc.collect()
    assert not [x for x in gc.get_objects() if type(x) is Tuned and x.name.startswith("<")]
    return Tuned(f"<{name}>", **damage)


@pytest.fixture
def models(tmp_path):
    code = (
        "from test_drift_study import loaded\ndef base(): return loaded('a')\ndef tuned(): return loaded('b', keep=3)"
    )
    (tmp_path / "models.py").write_text(code)
    return [f"--model={tmp_path / 'models.py'}:{name}" for name in ("base", "tuned")]


def test_the_command_opens_with_the_answer(tmp_path, models, capsys):
    assert main(["drift", models[0], "--out", str(tmp_path / "out")]) == 1
    assert "--model BASE --model TUNED" in capsys.readouterr().err and not (tmp_path / "out").exists()
    assert main(["drift", str(SAMPLE), *models, "--points=300", "--out", str(tmp_path / "out")]) == 0
    assert capsys.readouterr().out.startswith("<b> was damaged in layers 1 and 2. The base is")
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert "</h1>\n<p><strong>&lt;b&gt; was damaged" in page and page.count("<img") == 2
    assert len(pd.read_csv(tmp_path / "out" / "drift_by_protein.csv")) == 3 * 27


def b_factors(path):
    from biotite.structure.io import pdbx

    atoms = pdbx.get_structure(pdbx.CIFFile.read(path), model=1, extra_fields=["b_factor"], use_author_fields=True)
    return atoms.b_factor[atoms.atom_name == "CA"].tolist()


def test_each_residues_values_reach_the_csv_and_the_b_factors(tmp_path, models, capsys):
    source = SAMPLE / "small" / "1EJG_A.pdb.gz"
    assert main(["residues", str(source), *models, "--out", str(tmp_path / "out")]) == 0
    (protein,), table = read_proteins(source), pd.read_csv(tmp_path / "out" / "residues.csv")
    base, tuned = Tuned("a")([protein])[2][0], Tuned("b", keep=3)([protein])[2][0]
    rows = table[table.model == "<b>"]
    assert "".join(rows.residue) == protein.sequence and table[table.model == "<a>"].drift.isna().all()
    assert rows.local_dimension.tolist() == approx(F.mle_dimension(tuned).pointwise.tolist(), rel=1e-4)
    assert rows.drift.tolist() == approx(F.pointwise_drift(tuned, base).tolist(), rel=1e-4)
    line = torch.arange(len(base))[:, None].float()
    pairs = {
        "with_base": (tuned, base, 30),
        "with_structure": (tuned, protein.ca, 8),
        "by_order": (line, protein.ca, 8),
    }
    for name, arguments in pairs.items():
        assert rows[f"shared_{name}"].mean() == approx(F.neighborhood_overlap(*arguments).item(), abs=1e-5)
    assert len(list((tmp_path / "out" / "structures").iterdir())) == 2 + 4
    written = tmp_path / "out" / "structures" / "1EJG_A._b_.layer_2.drift.cif"
    assert b_factors(written) == approx(rows.drift.tolist(), abs=1e-3)
    assert main(["residues", str(tmp_path), "--out", str(tmp_path / "out")]) == 1
    assert "would read them as proteins" in capsys.readouterr().err


def test_a_structure_keeps_its_numbering_and_leaves_out_what_has_no_value(tmp_path):
    ca = torch.arange(5.0)[:, None] * torch.tensor([3.8, 0, 0])
    protein = Protein("p", "MKUXW", ca, chain="long", numbers=("-1", "52", "52A", "53", "10000"))
    (tmp_path / "p.cif").write_bytes(with_b_factors(protein, [1, 2, 3, float("inf"), 12345.5]))
    (found,) = read_proteins(tmp_path / "p.cif")
    assert (found.chain, found.numbers) == ("long", ("-1", "52", "52A", "10000")) and found.ca.equal(ca[[0, 1, 2, 4]])
    assert b_factors(tmp_path / "p.cif") == [1, 2, 3, 12345.5]


def test_too_many_residues_are_refused_before_a_model_is_loaded():
    with pytest.raises(ValueError, match="110,000 residues, and the limit is 100,000"):
        studies.residues_study([Protein("p", "A" * 10_000)] * 11, "no such model")
