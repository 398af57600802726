import plain
import pytest
import torch
from data import manifold, randn
from torch.testing import assert_close

import torchshape.functional as F
from torchshape import GeometryWarning, UndefinedValueError
from torchshape._core.ranks import ALONE
from torchshape._points import idcor, shuffled_fits, shuffles


def drawn_from(table, count, seed):
    return table[torch.randint(len(table), (count,), generator=torch.Generator().manual_seed(seed))]


PAIRS = {
    "related": lambda: (manifold(700, 4, 20), manifold(700, 4, 20).square() + 0.1 * randn(700, 20, seed=9)),
    "unrelated": lambda: (manifold(700, 2, 5), manifold(700, 12, 30, seed=1)),
    "one side repeats": lambda: (drawn_from(randn(20, 8), 700, 1), manifold(700, 5, 9)),
    "both sides repeat": lambda: (drawn_from(randn(20, 8), 700, 1), drawn_from(randn(50, 6, seed=2), 700, 3)),
    "tight clusters": lambda: tuple(
        drawn_from(100 * randn(3, 16, seed=s), 700, s) + 0.02 * randn(700, 16, seed=s + 5) for s in (1, 2)
    ),
    "a handful": lambda: (randn(7, 3), randn(7, 2, seed=1)),
}


@pytest.mark.filterwarnings("ignore::torchshape.GeometryWarning")
@pytest.mark.parametrize("name", PAIRS)
def test_every_shuffle_equals_a_full_search(device, monkeypatch, name):
    x, y = (side.to(device) for side in PAIRS[name]())
    drawn = []
    monkeypatch.setattr(shuffles, "MOST_ROWS", 300)
    monkeypatch.setattr(idcor, "draw_shuffles", lambda *a: drawn.append(shuffles.draw_shuffles(*a)) or drawn[0])
    result = F.idcor(x, y, permutations=10, standardize=False)
    assert len(drawn[0].rows) == len(x)
    x, y = x[drawn[0].rows], y[drawn[0].rows]
    id_x, id_y = plain.twonn(x), plain.twonn(y)
    joint = torch.stack([plain.twonn(torch.cat([x, y[pairing]], dim=1)) for pairing in drawn[0].pairings])
    scores = (id_x + id_y - joint) / torch.maximum(id_x, id_y)
    p_value = (1 + (joint[1:] <= joint[0]).sum()) / 11
    expected = (scores[0], p_value, scores[1:].mean(), id_x, id_y, joint[0])
    assert_close(result[:6], expected, rtol=1e-4, atol=1e-4, check_dtype=False)


@pytest.fixture
def in_two_stages(monkeypatch):
    """Small sets are then tested as large ones are. Gives the shuffles that were drawn."""
    for module in (shuffles, shuffled_fits):
        monkeypatch.setattr(module, "MOST_ROWS", 400)
    monkeypatch.setattr(shuffled_fits, "_ROWS_FOR_THE_MEAN", 1)
    drawn = []
    monkeypatch.setattr(idcor, "draw_shuffles", lambda *a: drawn.append(shuffles.draw_shuffles(*a)) or drawn[-1])
    return drawn


@pytest.mark.parametrize(("seed", "on_all_rows"), [(0, 10), (1, 30)], ids=["related", "unrelated"])
def test_only_a_clear_answer_spares_shuffles_the_other_rows(device, in_two_stages, seed, on_all_rows):
    x, y = randn(800, 4, device=device), randn(800, 4, seed=seed, device=device).tanh()
    result = F.idcor(x, y, permutations=30, standardize=False)
    x, y = x[in_two_stages[0].rows], y[in_two_stages[0].rows]
    joint = torch.stack([plain.twonn(torch.cat([x, y[pairing]], dim=1)) for pairing in in_two_stages[0].pairings])
    null_mean = idcor.id_correlation(result.id_x, result.id_y, joint[1 : 1 + on_all_rows]).mean()
    expected = (1 + (joint[1:] <= joint[0]).sum()) / 31, null_mean
    assert_close(result[1:3], expected, rtol=0, atol=1e-4, check_dtype=False)


