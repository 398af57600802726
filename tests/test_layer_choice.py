"""From a table of labels to the sentence that names a layer."""

import zlib

import pytest
import torch

import torchshape.functional as F

pd = pytest.importorskip("pandas")
pytest.importorskip("biotite")
from torchshape.proteins import Protein, ProteinModel, read_proteins  # noqa: E402
from torchshape.report.answers import by_labels, by_least_dimension  # noqa: E402
from torchshape.studies import layers_study  # noqa: E402
from torchshape.studies.choice import Scored, compared  # noqa: E402
from torchshape.studies.targets import as_numbers, protein_targets, residue_targets  # noqa: E402


def noise(text, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(zlib.crc32(text.encode())))


class Knows(ProteinModel):
    """Each layer holds the share of W in a protein, and which residues are W, as clearly as its strength says."""

    def __init__(self, name, *strengths):
        super().__init__(name, dict.fromkeys(range(len(strengths)), 6), revision=str(strengths))
        self.strengths = strengths

    def rows(self, proteins, layers):
        def of(protein, layer):
            is_w = torch.tensor([letter == "W" for letter in protein.sequence]).float()[:, None]
            return noise(f"{protein.id} {layer} {self.name}", len(is_w), 6) + self.strengths[layer] * is_w

        return {layer: [of(protein, layer) for protein in proteins] for layer in layers}


