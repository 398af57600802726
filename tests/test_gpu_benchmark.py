"""benchmarks/gpu.py, on tiny input."""

import subprocess
import sys
import time
from importlib import import_module

import pytest
import stand_in
import torch
from conftest import ROOT

TESTS = """
import time
import pytest

pytestmark = pytest.mark.device

def test_passes(): pass
def test_skips(): pytest.skip("it needs more")
def test_offline(): assert __import__("os").environ["HF_HUB_OFFLINE"] == "1"
"""


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # for a quick start
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    return import_module("gpu")


@pytest.fixture
def jobs(gpu):
    return import_module("gpu_jobs")


def test_the_command_prints_the_machine_the_tests_and_a_row_for_each_job(jobs, tmp_path):
    (tmp_path / "test_some.py").write_text(TESTS)
    options = ["--small", "--device=cpu", "--tests", tmp_path / "test_some.py", "--log", tmp_path / "log.txt"]
    run = subprocess.run([sys.executable, ROOT / "benchmarks" / "gpu.py", *options], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    machine, tests, table, _ = run.stdout.strip().split("\n\n")
    assert machine.startswith("No GPU: ") and tests == "Device tests: 2 passed, 0 failed, 1 skipped."
    rows = [line.split("|")[1:-1] for line in table.splitlines()]
    assert len(rows) == 2 + len(jobs.JOBS) and {len(row) for row in rows} == {5}
    assert all(float(row[1].split()[0]) > 0 for row in rows[2:])


def test_tests_that_fail_are_absent_or_take_too_long_are_reported(gpu, tmp_path):
    (tmp_path / "test_a.py").write_text("import pytest; pytest.importorskip('an_absent_package')")
    (tmp_path / "test_b.py").write_text("import an_absent_package")
    (tmp_path / "test_c.py").write_text(TESTS + "def test_fails(): assert 0\ndef test_hangs(): time.sleep(600)")
    text, has_failed = gpu.run_tests([tmp_path], 8, tmp_path / "log.txt")
    assert has_failed and text.startswith("2 passed, 1 failed, 1 skipped.")
    assert "absent package" in text and "could not be loaded" in text and "left out after 8 s" in text


def test_benchmarks_that_the_time_does_not_allow_are_named(gpu, capsys):
    worker = gpu.Worker()
    notes, has_failed = gpu.run_benchmarks(worker, ["one", "two"], "cpu", True, time.monotonic() + 0.1, 60)
    assert notes == ["Left out: one, since it was stopped after 0 s.", "Left out: two, since no time was left."]
    assert not has_failed and worker.process is None and "one" not in capsys.readouterr().out


def test_every_job_runs_off_the_cpu(jobs):
    device, machine, titles = jobs.plan(str(stand_in.device()), True)
    assert machine.startswith("The standin device, beside ")
    for number in range(len(titles)):
        assert float(jobs.measure(number, device, True)[-1]) < 1e-3


@pytest.mark.parametrize(("off_the_cpu", "reason"), [(1.1, "differs from the CPU's by 1e-01"), (torch.nan, "finite")])
def test_a_wrong_answer_gets_no_time(off_the_cpu, reason, jobs, monkeypatch):
    job = jobs.Job("", 9, 9, jobs.points, lambda x: torch.tensor(1.0 if x.is_cpu else off_the_cpu))
    monkeypatch.setattr(jobs, "JOBS", [job])
    with pytest.raises(jobs.Refused, match=reason):
        jobs.measure(0, stand_in.device(), True)


def test_the_full_size_needs_a_gpu(jobs, monkeypatch):
    monkeypatch.setattr(jobs, "default_device", lambda: torch.device("cpu"))
    with pytest.raises(jobs.Refused, match=r"no GPU here\. Try --small"):
        jobs.plan(None, False)
