"""Each process's device, and collectives in any group. pytest starts this file under torchrun for the checks below."""

import os
import sys
import time
from datetime import timedelta

import pytest
import stand_in
import torch
import torch.distributed as dist
from data import SEQUENCES, randn
from launch import torchrun

import torchshape as ts
from torchshape._core import ranks as module
from torchshape._core.ranks import Ranks, launched, local_device
from torchshape.cli import main

TIMEOUT = 2


@pytest.fixture
def two_devices(monkeypatch):
    """Lets torch offer two stand-ins, and lists those that are made current."""
    backend, current = getattr(torch, stand_in.device().type), []
    monkeypatch.setattr(backend, "device_count", lambda: 2)
    monkeypatch.setattr(backend, "set_device", current.append, raising=False)
    with stand_in.announced():
        yield current


def test_each_process_takes_its_own_device(two_devices, monkeypatch):
    first, second = (torch.device(stand_in.NAME, index) for index in (0, 1))
    assert local_device(None) == torch.device(stand_in.NAME) and not two_devices
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert local_device(None) == local_device(stand_in.NAME) == second == two_devices[-1]
    assert local_device(first) == first and local_device("cpu").type == "cpu"
    monkeypatch.setenv("LOCAL_RANK", "2")
    assert local_device(None) == first
    with pytest.raises(ValueError, match="more processes than the 2 STANDIN devices"), launched(None):
        pass


def test_a_study_loads_its_model_on_the_local_device(two_devices, monkeypatch, tmp_path):
    for package in ("biotite", "pandas", "transformers"):
        pytest.importorskip(package)
    from test_layers_study import PROTEINS

    from torchshape import studies

    def build(loader, device, dtype):
        raise NotImplementedError(f"loading on {device}")

    (tmp_path / "config.json").write_text('{"model_type": "esm"}')
    monkeypatch.setattr("torchshape.studies.runner.build", build)
    monkeypatch.setenv("LOCAL_RANK", "1")
    with pytest.raises(NotImplementedError, match="loading on standin:1"):
        studies.layers_study(PROTEINS, tmp_path)


def test_a_device_without_float64_is_taken_only_when_it_is_named(two_devices):
    with stand_in.without_float64():
        assert local_device(None).type == "cpu" and local_device(stand_in.NAME).type == stand_in.NAME


def test_a_device_that_torch_does_not_count_can_be_named():
    assert local_device(str(stand_in.device())) == stand_in.device()


def test_the_command_gives_the_cpus_table_on_any_accelerator(accelerator, esm2_weights, tmp_path):
    pandas, _ = map(pytest.importorskip, ("pandas", "biotite"))
    (tmp_path / "a.fasta").write_text("".join(f">{i}\n{sequence}\n" for i, sequence in enumerate(SEQUENCES[1:])))
    command = ["layers", str(tmp_path / "a.fasta"), "--layers=2", "--measure=shapes,dimension"]
    for out, device in ("here", "cpu"), ("there", accelerator):
        with stand_in.counting() as counts:
            assert main([*command, f"--device={device}", f"--out={tmp_path / out}"]) == 0
    assert counts.products or accelerator.type != stand_in.NAME
    here, there = (pandas.read_csv(tmp_path / out / "layers.csv") for out in ("here", "there"))
    pandas.testing.assert_frame_equal(there, here, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ["gpu", "meta", "cuda:99", "xla"])
def test_a_device_that_is_not_there_gets_a_clear_error(name):
    with pytest.raises(ValueError, match=f"torch has no device '{name}' here|{name} was asked for"):
        local_device(name)


def test_collectives_work_in_any_group(tmp_path):
    assert torchrun(2, __file__, tmp_path / "meeting").count("passed") == 2


def check_sums_in_pieces(ranks, device="cpu"):
    sizes, all_reduce = [], dist.all_reduce
    numbers = torch.arange(250.0).view(10, 25).mT.to(device)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "_PIECE", 100)
        patch.setattr(dist, "all_reduce", lambda x, group: sizes.append(len(x)) or all_reduce(x, group=group))
        total = ranks.sum(numbers * (ranks.rank + 1))
    assert total.device == numbers.device and torch.equal(total, 3 * numbers) and sizes == [100, 100, 50]
    assert ranks.first(torch.tensor(ranks.rank + 5)) == 5 and ranks.sum(torch.zeros(0, 3)).shape == (0, 3)


def check_a_failure_between_collectives(ranks):
    def work(failing_step):
        for step in range(3):
            if ranks.rank == 1 and step == failing_step:
                raise torch.OutOfMemoryError("on one rank")
            if step < 2:
                ranks.sum(ranks.together(lambda: torch.ones(3)))

    for step in range(3):
        with pytest.raises(torch.OutOfMemoryError, match="on one rank"):
            ranks.together(lambda step=step: ranks.together(lambda: work(step)))
        assert ranks.gather((step, ranks.rank)) == [(step, 0), (step, 1)]


def check_a_partial_result_stays_on_its_device(ranks, device):
    def work():
        raise ts.UndefinedValueError("one of two has no value", torch.tensor([1, torch.nan], device=device))

    with pytest.raises(ts.UndefinedValueError, match="one of two") as caught:
        ranks.together(work)
    assert caught.value.partial.device == device and caught.value.partial[0] == 1


def check_a_metric(ranks):
    points, metric = randn(80, 5), ts.TwoNN(process_group=ranks.group)
    metric.update(points[ranks.rank :: 2])
    torch.testing.assert_close(metric.compute(), ts.functional.twonn(points))


def check_one_rank_runs_out_of_memory(ranks, device):
    """All start again with smaller blocks, for which they have a collective each."""
    cases = [(ts.TwoNN(), randn(1200, 5)), (ts.FrechetRadius(resolution=60), randn(40, 30, 40).cumsum(1))]
    for metric, rows in cases:
        metric.update(rows[ranks.rank :: 2].to(device))
        with stand_in.memory() as plenty:
            expected = metric.compute()
        with stand_in.memory(0.7 * plenty.peak if ranks.rank == 1 else float("inf")) as memory:
            torch.testing.assert_close(metric.compute(), expected, atol=1e-4, rtol=1e-4)
        assert bool(memory.refusals) == (ranks.rank == 1)


def check_all(ranks):
    for check in check_sums_in_pieces, check_a_failure_between_collectives, check_a_metric:
        check(ranks)


if __name__ == "__main__":
    rank = int(os.environ["RANK"])
    # As with NCCL alone, this group takes no tensor from the CPU.
    dist.init_process_group("cuda:gloo", f"file://{sys.argv[1]}", rank=rank, world_size=2)
    with pytest.raises(RuntimeError, match="cpu"):
        dist.all_reduce(torch.ones(1))
    check_all(Ranks.of())
    dist.destroy_process_group()

    dist.init_process_group(timeout=timedelta(seconds=TIMEOUT))
    for slow_rank in (0, 1):  # before the first collective, and before a later one
        time.sleep(1.5 * TIMEOUT * (rank == slow_rank))
        assert Ranks.of().sum(torch.ones(())) == 2
    check_all(Ranks.of())
    check_all(Ranks.of(dist.new_group(backend="gloo", timeout=timedelta(seconds=60))))
    if not stand_in.why_absent():  # last, since torch can choose no backend once there is a stand-in
        check_sums_in_pieces(Ranks.of(), stand_in.device())
        check_a_partial_result_stays_on_its_device(Ranks.of(), stand_in.device())
        check_one_rank_runs_out_of_memory(Ranks.of(), stand_in.device())
    dist.destroy_process_group()
    print("passed")
