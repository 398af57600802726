import plain
import pytest
import torch
from data import padded, randn, walks
from torch.testing import assert_close

import torchshape as ts
import torchshape.functional as F
from torchshape import UndefinedValueError

LENGTHS = [1, 2, 3, 9, 30, 31, 64]
K = [1, 2, 5, 8, 30]


def repetitive(length, device):
    """Few distinct rows, as at an embedding layer, so that most distances tie."""
    return randn(4, 20, device=device)[torch.randint(4, (length,), generator=torch.Generator().manual_seed(length))]


@pytest.mark.parametrize("min_separation", [1, 4])
@pytest.mark.parametrize("ties", [False, True])
def test_counts_are_those_of_the_adjacency_matrices(device, min_separation, ties):
    curves = [repetitive(n, device) for n in LENGTHS] if ties else walks(LENGTHS, 20, device=device)
    structures = walks(LENGTHS, 3, 1, device=device)
    expected = [
        [(plain.adjacency(c, k, min_separation) != plain.adjacency(s, k, min_separation)).sum() for k in K]
        for c, s in zip(curves, structures, strict=True)
    ]
    options = {"k": K, "min_separation": min_separation}
    assert F.knn_hamming(curves, structures, **options).tolist() == expected
    (batch, mask), (coordinates, _) = padded(curves, "left"), padded(structures, "left")
    assert F.knn_hamming(batch, coordinates, mask, **options).tolist() == expected
    smooth = F.knn_hamming(batch, structures, mask, temperature=1e-8, **options)
    assert_close(smooth.cpu(), torch.tensor(expected).float(), atol=1e-2, rtol=0)


def test_the_baseline_is_the_stated_expectation(device):
    curves, structures = walks(LENGTHS, 20, device=device), walks(LENGTHS, 3, 1, device=device)
    baseline = [sum(2 * n * k * (1 - k / (n - 1)) for n in LENGTHS if k < n - 1) for k in K]
    expected = F.knn_hamming(curves, structures, k=K).sum(0) / torch.tensor(baseline, device=device)
    assert_close(F.filtration_moment(curves, structures, k=K), expected)


@pytest.mark.parametrize("options", [{}, {"min_separation": 12}, {"baseline": "sampled"}])
def test_random_clouds_score_one_and_the_structure_itself_zero(device, options):
    lengths = range(40, 100)
    structures, clouds = walks(lengths, 3, device=device), [randn(n, 8, seed=n + 7, device=device) for n in lengths]
    assert F.filtration_moment(clouds, structures, **options).tolist() == pytest.approx([1] * 19, abs=0.015)
    assert (F.filtration_moment([4 * s for s in structures], structures, **options) == 0).all()


def test_bad_input_gets_the_cause():
    with pytest.raises(ValueError, match="protein 1 has 212 residues but 210 coordinates"):
        F.knn_hamming(walks([5, 212], 8), walks([5, 210], 3))
    with pytest.raises(ValueError, match="2 sequences but 1 structures"):
        F.knn_hamming(walks([5, 6], 8), walks([5], 3))
    with pytest.raises(ValueError, match=r"structures\[0\] has non-finite"):
        F.knn_hamming(walks([5], 8), [randn(5, 3).log()])
    with pytest.raises(UndefinedValueError, match=r"k = 4, 9: no protein is longer than k \+ 1"):
        F.filtration_moment(walks([5], 8), walks([5], 3), k=[3, 4, 9])


def plain_excess(curves, chains, k):
    shared = expected = edges = 0
    for curve, chain in zip(curves, chains, strict=True):
        if len(curve) > 2 * k:
            position = torch.arange(len(curve))
            apart = (position[:, None] - position).abs()[k:-k].numpy()
            layer, space = (plain.adjacency(x.cpu(), k)[k:-k] for x in (curve, chain))
            expected += sum(layer[apart == s].sum() * space[apart == s].mean() for s in set(apart.flatten()))
            shared, edges = shared + (layer & space).sum(), edges + layer.sum()
    return (shared - expected) / (edges - expected)


def test_the_excess_follows_its_definition(device):
    chains = walks([3, 9, 17, 30, 31, 32, 44, 45, 46, 47, 48, 49], 3, device=device)
    curves, k = [x + 2 * randn(len(x), 3, seed=len(x), device=device) for x in chains], [1, 4, 8, 19]
    with pytest.warns(ts.GeometryWarning, match="no interval at k = 19: it needs at least 8 proteins that are longer"):
        found = F.filtration_excess(curves, chains, k=k, interval=True)
    assert found.value.tolist() == pytest.approx([plain_excess(curves, chains, level) for level in k], abs=1e-6)
    assert (found.low < found.value)[:3].all() and (found.value < found.high)[:3].all()
    metric = ts.GraphFiltration(k=k[:3], excess=True, interval=True)
    for part in (slice(0, 5), slice(5, 12)):
        metric.update(curves[part], chains[part])
    torch.testing.assert_close(list(metric.compute().values()), [x[:3] for x in found])


def test_the_excess_is_1_for_the_structure_and_0_for_a_line():
    chains = walks([40, 55, 70], 3)
    lines = [torch.arange(len(chain))[:, None] for chain in chains]
    assert F.filtration_excess(chains, chains).tolist() == pytest.approx([1] * 19)
    assert F.filtration_excess(lines, chains, k=range(2, 20, 2)).tolist() == pytest.approx([0] * 9, abs=1e-9)
    with pytest.raises(ts.UndefinedValueError, match="no value at k = 35, 90: no protein is longer than 2 k"):
        F.filtration_excess(chains, chains, k=[3, 35, 90])
