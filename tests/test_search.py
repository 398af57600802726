"""Homology search, with a small model whose rows depend on each residue and its neighbours."""

import json
import random
import shutil
from dataclasses import replace

import pytest
import torch
from conftest import ROOT
from data import is_fingerprint
from launch import torchrun
from torch.nn.functional import pad

import torchshape as ts
import torchshape.functional as F

pytest.importorskip("biotite")
pd = pytest.importorskip("pandas")

from torchshape.cli import main  # noqa: E402
from torchshape.proteins import Protein, ProteinModel, write_store  # noqa: E402
from torchshape.search import Database, prepare, prepare_database, ranking, search  # noqa: E402
from torchshape.search.alignment import alignment_columns, matched_positions  # noqa: E402

MANIFEST = "torchshape-database.json"
BLAST = "query target fident alnlen mismatch gapopen qstart qend tstart tend evalue bits"
EVERYTHING = {"shortlist": None, "max_evalue": float("inf")}


class Neighbours(ProteinModel):
    def __init__(self, seed=0, width=24, stop_at=None):
        super().__init__("neighbours", dict.fromkeys(range(4), width), revision=str(seed))
        draw = random.Random(seed).random
        self.tables = torch.tensor([[[draw() - 0.5 for _ in range(width)] for _ in range(26)] for _ in range(3)])
        self.seen, self.stop_at = [], stop_at

    def rows(self, proteins, layers):
        if not is_fingerprint(proteins):
            self.seen += [protein.id for protein in proteins]
        if self.stop_at is not None and len(self.seen) > self.stop_at:
            raise KeyboardInterrupt
        return {layer: [self.curve(protein, layer).to(self.device) for protein in proteins] for layer in layers}

    def curve(self, protein, layer):
        before, own, after = self.tables[:, [ord(letter) - ord("A") for letter in protein.sequence]]
        return own + layer / 3 * (pad(before, (0, 0, 1, -1)) + pad(after, (0, 0, -1, 1)))


def letters(count, seed):
    draw = random.Random(seed).random
    return "".join("ACDEFGHIKLMNPQRSTVWY"[int(20 * draw())] for _ in range(count))


TARGETS = [Protein(f"t{i}", letters(40 + i, i), label=f"family {i % 7}") for i in range(60)]
CUT = Protein("cut", TARGETS[20].sequence[10:])
INSERTED = Protein("inserted", TARGETS[30].sequence[:35] + letters(10, 100) + TARGETS[30].sequence[35:])
QUERIES = [CUT, Protein("stranger", letters(64, 101)), INSERTED]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def write_fasta(path, proteins):
    path.write_text("".join(f">{protein.id}\n{protein.sequence}\n" for protein in proteins))
    return path


def assert_same_hits(found, expected):
    pd.testing.assert_frame_equal(found, expected.reset_index(drop=True), rtol=1e-3)


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    return prepare_database(tmp_path_factory.mktemp("database"), TARGETS, Neighbours())


@pytest.fixture
def copied(database, tmp_path):
    return shutil.copytree(database.path, tmp_path / "copy")


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(prepare, "_SHARD_RESIDUES", 700)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    write_fasta(folder / "queries.fasta", QUERIES)
    write_fasta(folder / "targets.fasta", TARGETS)
    (folder / "labels.tsv").write_text("".join(f"{protein.id}\t={protein.label}\n" for protein in TARGETS))
    write_store(folder / "store", Neighbours(), [*QUERIES, *TARGETS], [1, 2])
    return folder


def command(files, out, *options, against="targets.fasta"):
    given = [files / "queries.fasta", "--against", files / against, "--model", files / "store", "--device=cpu"]
    return ["search", *map(str, [*given, "--out", out, *options])]


@pytest.fixture(scope="module")
def report(files):
    assert main(command(files, files / "report", "--alignments", "--labels", files / "labels.tsv")) == 0
    return files / "report"


