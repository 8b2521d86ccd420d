"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any

from numba import extending, njit, types

# Sums may be reordered, for vectors, but a NaN stays one. Nothing here allocates, so no array's
# references need counting.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"contract", "reassoc"},
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}

intrinsic: Any = extending.intrinsic  # whose callers leave its first argument out


def part(function: Callable[..., Any]) -> Any:
    """For one that only kernels call."""
    options: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
    return njit(**options)(function)


def kernel(function: Callable[..., Any]) -> Any:
    """It runs without Python's lock, and is kept on disk where a folder can be written."""
    try:
        return njit(nogil=True, cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return njit(nogil=True, **_OPTIONS)(function)


@intrinsic
def short_loops(_: Any) -> Any:
    """Keeps LLVM from unrolling its caller's loops: over a few turns, that only adds branches."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.function.attributes.add("optsize")

    return types.void(), emit
