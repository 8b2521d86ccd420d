"""The cores and the memory that a process may use, under a container's or a scheduler's limits."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUP, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    quotas = *_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([allowed, *(math.ceil(quota / period) for quota, period in quotas if quota > 0)])


def memory() -> int:
    limits = *_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The limits of this process's cgroup and its ancestors. In v2, `controller` is empty."""
    group = Path()
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                group = Path(path.lstrip("/"))
    for folder in (_CGROUP / controller / each for each in (group, *group.parents)):
        with suppress(OSError, ValueError):  # no such file, or "max"
            yield [int(word) for file in files for word in (folder / file).read_text().split()]
