"""A table cut into strips of 64 columns, so that a strip's row fits in vector registers.

The operations are LLVM's vector operations, which compile to the processor's widest SIMD
instructions.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from nnlm_jax.kernels import STRIP_WIDTH as WIDTH
from nnlm_jax.kernels import Floats
from nnlm_jax.kernels.compiling import part, prefetch

_CACHE_LINE = 64  # bytes in a cache line

_INT, _VECTOR = ir.IntType(32), ir.VectorType(ir.FloatType(), WIDTH)


def count(dim: int) -> int:
    return -(-dim // WIDTH)


def blank(strips: int, rows: int) -> Floats:
    """Zeros of shape [strips, rows, WIDTH], with each row aligned to a cache line."""
    size = strips * rows * WIDTH
    buffer = np.zeros(size + _CACHE_LINE // 4, np.float32)
    start = -buffer.ctypes.data % _CACHE_LINE // 4
    return buffer[start : start + size].reshape(strips, rows, WIDTH)


def cut(table: np.ndarray) -> Floats:
    """The table as strips. The last strip is padded with zeros, whose gradients are zero too."""
    strips = blank(count(table.shape[1]), len(table))
    for n, strip in enumerate(strips):
        columns = table[:, n * WIDTH : (n + 1) * WIDTH]
        strip[:, : columns.shape[1]] = columns
    return strips


def joined(strips: Floats, dim: int) -> Floats:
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
    return builder.load(_address(context, builder, strip, row), align=_CACHE_LINE)


@_operation(types.void, _STRIP, types.intp, _ROW)
def store(context: Any, builder: Any, strip: Any, row: Any, value: Any) -> None:
    builder.store(value, _address(context, builder, strip, row), align=_CACHE_LINE)


@part
def fetch(strip: Floats, row: int) -> None:
    for column in range(0, WIDTH, _CACHE_LINE // 4):
        prefetch(strip, row * WIDTH + column)


@_operation(_ROW, types.float32, _ROW, _ROW)
def axpy(context: Any, builder: Any, a: Any, x: Any, y: Any) -> Any:
    """a x + y"""
    spread = _lanes(builder, builder.insert_element(_VECTOR(None), a, _INT(0)), [0] * WIDTH)
    return builder.fadd(builder.fmul(spread, x, flags=["contract"]), y, flags=["contract"])


def _products(builder: Any, x: Any, y: Any) -> Any:
    """Eight partial sums of x·y."""
    quarters = (range(at, at + WIDTH // 4) for at in range(0, WIDTH, WIDTH // 4))
    pairs = ((_lanes(builder, x, places), _lanes(builder, y, places)) for places in quarters)
    total, *rest = (builder.fmul(*pair, flags=["contract"]) for pair in pairs)
    for product in rest:
        total = builder.fadd(total, product, flags=["contract"])
    return _sums(builder, total, total, range(8), 8)


def _sums(builder: Any, x: Any, y: Any, places: Any, gap: int) -> Any:
    """z[p] + z[p + gap] for each p in `places`, where z is x and y concatenated."""
    masks = (ir.VectorType(_INT, len(places))([p + n for p in places]) for n in (0, gap))
    return builder.fadd(*(builder.shuffle_vector(x, y, mask) for mask in masks))


@_operation(types.float32, _ROW, _ROW)
def dot(context: Any, builder: Any, x: Any, y: Any) -> Any:
    total = _products(builder, x, y)
    for n in (4, 2, 1):
        total = _sums(builder, total, total, range(n), n)
    return builder.extract_element(total, _INT(0))


@_operation(types.UniTuple(types.float32, 4), *[_ROW] * 5)
def dots(context: Any, builder: Any, x: Any, *four: Any) -> Any:
    """`dot` of x with each of four rows. Reducing all four together takes fewer operations."""
    a, b, c, d = (_products(builder, x, y) for y in four)
    evens = (0, 2, 8, 10, 4, 6, 12, 14)  # in an order that keeps each lane in its half
    total = _sums(builder, _sums(builder, a, b, evens, 1), _sums(builder, c, d, evens, 1), evens, 1)
    total = _sums(builder, total, total, range(4), 4)
    return cgutils.pack_array(builder, [builder.extract_element(total, _INT(n)) for n in range(4)])
