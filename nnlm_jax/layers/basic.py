"""Rows of a table, products in a chosen precision, and normalisation."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

Table = Float[Array, "rows dim"]


def rows(table: Table, ids: Int[Array, "*shape"]) -> Float[Array, "*shape dim"]:
    """table[ids]. An id out of range gives NaN, where plain indexing would take another row."""
    return jnp.asarray(table).at[ids].get(mode="fill", wrap_negative_indices=False)


def einsum(subscripts: str, a: Array, b: Array, dtype: DTypeLike) -> Array:
    """Multiplied in `dtype` and summed in float32."""
    a, b = a.astype(dtype), b.astype(dtype)
    return jnp.einsum(subscripts, a, b, preferred_element_type=jnp.float32)


def product(x: Float[Array, "n dim"], table: Table, dtype: DTypeLike) -> Float[Array, "n rows"]:
    return einsum("nd,rd->nr", x, table, dtype)


def rms_norm(x: Float[Array, "*batch units"]) -> Float[Array, "*batch units"]:
    return x * jax.lax.rsqrt(jnp.mean(jnp.square(x), axis=-1, keepdims=True) + 1e-6)
