"""Points that were computed twice in half precision, and real near neighbours that must not be taken for them."""

import copy
import csv
import warnings

import plain
import pytest
import torch
from data import SEQUENCES, manifold, randn
from pytest import approx
from torch.testing import assert_close

import torchshape as ts
import torchshape.functional as F
from torchshape._core.precision import rounded_to

quiet = pytest.mark.filterwarnings("ignore::torchshape.GeometryWarning")
PEPTIDES = [sequence[start : start + 24] for sequence in SEQUENCES for start in range(0, len(sequence) - 17, 20)]


def dimensions(x, k=8):
    return torch.stack([F.twonn(x), F.mle_dimension(x, k).dimension, *F.gride(x, [2, k]).dimension])


def with_repeats(x, count, noise=0.01):
    return torch.cat([x, x[:count] * (1 + noise * randn(count, x.shape[1], seed=7, device=x.device))])


def layers_of(model, batch, autocast=None):
    """For each sequence, ``(layers, L, D)`` without the first, the special tokens and the padding."""
    with torch.no_grad(), torch.autocast(model.device.type, autocast, enabled=autocast is not None):
        states = torch.stack(model(**batch, output_hidden_states=True).hidden_states[1:], dim=1)
    return [rows[:, real.bool()][:, 1:-1] for rows, real in zip(states, batch["attention_mask"], strict=True)]


@quiet
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.no_stand_in("it takes too long there")
def test_esm2_in_half_precision_with_a_third_repeated_gives_float32s_dimensions(esm2, dtype, autocast):
    model, encode = esm2
    exact = layers_of(model, encode(PEPTIDES))
    half, cast = (model, dtype) if autocast else (copy.deepcopy(model).to(dtype), None)
    count = len(PEPTIDES) // 3
    shifted = encode([*PEPTIDES[:count], "A" * 29], padding_side="left")
    rows = layers_of(half, encode(PEPTIDES), cast) + layers_of(half, shifted, cast)[:count]
    assert not torch.equal(rows[0], rows[len(PEPTIDES)])
    for layer in range(6):
        expected = dimensions(torch.cat([x[layer] for x in exact]))
        assert_close(dimensions(torch.cat([x[layer] for x in rows]).float()), expected, atol=0, rtol=0.05)
        # So few means make TwoNN itself noisy, so they are held against the same means without the repeats.
        means = torch.stack([x[layer].float().mean(0) for x in rows])
        assert_close(dimensions(means, 4), dimensions(means[:-count], 4))


@quiet
def test_esm2s_rows_of_proteins_and_their_mutants_survive_with_a_warning(esm2):
    model, encode = esm2
    mutants = [sequence[:9] + "W" + sequence[10:] for sequence in SEQUENCES[:2]]
    rows = torch.cat(layers_of(model, encode(SEQUENCES + mutants)), dim=1)
    for x in (*rows, *rows.bfloat16().float()):
        assert F.twonn(x).item() == approx(plain.twonn(x).item(), rel=1e-4)
    with pytest.warns(ts.GeometryWarning, match="nearly coincide.*They are kept"):
        F.twonn(rows[-1])


def test_a_scans_mutants_survive_in_float32_and_are_warned_of_in_bfloat16(shared, esm2):
    model, encode = esm2
    with next((shared / "data" / "mutants").glob("*.csv")).open() as file:
        sequences = [row["mutated_sequence"] for row in csv.DictReader(file)][::30]
    rows = torch.stack(layers_of(model, encode(sequences)), dim=1)
    for layer in rows[[2, 5]]:
        for x in (layer.mean(1), layer[:, :20].flatten(0, 1)):
            assert F.twonn(x).item() == approx(plain.twonn(x).item(), rel=1e-4)
    with pytest.warns(ts.GeometryWarning, match="bfloat16 blurs"):
        ts.TwoNN(level="sequence")(rows[2].bfloat16())


