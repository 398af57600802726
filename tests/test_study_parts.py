import math
from dataclasses import replace

import pytest
import torch

pd = pytest.importorskip("pandas")
pytest.importorskip("biotite")
from torchshape.proteins import Protein  # noqa: E402
from torchshape.proteins.protein import unique_ids  # noqa: E402
from torchshape.report.estimates import notes_of  # noqa: E402
from torchshape.report.figures import Picture  # noqa: E402
from torchshape.report.files import Record, write_report  # noqa: E402
from torchshape.studies.resume import Saved, Unit  # noqa: E402

PROTEIN = Protein("a", "MKV", torch.eye(3), "x")
TABLE = pd.DataFrame(
    {"layer": [0, "V", "3"], "k": pd.array([1, None, 3], "Int64"), "value": [1 / 3, math.nan, math.inf], "note": "é"}
)


def unit_of(saved, name, made):
    """The saved unit, or else ``made``."""
    return saved.units({name: ()}, lambda _: [(name, made)])[name]


def test_a_unit_comes_back_as_it_was(tmp_path):
    unit_of(Saved(tmp_path).of(None, [PROTEIN], seed=0), 1, Unit(TABLE, {"x": torch.eye(3)[:2].mT}))
    table, tensors = unit_of(Saved(tmp_path).of(None, [replace(PROTEIN)], seed=0), 1, Unit(TABLE[:1]))
    pd.testing.assert_frame_equal(table, TABLE, check_exact=True)
    assert torch.equal(tensors["x"], torch.eye(3, 2))


@pytest.mark.parametrize("change", [{"id": "b"}, {"sequence": "MKA"}, {"ca": -torch.eye(3)}, {"label": None}])
def test_a_changed_protein_finds_nothing(tmp_path, change):
    Saved(tmp_path).of(None, [PROTEIN]).table("t", lambda: TABLE)
    assert len(Saved(tmp_path).of(None, [replace(PROTEIN, **change)]).table("t", lambda: TABLE[:1])) == 1


def test_a_damaged_unit_is_made_again(tmp_path):
    saved = Saved(tmp_path)
    saved.table("t", lambda: TABLE)
    assert len(saved.table("t", lambda: TABLE[:1])) == 3
    (path,) = (tmp_path / ".saved").iterdir()
    path.write_bytes(path.read_bytes()[:50])
    assert len(saved.table("t", lambda: TABLE[:1])) == 1 == len(saved.table("t", lambda: TABLE))


def test_ids_are_made_unique():
    assert unique_ids(replace(PROTEIN, id=name) for name in ("a", "a#2", "a")) == ["a", "a#2", "a#3"]


def test_a_report_replaces_its_own_figures_only_and_text_stays_text(tmp_path):
    (tmp_path / "mine.png").touch()
    table = pd.DataFrame({"=h": [1, "=1+1"], "id": ["-x", "<b>"], "value": [-1.5, 2]})
    for name in ("../old", "new"):
        pictures = [Picture(name, "", "", b"")]
        write_report(Record(tmp_path), "", csv={"t": table}, summaries={"<b>": table}, pictures=pictures)
    assert {path.name for path in tmp_path.iterdir()} == {"mine.png", "new.png", "t.csv", "report.html"}
    assert (tmp_path / "t.csv").read_text() == "'=h,id,value\n1,'-x,-1.5\n'=1+1,<b>,2\n"
    assert "<b>" not in (tmp_path / "report.html").read_text()


def test_studies_that_share_a_folder_keep_each_other_s_pages_and_figures(tmp_path):
    def write(study, figure):
        pictures = [Picture(figure, "", "", b"")]
        printed = write_report(Record(tmp_path), figure, csv={study: TABLE}, summaries={}, pictures=pictures)
        return printed, {path.name for path in tmp_path.iterdir() if path.suffix != ".csv"}

    write("a", "first")
    printed, files = write("b", "second")
    assert files == {"first.png", "second.png", "report.html", "report_a.html"} and "report_a.html" in printed
    assert "<h1>first" in (tmp_path / "report_a.html").read_text()
    assert write("a", "third")[1] == {"second.png", "third.png", "report.html", "report_b.html"}


def test_an_idcor_far_below_its_null_is_noted():
    cells = {"series": ["low", "near"], "metric": "idcor", "note": "", "value_high": [0.5, 0.8], "null_mean": 0.7}
    (note,) = notes_of(pd.DataFrame(cells), [])
    assert note.startswith("low; idcor: IdCor's whole interval lies below its null")


def test_a_path_in_place_of_proteins_names_the_reader():
    from torchshape.studies import compare_study, layers_study

    for study in (compare_study, layers_study):
        with pytest.raises(TypeError, match="read_proteins"):
            study("folder", "esm2_t6_8M_UR50D")


@pytest.mark.parametrize("obstacle", ["full disk", "a folder in the way"])
def test_a_write_that_fails_leaves_the_earlier_report_whole(tmp_path, obstacle):
    def write(csv, picture):
        write_report(Record(tmp_path), "", csv=csv, summaries={}, pictures=[picture])

    def contents():
        return {path.name: path.is_file() and path.read_bytes() for path in tmp_path.iterdir()}

    write({"a": TABLE, "a_more": TABLE}, Picture("old", "", "", b"old"))
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    if obstacle == "a folder in the way":
        (tmp_path / "new.png").mkdir()
    before = contents()
    try:
        if obstacle == "full disk":
            resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
        with pytest.raises(OSError, match=r"cannot write .*new\.png: .* earlier report is as it was"):
            write({"a": TABLE[:1], "a_more": TABLE[:0]}, Picture("new", "", "", bytes(6000)))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents() == before
    write({"a": TABLE[:1], "a_more": TABLE[:0]}, Picture("newer", "", "", b"new"))
    assert contents().keys() - {"new.png"} == {"a.csv", "newer.png", "report.html"}
