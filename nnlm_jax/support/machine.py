"""The cores and the memory that a process may use, and work that runs ahead on threads."""

import ctypes
import math
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil

_CGROUP, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    quotas = *_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([allowed, *(math.ceil(quota / period) for quota, period in quotas if quota > 0)])


def memory() -> int:
    limits = *_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


def release_memory() -> None:
    """glibc keeps freed arrays of up to 32 MB in each thread's heap, where they add to the peak."""
    with suppress(OSError, AttributeError):  # it is another C library
        ctypes.CDLL("libc.so.6").malloc_trim(0)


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


T = TypeVar("T")
R = TypeVar("R")

_THREADS = 2  # more would wait for Python's lock


def map_ahead(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """As `map`. Unlike a pool's, it holds only a few items at a time."""
    with ThreadPoolExecutor(_THREADS) as pool:
        begun: deque[Future[R]] = deque()
        for item in items:
            begun.append(pool.submit(function, item))
            if len(begun) > _THREADS:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()


def in_the_background(function: Callable[[], R]) -> Future[R]:
    coming = (pool := ThreadPoolExecutor(1)).submit(function)
    pool.shutdown(wait=False)
    return coming
