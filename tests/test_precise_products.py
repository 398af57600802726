"""Products from float32 pieces, against float64's own."""

from functools import partial

import pytest
import stand_in
import torch
from data import randn

from torchshape._core.close_pairs import precise_inner_products, precise_squared_distances
from torchshape._core.devices import has_float64
from torchshape._core.precise_products import SPLIT_ERROR, precise_gram, precise_product
from torchshape._core.precise_spectra import eigenvalues, singular_values

normal = partial(randn, dtype=torch.float64)


@pytest.fixture
def device(accelerator):
    """A CPU takes the plain product."""
    if not has_float64(accelerator):
        pytest.skip("this device has no float64")
    return accelerator


def product(a, b, device):
    return precise_product(a.to(device), b.to(device), torch.float32).cpu()


def assert_precise(found, a, b, error=SPLIT_ERROR):
    lengths = a.norm(dim=-1, keepdim=True) * b.norm(dim=-2, keepdim=True)
    assert found.dtype == torch.float64 and ((found - a @ b).abs() <= error * lengths).all()


ROWS = {
    "normal": lambda *shape, seed: normal(*shape, seed=seed),
    "positive": lambda *shape, seed: normal(*shape, seed=seed).abs(),
    "constant": lambda *shape, seed: normal(*shape[:-1], 1, seed=seed).expand(shape),
    "heavy tails": lambda *shape, seed: normal(*shape, seed=seed) * (8 * normal(*shape, seed=seed + 9)).exp(),
    "extreme scales": lambda *shape, seed: (
        normal(*shape, seed=seed) * torch.logspace(-70, 70, 24, dtype=float)[:, None]
    ),
    "zero rows": lambda *shape, seed: normal(*shape, seed=seed) * (torch.arange(24) % 2)[:, None],
}


@pytest.mark.parametrize("shape", [(24, 16), (24, 2048), (24, 5000), (3, 24, 100)])
@pytest.mark.parametrize("kind", ROWS)
def test_the_error_stays_within_its_bound(kind, shape, device):
    a, b = (ROWS[kind](*shape, seed=seed) for seed in (0, 1))
    assert_precise(product(a, b.mT, device), a, b.mT)
    assert_precise(precise_gram(a.to(device), torch.float32).cpu(), a, a.mT)


def test_gradients_are_as_precise(device):
    a, b, weights = normal(2, 30, 70), normal(2, 70, 30, seed=1), normal(2, 30, 30, seed=2)
    x, y = a.clone().requires_grad_(), b.clone().requires_grad_()
    of_a, of_b = torch.autograd.grad(product(x, y, device), (x, y), weights)
    assert_precise(of_a, weights, b.mT)
    assert_precise(of_b, a.mT, weights)
    assert_precise(torch.autograd.grad(product(a, y, device), y, weights)[0], a.mT, weights)
    (of_rows,) = torch.autograd.grad(precise_gram(x.to(device), torch.float32).cpu(), x, weights)
    assert_precise(of_rows, weights + weights.mT, a)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_row_that_is_not_finite_spoils_its_own_results_alone(bad, device):
    a, b = normal(20, 40), normal(40, 20, seed=1)
    a[0, 7] = bad
    found = product(a, b, device)
    assert not found[0].isfinite().any()
    assert_precise(found[1:], a[1:], b)


def test_autocast_and_fast_products_change_nothing(device):
    a, b = normal(20, 400), normal(400, 20, seed=1)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device.type, torch.bfloat16):
            found = product(a, b, device)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert_precise(found, a, b)


def test_only_float32_input_on_an_accelerator_is_split():
    a, device = normal(20, 40), stand_in.device()
    assert torch.equal(precise_product(a, a.mT, torch.float32), a @ a.mT)
    for given, share in (torch.float32, 0), (torch.float64, 1):
        x = a.to(device).requires_grad_()
        with stand_in.counting() as counts:
            (precise_product(x, x.mT, given) + precise_gram(x, given)).sum().backward()
        assert counts.products and counts.float64_share == share


def test_rows_that_nearly_coincide_keep_their_distances_and_cosines(device):
    a = normal(20, 1000)
    b = a + torch.logspace(-9, -1, 20, dtype=torch.float64)[:, None] * normal(20, 1000, seed=1)
    x, y = a.to(device), b.to(device)
    squared = precise_squared_distances(x, y, x.square().sum(1), y.square().sum(1), torch.float32).cpu()
    torch.testing.assert_close(squared, (a[:, None] - b).square().sum(2), rtol=1e-5, atol=0)
    products = precise_inner_products(x[None], y[None], torch.float32)[0].cpu()
    torch.testing.assert_close(products.diagonal()[:10], (a * b).sum(1)[:10], rtol=1e-15, atol=0)


@pytest.mark.parametrize("spectrum", [singular_values, eigenvalues])
def test_spectra_have_the_gradients_of_torchs_own(spectrum, device):
    rows = normal(30, 40)
    matrix = (rows @ rows.mT if spectrum is eigenvalues else rows).requires_grad_()
    found, expected = (spectrum(matrix.to(place), torch.float32).cpu() for place in (device, "cpu"))
    gradients = [torch.autograd.grad(values, matrix, normal(30, seed=1))[0] for values in (found, expected)]
    torch.testing.assert_close((found, gradients[0]), (expected, gradients[1]), rtol=1e-9, atol=1e-9)
