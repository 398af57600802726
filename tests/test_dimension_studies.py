import sys
import zlib
from dataclasses import replace

import pytest
import torch
from data import is_fingerprint

import torchshape.functional as F
from torchshape import GeometryWarning
from torchshape.cli import main

pd = pytest.importorskip("pandas")
pytest.importorskip("biotite")
from torchshape.proteins import Protein, read_proteins  # noqa: E402
from torchshape.proteins.models.base import ProteinModel  # noqa: E402
from torchshape.proteins.mutants import Mutant, Substitution  # noqa: E402
from torchshape.proteins.sampling import seeded_order  # noqa: E402
from torchshape.report.compare import write_compare_report  # noqa: E402
from torchshape.report.files import Record  # noqa: E402
from torchshape.report.mutants import write_mutants_report  # noqa: E402
from torchshape.studies import compare, context, mutants  # noqa: E402
from torchshape.studies.regressor import regress  # noqa: E402
from torchshape.studies.residues import Residues, embed  # noqa: E402
from torchshape.studies.runner import Runner  # noqa: E402

HOSTILE = "=1+<b>$x^$"
QUICK = {"permutations": 19, "seed": 0}


def noise(text, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(zlib.crc32(text.encode())))


class Toy(ProteinModel):
    """Its layers are functions of a protein, so what they share is known."""

    def __init__(self, name, **layers):
        super().__init__(name, {key: f(Protein("x", "AC")).shape[1] for key, f in layers.items()}, revision="1")
        self.layers, self.seen = layers, []

    def rows(self, proteins, layers):
        self.seen += [] if is_fingerprint(proteins) else [protein.id for protein in proteins]
        return {name: [self.layers[name](protein).to(self.device) for protein in proteins] for name in layers}


def independent(p):
    return noise(p.id, len(p.sequence), 3)


def other(p):
    return noise(p.id + "'", len(p.sequence), 3)


def by_protein(p):
    return noise(p.id + "*", 1, 3) + 0.02 * independent(p)


def random_proteins(count, letters="ACH"):
    picks = torch.randint(len(letters), (count, 90), generator=torch.Generator().manual_seed(0))
    return [Protein(f"p{i}", "".join(letters[j] for j in row[: 60 + i % 30])) for i, row in enumerate(picks.tolist())]


def runner_of(models, out=None):
    return Runner(models, "last", device=None, batch_tokens=200, out=out, tell=print)


def cell(table, **labels):
    (row,) = table[(table[list(labels)] == pd.Series(labels)).all(axis=1)].itertuples()
    return row


def test_the_choice_of_residues_depends_on_neither_order_nor_company():
    proteins = random_proteins(40)
    options = compare.CompareOptions(residues=200, pairs=100, amino_acid="H", **QUICK)

    def chosen(some):
        plan = compare.plan_of(seeded_order(some, 0), options)
        owners, positions = plan.every.owners(plan.by_type["H"]), plan.every.positions(plan.by_type["H"])
        assert all(plan.every.proteins[i].sequence[j] == "H" for i, j in zip(owners, positions, strict=True))
        same, across = ([plan.every.owners(side) for side in pairs] for pairs in plan[-2:])
        assert same[0].equal(same[1]) and (across[0] != across[1]).all()
        assert len(torch.cat(plan.same_protein).unique()) == 200
        return [(plan.every.proteins[i].id, int(j)) for i, j in zip(owners, positions, strict=True)]

    everything = chosen(proteins)
    assert len(everything) == 200 and chosen(proteins[::-1]) == everything
    in_half = [residue for residue in everything if int(residue[0][1:]) < 20]
    assert chosen(proteins[:20])[: len(in_half)] == in_half


def test_only_the_wanted_rows_are_kept(device):
    proteins, wanted = random_proteins(9), torch.tensor([400, 0, 59, 60, 400])
    model = Toy("toy", a=independent).to(device)
    ((kept,),) = runner_of(model).each(
        proteins, lambda job: [x for _, x in embed(job, Residues(proteins), [wanted], "")]
    )
    assert len(kept.rows) == 4 and kept.at(wanted).equal(torch.cat([independent(p) for p in proteins])[wanted])
    torch.testing.assert_close(kept.means, torch.stack([independent(p).mean(0) for p in proteins]))


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    out, proteins = tmp_path_factory.mktemp("compare"), random_proteins(150)
    first, second = Toy("first", own=independent, shared=by_protein), Toy(HOSTILE, twice=lambda p: 2 * independent(p))
    options = compare.CompareOptions(residues=600, pairs=400, amino_acid="H", **QUICK)
    second.obstacle = lambda protein: "it is early" if protein in proteins[:50] else None
    table = compare.compare_findings(runner_of([first, second], out), proteins, options, False).table
    return table, proteins, first, out


