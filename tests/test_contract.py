"""What every function promises about dtypes, devices and global state."""

import pytest
import torch
from data import walks
from torch.testing import assert_close

import torchshape.functional as F


def rows(curves):
    with torch.autocast(curves[0].device.type, enabled=False):
        return torch.cat(curves)


R = {"resolution": 50}
CALLS = {
    "srv": lambda c: F.srv_transform(c, **R),
    "procrustes": lambda c: F.procrustes_align(c[0], c[1][:9]),
    "distance": lambda c: F.shape_distance(c, c[::-1], **R),
    "pairwise": lambda c: F.pairwise_shape_distance(c, **R),
    "pairwise to targets": lambda c: F.pairwise_shape_distance(c[:1], targets=c[1:], **R),
    "elastic": lambda c: F.elastic_distance(c, c[::-1], free_ends=True),
    "soft elastic": lambda c: F.elastic_distance(c, c[::-1], max_stretch=2, temperature=0.1),
    "rotated elastic": lambda c: F.elastic_align(c, c[::-1], rotate=True).distances,
    "pairwise elastic": lambda c: F.pairwise_elastic_distance(c, max_stretch=1),
    "mean": lambda c: F.karcher_mean(c, **R).distances,
    "space": lambda c: F.shape_space(c, **R).effective_dimension,
    "geomstats": lambda c: F.shape_space(c, convention="geomstats", **R).eigenvalues,
    "knn": lambda c: F.knn(rows(c), 3).distances,
    "hamming": lambda c: F.knn_hamming(c, [x[:, :3] for x in c], temperature=0.1),
    "moment": lambda c: F.filtration_moment(c, [x[:, :3] for x in c], baseline="sampled"),
    "twonn": lambda c: F.twonn(rows(c)),
    "idcor": lambda c: torch.stack(F.idcor(*rows(c).chunk(2, 1), permutations=5, groups=[0, 1, 2] * 28)[:6]),
    "mle": lambda c: F.mle_dimension(rows(c)).pointwise,
    "gride": lambda c: F.gride(rows(c)).dimension,
    "decimation": lambda c: F.twonn_decimation(rows(c), [1, 2]).dimension,
    "effective rank": lambda c: F.effective_rank(rows(c)),
    "participation ratio": lambda c: F.participation_ratio(c[0]),
    "cka": lambda c: F.cka(*rows(c).chunk(2, 1)),
    "rbf cka": lambda c: F.cka(*rows(c).chunk(2, 1), kernel="rbf"),
    "svcca": lambda c: F.svcca(*rows(c).chunk(2, 1)),
    "procrustes distance": lambda c: F.procrustes_distance(*rows(c).chunk(2, 1)),
    "hard drift": lambda c: F.pointwise_drift(*rows(c).chunk(2, 1)),
    "rsa": lambda c: F.rsa(*rows(c).chunk(2, 1)),
    "hard rsa": lambda c: F.rsa(*rows(c).chunk(2, 1), method="spearman"),
    "distance correlation": lambda c: F.distance_correlation(*rows(c).chunk(2, 1)),
    "hard overlap": lambda c: F.neighborhood_overlap(*rows(c).chunk(2, 1)),
    "overlap": lambda c: F.neighborhood_overlap(*rows(c).chunk(2, 1), temperature=0.1),
    "label overlap": lambda c: F.neighborhood_overlap(rows(c), "abc" * 28, temperature=0.1),
    "hard imbalance": lambda c: F.information_imbalance(*rows(c).chunk(2, 1)).x_to_y,
    "imbalance": lambda c: F.information_imbalance(*rows(c).chunk(2, 1), temperature=0.1).y_to_x,
}
pytestmark = pytest.mark.parametrize("name", CALLS)


def curves(device, dtype=torch.float32):
    return walks([9, 30, 21, 24], 26, device=device, dtype=dtype)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_half_precision_is_computed_in_float32_under_autocast_too(device, name, dtype):
    working = torch.float64 if dtype == torch.float64 else torch.float32
    expected = CALLS[name]([x.to(working) for x in curves(device, dtype)])
    with torch.autocast(device.type, torch.bfloat16):
        result = CALLS[name](curves(device, dtype))
    assert (result.dtype, result.device.type) == (working, device.type)
    assert_close(result, expected)


def test_no_tensor_is_made_on_the_default_device(name):
    inputs, threads = curves("cpu"), torch.get_num_threads()
    torch.set_num_threads(1)  # workers would not see the default device
    try:
        with torch.device("meta"):
            result = CALLS[name](inputs)
    finally:
        torch.set_num_threads(threads)
    assert_close(result, CALLS[name](inputs), atol=1e-4, rtol=1e-4)


def test_inputs_and_global_state_stay_as_they_were(device, name):
    inputs, random_state, threads = curves(device), torch.get_rng_state(), torch.get_num_threads()
    expected = CALLS[name](inputs)
    torch.set_float32_matmul_precision("medium")
    try:
        assert_close(CALLS[name](inputs), expected)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert torch.equal(torch.get_rng_state(), random_state) and torch.get_num_threads() == threads
    assert_close(inputs, curves(device), atol=0, rtol=0)


def test_a_call_in_inference_mode_does_not_spoil_later_gradients(device, name):
    with torch.inference_mode():
        expected = CALLS[name](curves(device))
    result = CALLS[name]([x.requires_grad_() for x in curves(device)])
    assert result.requires_grad == (name != "moment" and "hard" not in name) and result.shape == expected.shape
