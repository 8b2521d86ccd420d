"""A table cut into strips of 64 columns, and a strip's row as one value in vector registers.

The operations are LLVM's own on vectors, so each processor gets the widest that it has.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model
from numpy.typing import NDArray

WIDTH = 64
_LINE = 64  # bytes, of a cache

_INT, _VECTOR = ir.IntType(32), ir.VectorType(ir.FloatType(), WIDTH)


def count(dim: int) -> int:
    return -(-dim // WIDTH)


def blank(strips: int, rows: int) -> NDArray[np.float32]:
    """[strips, rows, WIDTH], with each row on whole cache lines."""
    size = strips * rows * WIDTH
    room = np.zeros(size + _LINE // 4, np.float32)
    start = -room.ctypes.data % _LINE // 4
    return room[start : start + size].reshape(strips, rows, WIDTH)


def cut(table: np.ndarray) -> NDArray[np.float32]:
    """The last strip is filled up with zeros, whose gradients are zero too."""
    strips = blank(count(table.shape[1]), len(table))
    for n, strip in enumerate(strips):
        columns = table[:, n * WIDTH : (n + 1) * WIDTH]
        strip[:, : columns.shape[1]] = columns
    return strips


def joined(strips: NDArray[np.float32], dim: int) -> NDArray[np.float32]:
    return np.hstack([strip[:, : dim - n * WIDTH] for n, strip in enumerate(strips)])


class _RowType(types.Type):
    pass


_ROW = _RowType("Row")


@register_model(_RowType)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _operation(result: Any, *arguments: Any) -> Callable[[Callable[..., Any]], Any]:
    """Makes `emit(context, builder, *values)` callable in a kernel."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            given = zip(cgutils.unpack_tuple(builder, packed[0]), signature.args[0], strict=True)
            values = (
                context.cast(builder, *each, to) for each, to in zip(given, arguments, strict=True)
            )
            return emit(context, builder, *values)

        return intrinsic(lambda _, *given: (result(types.StarArgTuple.from_types(given)), generate))

    return decorate


_STRIP = types.float32[:, ::1]


def _address(context: Any, builder: Any, strip: Any, row: Any) -> Any:
    array = context.make_array(_STRIP)(context, builder, strip)
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, row, builder.extract_value(array.shape, 0))
    return builder.gep(builder.bitcast(array.data, _VECTOR.as_pointer()), [row])


def _lanes(builder: Any, vector: Any, places: Any) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT, len(places))(list(places)))


@_operation(_ROW)
def zeros(context: Any, builder: Any) -> Any:
    return _VECTOR(None)


@_operation(_ROW, _STRIP, types.intp)
def load(context: Any, builder: Any, strip: Any, row: Any) -> Any:
    return builder.load(_address(context, builder, strip, row), align=_LINE)


@_operation(types.void, _STRIP, types.intp, _ROW)
def store(context: Any, builder: Any, strip: Any, row: Any, value: Any) -> None:
    builder.store(value, _address(context, builder, strip, row), align=_LINE)


@_operation(types.void, _STRIP, types.intp)
def prefetch(context: Any, builder: Any, strip: Any, row: Any) -> None:
    """Starts to bring the row in, while other work goes on."""
    byte = ir.IntType(8).as_pointer()
    kind = ir.FunctionType(ir.VoidType(), [byte, _INT, _INT, _INT])
    fetch = builder.module.declare_intrinsic("llvm.prefetch", [byte], kind)
    first = builder.bitcast(_address(context, builder, strip, row), byte)
    for offset in range(0, 4 * WIDTH, _LINE):
        builder.call(fetch, [builder.gep(first, [_INT(offset)]), _INT(0), _INT(2), _INT(1)])


@_operation(_ROW, types.float32, _ROW, _ROW)
def axpy(context: Any, builder: Any, a: Any, x: Any, y: Any) -> Any:
    """a x + y"""
    spread = _lanes(builder, builder.insert_element(_VECTOR(None), a, _INT(0)), [0] * WIDTH)
    return builder.fadd(builder.fmul(spread, x, flags=["contract"]), y, flags=["contract"])


@_operation(types.float32, _ROW, _ROW)
def dot(context: Any, builder: Any, x: Any, y: Any) -> Any:
    quarters = (range(at, at + WIDTH // 4) for at in range(0, WIDTH, WIDTH // 4))
    pairs = ((_lanes(builder, x, places), _lanes(builder, y, places)) for places in quarters)
    total, *rest = (builder.fmul(*pair, flags=["contract"]) for pair in pairs)
    for product in rest:
        total = builder.fadd(total, product, flags=["contract"])
    while (n := total.type.count) > 1:
        total = builder.fadd(
            *(_lanes(builder, total, half) for half in (range(n // 2), range(n // 2, n)))
        )
    return builder.extract_element(total, _INT(0))
