"""Rows of a table, products in a chosen precision, and normalisation."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

Table = Float[Array, "rows dim"]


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
    """Multiplied in `dtype` and summed in float32."""
    a, b = a.astype(dtype), b.astype(dtype)
    return jnp.einsum(subscripts, a, b, preferred_element_type=jnp.float32)


def product(x: Float[Array, "n dim"], table: Table, dtype: DTypeLike) -> Float[Array, "n rows"]:
    return einsum("nd,rd->nr", x, table, dtype)


def rms_norm(x: Float[Array, "*batch units"]) -> Float[Array, "*batch units"]:
    return x * jax.lax.rsqrt(jnp.mean(jnp.square(x), axis=-1, keepdims=True) + 1e-6)
