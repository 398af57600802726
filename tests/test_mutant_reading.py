import random

import pytest

pytest.importorskip("biotite")
from torchshape import GeometryWarning
from torchshape.proteins import read_proteins
from torchshape.proteins.mutants import read_mutants, scan_mutants

WILD = "MQIFVKTLTGKTITLEVEPSDTIENVKAKIQDKEGIPPDQQRLIFAGKQLEDGRTLSDYNIQKESTLHLVLRLRGG"
CLEAN = "mutant,DMS_score\nQ2A,-0.5\nI3G:K6R,1.25\nF4W,\n"


@pytest.fixture
def scan(tmp_path):
    def scan(text, wild_type=WILD, score=None, offset=None):
        (tmp_path / "mutants.csv").write_text(text, encoding="utf-8")
        return scan_mutants(tmp_path / "mutants.csv", wild_type, score, offset)

    return scan


def test_names_become_sequences(scan):
    mutants, skipped, notes = scan(CLEAN)
    assert [(m.id, m.sequence[:7], m.score) for m in mutants] == [
        ("Q2A", "MAIFVKT", -0.5),
        ("I3G:K6R", "MQGFVRT", 1.25),
        ("F4W", "MQIWVKT", None),
    ]
    assert mutants[1].substitutions == (("I", 3, "G", 2), ("K", 6, "R", 5)) and not skipped and not notes


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffUbiquitin scan;\r\n;\r\nMutant;DMS score\r\nQ2A;-0,5\r\nI3G:K6R;1,25\r\nF4W;\r\n;\r\n",
        "Scan,2024\nscore,mutation\n\u22120.5,q2a\n1.25,K6R/I3G\nNA,F4W\n",
        'mutant,score\nQ2A,"-0,5"\n"I3G,K6R","1,25"\nF4W,#N/A\n',
        "hgvs_pro\tscore\np.Gln2Ala\t-5e-1\np.[Ile3Gly;Lys6Arg]\t1.25\np.Phe4Trp\t\n",
        ",name,fitness\n0,Q2A,-0.5\n1,I3G:V5V:K6R,1.25\n2,F4W,nan\n",
        "Q2A,-0.5\nI3G:K6R,1.25\nF4W,\n",
    ],
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(scan, text):
    expected = [(m.id, m.sequence, m.score) for m in scan(CLEAN)[0]]
    mutants, skipped, _ = scan(text)
    assert [(m.id, m.sequence, m.score) for m in mutants] == expected and not skipped


def test_a_first_mutant_without_a_score_is_no_title(scan):
    assert {m.id: m.score for m in scan("Q2A scan\nF4W,\nQ2A,-0.5\n")[0]} == {"F4W": None, "Q2A": -0.5}


