import argparse
import gzip
import shutil
from collections import Counter

import pytest

from torchshape import GeometryWarning
from torchshape.cli.input_options import add_input_arguments, input_settings, read_input

pytest.importorskip("biotite")
from torchshape.proteins import read_proteins
from torchshape.proteins.files import SAMPLE, scan
from torchshape.proteins.labels import Labelling
from torchshape.proteins.spreadsheet import read_sheet

CRAMBIN = gzip.decompress((SAMPLE / "small" / "1EJG_A.pdb.gz").read_bytes()).decode()
DIR_CLA = "# dir.cla.scope.txt\n# SCOPe release 2.08 (2021-07-29, last updated 2023-01-06)\n#\n" + "".join(
    f"{sid}\t{sid[1:5]}\t{region}\t{sccs}\t1\tcl=1,cf=2,sf=3,fa=4,dm=5,sp=6,px=1\n"
    for sid, region, sccs in [
        ("d1ejga1", "A:1-44", "g.13.1.1"),
        ("d1ejga2", "A:45-46", "l.1.1.1"),
        ("d1avo.1", "A:,B:", "a.24.8.1"),
        ("d2twoa1", "A:1-20", "b.1.1.1"),
        ("d2twoa2", "A:21-46", "c.1.1.1"),
    ]
)


def write(path, content):
    content = content.encode() if isinstance(content, str) else content
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def labels_from(folder, table, name="labels.csv"):
    fasta = write(folder / "a.fa", ">1e10\nMK\n>p2\nMV\n>007\nMA\n")
    return [protein.label for protein in read_proteins(fasta, labels=write(folder / name, table))]


def command_input(*words, seed=0, out=None):
    parser = argparse.ArgumentParser()
    add_input_arguments(parser)
    arguments = parser.parse_args(map(str, words), argparse.Namespace(seed=seed, out=out))
    return *read_input(arguments), input_settings(arguments)


@pytest.mark.parametrize(
    "table",
    [
        'id,label\n1e10,"β, all"\np2,NA\n007,1.0\n',
        "1e10\tβ, all\np2\tNA\n007\t1.0",
        "\ufeffID;Class;;\r\n\r\n1e10 ; β, all;;\r\n;;;\r\np2;NA;;\r\n007;1.0;;\r\n",
        "sep=|\rname|kind\r1e10|β, all\rp2|NA\r007|1.0\r",
        'My proteins, 2024;;\nsaved;Monday;\n;;\nlength;Label;protein\n2;"β, all";1e10\n2;NA;p2\n2;1.0;007\n',
        'Title\n\n,,\n,kind,accession\n,"β, all", >1E10\n,NA, p2.fasta\n,1.0,"007"\n,x,other\n,1.0,007\n',
    ],
)
@pytest.mark.parametrize("name", ["labels.csv", "labels.txt.gz"])
def test_tables_as_spreadsheets_save_them(tmp_path, table, name):
    assert labels_from(tmp_path, table, name) == ["β, all", "NA", "1.0"]


