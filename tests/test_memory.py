import pytest
import torch
from data import manifold, walks
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import torchshape as ts
import torchshape.functional as F


class Largest(TorchDispatchMode):
    """The bytes of the largest tensor that is made."""

    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        sizes = (x.untyped_storage().nbytes() for x in tree_leaves(result) if isinstance(x, torch.Tensor))
        self.size = max(self.size, *sizes, 0)
        return result


@pytest.fixture
def one_thread():
    """A dispatch mode sees its own thread only."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


CALLS = {
    "twonn": lambda device: F.twonn(manifold(5000, 4, 40, device=device)),
    "knn": lambda device: F.knn(manifold(3000, 4, 20, device=device), 30).indices,
    "idcor": lambda device: F.idcor(*manifold(900, 4, 40, device=device).chunk(2, 1), permutations=30)[:6],
    "space": lambda device: F.shape_space(walks(range(20, 60), 200, device=device), resolution=200)[:2],
    "distances": lambda device: F.pairwise_shape_distance(walks([40] * 20, 200, device=device), resolution=200),
    "elastic": lambda device: F.pairwise_elastic_distance(walks(range(60, 100), 20, device=device), max_stretch=1),
    "moment": lambda device: F.filtration_moment(*(walks([100] * 60, width, device=device) for width in (200, 3))),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_budget_shrinks_the_blocks_and_changes_no_value(device, one_thread, name):
    expected = CALLS[name](device)
    with ts.memory_budget("16MB"), Largest() as largest:
        assert_close(CALLS[name](device), expected, atol=1e-4, rtol=1e-4)
    assert largest.size <= 2**22


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda: F.idcor(*manifold(20_000, 2, 4).chunk(2, 1)), "permutations=0"),
        (lambda: F.knn(manifold(5000, 2, 4), 2000), "lower k"),
        (lambda: F.shape_space(walks([5] * 2000, 3)), "max_samples"),
        (lambda: F.pairwise_shape_distance(walks([5] * 2000, 3)), "fewer curves"),
        (lambda: F.pairwise_elastic_distance(walks([3000] * 2, 3)), "shorter curves"),
        (lambda: F.srv_transform(walks([5] * 100, 300)), "resolution"),
        (lambda: F.knn_hamming(walks([4000], 3), walks([4000], 3)), "shorter"),
    ],
)
def test_a_job_that_cannot_fit_is_refused_with_its_size_and_a_remedy(call, remedy):
    with ts.memory_budget("64MB"), pytest.raises(ts.MemoryBudgetError, match=rf"needs about .* is 64 MB; .*{remedy}"):
        call()


def test_without_a_budget_the_limit_is_the_machines(device):
    with pytest.raises(ts.MemoryBudgetError, match=r"needs about [\d,.]+ GB, and the \w+ has"):
        F.srv_transform(walks([3], 100, device=device), resolution=10**10)


def test_a_refused_compute_loses_nothing():
    metric, points = ts.IdCor(permutations=1), manifold(2000, 3, 8).chunk(2, 1)
    metric.update(*points)
    with ts.memory_budget(2**24), pytest.raises(ts.MemoryBudgetError):
        metric.compute()
    assert_close(metric.compute()["correlation"], F.idcor(*points, permutations=0).correlation)


@pytest.mark.parametrize("size", ["4", "lots", -1, "4 GHz"])
def test_a_budget_must_be_a_size(size):
    with pytest.raises(ValueError, match="such as '4GB'"), ts.memory_budget(size):
        pass