@pytest.mark.parametrize("text", ["Q2A\nI3G:K6R\n", "mutant\nQ2A\nI3G K6R\n", "My list\nQ2A\nI3G+K6R"])
def test_a_list_of_names_is_enough(scan, text):
    assert {m.id: m.score for m in scan(text)[0]} == {"Q2A": None, "I3G:K6R": None}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mutant;score\nQ2A;1,234\nF4W;987\n", "line 2 has the score '1,234', whose comma may mark"),
        ("mutant,score\nQ2A,1\nF4W,0,5\n", "line 3 has more cells than headings"),
        ("mutant,score\nQ2A,1\nF4W,low\n", "line 3 has the score 'low'"),
        ("Q2A\nI3G,K6R\n", "line 2 has K6R in a cell of its own"),
        ("mutant;score\nQ2A;0,5\nF4W;1.234\n", "line 3 has the score '1.234' among decimal commas"),
        ("mutant,score\nQ2A,inf\n", "line 2 has the score 'inf'"),
        ("mutant,score,Score\nQ2A,1,2\n", "two columns are headed"),
        ("a,b\n1,2\n", "no column is headed 'mutant'"),
        ("mutant,score\n", "names no substitution"),
        ("mutant,score\nW2A,1\nW3A,2\n", "line 2, W2A: the wild type has Q at site 2, not W"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(scan, text, message):
    with pytest.raises(ValueError, match=message):
        scan(text)


def test_an_unknown_heading_is_not_taken_for_the_scores(scan):
    text = "mutant,position,ddG\nQ2A,2,0.5\n"
    (mutant,), _, notes = scan(text)
    assert mutant.score is None and "--score" in notes[0]
    assert scan(text, score="ddg")[0][0].score == 0.5
    with pytest.raises(ValueError, match="the headings are mutant, position, ddG"):
        scan(text, score="Tm")


def test_rows_that_cannot_be_used_are_named_and_the_rest_kept(scan, tmp_path):
    mutants, skipped, notes = scan(CLEAN + "WT,0\nA5G,1\nK6*,1\nG99A,1\nQ2A:Q2C,1\nQ2A,1.5\n")
    assert [(m.id, m.score) for m in mutants] == [("Q2A", 0.5), ("I3G:K6R", 1.25), ("F4W", None)]
    assert [source for source, _ in skipped] == [
        "line 5, WT",
        "line 6, A5G",
        "line 7, K6*",
        "line 8, G99A",
        "line 9, Q2A:Q2C",
    ]
    assert skipped[1].reason == "the wild type has V at site 5, not A" and "mean score" in notes[0]
    with pytest.warns(GeometryWarning) as caught:
        read_mutants(tmp_path / "mutants.csv", WILD)
    assert any("A5G" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("offset", [0, 1, 137, -20])
@pytest.mark.parametrize("wild_type", [WILD, None])
def test_the_numbering_and_the_wild_type_are_recovered(scan, offset, wild_type):
    draw, rows = random.Random(offset), {}
    for _ in range(30):
        letters, names = list(WILD), []
        for i in sorted(draw.sample(range(len(WILD)), draw.randint(1, 3))):
            letters[i] = draw.choice("CW")
            names.append(f"{WILD[i]}{i + 1 + offset}{letters[i]}")
        rows[":".join(names)] = "".join(letters)
    mutants, skipped, notes = scan("mutant,mutated_sequence\n" + "\n".join(map(",".join, rows.items())), wild_type)
    assert {m.id: m.sequence for m in mutants} == rows and not skipped
    assert all(m.sequence[change.position] == change.new for m in mutants for change in m.substitutions)
    assert len(notes) == bool(offset) and all(f"number {offset + 1}," in note for note in notes)


def test_an_offset_is_not_guessed_from_a_few_names(scan):
    with pytest.raises(ValueError, match="--offset"):
        scan("Q12A\nF14W\n")
    assert scan("Q12A\nF14W\n", offset=10)[0][0].sequence[:3] == "MAI"


def test_a_sequence_that_contradicts_its_name_is_named(scan):
    text = f"mutant,mutated_sequence\nM1A,A{WILD[1:]}\nM1C,C{WILD[1:]}\nM1D,E{WILD[1:]}\n"
    mutants, skipped, _ = scan(text, None)
    assert len(mutants) == 2 and skipped[0].source == "line 4, M1D"
    with pytest.raises(ValueError, match="--wild-type"):
        scan(CLEAN, None)


def test_three_sources_of_the_wild_type_agree_on_real_data(shared):
    folder = shared / "data" / "mutants"
    table, structure = folder / "OBSCN_1V1C_Tsuboyama_singles.csv", folder / "OBSCN_1V1C_alphafold2.pdb"
    expected = [tuple(line.split(",")) for line in table.read_text().splitlines()[1:]]
    for wild_type in (None, folder / "OBSCN_1V1C.fasta", structure):
        mutants = read_mutants(table, wild_type)
        assert [(m.id, m.sequence, m.score) for m in mutants] == [(a, b, float(c)) for a, b, c in expected]
    assert mutants[0].ca.equal(read_proteins(structure)[0].ca)
