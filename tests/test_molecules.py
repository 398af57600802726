"""What is one chain, and what is a residue of it, in PDB, mmCIF and FASTA files."""

import argparse
import re
from dataclasses import replace

import pytest

from torchshape import GeometryWarning
from torchshape.cli.input_options import add_input_arguments, input_settings, read_input

pytest.importorskip("biotite")
from biotite.sequence import ProteinSequence

from torchshape.proteins import fasta, files, read_proteins

ONE, TWO = "MKTAYIAKQR", "GSHWLEDVF"


def residues(sequence, first=1, x=0.0, chain="A", segment="", record="ATOM", atoms=("CA",)):
    """A straight chain. ``sequence`` is a string of letters, or a list of names."""
    names = [name if len(name) > 1 else ProteinSequence.convert_letter_1to3(name) for name in sequence]
    return "".join(
        f"{record:6}{1:5}  {atom:4}{(name.ljust(5 - len(chain)) + chain):5}{first + i:4}    "
        f"{x + 3.8 * i:8.3f}{0 if atom == 'CA' else 1:8.3f}{0:8.3f}{'':18}{segment}\n"
        for i, name in enumerate(names)
        for atom in atoms
    )


def cif(*molecules, without=()):
    """Each molecule is a sequence, mmCIF's own id, the authors' id, the first number and the first x."""
    rows = [
        {
            **{"group_PDB": "ATOM", "type_symbol": "C", "label_atom_id": "CA", "label_alt_id": "."},
            **{"label_comp_id": ProteinSequence.convert_letter_1to3(letter), "label_asym_id": own},
            **{"label_seq_id": i + 1, "pdbx_PDB_ins_code": "?", "Cartn_x": round(x + 3.8 * i, 3), "Cartn_y": 0},
            **{"Cartn_z": 0, "auth_seq_id": first + i, "auth_asym_id": authors, "pdbx_PDB_model_num": 1},
        }
        for sequence, own, authors, first, x in molecules
        for i, letter in enumerate(sequence)
    ]
    columns = [column for column in rows[0] if column not in without]
    lines = [f"_atom_site.{column}" for column in columns] + [" ".join(str(row[c]) for c in columns) for row in rows]
    return "data_a\nloop_\n" + "\n".join(lines) + "\n"


@pytest.fixture
def read(tmp_path):
    def read(text, name="a.pdb", chain="all"):
        (tmp_path / name).write_text(text)
        return read_proteins(tmp_path / name, chain=chain)

    return read


LAST_OXYGEN = residues("R", 10, 34.2, atoms=["OXT"])


@pytest.mark.parametrize(
    "text",
    [
        residues(ONE) + "TER\n" + residues(TWO, 1, 50),
        residues(ONE) + residues(TWO, 1, 50),
        residues(ONE, 5) + residues(TWO, 1, 50),
        residues(ONE) + "END\n" + residues(TWO, 1, 50),
        residues(ONE) + "TER\n" + residues(TWO, 11, 50),
        residues(ONE, 101) + "TER\n" + residues(TWO, 1, 50),
        residues(ONE) + LAST_OXYGEN + residues(TWO, 11, 50),
        residues(ONE) + LAST_OXYGEN + "TER\n" + residues(TWO, 31, 50),
        residues(ONE, segment="PROA") + residues(TWO, 11, 50, segment="PROB"),
        residues(ONE, chain=" ", segment="PROA") + residues(TWO, 31, 50, chain=" ", segment="PROB"),
        residues(ONE, chain="AA") + residues(TWO, 31, 50, chain="BA"),
        residues(ONE, chain="A") + residues(TWO, 31, 50, chain="HA"),
    ],
    ids=range(12),
)
def test_two_molecules_stay_two(read, text):
    assert [protein.sequence for protein in read(text)] == [ONE, TWO]


def test_copies_of_one_protein_are_parted_however_they_are_numbered(read):
    assert [p.sequence for p in read(residues(ONE) + "TER\n" + residues(ONE, 31, 50), chain="A")] == [ONE, ONE]
    located = re.sub(r"(?m)^(.{16}) ", r"\1A", residues(ONE) + residues(ONE, 1, 50))
    assert [p.sequence for p in read(located)] == [ONE, ONE]