def proteins(count, label=lambda w: "rich" if w > 5 else "poor"):
    sequences = {i: "W" * (i % 12) + "A" * (12 - i % 12) + "C" * (i // 12) for i in range(count)}
    return [Protein(f"p{i}", sequence, label=label(i % 12)) for i, sequence in sequences.items()]


def answers(some, *models):
    table = layers_study(some, models, measure="label_score")
    return list(by_labels(table, {model.name: len(model.widths) - 1 for model in models})), table


def test_the_answer_names_the_best_its_equals_and_what_the_last_loses():
    some, model = proteins(96), Knows("m", 0, 3, 3, 0.3)
    (sentence,), table = answers(some, model)
    assert sentence.startswith("The best layer for your labels in m is") and "The last layer scores 0." in sentence
    assert table[table.metric == "label_score_among_best"].value.tolist() == [0, 1, 1, 0]
    means, targets = torch.stack([x.mean(0) for x in model(some)[1]]), protein_targets(some)
    expected = F.label_score(means, targets.targets, groups=targets.groups)
    assert table[table.metric == "label_score"].value.iloc[1] == pytest.approx(expected.score.item())


def test_models_are_compared_with_each_other_and_numbers_are_scores():
    sentences, table = answers(proteins(60, lambda w: f"{w / 7:.2f}"), Knows("weak", 0, 0.3), Knows("strong", 0, 6))
    assert sentences[0].startswith("The best layer for your labels among all models is 1 of strong")
    assert "puts every other below it" in sentences[0] and set(table[table.metric.str.endswith("chance")].value) == {0}


def test_the_best_layers_rivals_are_listed_by_model():
    (sentence, *_), _ = answers(proteins(60), Knows("one", 0, 9, 9), Knows("other", 0, 9, 9))
    assert "cannot tell layer 2 of one, or layers 1 and 2 of other from it" in sentence


@pytest.mark.parametrize(
    ("count", "strengths", "reason"),
    [
        (24, (0, 9), "at least 30 labelled proteins"),
        (60, (0, 0), "better than chance"),
        (60, (9, 9), "all score alike"),
    ],
)
def test_what_noise_could_have_picked_gets_cannot_tell(count, strengths, reason):
    (sentence,), _ = answers(proteins(count), Knows("m", *strengths))
    assert sentence.startswith("Cannot tell") and reason in sentence


def test_equally_good_layers_seldom_get_a_sole_winner():
    generator, winners = torch.Generator().manual_seed(0), 0
    for _ in range(200):
        errors = 0.02 * torch.randn(4, 1001, generator=generator) + 0.03 * torch.randn(1001, generator=generator)
        layers = [Scored(0.7 + float(x[0]), 0.6, 0.25, 0.7 + x[0] + x[1:]) for x in errors]
        winners += compared(layers, 100).among_best.sum() == 1
    assert winners <= 10


def test_the_rule_of_thumb_takes_the_least_dimension_after_the_peak():
    def rule(values, count=100):
        ends = {"": 1, "_low": 0.9, "_high": 1.1}
        rows = [("m", i, "all", f"twonn_protein{e}", x * f) for i, x in enumerate(values) for e, f in ends.items()]
        return by_least_dimension(pd.DataFrame(rows, columns=["model", "layer", "group", "metric", "value"]), count)

    assert "that is layer 4, with 6.0 [5.4, 6.6]; the intervals of layer 5 overlap" in rule([3, 16, 19, 11, 6, 7, 25])
    assert "rule of thumb" in rule([9, 10, 10, 9]) and "cannot tell" in rule([9, 10, 10, 9])
    assert "cannot tell" in rule([3, 16, 19, 11, 6], 20)


@pytest.fixture
def read(tmp_path):
    def read(table, headers=("a", "b", "c"), **options):
        (tmp_path / "p.fa").write_text("".join(f">{h}\n{'ACD'[i] * 10}\n" for i, h in enumerate(headers)))
        (tmp_path / "t.csv").write_text(table or "")
        return read_proteins(tmp_path / "p.fa", labels=table and tmp_path / "t.csv", **options)

    return read


def test_groups_come_from_a_column_or_from_the_scop_level_below(read):
    table = "id,cluster,label,Tm\na,7,x,51.5\nb,7,y,60\nc,,x,NA\n"
    assert [(p.label, p.group) for p in read(table)] == [("x", "7"), ("y", "7"), ("x", None)]
    numbers = protein_targets(read(table, label_column="tm", group_column="label"))
    assert numbers.targets == [51.5, 60] and len(set(numbers.groups)) == 2 and "Each of 2 groups" in numbers.split
    headers = ["a a.1.1.1", "b a.1.2.1", "c b.3.1.4"]
    assert [(p.label, p.group) for p in read(None, headers)] == [("a", "a.1"), ("a", "a.1"), ("b", "b.3")]
    by_fold = read("a,a.1.1.1\nb,a.1.2.1\nc,b.3.1.4\n", scop_level="fold")
    assert [(p.label, p.group) for p in by_fold][1:] == [("a.1", "a.1.2"), ("b.3", "b.3.1")]
    assert "3 SCOP superfamilies" in protein_targets(by_fold).split
    assert "No groups were given" in protein_targets(read(None, headers, scop_level="family")).split
    for options, cause in ({"scop_level": "fold"}, "no protein has a SCOP"), ({"group_column": "kin"}, "no column"):
        with pytest.raises(ValueError, match=cause):
            read(table, **options)


def test_residues_are_labelled_by_letters_or_by_position(read):
    letters = read("id,ss\na,HHHHHEEEEE\nb,CCCCCCCCCH\nc,EEEEEEEEEE\n")
    assert letters[1].residue_labels[-2:] == ("C", "H") and protein_targets(letters) is None
    numbers = residue_targets(read("id,position,rsa\na,1,0.5\na,10,0.25\nb,2,1\nc,3,NA\n"))
    assert numbers.targets == [{0: 0.5, 9: 0.25}, {1: 1}]
    with pytest.raises(ValueError, match="gives c 9 labels, for 10 residues"):
        read("id,ss\na,HHHHHEEEEE\nb,CCCCCCCCCH\nc,EEEEEEEEE\n")
    with pytest.raises(ValueError, match="line 3: a has no residue '11'"):
        read("id,position,label\na,1,x\na,11,y\n")


def test_residues_labels_are_scored_with_whole_proteins_held_out():
    some = [Protein(p.id, p.sequence, residue_labels=(None, *p.sequence[1:].replace("C", "A"))) for p in proteins(36)]
    (sentence,), _ = answers(some, Knows("m", 0, 3, 1))
    assert sentence.startswith("The best layer for your residues' labels in m is 1, with a score of 1.00")


def test_numbers_as_people_type_them():
    assert as_numbers(["0,5", "1,250", "2"]) == {"0,5": 0.5, "1,250": 1.25, "2": 2.0}
    assert as_numbers(["950.5", "1,200", "NA"]) == {"950.5": 950.5, "1,200": 1200.0}
    assert as_numbers(["1", "2", "3"]) is None and as_numbers(["1.1", "1.2.3", "2.7.1"]) is None
    labels = [*(f"{i}.5" for i in range(9)), ">100"]
    found = protein_targets(Protein(str(i), "ACD" + "E" * i, label=label) for i, label in enumerate(labels))
    assert len(found.targets) == 9 and "without 1 whose label is no number, such as '>100'" in found.split
