"""Rows of a table, products in a chosen precision, and normalisation."""

import re
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

Table = Float[Array, "rows dim"]
Contexts = Int[Array, "batch window"]


class RowsInUse(NamedTuple):
    """Stands for a table of which a step needs only these rows."""

    values: Float[Array, "used dim"]
    slots: Int[Array, " rows"]  # where among them each of the table's is, if it is in use


def rows(table: Table | RowsInUse, ids: Int[Array, "*shape"]) -> Float[Array, "*shape dim"]:
    """table[ids]. An id out of range gives NaN, where plain indexing would take another row."""
    if isinstance(table, RowsInUse):
        return rows(table.values, table.slots[ids])
    return jnp.asarray(table).at[ids].get(mode="fill", wrap_negative_indices=False)


def einsum(subscripts: str, a: Array, b: Array, dtype: DTypeLike) -> Array:
    """Multiplied in `dtype` and summed in float32, and so are its gradients' products."""
    if jnp.dtype(dtype) == jnp.float32:
        return _multiplied(subscripts, dtype, a, b)
    return _narrow(subscripts, dtype, a.astype(jnp.float32), b.astype(jnp.float32))


def _multiplied(subscripts: str, dtype: DTypeLike, a: Array, b: Array) -> Array:
    a, b = a.astype(dtype), b.astype(dtype)
    return jnp.einsum(subscripts, a, b, preferred_element_type=jnp.float32)


def _narrow_forward(subscripts: str, dtype: DTypeLike, a: Array, b: Array) -> tuple[Array, tuple]:
    return _multiplied(subscripts, dtype, a, b), (a.astype(dtype), b.astype(dtype))


def _narrow_backward(subscripts: str, dtype: DTypeLike, saved: tuple, grad: Array) -> tuple:
    """JAX's own would multiply by the gradient in float32."""
    (a, b), (of_a, of_b, of_result) = saved, re.split(",|->", subscripts)
    return (
        _multiplied(f"{of_result},{of_b}->{of_a}", dtype, grad, b),
        _multiplied(f"{of_a},{of_result}->{of_b}", dtype, a, grad),
    )


_narrow = jax.custom_vjp(_multiplied, nondiff_argnums=(0, 1))
_narrow.defvjp(_narrow_forward, _narrow_backward)


def product(x: Float[Array, "n dim"], table: Table, dtype: DTypeLike) -> Float[Array, "n rows"]:
    return einsum("nd,rd->nr", x, table, dtype)


def rms_norm(x: Float[Array, "*batch units"]) -> Float[Array, "*batch units"]:
    return x * jax.lax.rsqrt(jnp.mean(jnp.square(x), axis=-1, keepdims=True) + 1e-6)
