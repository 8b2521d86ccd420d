"""How kernels are compiled."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from llvmlite import ir
from numba import extending, njit, types

# Sums may be reordered, so that they vectorise, but NaNs still propagate. No kernel allocates, so
# Numba's reference counting is off.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"contract", "reassoc"},
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}

intrinsic: Any = extending.intrinsic  # untyped, as callers omit an intrinsic's first argument


def part(function: Callable[..., Any], inline: bool = False) -> Any:
    """Compiles a helper that only kernels call."""
    options: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "forceinline": inline}
    return njit(**options)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """Compiles and inlines a helper that is called too often to afford passing its arrays."""
    return part(function, inline=True)


def kernel(function: Callable[..., Any]) -> Any:
    """Compiles an entry point that releases the GIL, and caches it if a folder is writable."""
    # Numba's cache notices edits only in the kernel's own file, so the name carries a checksum of
    # the helpers' files too.
    sources = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
    function.__qualname__ += f"_{zlib.crc32(sources):x}"
    try:
        return njit(nogil=True, cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return njit(nogil=True, **_OPTIONS)(function)


@intrinsic
def short_loops(_: Any) -> Any:
    """Keeps LLVM from unrolling the caller's loops, as unrolling a short loop adds branches."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.function.attributes.add("optsize")

    return types.void(), emit


@intrinsic
def prefetch(_: Any, array: Any, item: Any) -> Any:
    """Prefetches the cache line at a flat index. An index out of bounds is harmless."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        first = context.make_array(array)(context, builder, values[0]).data
        number, byte = ir.IntType(32), ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [byte, number, number, number])
        fetch = builder.module.declare_intrinsic("llvm.prefetch", [byte], kind)
        address = builder.bitcast(builder.gep(first, [values[1]]), byte)
        builder.call(fetch, [address, number(0), number(2), number(1)])

    return types.void(array, types.intp), emit


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.IntType(1)(0))

    return types.int64(types.uint64), emit
