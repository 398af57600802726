"""Tables as R and pandas write them, the layouts of a mutational scan, and a structure's numbering."""

import gzip
from itertools import product

import pytest

from torchshape import GeometryWarning

pytest.importorskip("biotite")
pytest.importorskip("pandas")
import pandas as pd
from biotite.sequence import ProteinSequence

from torchshape.proteins import labels, read_mutants, read_proteins, spreadsheet
from torchshape.proteins.mutants import scan_mutants

WILD = "MQIFVKTLTGKTITLEVEPSDTIENVKAKIQDKEG"
SCAN = [(old, site, new) for site, old in enumerate(WILD, 1) for new in "AW" if new != old]
SCORES = {f"{old}{site}{new}": site + (new == "W") / 2 for old, site, new in SCAN}


def mutated(site, new):
    return WILD[: site - 1] + new + WILD[site:]


def write_table(columns, row_names, sep, quote, corner=False):
    """R's ``write.table``; with ``corner``, its ``write.csv``."""

    def cell(value):
        return "NA" if value is None else f'"{value}"' if quote and isinstance(value, str) else str(value)

    rows = zip(*([row_names] if row_names else []), *columns.values(), strict=True)
    return "".join(sep.join(map(cell, row)) + "\n" for row in [[""] * corner + list(columns), *rows])


@pytest.fixture
def labelled(tmp_path):
    def labelled(text):
        (tmp_path / "a.fa").write_text(">P0\nMK\n>P1\nMV\n")
        (tmp_path / "t.txt").write_text(text)
        return [protein.label for protein in read_proteins(tmp_path / "a.fa", labels=tmp_path / "t.txt")]

    return labelled


@pytest.fixture
def scan(tmp_path):
    def scan(text, wild_type=WILD, score=None, offset=None):
        (tmp_path / "t.txt").write_text(text)
        return scan_mutants(tmp_path / "t.txt", wild_type, score, offset)

    return scan


@pytest.fixture
def structure(tmp_path):
    def structure(numbers):
        """``numbers`` has one for each residue of the wild type, or None where the structure lacks it."""
        lines = [
            f"ATOM      1  CA  {ProteinSequence.convert_letter_1to3(letter)} A"
            f"{f'{number} ' if isinstance(number, int) else number:>5}   {3.8 * i:8.3f}{0:8.3f}{0:8.3f}\n"
            for i, (letter, number) in enumerate(zip(WILD, numbers, strict=True))
            if number is not None
        ]
        (tmp_path / "wild.pdb").write_text("".join(lines))
        return tmp_path / "wild.pdb"

    return structure


R_FORMS = [
    (sep, quote, names, corner)
    for sep, quote, names, corner in product(" \t,;", (True, False), ("keys", "numbers", None), (False, True))
    if (names or not corner) and not (corner and sep == " " and not quote)
]


@pytest.mark.parametrize(("sep", "quote", "names", "corner"), R_FORMS)
def test_tables_as_r_writes_them(labelled, scan, sep, quote, names, corner):
    def table(heading, keys, columns):
        row_names = {"keys": keys, "numbers": ["1", "2"], None: None}[names]
        return write_table(columns if names == "keys" else {heading: keys} | columns, row_names, sep, quote, corner)

    def check():
        assert labelled(table("id", ["P0", "P1"], {"length": [30, 31], "label": ["x", "y"]})) == ["x", "y"]
        assert labelled(table("accession", ["P0", "P1"], {"family": ["x", "y"]})) == ["x", "y"]
        mutants, skipped, notes = scan(table("mutant", ["M1A", "Q2D"], {"reads": [500, 120], "score": [0.5, -1]}))
        assert {m.id: m.score for m in mutants} == {"M1A": 0.5, "Q2D": -1} and not skipped and not notes
        mutants, _, _ = scan(table("mutant", ["M1A", "Q2D"], {"ddG": [0.5, None]}), score="ddG")
        assert [m.score for m in mutants] == [0.5, None]

    if sep in ",;" and names == "keys" and not quote and not corner:
        with pytest.warns(GeometryWarning, match="taken for the row's name"):
            check()
    else:
        check()


@pytest.mark.parametrize("options", [{}, {"sep": "\t"}, {"index_label": False}, {"header": False}, {"index": False}])
def test_tables_as_pandas_writes_them(labelled, scan, options):
    assert labelled(pd.DataFrame({"accession": ["P0", "P1"], "family": ["x", "y"]}).to_csv(**options)) == ["x", "y"]
    mutants, _, _ = scan(pd.DataFrame({"mutant": SCORES.keys(), "score": SCORES.values()}).to_csv(**options))
    assert {m.id: m.score for m in mutants} == SCORES


