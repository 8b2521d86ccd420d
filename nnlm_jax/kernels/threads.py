"""The threads that share a step, and the barrier at which they meet."""

import math
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from nnlm_jax.kernels.compiling import intrinsic, part

Arrivals = NDArray[np.int64]

_CGROUP = Path("/sys/fs/cgroup")
_QUOTAS = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # versions 2 and 1
_SPINS = 2000  # a microsecond or two, after which a waiting thread offers its core to others
_OPEN = 1 << 62

_yield = types.ExternalFunction(
    "SwitchToThread" if os.name == "nt" else "sched_yield", types.intc()
)


def cores() -> int:
    """Those that the process may run on, within its container's quota."""
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for files in _QUOTAS:
        with suppress(OSError, ValueError):  # no such file, or "max"
            quota, period = map(int, " ".join((_CGROUP / f).read_text() for f in files).split())
            if quota > 0:
                allowed = min(allowed, math.ceil(quota / period))
    return allowed


def together(work: Callable[[int, Arrivals], None], threads: int) -> None:
    """Calls `work(n, arrivals)` on each thread. If one fails, the others wait for it no longer."""
    arrivals = np.zeros(1, np.int64)

    def guarded(n: int) -> None:
        try:
            work(n, arrivals)
        except BaseException:
            arrivals[0] = _OPEN
            raise

    with ThreadPoolExecutor(threads) as pool:
        others = pool.map(guarded, range(1, threads))
        guarded(0)
        list(others)


@intrinsic
def _arrive(_: Any, arrivals: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        counter = context.make_array(arrivals)(context, builder, values[0]).data
        builder.atomic_rmw("add", counter, context.get_constant(types.int64, 1), "release")

    return types.void(arrivals), emit


@intrinsic
def _arrived(_: Any, arrivals: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        counter = context.make_array(arrivals)(context, builder, values[0]).data
        return builder.load_atomic(counter, "acquire", 8, typ=context.get_value_type(types.int64))

    return types.int64(arrivals), emit


@part
def meet(arrivals: Arrivals, expected: int) -> None:
    """Waits until there have been so many arrivals, this one included."""
    _arrive(arrivals)
    spins = 0
    while _arrived(arrivals) < expected:
        spins += 1
        if spins > _SPINS:
            _yield()