@pytest.mark.parametrize(
    "text",
    [
        residues(ONE) + "TER\n" + residues(TWO, 16, 45),
        residues(ONE) + "TER\n" + residues(TWO, 11, 38),
        residues(ONE, segment="AP1") + residues(TWO, 16, 45, segment="AP2"),
        residues(ONE) + residues(TWO, 11, 50),
        residues(ONE) + residues(TWO[:4], 1001, 45) + residues(TWO[4:], 20, 70),
        residues(ONE) + residues(TWO, 1, 38),
        residues(ONE + TWO) + "TER\n" + residues("GG", 301, 99, record="HETATM").replace("GLY", "LIG"),
        residues([*ONE[:1], "LYSH", *ONE[2:], *TWO[:2], "HISH", *TWO[3:]]),
    ],
    ids=["TER at a gap", "TER at a bond", "segments", "renumbered", "fusion", "bonded", "ligands", "four letters"],
)
def test_one_molecule_stays_one(read, text):
    assert [protein.sequence for protein in read(text)] == [ONE + TWO]


def test_a_doubtful_end_is_named(read):
    with pytest.warns(GeometryWarning, match="before residue 201, and was read as one molecule"):
        assert len(read(residues(ONE) + "TER\n" + residues(TWO, 201, 50))) == 1
    with pytest.warns(GeometryWarning, match="read up to residue 10"):
        assert read(residues(ONE) + "TER\n" + residues(TWO, 11, 50), chain=None)[0].sequence == ONE


def test_a_chain_id_of_two_letters_chooses_its_chain(read):
    assert read(residues(ONE, chain="AA") + residues(TWO, 1, 50, chain="BA"), chain="BA")[0].sequence == TWO


def test_numbers_past_9999_are_in_hybrid_36(read):
    lines = residues("MKTA").splitlines(keepends=True)
    text = "".join(x[:22] + number + x[26:] for x, number in zip(lines, ["9999", "A000", "ZZZZ", "a000"], strict=True))
    assert read(text)[0].numbers == ("9999", "10000", "1223055", "1223056")


def test_a_second_model_needs_no_endmdl(read):
    assert len(read(f"MODEL 1\n{residues(ONE)}MODEL 2\n{residues(ONE, x=1)}")) == 1


@pytest.mark.parametrize("cap", ["NMA", "NME", "NAC", "ACE", "CA2"])
@pytest.mark.parametrize("record", ["ATOM", "HETATM"])
def test_a_cap_is_no_residue(read, cap, record):
    text = residues([cap], 0, -3.8, record=record) + residues(ONE) + residues([cap], 11, 38, record=record)
    assert read(text)[0].sequence == ONE


def test_an_unknown_group_at_an_end_needs_a_backbone(read):
    whole = ("N", "CA", "C")
    text = residues(["Q_Q"], 0, -3.8, atoms=whole[1:]) + residues(ONE, atoms=whole)
    assert read(text + residues(["Q_Q"], 11, 38, atoms=whole))[0].sequence == ONE + "X"


def test_mmcif_gives_the_authors_ids_and_numbers_and_parts_molecules(read):
    proteins = read(cif((ONE, "A", "N", 81, 0), (TWO, "B", "L", 1, 50), (ONE[::-1], "C", "L", 31, 99)), "a.cif")
    assert [(p.chain, p.sequence, p.numbers[0]) for p in proteins] == [
        ("N", ONE, "81"),
        ("L", TWO, "1"),
        ("L", ONE[::-1], "31"),
    ]
    assert len(read(cif((ONE, "A", "A", 1, 0), (TWO, "A", "A", 1, 50)), "a.cif")) == 2


PLAIN = cif((ONE, "A", "A", 1, 0))
OPTIONAL = ["group_PDB", "type_symbol", "label_alt_id", "pdbx_PDB_ins_code", "pdbx_PDB_model_num"]


@pytest.mark.parametrize(
    "text",
    [
        *(cif((ONE, "A", "A", 1, 0), without=[name]) for name in [*OPTIONAL, "auth_seq_id", "label_asym_id"]),
        cif((ONE, "A", "A", 1, 0), without=[*OPTIONAL, "auth_asym_id", "label_seq_id"]),
        "data_ligand\n_chem_comp.id LIG\n" + PLAIN + "data_other\n_a.b 1\n",
        PLAIN.replace("\n", "\n \t"),
        PLAIN.replace("loop_\n", "loop_\n\n  # atoms\n"),
        PLAIN.replace("loop_\n", "loop_ ").replace("\n_atom", " _atom"),
        PLAIN.replace("loop_", "LOOP_").replace("_atom_site.Cartn", "_ATOM_SITE.CARTN"),
        PLAIN.replace("loop_", "_struct.title\n;Text with\ndata_x and\n_atom_site.id\n;\nloop_"),
        PLAIN.removeprefix("data_a\n"),
    ],
    ids=range(15),
)
def test_mmcif_as_other_programs_write_it(read, text):
    (protein,), (expected,) = read(text, "a.cif"), read(PLAIN, "b.cif")
    assert (protein.sequence, protein.chain, protein.numbers) == (ONE, "A", expected.numbers)
    assert protein.ca.equal(expected.ca)


