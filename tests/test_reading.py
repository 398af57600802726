import csv
import gzip
import io
import random
from dataclasses import replace

import pytest
import torch

from torchshape import GeometryWarning

pytest.importorskip("biotite")
import biotite.structure as struc
from biotite.structure.alphabet import to_3di
from biotite.structure.io import pdb, pdbx
from biotite.structure.util import coord_for_atom_name_per_residue

from torchshape.proteins import Protein, files, read_proteins
from torchshape.proteins.labels import Labelling
from torchshape.proteins.three_di import three_di

CRAMBIN = gzip.decompress((files.SAMPLE / "small" / "1EJG_A.pdb.gz").read_bytes()).decode()


def read(folder, name, content):
    content = content.encode() if isinstance(content, str) else content
    (folder / name).write_bytes(gzip.compress(content) if name.lower().endswith(".gz") else content)
    return read_proteins(folder / name)


def converted(file_type, buffer):
    file = file_type()
    pdbx.set_structure(file, pdb.PDBFile.read(io.StringIO(CRAMBIN)).get_structure(model=1))
    file.write(buffer)
    return buffer.getvalue()


def atom(name, number, x, *, record="ATOM", location=" ", chain="A", what="CA", code=" "):
    return f"{record:6}{1:5}  {what:3}{location}{f'{name:>3}':4}{chain}{number:4}{code}   {x:8.3f}{0:8.3f}{0:8.3f}\n"


def test_the_sample_is_small_diverse_and_credited():
    proteins, credit = read_proteins(), (files.SAMPLE.parent / "SOURCES.md").read_text()
    assert 24 <= len({protein.sequence for protein in proteins}) == len(proteins) <= 30
    assert sum(path.stat().st_size for path in files.SAMPLE.rglob("*.gz")) < 500_000
    assert all("| {} | {} | {} |".format(*protein.id.split("_"), protein.label) in credit for protein in proteins)


def test_real_files_give_the_expected_chains(shared):
    with open(shared / "reference" / "structures.tsv") as table:
        for row in csv.DictReader(table, delimiter="\t"):
            (protein,) = read_proteins(shared / "data" / "structures" / row["file"])
            assert (protein.sequence, len(protein.ca)) == (row["sequence"], int(row["n_ca"])), row["file"]
            assert (protein.chain, protein.breaks) == (row["chain_id"], int(row["n_breaks"])), row["file"]


def test_one_bad_file_among_1032_costs_that_file_only(shared, tmp_path):
    scop = shared / "data" / "scop"
    for file in scop.glob("?/*"):
        (tmp_path / file.name).symlink_to(file)
    bad = tmp_path / "d1aepa_.pdb.gz"
    bad.unlink()
    bad.write_bytes((scop / "a" / bad.name).read_bytes()[:3000])
    (tmp_path / "labels.tsv").symlink_to(scop / "labels.tsv")
    proteins, skipped = files.scan([tmp_path], labelling=Labelling(scop / "labels.tsv"))
    assert len(proteins) == 1031 and [source for source, _ in skipped] == [str(bad)] and "gzip" in skipped[0].reason
    proteins += read_proteins(scop / "a" / bad.name, labels=scop / "labels.tsv")
    with open(scop / "labels.tsv") as table:
        rows = csv.DictReader(table, delimiter="\t")
        expected = {row["id"]: (int(row["length"]), int(row["n_breaks"]), row["sccs"][0]) for row in rows}
    # The table counts free amino acids, unbonded HETATM records after these chains' ends, as residues and breaks.
    for name, ligands in {"d1gkma_": 1, "d2nw8a_": 2, "d2z0aa_": 2, "d2ggca_": 1, "d2gztb_": 1}.items():
        length, breaks, label = expected[name]
        expected[name] = length - ligands, breaks - ligands, label
    assert {p.id: (len(p.sequence), p.breaks, p.label) for p in proteins} == expected
    backbone = torch.cat([protein.backbone for protein in proteins])
    assert (backbone.diff(dim=1).norm(dim=2) < 2).all(1).float().mean() > 0.999