def test_compare_finds_what_was_planted(compared):
    table, proteins, model, _ = compared
    assert sorted(model.seen) == sorted(p.id for p in proteins)
    residues = cell(table, layer="own", metric="twonn_residue")
    assert residues.n == 600 and residues.value_low < 3 < residues.value_high < 4
    means = torch.stack([independent(p).mean(0) for p in proteins])
    assert cell(table, layer="own", metric="twonn_protein").value == pytest.approx(F.twonn(means).item(), rel=1e-5)
    for metric in ("idcor_same_protein", "idcor_residue_protein"):
        assert cell(table, layer="shared", metric=metric).p_value == pytest.approx(1 / 20)
    for layer, metric in (
        ("own", "idcor_same_protein"),
        ("own", "idcor_across_proteins"),
        ("shared", "idcor_across_proteins"),
    ):
        row = cell(table, layer=layer, metric=metric)
        assert row.shuffled == "rows" and row.value_low < row.null_mean < row.value_high


def test_models_pair_on_the_proteins_and_residues_that_both_ran(compared):
    rows = compared[0].query("layer == 'own' and other_layer == 'twice'")
    assert rows.value.tolist() == pytest.approx([1, 1], abs=1e-3) and rows.n.iloc[0] == 100 and rows.n.iloc[1] > 300
    assert set(rows.shuffled) == {"proteins"}


def test_a_second_run_resumes_and_a_changed_one_does_not(compared):
    table, proteins, _, out = compared
    model = Toy("first", own=independent, shared=by_protein)
    again = compare.compare_study(proteins[::-1], model, residues=600, pairs=400, out=out, **QUICK)
    pd.testing.assert_frame_equal(
        again, table[(table.model == "first") & (table.other_model != HOSTILE)].reset_index(drop=True)
    )
    assert not model.seen
    compare.compare_study(proteins, model, layer="own", residues=20, pairs=20, out=out, **QUICK)
    assert len(model.seen) == 20


def test_the_report_keeps_names_as_text_and_explains_empty_cells(compared):
    table, _, _, out = compared
    write_compare_report(Record(out), table, pd.DataFrame(), "H")
    page = (out / "report.html").read_text()
    assert "<b>" not in page and "fewer than 10 points" in page and page.count("<img") == 3
    assert f"'{HOSTILE}" in set(pd.read_csv(out / "compare.csv").other_model)
    assert (table.note[table.value.isna()] != "").all()


def test_non_finite_rows_and_a_single_protein_give_notes():
    model = Toy("toy", good=independent, bad=lambda p: independent(p) / 0)
    table = compare.compare_study(random_proteins(1), model, **QUICK)
    assert "NaN or infinity" in cell(table, layer="bad", metric="twonn_residue").note
    assert cell(table, layer="good", metric="twonn_residue").value > 0 and (table.note[table.value.isna()] != "").all()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"layer": 3}, "has no layer 3"), ({"pairs": 0}, "pairs must be"), ({"amino_acid": "His"}, "amino_acid must be")],
)
def test_bad_options_are_refused_before_the_model_runs(options, message):
    model = Toy("toy", a=independent)
    with pytest.raises(ValueError, match=message):
        compare.compare_study(random_proteins(3), model, **options)
    assert not model.seen


def test_a_model_runs_the_proteins_that_it_can():
    model = Toy("toy", a=independent)
    model.needs_backbone = True
    with pytest.warns(GeometryWarning, match="cannot run 3 of 5 proteins; p0"):
        context.context_study(random_proteins(3) + read_proteins()[:2], model, **QUICK)
    assert len(model.seen) == 2
    with pytest.raises(ValueError, match="needs a structure"):
        context.context_study(random_proteins(3), model, **QUICK)


