"""Run the device tests and the benchmarks on this machine's GPU, and print a table of both, in under 9 minutes.

It needs no network and no data. The tests need pytest, SciPy and scikit-learn, and skip what needs more. Work that does
not fit the time or the card's memory is left out, and named. The exit status is 1 if something failed.
"""

import argparse
import multiprocessing
import os
import re
import subprocess
import sys
import time
import traceback
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# The most of the time that the tests get, and that a benchmark gets while others wait.
TESTS_SHARE, BENCHMARK_SHARE = 0.5, 0.15
LEGEND = (
    "Memory is the peak beyond the input. A goal is the time that we aim for on an NVIDIA H100, at full size. Answers "
    "are compared with the CPU's on a smaller input, relatively if they are above 1; one that is too far off gets no "
    "row. Without a GPU, the device tests run on a stand-in."
)


class LeftOut(Exception):
    """The time or the memory was too little."""


class Failed(Exception):
    pass


def serve(connection):
    sys.path.insert(0, str(ROOT))  # this checkout is measured, installed or not
    import gpu_jobs
    from torch import OutOfMemoryError

    while True:
        name, arguments = connection.recv()
        try:
            connection.send(getattr(gpu_jobs, name)(*arguments))
        except (OutOfMemoryError, MemoryError):
            connection.send(LeftOut("it does not fit in memory"))
        except Exception as error:
            if not isinstance(error, gpu_jobs.Refused):
                traceback.print_exc()
            connection.send(Failed(str(error).partition("\n")[0] or type(error).__name__))


class Worker:
    """Calls the functions of gpu_jobs.py in another process, since nothing else can stop work that a GPU has begun."""

    process = None

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs,), daemon=True)
        self.process.start()
        theirs.close()

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.process = None

    def call(self, name, *arguments, seconds):
        if seconds <= 0:
            raise LeftOut("no time was left")
        if self.process is None:
            self._start()
        try:
            self.connection.send((name, arguments))
            is_ready = self.connection.poll(seconds)
            answer = self.connection.recv() if is_ready else LeftOut(f"it was stopped after {seconds:.0f} s")
        except (EOFError, ConnectionError):
            answer = Failed("its process ended without an answer")
        if isinstance(answer, Exception):
            self.stop()  # after an error on a GPU, its process may be unable to go on
            raise answer
        return answer


def run_tests(paths, seconds, log):
    """What came of the device tests, and whether one failed. pytest's own report goes to ``log``."""
    if find_spec("pytest") is None:
        return "left out, since pytest is not installed.", False
    options = ["-m", "device", "-v", "--color=no", "--tb=short", "--continue-on-collection-errors"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("w") as file:
        try:
            command = [sys.executable, "-u", "-m", "pytest", *options, *paths]
            status = subprocess.call(command, cwd=ROOT, env=offline, stdout=file, stderr=file, timeout=seconds)
        except subprocess.TimeoutExpired:
            status = None
    text, has_failed = summary(log.read_text(errors="replace"))
    if status is None:
        text += f" The rest were left out after {seconds:.0f} s; `pytest -m device` runs all."
    has_failed = has_failed or bool(status)
    return f"{text} **Something failed**: see {log}." if has_failed else text, has_failed


def summary(report):
    """Of pytest's report, which may break off anywhere, and whether it has a failure."""
    tests = Counter(re.findall(r"^\S*::.* (PASSED|FAILED|ERROR|SKIPPED)\b.*%\]$", report, re.MULTILINE))
    collected = "".join(re.findall(r"collected \d+ items?(.*)", report))
    failures = tests["FAILED"] + tests["ERROR"]
    text = f"{tests['PASSED']} passed, {failures} failed, {tests['SKIPPED']} skipped."
    if (selected := re.search(r"(\d+) selected", collected)) and int(selected[1]) > tests.total():
        text += f" There are {selected[1]} in all."
    if "skipped" in collected:
        text += " Files of tests that need an absent package were left out."
    if "error" in collected:
        text += " Some files of tests could not be loaded."
    return text, bool(failures or "error" in collected)


def run_benchmarks(worker, titles, device, small, deadline, patience):
    """Print the table. Return the notes that go below it, and whether a benchmark failed."""
    print("| work | time | memory | H100 goal | differs from the CPU by |\n|---|--:|--:|--:|--:|", flush=True)
    notes, has_failed = [], False
    for number, title in enumerate(titles):
        left = deadline - time.monotonic()
        seconds = left if number == len(titles) - 1 else min(left, patience)
        try:
            cells = worker.call("measure", number, device, small, seconds=seconds)
            print(f"| {' | '.join([title, *cells])} |", flush=True)
        except LeftOut as reason:
            notes.append(f"Left out: {title}, since {reason}.")
        except Failed as reason:
            notes.append(f"**Failed**: {title}: {reason}")
            has_failed = True
    return notes, has_failed


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=8.5, help="the time for everything (default: %(default)s)")
    parser.add_argument("--device", help="where the benchmarks run (default: the GPU)")
    parser.add_argument("--small", action="store_true", help="use tiny input, which also runs without a GPU")
    parser.add_argument("--tests", nargs="+", default=["tests"], metavar="PATH", help="only these device tests")
    parser.add_argument("--log", type=Path, default=ROOT / "build" / "device-tests.txt", help="pytest's own report")
    options = parser.parse_args(arguments)
    if not 0 < options.minutes < float("inf"):
        parser.error("--minutes must be above 0")
    budget, worker = 60 * options.minutes, Worker()
    deadline = time.monotonic() + budget
    try:
        device, machine, titles = worker.call("plan", options.device, options.small, seconds=budget)
    except (Failed, LeftOut) as reason:
        sys.exit(f"Nothing was measured: {reason}")
    print(f"{machine}\n", flush=True)
    seconds = min(TESTS_SHARE * budget, deadline - time.monotonic())
    print(f"The device tests are running, for up to {seconds:.0f} s. Their log is {options.log}.", file=sys.stderr)
    outcome, test_failed = run_tests(options.tests, seconds, options.log.resolve())
    print(f"Device tests: {outcome}\n", flush=True)
    notes, benchmark_failed = run_benchmarks(worker, titles, device, options.small, deadline, BENCHMARK_SHARE * budget)
    worker.stop()
    print(f"\n{LEGEND}")
    print("".join(f"\n- {note}" for note in notes))
    return int(test_failed or benchmark_failed)


if __name__ == "__main__":
    sys.exit(main())