@pytest.mark.parametrize("name", ["1aki.cif", "1tim.pdb.gz", "3o5r.pdb", "1dix.pdb", "1A8O.pdb"])
def test_backbone_and_3di_are_those_of_biotites_own_reading(shared, name):
    path = shared / "data" / "structures" / name
    with (gzip.open if name.endswith("gz") else open)(path, "rt") as file:
        atoms = (
            pdbx.get_structure(pdbx.CIFFile.read(file), 1) if "cif" in name else pdb.PDBFile.read(file).get_structure(1)
        )
    atoms = atoms[struc.filter_amino_acids(atoms) & (atoms.chain_id == "A")]
    (protein,) = read_proteins(path)
    expected = torch.from_numpy(coord_for_atom_name_per_residue(atoms, ["N", "CA", "C", "O"])).transpose(0, 1)
    torch.testing.assert_close(protein.backbone, expected, equal_nan=True, rtol=0, atol=0)
    atoms.res_id = struc.create_continuous_res_ids(atoms, False)  # biotite starts a new chain where numbers fall
    assert three_di(protein) == str(to_3di(atoms)[0][0]).lower()
    virtual = str(to_3di(atoms[atoms.atom_name != "CB"])[0][0]).lower()
    assert three_di(replace(protein, cb=None)) == virtual != three_di(protein)
    moved = replace(protein, ca=protein.ca + 1, backbone=protein.backbone + 1)
    assert three_di(moved) == three_di(replace(moved, cb=None))


def test_3di_needs_a_backbone_and_survives_a_missing_atom(tmp_path):
    lines = CRAMBIN.splitlines(keepends=True)
    (whole,), (holed,) = read(tmp_path, "a.pdb", CRAMBIN), read(tmp_path, "b.pdb", "".join(lines[:40] + lines[41:]))
    assert holed.backbone.isnan().any(2).nonzero().tolist() == [[10, 0]] and holed.ca.equal(whole.ca)
    assert len(three_di(holed)) == 46 and three_di(holed)[9:12] == "ddd" != three_di(whole)[9:12]
    (trace,) = read(tmp_path, "c.pdb", "".join(line for line in lines if " CA " in line))
    for protein, cause in {trace: "only C-alpha", Protein("x", "MK"): "bare sequence"}.items():
        with pytest.raises(ValueError, match=cause):
            three_di(protein)


def test_a_backbone_must_agree_with_the_rest():
    ca = torch.arange(6.0).view(2, 3)
    backbone = ca[:, None].repeat(1, 4, 1)
    for wrong, cause in [(backbone[:1], "2 residues"), (backbone + 1, "not its ca")]:
        with pytest.raises(ValueError, match=cause):
            Protein("x", "MK", ca, backbone=wrong)


@pytest.mark.parametrize("seed", range(10))
def test_atoms_stay_with_their_residue_and_location(tmp_path, seed):
    draw, lines, sequence, expected = random.Random(seed), [], "", []
    for row in range(40):
        (name, letter), number, code = draw.choice([("GLY", "G"), ("SER", "S"), ("MSE", "M")]), row // 2, " A"[row % 2]
        atoms, locations = [], draw.choice([" ", "AB", "BA"])
        for place, location in enumerate(locations):
            kind = "PRO" if place else name
            atoms += [
                (slot, place, kind, location) for slot in range(4) if draw.random() < 0.8 or (place, slot) == (0, 1)
            ]
        if draw.random() < 0.5:
            atoms.sort()
        if draw.random() < 0.1:
            atoms = [entry for entry in atoms if entry[0] != 1]
        else:
            present = {slot for slot, place, *_ in atoms if place == 0}
            sequence += letter
            expected.append([3 * row + slot / 8 if slot in present else float("nan") for slot in range(4)])
        for slot, place, kind, location in atoms:
            x = 3 * row + slot / 8 + place / 2
            lines.append(atom(kind, number, x, location=location, code=code, what=("N", "CA", "C", "O")[slot]))
    (protein,) = read(tmp_path, "a.pdb", "".join(lines))
    assert protein.sequence == sequence
    torch.testing.assert_close(protein.backbone[..., 0], torch.tensor(expected), equal_nan=True)


