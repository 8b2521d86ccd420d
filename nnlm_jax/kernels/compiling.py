"""How kernels are compiled."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from llvmlite import ir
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


def part(function: Callable[..., Any], inline: bool = False) -> Any:
    """For one that only kernels call."""
    options: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "forceinline": inline}
    return njit(**options)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """For a part that is called so often that passing it its arrays would show."""
    return part(function, inline=True)


def kernel(function: Callable[..., Any]) -> Any:
    """It runs without Python's lock, and is kept on disk where a folder can be written."""
    # Numba would notice an edit only in the kernel's own file, and not in those of its parts.
    sources = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
    function.__qualname__ += f"_{zlib.crc32(sources):x}"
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


@intrinsic
def prefetch(_: Any, array: Any, item: Any) -> Any:
    """Starts to bring in the cache line of an item, counted flat. A wrong one does no harm."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        first = context.make_array(array)(context, builder, values[0]).data
        number, byte = ir.IntType(32), ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [byte, number, number, number])
        fetch = builder.module.declare_intrinsic("llvm.prefetch", [byte], kind)
        address = builder.bitcast(builder.gep(first, [values[1]]), byte)
        builder.call(fetch, [address, number(0), number(2), number(1)])

    return types.void(array, types.intp), emit