CALLS = {
    "twonn": lambda x, y: F.twonn(x),
    "interval": lambda x, y: F.twonn(x, interval=True),
    "decimation": lambda x, y: F.twonn_decimation(x, [1, 2]),
    "mle": lambda x, y: F.mle_dimension(x).dimension,
    "gride": lambda x, y: F.gride(x),
    "idcor": lambda x, y: F.idcor(x, y, permutations=3, standardize=False)[:6],
    "standardized idcor": lambda x, y: F.idcor(x, y, permutations=0).id_joint.round(decimals=1),
    "overlap": lambda x, y: F.neighborhood_overlap(x, y, 5),
    "labels": lambda x, y: F.neighborhood_overlap(x, torch.arange(len(x)) % 4, 5),
    "imbalance": lambda x, y: F.information_imbalance(x, y),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("stored", [torch.bfloat16, torch.float32])
def test_every_estimator_takes_noisy_repeats_as_it_takes_exact_ones(device, name, stored):
    sides = [with_repeats(manifold(300, 12, 48, seed=i, device=device), 100).to(stored).float() for i in (0, 1)]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_close(CALLS[name](*sides), CALLS[name](*(with_repeats(x[:300], 100, 0) for x in sides)))
    notes = " ".join(str(warning.message) for warning in caught)
    assert "300 distinct points among 400" in notes
    assert ("in half precision, so they count once" in notes) == (stored == torch.float32)  # only there is it a guess


@quiet
@pytest.mark.parametrize(("count", "times", "dtype"), [(4, 1, torch.bfloat16), (6, 1, torch.float32), (400, 4, None)])
def test_a_few_repeats_and_many_count_once(count, times, dtype):
    x = manifold(400, 12, 48).to(dtype or torch.float32)
    copies = x[:count].repeat(times, 1) * (1 + 0.005 * randn(count * times, 48, seed=3))
    assert_close(F.twonn(torch.cat([x, copies.to(x.dtype)])), F.twonn(x))


@pytest.mark.parametrize(("dimension", "width"), [(5, 5), (5, 64), (3, 3)])
def test_repeats_with_a_noise_just_above_float32s_count_once_with_a_warning(dimension, width):
    x = manifold(800, dimension, width)
    with pytest.warns(ts.GeometryWarning) as caught:
        value = F.twonn(torch.cat([x, x[:240] + 1e-5 * randn(240, width, seed=2)]))
    assert value.item() == approx(F.twonn(x).item(), rel=0.03)
    assert any("nearly coincide" in str(warning.message) for warning in caught)


def test_repeats_that_are_nearly_as_far_as_real_neighbours_stay_with_a_warning():
    x = manifold(600, 8, 48) + 3
    noise = F.knn(x, 1).distances[:120] * torch.linspace(0.1, 0.5, 120)[:, None] * randn(120, 48, seed=5) / 48**0.5
    rows = torch.cat([x, x[:120] + noise])
    with pytest.warns(ts.GeometryWarning, match="nearly coincide.*They are kept"):
        assert F.twonn(rows).item() == approx(plain.twonn(rows).item(), rel=1e-4)


def test_a_stated_precision_settles_the_guess():
    x = manifold(300, 12, 48)
    rows = with_repeats(x, 20)
    with ts.computed_in(torch.float32):
        assert F.twonn(rows).item() == approx(plain.twonn(rows).item(), rel=1e-4)
    with ts.computed_in(torch.bfloat16):
        assert_close(F.twonn(rows), F.twonn(x))
    with pytest.warns(ts.GeometryWarning, match="computed_in"):
        F.twonn(rows)
    with pytest.raises(ValueError, match="got 'half'"), ts.computed_in("half"):
        pass


@pytest.mark.parametrize("level", ["token", "sequence"])
def test_a_metric_knows_the_precision_after_saving_and_merging(level):
    x = with_repeats(manifold(300, 12, 48), 20)[:, None] * (1 + 0.3 * randn(3, 48))
    first, second, loaded, alone = (ts.TwoNN(level=level) for _ in range(4))
    first.update(x[:300].bfloat16())
    second.update(x[300:].bfloat16())
    loaded.load_state_dict(first.state_dict())
    loaded.merge_state(second.state_dict())
    assert_close(loaded.compute(), alone(x[:300].bfloat16()))  # and with no warning of a guess


CLEAN = {
    "a line": lambda seed: manifold(40 * 3**seed, 1, 20, seed=seed, dtype=torch.float64) + 3,
    "a plane": lambda seed: manifold(20 * 3**seed, 2, 2, seed=seed) + 3,
    "tight clusters": lambda seed: randn(30, 32).repeat(10 + 10 * seed, 1) + 0.01 * randn(300 + 300 * seed, 32, seed=1),
    "loose clusters": lambda seed: randn(90, 32).repeat(4, 1) + 0.4 * randn(360, 32, seed=seed + 1),
    "counts": lambda seed: (40 * randn(500, 4, seed=seed)).round().abs(),
    "pixels": lambda seed: (randn(500, 6, seed=seed).sigmoid() * 255).round() / 256,
    "a grid": lambda seed: torch.cartesian_prod(*[torch.arange(5.0 + seed)] * 3),
    "one-hot": lambda seed: torch.eye(30 + seed),
}


@pytest.mark.parametrize("name", CLEAN)
def test_clean_points_are_neither_merged_nor_warned_of(name):
    for x in map(CLEAN[name], range(4)):
        with ts.computed_in(torch.float32):
            expected = F.information_imbalance(x, x[:, :1] + randn(len(x), 3))
        assert F.information_imbalance(x, x[:, :1] + randn(len(x), 3)) == expected
        assert rounded_to(x) is None


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_digits_show_a_half_precision_after_a_cast_up(dtype):
    x = (randn(50, 20) + 3).to(dtype) - (randn(50, 20, seed=1) + 3).to(dtype)  # as in a residual sum
    assert rounded_to(x.float()) == rounded_to(x.double()) == dtype