def test_an_edited_protein_finds_its_parent_and_a_stranger_finds_nothing(device):
    hits = search(QUERIES, TARGETS, Neighbours(), device=device)
    assert list(hits["query"].unique()) == ["cut", "stranger", "inserted"]
    assert hits.groupby("query").evalue.is_monotonic_increasing.all() and hits.evalue.max() <= 10
    cut, inserted = hits[hits.evalue < 0.01].itertuples()
    assert (cut.target, cut.label, inserted.target, inserted.label) == ("t20", "family 6", "t30", "family 2")
    assert (cut.qstart, cut.qend, cut.tstart, cut.tend, cut.fident, cut.qlen, cut.tlen) == (1, 50, 11, 60, 1, 50, 60)
    assert len(set(matched_positions(inserted)) & {(i + 10 * (i > 35), i) for i in range(1, 71)}) >= 68


def test_a_hits_distance_is_the_elastic_distance_of_whitened_rows(database):
    model = Neighbours()
    rows = {protein.id: model.curve(protein, database.layer).double() for protein in (*QUERIES, *TARGETS)}
    steps = torch.cat([rows[protein.id].diff(dim=0) for protein in TARGETS])
    whitening = torch.linalg.cholesky(torch.linalg.inv(steps.T @ steps))
    hits = search(QUERIES, database, model, **EVERYTHING)
    sides = ([rows[name] @ whitening for name in hits[side]] for side in ("query", "target"))
    assert len(hits) == 180 and database.layer == 2
    assert hits.distance.tolist() == pytest.approx(F.elastic_distance(*sides, max_stretch=1).tolist(), abs=1e-3)


@pytest.mark.parametrize("free_ends", [False, True])
@pytest.mark.parametrize("length", [30, 110])
def test_unrelated_pairs_get_p_values_near_their_level(database, length, free_ends):
    queries = [Protein(f"q{i}", letters(length, 200 + i)) for i in range(25)]
    hits = search(queries, database, Neighbours(), shortlist=None, max_evalue=6, free_ends=free_ends)
    assert hits.evalue.tolist() == pytest.approx((60 * hits.pvalue).tolist())
    assert 0.05 < len(hits) / (25 * 60) < 0.2


def test_a_shortlist_gives_some_of_the_exhaustive_hits(database):
    every = search(QUERIES, database, Neighbours(), **EVERYTHING)
    some = search(QUERIES, database, Neighbours(), shortlist=8, max_evalue=60)
    assert len(some) == 24 and some.drop_duplicates("query").target.tolist()[::2] == ["t20", "t30"]
    assert_same_hits(some, every.merge(some[["query", "target"]]))
    assert_same_hits(search(QUERIES, database, Neighbours(), max_hits=2, **EVERYTHING), every.groupby("query").head(2))


@pytest.mark.parametrize("shortlist", [None, 8])
def test_a_database_is_read_in_blocks_which_change_nothing(database, tmp_path, small_shards, monkeypatch, shortlist):
    queries, read, sizes = QUERIES * 4, Database._steps, []
    expected = search(queries, database, Neighbours(), shortlist=shortlist, max_hits=3)
    sharded = prepare_database(tmp_path, TARGETS[::-1], Neighbours())
    monkeypatch.setattr(ranking, "block_elements", lambda device: 16_000)
    monkeypatch.setattr(Database, "_steps", lambda self, numbers: sizes.append(len(numbers)) or read(self, numbers))
    assert_same_hits(search(queries, sharded, Neighbours(), shortlist=shortlist, max_hits=3), expected)
    assert len(list(tmp_path.glob("shard-*"))) > 5 and max(sizes) <= 12


def test_a_querys_own_id_is_skipped_and_takes_no_place_in_the_shortlist(database):
    found = search(TARGETS[:3], database, Neighbours(), shortlist=1, max_evalue=60)
    assert found.target.tolist() == ["t0", "t1", "t2"] and found.distance.max() < 1e-3
    for shortlist, count in (1, 3), (None, 177):
        found = search(TARGETS[:3], database, Neighbours(), shortlist=shortlist, max_evalue=60, skip_self=True)
        assert len(found) == count and (found["query"] != found.target).all()


