import pytest
import torch
from data import SEQUENCES, is_fingerprint
from pytest import approx

import torchshape.functional as F
from torchshape._points import neighbors
from torchshape.cli import main

pd = pytest.importorskip("pandas")
studies = pytest.importorskip("torchshape.studies", exc_type=ImportError)
from torchshape.proteins import Protein  # noqa: E402
from torchshape.proteins.models.base import ProteinModel  # noqa: E402

PROTEINS = [Protein(f"p{i}", sequence) for i, sequence in enumerate(SEQUENCES)]


class Walks(ProteinModel):
    """Rows that depend on the sequence so far. It counts the proteins that it runs."""

    def __init__(self, name, widths):
        super().__init__(name, widths, revision="1")
        self.runs = 0

    def rows(self, proteins, layers):
        self.runs += 0 if is_fingerprint(proteins) else len(proteins)
        codes = [torch.tensor(list(p.sequence.encode()), device=self.device)[:, None] for p in proteins]
        rates = {layer: torch.arange(1, self.widths[layer] + 1, device=self.device) for layer in layers}
        return {layer: [(code * rates[layer]).sin().cumsum(0) for code in codes] for layer in layers}


@pytest.mark.no_stand_in("it takes too long there")
def test_the_elastic_distance_rotates_only_where_layers_share_no_frame(device):
    class Rolled(Walks):
        def rows(self, proteins, layers):
            return {layer: [x.roll(layer, 1) for x in rows] for layer, rows in super().rows(proteins, layers).items()}

    model, proteins = Rolled("a", {0: 30, 1: 30}).to(device), PROTEINS[3:]
    expected = F.elastic_distance(*model(proteins).values()).mean().item()
    within = studies.similarity_study(proteins, model, measure=["shape_distance", "elastic_distance"])
    assert list(within[within.metric == "elastic_distance"].value) == approx([0, expected, expected, 0], abs=1e-5)
    by_layer = studies.layers_study(proteins, model, measure="elastic_distance")
    assert expected > 0.5 and list(by_layer.value) == approx([expected], abs=1e-5)
    between = studies.similarity_study(proteins, [model, model], layers=[1, 0], measure="elastic_distance")
    assert len(between) == 4 and between.value.max() < 0.1


@pytest.mark.no_stand_in("it takes too long there")
def test_the_table_holds_the_functions_values(device):
    a, b = Walks("a", {0: 4, 1: 9}).to(device), Walks("b", {0: 3, "V": 6, "E": 12}).to(device)
    table = studies.similarity_study(PROTEINS, [a, b], batch_tokens=120)
    cells = table[(table.layer == 1) & (table.other_layer == "V")].set_index("metric").value
    curves = a(PROTEINS)[1], b(PROTEINS)["V"]
    x, y = map(torch.cat, curves)
    cor, imbalance = F.idcor(x, y), F.information_imbalance(x, y)
    expected = {
        **{"cka": F.cka(x, y), "rbf_cka": F.cka(x, y, kernel="rbf"), "svcca": F.svcca(x, y)},
        **{
            "distance_correlation": F.distance_correlation(x, y, debiased=True),
            "overlap": F.neighborhood_overlap(x, y),
        },
        **{"imbalance": imbalance.x_to_y, "imbalance_reverse": imbalance.y_to_x},
        **{"idcor": cor.correlation, "idcor_null_mean": cor.null_mean, "idcor_p_value": cor.p_value},
        "shape_distance": F.shape_distance(*curves).mean(),
    }
    assert cells.to_dict() == approx({name: value.item() for name, value in expected.items()}, abs=1e-4)
    assert len(table) == 6 * len(expected)
    named = studies.similarity_study(PROTEINS, [a, b], measure=["procrustes", "RSA"], layers=0)
    x, y = (torch.cat(model(PROTEINS)[0]) for model in (a, b))
    assert list(named.value) == approx([F.procrustes_distance(x, y).item(), F.rsa(x, y).item()], abs=1e-4)
    means = studies.similarity_study(PROTEINS, a, measure=["cka", "overlap"], level="protein")
    assert means.value[1] == approx(F.cka(*(torch.stack([c.mean(0) for c in x]) for x in a(PROTEINS).values())).item())
    assert means[means.metric == "overlap"].note.str.contains("too few points").all()


def test_only_sampled_proteins_run_and_finished_measures_are_kept(tmp_path, monkeypatch):
    model, searches, search = Walks("a", {0: 4, 1: 9}), [], neighbors._search
    many = [Protein("same name", SEQUENCES[0][i:]) for i in range(60)]
    monkeypatch.setattr(neighbors, "_search", lambda *arguments: searches.append(1) or search(*arguments))
    options = {"measure": ["imbalance", "cka", "overlap"], "points": 40, "out": tmp_path}
    first = studies.similarity_study(many, model, **options)
    assert 10 < (runs := model.runs) <= 40 and len(searches) == 2
    pd.testing.assert_frame_equal(studies.similarity_study(many, model, **options), first)
    assert model.runs == runs
    assert not studies.similarity_study(many, model, **options, seed=1).value.equals(first.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--measure", "ckaa"], "a measure must be one of 'all', 'cka'"),
        (["--points", "0"], "points must be an integer from 4"),
        (["--model", "a", "--model", "b", "--model", "c"], "was given 3 times"),
    ],
)
def test_mistakes_are_refused_before_any_work(arguments, message, capsys, tmp_path):
    assert main(["similarity", "--out", str(tmp_path / "out"), *arguments]) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


@pytest.mark.usefixtures("esm2_weights")
def test_the_command_on_real_weights(tmp_path, capsys):
    (tmp_path / "in.fasta").write_text("".join(f">p{i}\n{s}\n" for i, s in enumerate(SEQUENCES)))
    arguments = ["similarity", str(tmp_path / "in.fasta"), "--layers", "0,5-6", "--device", "cpu"]
    arguments += ["--measure", "CKA,idcor,imbalance,shape-distance", "--batch-tokens", "100", "--out"]
    assert main([*arguments, str(tmp_path / "one")]) == 0
    printed, page = capsys.readouterr().out, (tmp_path / "one" / "report.html").read_text()
    assert printed.split("before\n")[1].split()[:7] == ["layer", "CKA", "imbalance", "IdCor", "null", "p", "shape"]
    assert page.count("<img") == 4 and "layer 0 of esm2_t6_8M_UR50D has only" in page
    table = pd.read_csv(tmp_path / "one" / "similarity.csv")
    assert table.value.notna().all() and len(table) == 9 * 6