def test_rs_missing_value_is_no_label_and_a_quoted_delimiter_parts_nothing(labelled):
    with pytest.warns(GeometryWarning, match="no label for 1 of 2"):
        assert labelled('"n" "label"\n"P0" 3 "alpha, beta"\n"P1" 4 NA\n') == ["alpha, beta", None]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("id,label\nP0,alpha, beta\n", 2),
        ("id,label\nP1,x\nP0,alpha, beta\n", 3),
        ("id,label\nP0,alpha,beta\nP1,a,b\n", 2),
        ("code,family\nP0,alpha, beta\nP1,a, b\n", 2),
        ("id,note,label\nP0,big, red,x\nP1,small,y\n", 2),
        ("id\tlabel\nP0\t30\tx\nP1\t31\ty\n", 2),
        ("P1,x\nP0,alpha, beta\n", 2),
        ("id,label,\nP1,x,\nP0,alpha, beta\n", 3),
    ],
)
def test_a_row_with_too_many_cells_is_named(labelled, text, line):
    with pytest.raises(ValueError, match=f"line {line} has more cells than headings .'P0"):
        labelled(text)


def test_rs_table_survives_a_spreadsheet_and_trailing_delimiters(labelled):
    assert labelled('"length"\t"label"\t\n"P0"\t30\t"x"\t\n"P1"\t31\t"y"\t\n') == ["x", "y"]
    with pytest.warns(GeometryWarning, match="taken for the row's name"):
        assert labelled("length,label,\nP0,30,x\nP1,31,y\n") == ["x", "y"]
    assert labelled("id,label,\nP0,x,big\nP1,y,small\n") == ["x", "y"]


def test_rows_of_other_proteins_and_footnotes_change_nothing(labelled):
    assert labelled('"code" "family"\n"1" "Q" "z"\n"2" "P0" "x"\n"3" "P1" "y"\n') == ["x", "y"]
    assert labelled("id,label\nP0,x\nP1,y\n\nSources: a, b, c\n") == ["x", "y"]


def test_labels_that_look_the_same_are_the_same(labelled):
    assert labelled("P0,caf\xe9 noir\nP1,cafe\u0301\xa0noir\n") == ["caf\xe9 noir"] * 2


def test_decimal_commas_in_every_row_are_no_row_names(scan):
    with pytest.raises(ValueError, match="line 2 has more cells"):
        scan("mutant,score\nM1A,0,5\nQ2D,1,5\n")


def test_a_row_with_too_few_cells_is_named(labelled):
    with pytest.warns(GeometryWarning, match="line 3 has fewer cells"):
        assert labelled("id,label,note\nP0,x,big\nP1,y\n") == ["x", "y"]
    assert labelled("id,label\nP0,x,\nP1,y,\n") == labelled("id,label,\nP0,x,big\nP1,y\n") == ["x", "y"]


def test_a_large_table_is_refused_before_it_is_parsed(labelled, tmp_path, monkeypatch):
    with (tmp_path / "large.csv").open("wb") as file:
        file.truncate(200 * 10**6)
    with pytest.raises(ValueError, match="limit of 64 MiB"):
        read_proteins(labels=tmp_path / "large.csv")
    monkeypatch.setattr(spreadsheet, "MAX_ROWS", 10)
    monkeypatch.setattr(spreadsheet, "MAX_CELLS", 50)
    for text, unit in [("P0,x\n" * 11, "10 lines"), ("P0" + ",x" * 51, "50 cells")]:
        with pytest.raises(ValueError, match=f"limit of {unit}"):
            labelled(text)
    monkeypatch.setattr(labels, "MAX_TABLE_BYTES", 1000)
    (tmp_path / "large.csv.gz").write_bytes(gzip.compress(b" " * 2000))
    with pytest.raises(ValueError, match="after decompression"):
        read_proteins(labels=tmp_path / "large.csv.gz")


def listing(header, row):
    return header + "\n" + "".join(row(*change, SCORES["{}{}{}".format(*change)]) + "\n" for change in SCAN)


def matrix(header, start):
    rows = (
        ",".join([start(old, site), *(str(SCORES.get(f"{old}{site}{new}", "")) for new in "ACDEFGHIKW")])
        for site, old in enumerate(WILD, 1)
    )
    return f"{header},{','.join('ACDEFGHIKW')}\n" + "\n".join(rows)