def test_free_ends_find_where_a_domain_lies_in_a_chain(database):
    chain = Protein("chain", letters(90, 300) + TARGETS[5].sequence + letters(120, 301))
    whole, free = (search([chain], database, Neighbours(), free_ends=on).iloc[0] for on in (False, True))
    assert free.target == "t5" and abs(free.qstart - 91) <= 1 and abs(free.qend - 135) <= 1
    assert free.distance < 0.3 and free.evalue < whole.evalue


def test_an_interrupted_database_resumes_and_equals_one_written_in_one_go(tmp_path, small_shards):
    whole, model = prepare_database(tmp_path / "whole", TARGETS, Neighbours()), Neighbours()
    with pytest.raises(KeyboardInterrupt):
        prepare_database(tmp_path / "resumed", TARGETS, Neighbours(stop_at=90))
    with pytest.raises(ValueError, match=r"lacks shard-00000\d.safetensors; finish it"):
        search(QUERIES, tmp_path / "resumed", Neighbours())
    resumed = prepare_database(tmp_path / "resumed", TARGETS, model)
    assert contents(resumed.path) == contents(whole.path) and 30 <= len(model.seen) < 40
    model.seen.clear()
    relabelled = prepare_database(resumed.path, [replace(protein, label="new") for protein in TARGETS], model)
    assert model.seen == [] and set(relabelled.labels) == {"new"}


def test_a_store_and_its_model_stand_in_for_each_other(database, files, tmp_path):
    expected = search(QUERIES, database, Neighbours())
    assert_same_hits(search(files / "queries.fasta", database.path, files / "store"), expected)
    assert_same_hits(search(QUERIES, prepare_database(tmp_path, TARGETS, files / "store"), Neighbours()), expected)


def test_a_database_of_format_1_is_read():
    hits = search([Protein("cut", TARGETS[3].sequence[5:])], ROOT / "tests/saved/database_1", Neighbours(width=8))
    assert (hits.target[0], hits.label[0], hits.tstart[0], hits.tend[0]) == ("t3", "family 3", 6, 43)
    assert hits.distance[0] == pytest.approx(0.3359, abs=1e-3) and hits.evalue[0] < 0.01


def test_a_few_targets_take_the_built_in_sample_for_their_background(tmp_path):
    database = prepare_database(tmp_path, TARGETS[19:21], Neighbours())
    hits = search([CUT], database, Neighbours(), max_evalue=0.01)
    assert hits.target.tolist() == ["t20"] and database.background == "27 proteins of the built-in sample"


def test_a_poor_background_is_named(tmp_path):
    with pytest.warns(ts.GeometryWarning, match="no E-values: they need 12 unrelated proteins, and there are 5"):
        hits = search([CUT], prepare_database(tmp_path, TARGETS, Neighbours(), background=TARGETS[:5]), Neighbours())
    assert hits.evalue.isna().all() and hits.target[0] == "t20" and hits.distance.is_monotonic_increasing
    mutants = [Protein(f"m{i}", f"{CUT.sequence[:i]}XX{CUT.sequence[i:]}") for i in range(50)]
    with pytest.warns(ts.GeometryWarning, match="mostly related"):
        search([CUT], mutants, Neighbours())