def test_a_chain_is_chosen_by_id_or_all_are_read(shared):
    folder = shared / "data" / "structures"
    first, (a, b) = read_proteins(folder / "2XHE.pdb")[0], read_proteins(folder / "2XHE.pdb", chain="all")
    assert (first.id, a.id, b.id, b.chain) == ("2XHE", "2XHE_A", "2XHE_B", "B") and a.ca.equal(first.ca)
    (sample,) = read_proteins(files.SAMPLE / "alpha" / "2XHE_B.pdb.gz", chain="B")
    assert (sample.id, sample.sequence) == (b.id, b.sequence) and sample.backbone.equal(b.backbone)
    with pytest.raises(ValueError, match="no protein chain 'B', only 'A'"):  # B is DNA
        read_proteins(folder / "1LCD.pdb", chain="B")


def test_simulation_output_without_chain_ids(tmp_path):
    def molecule(names, number, x):
        return "".join(atom(name, number + i, x + 3.8 * i, chain=" ") for i, name in enumerate(names.split()))

    first = molecule("NMET HISE CALA", 1, 0) + atom("CALA", 3, 9, chain=" ", what="OC1")
    frame = first + "TER\n" + molecule("HSD CYX", 4, 50) + molecule("GLY LYN", 1, 90) + "END\n"
    (tmp_path / "md.pdb").write_text(frame * 2)
    proteins = read_proteins(tmp_path, chain="all")
    assert [(p.id, p.sequence, p.chain) for p in proteins] == [
        ("md", "MHA", ""),
        ("md#2", "HC", ""),
        ("md#3", "GK", ""),
    ]
    assert proteins[0].backbone[2, 3, 0] == 9


def test_joined_files_keep_their_chains(tmp_path):
    (tmp_path / "both.pdb").write_text(CRAMBIN + CRAMBIN.replace(" A  ", " B  "))
    assert [(p.id, len(p.ca)) for p in read_proteins(tmp_path, chain="all")] == [("both_A", 46), ("both_B", 46)]


def test_ids_are_unique(tmp_path):
    proteins = read(tmp_path, "a.fa", "".join(f">{name}\nMK\n" for name in ["x", "x", "x#2", "x", "x#2"]))
    assert [protein.id for protein in proteins] == ["x", "x#3", "x#2", "x#4", "x#2#2"]
    assert len(files.scan([tmp_path, tmp_path / "a.fa"])[0]) == 5


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.PDB.GZ", CRAMBIN),
        ("no_extension", CRAMBIN),
        ("windows.pdb", "\ufeff" + CRAMBIN.replace("\n", "\r\n")),
        ("latin1.ent", b"REMARK 1.5 \xc5\n" + CRAMBIN.encode()),
        ("bare.pdb", "\n".join(line[:54] for line in CRAMBIN.splitlines())),
        ("models.pdb", f"MODEL 1\n{CRAMBIN}ENDMDL\nMODEL 2\n{atom('GLY', 99, 0)}ENDMDL\n"),
        ("a.cif", converted(pdbx.CIFFile, io.StringIO())),
        ("a.txt.gz", converted(pdbx.CIFFile, io.StringIO()).replace("\n", "\r\n")),
        ("a.bcif.gz", converted(pdbx.BinaryCIFFile, io.BytesIO())),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_every_form_of_a_structure_reads_the_same(tmp_path, name, content):
    (expected,), (protein,) = read(tmp_path, "clean.pdb", CRAMBIN), read(tmp_path, name, content)
    assert protein.sequence == expected.sequence and len(protein.sequence) == 46
    torch.testing.assert_close(protein.backbone, expected.backbone)


def test_only_the_chains_residues_are_read_and_each_once(tmp_path):
    lines = [
        atom("CA", 1, 50, record="HETATM", chain="Z"),
        atom("MSE", 1, 0, record="HETATM"),
        atom("SER", 2, 3.8, location="A"),
        atom("PRO", 2, 3.9, location="B"),
        atom("HIE", 3, 7.6),
        atom("XQZ", 4, 11.4, record="HETATM"),
        atom("GLY", 9, 30),
        atom("GLU", 300, 60, record="HETATM"),
        atom("ALA", 1, 80, chain="B"),
    ]
    (protein,) = read(tmp_path, "a.pdb", "".join(lines))
    assert protein.sequence == "MSHXG" and protein.ca[:, 0].tolist() == pytest.approx([0, 3.8, 7.6, 11.4, 30])