THREE = ProteinSequence.convert_letter_1to3
LAYOUTS = {
    "parts": listing("wildtype,position,mutation,score", "{},{},{},{}".format),
    "other parts": listing("uniprot,pos,wt,mut_aa,fitness", "P0A7B8,{1}.0,{0},{2},{3}".format),
    "three letters": listing("WT\tsite\tmutant\tscore", lambda a, i, b, y: f"{THREE(a).title()}\t{i}\t{THREE(b)}\t{y}"),
    "two parts": listing("residue,aa,score", "{}{},{},{}".format),
    "matrix": matrix("wildtype,position", "{},{}".format),
    "matrix of row names": matrix("", "{}{}".format),
    "sequences": listing("sequence,score,set", lambda a, i, b, y: f"{mutated(i, b)},{y},train"),
    "sequences as variants": listing("variant,score", lambda a, i, b, y: f"{mutated(i, b).lower()}*,{y}"),
    "bare sequences": listing("", lambda a, i, b, y: f"{mutated(i, b)},{y}"),
    "a cell says mutant": listing("mutant,kind,score", "{}{}{},mutant,{}".format),
    "repeated wild type": listing("mutant,sequence,score", f"{{}}{{}}{{}},{WILD},{{}}".format),
    "silent parts": listing("hgvs_pro,score", "p.[{}{}{};Ter36=;=],{}".format),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_mutants(scan, layout):
    mutants, skipped, notes = scan(LAYOUTS[layout])
    assert {m.id: m.score for m in mutants} == SCORES and not skipped and not notes
    assert [m.sequence for m in mutants] == [mutated(site, new) for _, site, new in SCAN]
    if "sequence" in layout or "wild type" in layout:
        assert [m.sequence for m in scan(LAYOUTS[layout], None)[0]] == [m.sequence for m in mutants]


def test_what_a_layout_leaves_open_is_asked_for(scan):
    with pytest.raises(ValueError, match="add a column headed 'wildtype'"):
        scan("position,mutation,score\n1,A,0.5\n")
    with pytest.raises(ValueError, match="line 3 has I3A in a cell of its own"):
        scan("mut1,mut2,score\nM1A,,0.5\nQ2A,I3A,1\n")
    with pytest.raises(ValueError, match=r"at site 2 no amino acid .*; give --wild-type"):
        scan("sequence\n" + "\n".join(mutated(2, new) for new in "ACD"), None)


def test_bounds_are_no_scores_and_rows_of_another_protein_no_mutants(scan):
    rows = [("wt", WILD, 2), ("M1A", mutated(1, "A"), ">5"), ("Q2A", mutated(2, "A"), "<-1")]
    rows += [("I3A", mutated(3, "A"), 0.5), ("I3A", "GGA" + WILD[3:], 9), ("I3Afs", "", 1)]
    text = "mut_type,aa_seq,dG_ML\n" + "".join("{},{},{}\n".format(*row) for row in rows)
    for wild_type in (WILD, None):
        mutants, skipped, notes = scan(text, wild_type, "dG_ML")
        assert {m.id: m.score for m in mutants} == {"M1A": None, "Q2A": None, "I3A": 0.5}
        assert len(skipped) == 3 and notes == [
            "scores that are bounds or errors, such as >5 on line 3, count as missing: 2"
        ]


@pytest.mark.parametrize("absent", [[5], [25], [34], [1, 2, 3], [1, 9, 10, 11, 30], range(3, 26)])
@pytest.mark.parametrize(("file_shift", "table_shift"), [(0, 0), (100, 100), (100, 0), (0, -1)])
def test_a_structures_own_numbers_place_the_mutants(scan, structure, absent, file_shift, table_shift):
    wild = structure([None if site in absent else site + file_shift for site in range(1, 36)])
    table = listing("mutant,mutated_sequence,score", lambda a, i, b, y: f"{a}{i + table_shift}{b},{mutated(i, b)},{y}")
    mutants, skipped, notes = scan(table, wild)
    expected = [
        "".join(letter for i, letter in enumerate(mutated(site, new), 1) if i not in absent)
        for _, site, new in SCAN
        if site not in absent
    ]
    assert [m.sequence for m in mutants] == expected and len(skipped) == len(SCAN) - len(expected)
    assert bool(notes) == (file_shift != table_shift)
    assert all(m.sequence[m.substitutions[0].position] == m.id[-1] for m in mutants)


def test_names_may_still_count_along_a_structure_that_has_gaps(scan, structure):
    mutants, skipped, notes = scan(LAYOUTS["parts"], structure([*range(1, 11), *range(16, 41)]))
    assert {m.id: m.score for m in mutants} == SCORES and not skipped and not notes


def test_insertion_codes_name_their_residues(tmp_path, structure):
    (wild,) = read_proteins(structure([1, 2, 3, "3A", "3B", *range(4, 34)]))
    (tmp_path / "t.csv").write_text("I3W\nF3AW\np.Val3bTrp\nK4W\n")
    mutants = read_mutants(tmp_path / "t.csv", wild)
    assert {m.id: m.sequence.index("W") for m in mutants} == {"I3W": 2, "F3aW": 3, "V3bW": 4, "K4W": 5}


@pytest.mark.parametrize("layout", ["parts", "sequences"])
def test_the_chain_that_the_names_fit_is_the_wild_type(scan, tmp_path, layout):
    (tmp_path / "complex.fa").write_text(f">x\nGSHWLEDVF/{WILD}\n")
    mutants, _, notes = scan(LAYOUTS[layout], tmp_path / "complex.fa")
    assert {m.id: m.score for m in mutants} == SCORES and "chain B was used" in notes[-1]


def test_two_numberings_that_both_fit_are_named(scan, structure):
    (mutant,), _, notes = scan("T14A\n", structure([*range(1, 6), *range(8, 38)]))
    assert mutant.substitutions[0].position == 11 and "fit both the structure's residue numbers" in notes[0]


def test_a_wild_type_that_lacks_a_residue_without_saying_so_is_refused(scan):
    with pytest.raises(ValueError, match="1 out of step"):
        scan(LAYOUTS["parts"], WILD[:24] + WILD[25:])