def test_context_pairs_lie_where_their_condition_says():
    proteins = seeded_order(read_proteins(), 0)
    chain, plan = context.plan_of(proteins, context.ContextOptions(pairs=205, **QUICK))
    ca = torch.cat([protein.ca for protein in chain.proteins])
    for (metric, group), (x, y) in plan.items():
        assert len(x) == 205 == len(x.unique()) and (x != y).all()
        assert chain.owners(x).equal(chain.owners(y)) and chain.owners(x).bincount().max() == 10
        if metric == "idcor_separation":
            assert (y - x == int(group)).all()
        if metric == "idcor_shell":
            distances, (inner, outer) = (ca[x] - ca[y]).norm(dim=1), context.SHELLS[group]
            assert inner <= distances.min() and distances.max() < outer


def test_context_decays_where_the_model_s_reach_ends():
    model = Toy("toy", a=lambda p: independent(p).repeat_interleave(2, 0)[: len(p.sequence)] + 0.01 * other(p))
    table = context.context_study(random_proteins(60), model, **QUICK)
    near, far = cell(table, group="1"), cell(table, group="20")
    assert near.p_value == pytest.approx(1 / 20) and near.value_low > near.null_mean
    assert far.value_low < far.null_mean < far.value_high
    shells = table[table.metric == "idcor_shell"]
    assert shells.value.isna().all() and shells.note.str.contains("structures").all()
    assert set(table.shuffled) == {"proteins"}


def test_the_regressor_learns_is_seeded_and_leaves_the_global_state_alone():
    x, state = noise("x", 400, 8), torch.get_rng_state()
    scores = 100 + 5 * (x[:, 0].abs() - x[:, 1])
    hidden, predictions = regress(x, scores, torch.arange(300), 0)
    with torch.inference_mode():
        again = regress(x.clone(), scores.index_fill(0, torch.arange(300, 400), torch.nan), torch.arange(300), 0)
    assert hidden.shape == (400, 16) and hidden.equal(again.hidden) and torch.get_rng_state().equal(state)
    assert (predictions - scores)[300:].square().mean() < 0.02 * scores.var()


def toy_mutants(sites, score):
    def mutant(*changes):
        letters = ["A"] * 30
        for site, new in changes:
            letters[site - 101] = new
        substitutions = tuple(Substitution("A", site, new, site - 101) for site, new in changes)
        name = ":".join(f"A{site}{new}" for site, new in changes)
        return Mutant(name, "".join(letters), substitutions=substitutions, score=score(changes[0][0]))

    return [mutant((101 + i, new)) for i in range(sites) for new in "CDEFGHIKLMNP"] + [mutant((101, "C"), (103, "W"))]


def in_context(p):
    return torch.stack([noise(str(i), 12) * (a != "A") + 0.1 * noise(f"{i}{a}", 12) for i, a in enumerate(p.sequence)])


def test_mutants_are_held_out_whole_and_by_site():
    some = seeded_order(toy_mutants(10, lambda site: None if site == 110 else site), 0)
    for by, (known, held) in mutants.splits_of(some, 0).items():
        assert sorted([*known.tolist(), *held.tolist()]) == [i for i, m in enumerate(some) if m.score is not None]
        sites = [{some[i].substitutions[0].site for i in part if ":" not in some[i].id} for part in (known, held)]
        assert len(held) and sites[0].isdisjoint(sites[1]) == (by == "sites")


def test_mutants_before_and_after_training(tmp_path):
    some = toy_mutants(10, lambda site: float(noise(str(site), 1)))
    table = mutants.mutants_study(some, Toy(HOSTILE, a=in_context), **QUICK)
    rows = torch.stack([in_context(m)[[c.position for c in m.substitutions]].mean(0) for m in some])
    before = cell(table, embedding="residue", stage="before", by="all")
    assert before.value == pytest.approx(F.twonn(rows).item(), rel=1e-4)
    assert cell(table, embedding="residue", stage="after", by="site", group="103").n == 13
    assert table.query("by == 'score' and embedding == 'protein' and stage == 'after'").n.sum() == len(some)
    assert cell(table, embedding="residue", metric="r2", group="mutants").value > 0.9
    assert cell(table, embedding="residue", metric="r2", group="sites").value < 0.5
    write_mutants_report(Record(tmp_path), table, pd.DataFrame())
    assert "<b>" not in (tmp_path / "report.html").read_text()