def test_rows_keep_their_line_numbers_and_one_width(tmp_path):
    table = write(tmp_path / "a.csv", 'sep=;\nScores\n\nmutant;score;\nA1G;-0,5\n"two\nlines";1\nA1C\n')
    assert read_sheet(table, 1000).table(1, bool) == [
        (4, ["mutant", "score"]),
        (5, ["A1G", "-0,5"]),
        (7, ["two\nlines", "1"]),
        (8, ["A1C", ""]),
    ]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("p2,x\n007,y\np2,z\n", r"p2 both 'x' \(line 1\) and 'z' \(line 3\)"),
        ("id,length,family\np2,2,x\n", "'length', 'family'.*head one of them 'label'"),
        ("p2\n007\n", "one column"),
        ("id,label\nq,x\n", "none of the proteins, whose ids are like '1e10'; its last row .* 'q'"),
        ("p2,x\n".encode("utf-16"), "CSV UTF-8"),
        ("p2,é\n".encode("cp1252"), "CSV UTF-8"),
        ('p2,"x\n007,y\n', "quote"),
        ("\n\n", "empty"),
        ("p2,x\n" * 300, "over the limit"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_an_unusable_table_gets_the_cause(tmp_path, monkeypatch, table, cause):
    monkeypatch.setattr("torchshape.proteins.labels.MAX_TABLE_BYTES", 1000)
    with pytest.raises(ValueError, match=f"labels.csv.*{cause}"):
        labels_from(tmp_path, table)


def test_dir_cla_labels_domains_and_chains_of_one_class(tmp_path):
    for name in ("x/d2twoa2.ent", "x/pdb1ejg.ent", "x/2two.pdb"):
        write(tmp_path / name, CRAMBIN)
    write(tmp_path / "x" / "z.fa", ">g1avo.1\nMK\n")
    with pytest.warns(GeometryWarning, match="no label for 1 of 4 proteins, such as 2two"):
        proteins = read_proteins(tmp_path, labels=write(tmp_path / "dir.cla.scope.txt", DIR_CLA))
    assert {p.id: p.label for p in proteins} == {"2two": None, "d2twoa2": "c", "pdb1ejg": "g", "g1avo.1": "a"}


def test_chains_that_differ_in_case_keep_their_own_labels(tmp_path):
    file = write(tmp_path / "x.pdb", "".join(CRAMBIN.replace(" A  ", f" {chain}  ") for chain in "AaB"))
    table = write(tmp_path / "t.csv", "x_A,upper\nx_a,lower\nx,rest\n")
    assert [p.label for p in read_proteins(file, chain="all", labels=table)] == ["upper", "lower", "rest"]


def test_astral_headers_label_what_no_folder_does(tmp_path):
    for name in ("d1ejga_.ent", "pdbstyle/ej/d1ejga1.ent", "mine/d1ejga2.ent"):
        write(tmp_path / name, "HEADER    SCOPe/ASTRAL domain\nREMARK  99 ASTRAL SCOPe-sccs: g.13.1.1\n" + CRAMBIN)
    write(tmp_path / "a.fa", ">d1dlwa_ a.1.1.1 (A:) Protozoan hemoglobin\nslfeq\n>other a protein\nMK\n")
    expected = {"d1dlwa_": "a", "other": None, "d1ejga_": "g", "d1ejga1": "g", "d1ejga2": "mine"}
    assert {protein.id: protein.label for protein in read_proteins(tmp_path)} == expected


def test_scop40_gets_its_classes_and_a_sample_of_4591(shared):
    folder = shared / "data" / "sequences"
    proteins, skipped, settings = command_input(folder, "--labels", folder / "scop40_labels.tsv", "--sample", 4591)
    expected = dict(line.split() for line in (folder / "scop40_labels.tsv").read_text().splitlines())
    assert not skipped and all(protein.label == expected[protein.id][0] for protein in proteins)
    # Five of the table's 11,211 ids have no sequence.
    assert settings["sample"] == "4,591 of 11,206 proteins, seed 0" and "0 of 4,591" in settings["labels"]
    whole, part = Counter(sccs[0] for sccs in expected.values()), Counter(protein.label for protein in proteins)
    assert set(part) == set("abcdefg") and all(abs(part[c] / 4591 - whole[c] / 11211) < 0.02 for c in whole)


def test_a_sample_depends_on_the_seed_and_not_on_order(tmp_path):
    records = [f">p{number // 2}\nM{'K' * number}A\n" for number in range(40)]
    forwards, backwards = write(tmp_path / "f.fa", "".join(records)), write(tmp_path / "b.fa", "".join(records[::-1]))

    def sample(path, count, seed=0):
        return {protein.sequence for protein in command_input(path, "--sample", count, seed=seed)[0]}

    assert sample(forwards, 5) < sample(forwards, 10) == sample(backwards, 10) != sample(forwards, 10, seed=1)
    assert (len(sample(forwards, 10)), len(sample(forwards, 99))) == (10, 40)
    assert command_input(forwards)[2]["repeated ids"] == "20 numbered to tell them apart, such as p0#2"
    with pytest.raises(ValueError, match="--sample must be"):
        sample(forwards, 0)


def test_breaks_are_counted_and_excluded_before_sampling(tmp_path, capsys):
    lines = CRAMBIN.splitlines(keepends=True)
    write(tmp_path / "whole.pdb", CRAMBIN)
    broken = write(tmp_path / "broken.pdb", "".join(lines[:40] + lines[60:]))
    settings = command_input(tmp_path, "--labels", write(tmp_path / "labels.csv", "whole,x\n"))[2]
    assert settings["chains with breaks"] == "1 of 2, kept" and "1 of 2 proteins have none" in capsys.readouterr().err
    for seed in range(4):
        proteins, _, settings = command_input(tmp_path, "--exclude-breaks", "--sample", 1, seed=seed)
        assert [p.id for p in proteins] == ["whole"] and settings["chains with breaks"] == "1 of 2, excluded"
    with pytest.raises(ValueError, match="leaves none"):
        command_input(broken, "--exclude-breaks")


@pytest.mark.parametrize("out", [".", "out"])
def test_earlier_output_is_no_input_and_hides_none(tmp_path, out):
    for name in ("report.html", "layers.csv", "manifest.json", "deep/0.safetensors"):
        write(tmp_path / out / name, "ATOM  ")
    shutil.copy(write(tmp_path / "a.pdb", CRAMBIN), tmp_path / out / "no_ending")
    proteins, skipped, _ = command_input(tmp_path, out=tmp_path / out)
    assert ([protein.id for protein in proteins], skipped) == (["a", "no_ending"], [])


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("pdb,chain,label\nX,B,b\nx.PDB,A,a\n", ["a", "b", None]),
        ("pdb,Chain ID,class\nx,,rest\nx,B,b\n", ["rest", "b", "rest"]),
        ("id,chain,label\nx_A,A,a\n", ["a", None, None]),
        ("id,chain\nx_A,heavy\nx_B,light\n", ["heavy", "light", None]),
        ("x,rest\nx_A,a\n", ["a", "rest", "rest"]),
        ("x,rest\nX_A,a\n", ["a", "rest", "rest"]),
    ],
)
def test_a_chains_row_labels_that_chain_only(tmp_path, table, expected):
    file = write(tmp_path / "x.pdb", "".join(CRAMBIN.replace(" A  ", f" {chain}  ") for chain in "ABC"))
    for chain, labels in (("all", expected), (None, expected[:1])):
        proteins, _ = scan([file], chain=chain, labelling=Labelling(write(tmp_path / "t.csv", table)))
        assert [p.label for p in proteins] == labels


def test_uniprots_table_labels_its_fasta(tmp_path):
    fasta = write(tmp_path / "a.fa", ">sp|P69905|HBA_HUMAN Hemoglobin\nMV\n>tr|A0A024|A0A024_HUMAN\nMK\n")
    table = write(tmp_path / "t.tsv", "Entry\tProtein families\nA0A024\tother\nP69905\tglobin\n")
    assert [p.label for p in read_proteins(fasta, labels=table)] == ["globin", "other"]


def test_positions_may_be_written_with_a_point(tmp_path):
    table = write(tmp_path / "t.csv", "id,position,label\np,1.0,H\np,3.0,E\n")
    (protein,) = read_proteins(write(tmp_path / "p.fasta", ">p\nMKV\n"), labels=table)
    assert protein.residue_labels == ("H", None, "E")