def test_the_rule_that_spares_rows_treats_all_pairings_alike(in_two_stages):
    """So the test is exact: the pairings keep their fits, whichever of them is called the observed one."""
    x, y = randn(800, 4), randn(800, 4).tanh()
    drawn, copies = shuffles.draw_shuffles(torch.arange(len(x)), None, 30, 0), 2 * [torch.arange(len(x))]
    sides = [x[drawn.rows], y[drawn.rows]]
    fits, whole = shuffled_fits.shuffled_fits(sides, copies, drawn, ALONE)
    rolled, _ = shuffled_fits.shuffled_fits(sides, copies, drawn._replace(pairings=drawn.pairings.roll(17, 0)), ALONE)
    assert len(whole) < len(fits) and torch.equal(rolled, fits.roll(17))


def test_standardizing_ignores_each_features_unit_and_drops_constant_ones(device):
    x, y = (side.to(device) for side in PAIRS["related"]())
    scaled = torch.cat([x * torch.logspace(-12, 12, 20, device=device), torch.full_like(x[:, :2], 0.1)], dim=1)
    expected = F.idcor((x - x.mean(0)) / x.std(0), (y - y.mean(0)) / y.std(0), standardize=False, permutations=20)
    assert_close(F.idcor(scaled, y + 5, permutations=20), expected, rtol=1e-3, atol=1e-3)


def test_the_test_depends_on_the_seed_and_not_on_the_order_of_rows(device):
    x, y = (side.to(device) for side in PAIRS["unrelated"]())
    result = F.idcor(x, y, permutations=20)
    assert_close(F.idcor(x.flip(0), y.flip(0), permutations=20), result)
    assert F.idcor(x, y, permutations=20, seed=1).null_mean != result.null_mean
    assert F.idcor(x, y, permutations=0)[1:3] == (None, None)


@pytest.mark.filterwarnings("ignore:.*distinct points")
@pytest.mark.parametrize("repeats", [35, 400])
def test_repeated_pairs_change_neither_the_value_nor_the_null(device, repeats):
    x = randn(400, 30, device=device)
    y = x + 0.5 * randn(400, 30, seed=1, device=device)
    options = {"permutations": 20, "standardize": False}
    assert_close(F.idcor(torch.cat([x, x[:repeats]]), torch.cat([y, y[:repeats]]), **options), F.idcor(x, y, **options))


def test_shuffling_groups_does_not_take_a_shared_group_for_dependence():
    def p_values(seed, related):
        groups = torch.repeat_interleave(torch.randint(6, 20, (30,), generator=torch.Generator().manual_seed(seed)))
        x, y = (
            randn(30, 10, seed=s)[groups]
            + 0.3 * randn(len(groups), 1, seed=s + 1) * randn(30, 10, seed=s + 999)[groups]
            for s in (4 * seed, 4 * seed + 2)
        )
        y = x.tanh() if related else y
        return [F.idcor(x, y, permutations=19, groups=g).p_value <= 0.0501 for g in (None, groups)]

    by_rows, by_groups = torch.tensor([p_values(seed, False) for seed in range(20)]).sum(0)
    assert by_rows >= 15 and by_groups <= 3
    assert all(p_values(0, True))


def test_bad_input_gets_the_cause():
    x = randn(30, 4)
    with pytest.raises(ValueError, match="x has 30 rows but y has 29"):
        F.idcor(x, x[1:])
    with pytest.raises(ValueError, match="y has non-finite"):
        F.idcor(x, x.log())
    with pytest.raises(UndefinedValueError, match="every feature of y is constant"):
        F.idcor(x, torch.ones(30, 2))
    with pytest.raises(UndefinedValueError, match="too few points"):
        F.idcor(x[:2], x[:2])
    with pytest.raises(UndefinedValueError, match="all rows are in one"):
        F.idcor(x, x, groups=torch.zeros(30, dtype=torch.long))
    with pytest.warns(GeometryWarning, match="y has only 5 distinct points among 30"):
        F.idcor(x, x[:5].repeat(6, 1), permutations=0)