def test_an_alignment_has_the_columns_of_blast():
    found = alignment_columns("MKVLAAG", "QKVWWIG", [(1, 1), (2, 2), (3, 5), (6, 6)])
    assert (found.pop("qaln"), found.pop("taln")) == ("KV--LAAG", "KVWWI--G")
    assert found == dict(zip(BLAST.split()[2:10], [3 / 8, 8, 1, 2, 2, 7, 2, 7], strict=True))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"queries": []}, ValueError, "no protein in queries"),
        ({"queries": ["MKV"]}, TypeError, "list of Proteins"),
        ({"shortlist": 0}, ValueError, "shortlist must be"),
        ({"max_evalue": float("nan")}, ValueError, "max_evalue must be above 0"),
        ({"layer": 1}, ValueError, "prepared with layer 2, and layer 1 was asked for"),
        ({"layer": "1-2"}, ValueError, "a search uses one layer"),
        ({"model": Neighbours(seed=1)}, ValueError, "does not give those rows"),
        ({"model": None}, ValueError, "prepared with neighbours, which cannot be loaded by that name"),
        (
            {"queries": [Protein("poly", "AAAA")], "against": TARGETS, "layer": 0},
            ValueError,
            "residues of poly one row",
        ),
    ],
)
def test_bad_input_is_named(database, changes, error, message):
    with pytest.raises(error, match=message):
        search(**{"queries": QUERIES, "against": database, "model": Neighbours()} | changes)


def test_a_folder_with_something_else_is_left_alone(copied, files):
    before = contents(copied)
    for proteins, model, layer in (TARGETS[1:], 0, 2), (TARGETS, 1, 2), (TARGETS, 0, 3):
        with pytest.raises(ValueError, match="prepared from other proteins, or with another model"):
            prepare_database(copied, proteins, Neighbours(model), layer=layer)
    with pytest.raises(ValueError, match="holds other files"):
        prepare_database(files, TARGETS, Neighbours())
    assert contents(copied) == before


@pytest.mark.parametrize("name", ["shard-000000.safetensors", "frame.safetensors", MANIFEST])
@pytest.mark.parametrize("damage", [lambda x: x[:-9], lambda x: x[:-9] + bytes(9)], ids=["cut", "overwritten"])
def test_damage_is_named(copied, name, damage):
    (copied / name).write_bytes(damage((copied / name).read_bytes()))
    with pytest.raises(ValueError, match=f"{name} is damaged"):
        search(QUERIES, copied, Neighbours())


def test_a_manifest_neither_passes_for_an_older_format_nor_runs_code(copied):
    manifest = json.loads((copied / MANIFEST).read_text())
    (copied / MANIFEST).write_text(json.dumps(manifest | {"format": 2}))
    with pytest.raises(ValueError, match="format 2, and this release reads 1"):
        Database(copied)
    (copied / "m.py").write_text("raise RuntimeError('it ran')")
    manifest["model"]["name"] = f"{copied}/m.py:model"
    (copied / MANIFEST).write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match="cannot be loaded by that name"):
        search(QUERIES, copied)


def test_the_command_writes_the_hits_of_the_function_and_transfers_labels(report, database):
    hits, expected = pd.read_csv(report / "hits.tsv", sep="\t"), search(QUERIES, database, Neighbours())
    assert list(hits)[:12] == BLAST.split()
    assert_same_hits(hits, expected.drop(columns=["qaln", "taln"]).assign(label="'=" + expected.label))
    best = pd.read_csv(report / "search.csv")
    assert best["query"].tolist() == ["cut", "stranger", "inserted"] and best.significant.tolist() == [
        True,
        False,
        True,
    ]
    assert best.label.tolist()[::2] == ["'=family 6", "'=family 2"]
    page = (report / "report.html").read_text()
    assert page.count('src="data:image/png') == 1 and "below 0.01: 2 of 3" in page and (report / "paths.png").exists()


def test_the_alignments_text_spells_out_each_hits_ranges(report):
    sequences = {protein.id: protein.sequence for protein in (*QUERIES, *TARGETS)}
    texts = (report / "alignments.txt").read_text().split(">")[1:]
    for hit, text in zip(pd.read_csv(report / "hits.tsv", sep="\t").itertuples(), texts, strict=True):
        assert text.startswith(f"{hit.query} {hit.target} ") and text.count("|") == round(hit.fident * hit.alnlen)
        for side, name, first, last in ("query", hit.query, hit.qstart, hit.qend), ("target", hit.target, *hit[9:11]):
            lines = [line.split()[1:] for line in text.splitlines() if line.startswith(side)]
            assert (int(lines[0][0]), int(lines[-1][2])) == (first, last)
            assert all(part.replace("-", "") == sequences[name][int(a) - 1 : int(b)] for a, part, b in lines)


