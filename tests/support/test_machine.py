import os

import pytest

from nnlm_jax.support import machine


@pytest.fixture
def limit(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "self")
    (tmp_path / "self").write_text("4:memory:/job/step\n3:cpu,cpuacct:/\n0::/job/step\n")

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    return write


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "6400000 100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
    ],
)
def test_the_cores_follow_the_affinity_and_the_quota(limit, monkeypatch, files, cores):
    limit(files)
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert machine.cores() == cores


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": "1000"},
        {"job/memory.max": "1000", "job/step/memory.max": "max"},
        {"memory/job/step/memory.limit_in_bytes": "1000", "other/memory.max": "5"},
    ],
)
def test_the_memory_is_the_least_that_any_group_above_allows(limit, files):
    limit(files)
    assert machine.memory() == 1000
