"""The threads that share a step, and the barrier at which they synchronise."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from nnlm_jax.kernels.compiling import intrinsic, part

Arrivals = NDArray[np.int64]

_SPINS = 2000  # a microsecond or two, after which a waiting thread offers its core to others
_OPEN = 1 << 62  # a count of arrivals that releases every barrier

_yield = types.ExternalFunction(
    "SwitchToThread" if os.name == "nt" else "sched_yield", types.intc()
)


def together(work: Callable[[int, Arrivals], None], threads: int) -> None:
    """Calls `work(n, arrivals)` on each thread. If one fails, the others stop waiting for it."""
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
    """A barrier: waits until there have been `expected` arrivals, this thread's included."""
    _arrive(arrivals)
    spins = 0
    while _arrived(arrivals) < expected:
        spins += 1
        if spins > _SPINS:
            _yield()