def test_a_prepared_database_is_searched_again_and_no_hits_are_a_result(files, report, tmp_path, capsys):
    out, kept = shutil.copytree(report, tmp_path / "out"), tmp_path / "kept"
    assert main(command(files, out, "--database", kept, "--max-evalue=1e-300")) == 0
    assert "0 hits" in capsys.readouterr().out and pd.read_csv(out / "search.csv").target.isna().all()
    assert not (out / "alignments.txt").exists() and not (out / "paths.png").exists()
    options = ["--exhaustive", "--max-hits=1", "--labels", files / "labels.tsv"]
    assert main(command(files, out, *options, against=kept)) == 0
    assert (out / "search.csv").read_text() == (report / "search.csv").read_text()


@pytest.mark.parametrize("prepared", [False, True])
def test_the_options_for_labels_are_about_the_database(files, database, tmp_path, prepared):
    rows = "".join(f"t{i},x,a.1.{i}.1\n" for i in range(len(TARGETS)))
    (tmp_path / "labels.csv").write_text("id,label,scop\n" + rows)
    options = ["--labels", tmp_path / "labels.csv", "--label-column=scop", "--scop-level=superfamily", "--max-hits=1"]
    assert main(command(files, tmp_path, *options, against=database.path if prepared else "targets.fasta")) == 0
    assert pd.read_csv(tmp_path / "search.csv").label.tolist()[::2] == ["a.1.20", "a.1.30"]


def test_two_processes_write_the_hits_of_one(files, report, tmp_path):
    script = "from torchshape.search import prepare\nfrom torchshape.cli import main\nprepare._SHARD_RESIDUES = 700\n"
    (tmp_path / "run.py").write_text(script + "raise SystemExit(main())")
    options = ["--labels", files / "labels.tsv", "--database", tmp_path / "kept"]
    torchrun(2, tmp_path / "run.py", *command(files, tmp_path, *options))
    assert len(list(tmp_path.glob("kept/shard-*"))) > 5
    assert_same_hits(*(pd.read_csv(out / "hits.tsv", sep="\t") for out in (tmp_path, report)))


@pytest.mark.parametrize(
    ("options", "against", "cause"),
    [
        ([], "missing.fasta", "missing.fasta does not exist"),
        (["--shortlist=0"], "targets.fasta", "--shortlist must be"),
        (["--max-evalue=0"], "targets.fasta", "--max-evalue must be above 0"),
        (["--model=esm2_t6_8M_UR50D"], "targets.fasta", "a search uses one model"),
        (["--layer=3"], "targets.fasta", "has no layer 3"),
        (["--database=other"], None, "is prepared already"),
        (["--against=other"], None, "searched alone"),
    ],
)
def test_the_command_names_bad_input(files, database, tmp_path, capsys, options, against, cause):
    assert main(command(files, tmp_path, *options, against=against or database.path)) == 1
    assert cause in capsys.readouterr().err and not (tmp_path / "hits.tsv").exists()


def test_near_copies_are_known_by_their_letters():
    from torchshape.search.near_copies import NearCopies

    sequences = [target.sequence for target in TARGETS]
    edited = [sequences[3][5:], sequences[7][:20] + "WWWWW" + sequences[7][20:]]
    assert NearCopies(edited).among(sequences).nonzero().tolist() == [[0, 3], [1, 7]]


def test_a_folder_of_results_is_not_taken_for_a_database(files, report, tmp_path, capsys):
    arguments = ["search", str(files / "queries.fasta"), "--against", str(report), "--out", str(tmp_path)]
    assert main(arguments) != 0 and "keep them with --database" in capsys.readouterr().err
