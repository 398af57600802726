"""Every study gives the CPU's table for a model on an accelerator, with float64 or without."""

from functools import cache

import pytest
import torch
from data import is_fingerprint, randn

pd = pytest.importorskip("pandas")
pytest.importorskip("biotite")
from test_dimension_studies import toy_mutants  # noqa: E402
from test_search import QUERIES, TARGETS, Neighbours, letters  # noqa: E402

from torchshape import studies  # noqa: E402
from torchshape.proteins import Protein  # noqa: E402
from torchshape.search import search  # noqa: E402

PROTEINS = [
    Protein(f"p{i}", letters(20 + i % 3, i), randn(20 + i % 3, 3, seed=i).cumsum(0), "ab"[i % 2]) for i in range(12)
]
QUICK = {"permutations": 3}
STUDIES = {
    "layers": lambda a, b: studies.layers_study(
        PROTEINS, a, layers=[3], measure=["label_score", "shapes", "filtration", "dimension", "idcor"], **QUICK
    ),
    "compare": lambda a, b: studies.compare_study(PROTEINS, [a, b], residues=200, pairs=100, **QUICK),
    "context": lambda a, b: studies.context_study(PROTEINS, a, pairs=100, **QUICK),
    "mutants": lambda a, b: studies.mutants_study(toy_mutants(3, lambda site: None), a, **QUICK),
    "similarity": lambda a, b: studies.similarity_study(PROTEINS, a, layers=[2, 3], measure=["cka", "overlap"]),
    "drift": lambda a, b: studies.drift_study(PROTEINS, [a, b], layers=[3]).layers,
    "residues": lambda a, b: studies.residues_study(PROTEINS, [a, b]),
    "search": lambda a, b: search(QUERIES[:1], TARGETS, a, shortlist=5),
}
pytestmark = pytest.mark.filterwarnings("ignore::torchshape.GeometryWarning")  # of how few the points are


class Noisy(Neighbours):
    """No two rows are equal, so rounding decides no tie. It runs out of memory above ``most`` proteins in a batch."""

    def __init__(self, seed=0, most=float("inf")):
        super().__init__(seed)
        self.name, self.most, self.refusals = f"model {seed}", most, 0

    def rows(self, proteins, layers):
        if len(proteins) > self.most and not is_fingerprint(proteins):
            self.refusals += 1
            raise torch.OutOfMemoryError("the batch is too large")
        return super().rows(proteins, layers)

    def curve(self, protein, layer):
        rows = super().curve(protein, layer)
        return rows + 0.1 * randn(*rows.shape, seed=sum(i * ord(a) for i, a in enumerate(protein.sequence)))


def table(name, device):
    return STUDIES[name](Noisy(0).to(device), Noisy(1).to(device))


@cache
def on_the_cpu(name):
    return table(name, "cpu")


def assert_as_on_the_cpu(found, name):
    assert len(found) and found.select_dtypes("number").notna().any(axis=None)
    pd.testing.assert_frame_equal(found, on_the_cpu(name), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", STUDIES)
def test_on_an_accelerator(accelerator, name):
    assert_as_on_the_cpu(table(name, accelerator), name)


@pytest.mark.parametrize("name", STUDIES)
def test_without_float64(lacking_float64, name):
    assert_as_on_the_cpu(table(name, lacking_float64), name)


@pytest.mark.parametrize("name", ["context", "similarity", "search"])
def test_a_batch_that_runs_out_of_memory_is_halved(name):
    model = Noisy(most=4)
    assert_as_on_the_cpu(STUDIES[name](model, None), name)
    assert model.refusals


def test_a_protein_that_alone_runs_out_of_memory_ends_the_study():
    with pytest.raises(torch.OutOfMemoryError):
        STUDIES["context"](Noisy(most=0), None)