def test_without_scores_the_rest_is_still_measured(tmp_path):
    table = mutants.mutants_study(toy_mutants(2, lambda site: None), Toy("toy", a=in_context), **QUICK)
    after = table[table.stage == "after"]
    assert after.value.isna().all() and after.note.str.contains("with a score").all()
    assert cell(table, metric="idcor", stage="before").p_value <= 1
    assert "with a score" in write_mutants_report(Record(tmp_path), table, pd.DataFrame())


def test_a_mutant_whose_site_was_cut_off_is_left_out():
    cut = [replace(mutant, sequence=mutant.sequence[:2]) for mutant in toy_mutants(3, lambda site: None)]
    options = mutants.MutantsOptions(max_mutants=100, pairs=100, **QUICK)
    runner = runner_of(Toy("toy", a=in_context))
    assert mutants.mutants_findings(runner, cut, options, False).table.n.max() == 24 and "13 mutants" in runner.notes[0]


def test_umap_keeps_clusters_apart_and_its_points_keep_their_labels(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")  # compiling UMAP's code takes far longer than running it
    pytest.importorskip("umap")
    proteins = [p for p in read_proteins() if p.id in ("1UBI_A", "1EJG_A")]
    model = Toy("toy", a=lambda p: independent(p) + 50 * torch.tensor([[a in "AVILM"] for a in p.sequence]))
    options = compare.CompareOptions(residues=200, pairs=20, amino_acid="H", **QUICK)
    table, points = compare.compare_findings(runner_of(model), proteins, options, True)
    greasy, places = torch.tensor(points.amino_acid.isin(list("AVILM")).tolist()), points[["umap_1", "umap_2"]]
    assert len(points) == 122 and greasy[F.knn(torch.tensor(places.to_numpy()), 1).indices[:, 0]].equal(greasy)
    write_compare_report(Record(tmp_path), table, points, "H")
    assert {"umap_amino_acid.png", "umap_three_di.png", "compare_umap.csv"} < {path.name for path in tmp_path.iterdir()}


@pytest.mark.parametrize("command", ["compare", "context", "mutants"])
def test_each_command_runs_esm2_and_writes_the_rest_without_umap(command, esm2, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "umap", None)
    wild = "MQIFVKTLTGKTITLEVEPSDTIENVKAK"
    names = [f"{wild[i]}{i + 1}{new}" for i in (1, 3, 4, 6) for new in "ACDEGHPLMN"]
    sequences = [wild[: int(name[1]) - 1] + name[2] + wild[int(name[1]) :] for name in names]
    (tmp_path / "in.fasta").write_text("".join(f">{a}\n{b}\n" for a, b in zip(names, sequences, strict=True)))
    (tmp_path / "in.csv").write_text("\n".join([*names, "W9A"]))
    given = [str(tmp_path / "in.csv"), "--wild-type", wild] if command == "mutants" else [str(tmp_path / "in.fasta")]
    assert main([command, *given, "--layer", "-2", "--permutations", "9", "--out", str(tmp_path / "out")]) == 0
    table, page = pd.read_csv(tmp_path / "out" / f"{command}.csv"), (tmp_path / "out" / "report.html").read_text()
    assert set(table.layer) == {5} and "<img" in page and "torchshape 0." in page
    assert ("[umap]" in capsys.readouterr().out) == (command != "context")
    assert ("line 41, W9A" in page) == (command == "mutants")
    idcors = table[table.metric.str.startswith("idcor") & table.value.notna()]
    assert len(idcors) and idcors[["null_mean", "p_value", "shuffled"]].notna().all(axis=None)
    if command != "context":
        model, tokenize = esm2
        with torch.no_grad():
            means = model(**tokenize(sequences), output_hidden_states=True).hidden_states[5][:, 1:-1].mean(1)
        labels = (
            {"metric": "twonn_protein"}
            if command == "compare"
            else {"embedding": "protein", "stage": "before", "by": "all"}
        )
        assert cell(table, **labels).value == pytest.approx(F.twonn(means).item(), rel=1e-2)
