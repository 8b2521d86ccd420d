import os

import numpy as np
import pytest

from nnlm_jax.kernels import threads
from nnlm_jax.kernels.compiling import kernel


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
def test_the_cores_follow_the_affinity_and_the_quota(tmp_path, monkeypatch, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(threads, "_CGROUP", tmp_path)
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert threads.cores() == cores


def test_a_kernel_runs_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])

    def first(values):
        return values[0]

    assert kernel(first)(np.array([7])) == 7


def test_an_edited_part_gives_the_kernel_another_place_in_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("nnlm_jax.kernels.compiling.__file__", tmp_path / "compiling.py")

    def place(code):
        (tmp_path / "part.py").write_text(code)
        return kernel(lambda: 0)._cache._impl.filename_base

    assert place("a = 1") == place("a = 1") != place("a = 2")