def test_fasta_as_people_save_it(tmp_path):
    text = "\ufeff\r\n>one first\r\nmk-v\r\n\r\nL A*\r\n>\r\nUZJ.B\r\n>bad\r\nMK1V\r\n>empty\r\n>one\r\nGG\0"
    with pytest.warns(GeometryWarning) as caught:
        proteins = read(tmp_path, "a.fa.gz", text)
    assert [(p.id, p.sequence, p.ca) for p in proteins] == [
        ("one", "MKVLA", None),
        ("record_2", "UZJB", None),
        ("one#2", "GG", None),
    ]
    assert ["has '1'" in str(caught[0].message), "record empty" in str(caught[1].message)] == [True, True]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.pdb", "", "is empty"),
        ("a.pdb", "<html>404</html>", "no ATOM records"),
        ("a.pdb", CRAMBIN[: CRAMBIN.index("\n", 900) + 40], "cut short"),
        ("a.pdb", atom("CA", 1, 0, record="HETATM"), "no protein chain"),
        ("a.pdb", atom("GLY", 1, 0) + atom("GLY", 2, float("nan")), "non-finite"),
        ("a.pdb", atom("GLY", 1, 0) + atom("GLY", 2, 0), "at one point"),
        ("a.pdb", atom("GLY", 1, 0) + atom("GLY", 2, 3.8).replace(".", ","), "not in PDB columns"),
        ("a.cif", "data_x\n_a.b 1\n", "atom_site"),
        ("a.bcif", "text", "cannot be read"),
        ("a.fasta", "MKV", "FASTA header"),
        ("a.fasta", ">a\nMKV".encode("utf-16"), "UTF-16"),
        ("a.fasta", ">a\n" + "A" * 10_001, "from 2 to 10,000"),
        ("a.fasta", ">a\n" + "GATTACAN" * 5, "DNA or RNA"),
        ("a.fasta", ">a\nMet-Gln-Ile-Phe", "three-letter"),
        ("a.pir", ">P1;crn\nCrambin\nTTCC*", "PIR format"),
        ("a.csv", "a,b", "not a PDB"),
        ("a.pdb.gz", " " * 60_000, "after decompression"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_an_unusable_file_gets_the_cause(tmp_path, monkeypatch, name, content, cause):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 50_000)
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, name, content)


def test_sub_folders_are_labels(tmp_path):
    for name in ("top.pdb", "x/a.pdb", "x/deep/b.pdb", "y/a.pdb", "y/.hidden", ".git/c.pdb"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(CRAMBIN)
    (tmp_path / "y" / "loop").symlink_to(tmp_path)
    assert [(p.id, p.label) for p in read_proteins(tmp_path)] == [("top", None), ("a", "x"), ("b", "x"), ("a#2", "y")]
    assert [p.label for p in files.scan([tmp_path / "x", tmp_path / "x" / "deep"])[0]][:2] == ["x", "deep"]
    with pytest.raises(FileNotFoundError, match="does not exist"):
        read_proteins(tmp_path / "z")


def test_a3m_as_colabfold_and_hh_suite_write_it(tmp_path):
    with pytest.warns(GeometryWarning, match="ss_pred: it is HH-suite's annotation"):
        proteins = read(tmp_path, "a.a3m", "#4\t1\n>ss_pred\nCHHC\n>101\nMKVL\n>hit\nM-aVL\n")
    assert [p.sequence for p in proteins] == ["MKVL", "MAVL"]
    (tmp_path / "b.a3m").write_text("#2,3\t1,1\n>101\t102\nMKVLA\n>hit\n--VggL-\n")
    chains = [(p.id, p.sequence) for p in read_proteins(tmp_path / "b.a3m", chain="all")]
    assert chains == [("101_A", "MK"), ("101_B", "VLA"), ("hit_B", "VGGL")]