def test_what_mmcif_lacks_or_has_twice_is_named(read):
    with pytest.raises(ValueError, match="no column Cartn_y"):
        read(cif((ONE, "A", "A", 1, 0), without=["Cartn_y"]), "a.cif")
    with pytest.raises(ValueError, match="cut short"):
        read(PLAIN[:-9], "a.cif")
    with pytest.warns(GeometryWarning, match="holds 2 structures"):
        assert len(read(PLAIN + PLAIN.replace("data_a", "data_b"), "a.cif")) == 1


@pytest.mark.parametrize("mark", ["/", ":", ":\n", "*/"])
def test_a_complex_in_fasta_is_read_as_a_structure_is(read, mark):
    text = f">x\n{ONE}{mark}{TWO}\n>alone\n{TWO}\n"
    assert [(p.id, p.sequence) for p in read(text, "a.fa", None)] == [("x", ONE), ("alone", TWO)]
    assert [(p.id, p.sequence) for p in read(text, "a.fa", "B")] == [("x_B", TWO), ("alone", TWO)]
    assert [p.chain for p in read(text, "a.fa")] == ["A", "B", None]


def test_proteinmpnn_names_the_chains_that_it_designed(read):
    text = f">1abc, fixed_chains=['A'], designed_chains=['H', 'L']\n{ONE}/{TWO}\n>T=0.1, sample=1\n{TWO}/{ONE}\n"
    assert [p.sequence for p in read(text, "a.fa", "L")] == [TWO, ONE]


THREE_CHAINS = "".join(residues(ONE, x=50 * i, chain=name) for i, name in enumerate("ABC"))


@pytest.mark.parametrize("chain", ["A,C", "C, A", ["A", "C"], ("A,C", "A")])
def test_several_chains_can_be_named(read, chain):
    assert [p.id for p in read(THREE_CHAINS, chain=chain)] == ["a_A", "a_C"]


def test_a_chain_that_is_absent_is_named_and_costs_no_other(read):
    with pytest.warns(GeometryWarning, match="no protein chain 'Z', only 'A', 'B', 'C'"):
        assert [p.id for p in read(THREE_CHAINS, chain="B,Z")] == ["a_B"]
    with pytest.raises(ValueError, match="chain must be an id"):
        read(THREE_CHAINS, chain=0)


def test_the_command_takes_several_chains(tmp_path):
    (tmp_path / "a.pdb").write_text(THREE_CHAINS)
    parser = argparse.ArgumentParser()
    add_input_arguments(parser)
    for words in (["--chain", "A,C"], ["--chain", "A", "--chain", "C"]):
        arguments = parser.parse_args([str(tmp_path), *words])
        assert [p.id for p in read_input(arguments)[0]] == ["a_A", "a_C"]
        assert input_settings(arguments)["chain"] == "A,C"
    with pytest.raises(ValueError, match="write --chain A,C"):
        read_input(parser.parse_args(["--chain", "A", "C", str(tmp_path)]))


def test_a_protein_can_still_be_cut_by_its_sequence_and_coordinates(read):
    (whole,) = read(residues(ONE, atoms=("CA", "CB")))
    part = replace(whole, sequence=ONE[:4], ca=whole.ca[:4], backbone=whole.backbone[:4])
    assert whole.cb[:, 1].tolist() == [1] * 10 and part.cb is None and part.numbers is None


def test_many_short_lines_or_records_are_refused(read, monkeypatch):
    monkeypatch.setattr(files, "MAX_LINES", 100)
    monkeypatch.setattr(fasta, "MAX_RECORDS", 10)
    with pytest.raises(ValueError, match="limit of 100 lines"):
        read("\n" * 101)
    with pytest.raises(ValueError, match="limit of 10 records"):
        read(">a\nMK\n" * 11, "a.fa")
