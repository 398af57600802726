"""Limits of containers and of Slurm jobs, on made-up copies of /proc and /sys."""

import pytest

from torchshape._core.memory import free_bytes

MB = 2**20
JOB_V1, JOB_V2 = "sys/fs/cgroup/memory/slurm/uid_1/job_7", "sys/fs/cgroup/system.slice/slurmstepd.scope/job_7"
TREES = {
    "no limit": ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/memory.max": "max"}, 900),
    "a container": (
        {"proc/self/cgroup": "0::/", "sys/fs/cgroup/memory.max": 500 * MB, "sys/fs/cgroup/memory.current": 100 * MB},
        400,
    ),
    "a job in version 2": (
        {
            "proc/self/cgroup": "0::/system.slice/slurmstepd.scope/job_7/step_0/task_0",
            f"{JOB_V2}/step_0/task_0/memory.max": "max",
            f"{JOB_V2}/step_0/memory.max": 600 * MB,
            f"{JOB_V2}/step_0/memory.current": 50 * MB,
            f"{JOB_V2}/memory.max": 600 * MB,
            f"{JOB_V2}/memory.current": 580 * MB,
            f"{JOB_V2}/memory.stat": f"file {400 * MB}\nactive_file {100 * MB}\ninactive_file {200 * MB}",
        },
        320,
    ),
    "a job in version 1": (
        {
            "proc/self/cgroup": "5:cpu,cpuacct:/\n4:memory:/slurm/uid_1/job_7/step_0\n0::/",
            f"{JOB_V1}/step_0/memory.limit_in_bytes": 2**63 - 4096,
            f"{JOB_V1}/memory.limit_in_bytes": 600 * MB,
            f"{JOB_V1}/memory.usage_in_bytes": 500 * MB,
            f"{JOB_V1}/memory.stat": f"inactive_file 0\ntotal_inactive_file {150 * MB}",
        },
        250,
    ),
    "a container in version 1, which sees its own group as the root": (
        {
            "proc/self/cgroup": "4:memory:/docker/abc",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": 300 * MB,
            "sys/fs/cgroup/memory/memory.usage_in_bytes": 310 * MB,
        },
        0,
    ),
}


@pytest.fixture
def tree(tmp_path, monkeypatch):
    for name in ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"):
        monkeypatch.delenv(name, raising=False)

    def write(files):
        for name, text in ({"proc/meminfo": f"MemFree: 1 kB\nMemAvailable: {900 * 1024} kB"} | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return tmp_path

    return write


@pytest.mark.parametrize("name", TREES)
def test_the_tightest_limit_holds_less_what_is_in_use_and_is_not_cache(tree, name):
    files, megabytes = TREES[name]
    assert free_bytes(tree(files)) == megabytes * MB


@pytest.mark.parametrize(
    ("request_", "megabytes"),
    [({"MEM_PER_NODE": 500}, 400), ({"MEM_PER_CPU": 100, "CPUS_ON_NODE": 3}, 200), ({"MEM_PER_NODE": 0}, 900)],
)
def test_without_control_groups_a_slurm_jobs_request_holds(tree, monkeypatch, request_, megabytes):
    for name, value in request_.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert free_bytes(tree({"proc/self/status": f"Name:\tpython\nRssAnon:\t{100 * 1024} kB"})) == megabytes * MB
