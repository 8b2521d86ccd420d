"""Randomness derived from each example's own seed, so that the device count changes no result."""

import jax.numpy as jnp
from jaxtyping import Array, Float, UInt32


def dropout(
    x: Float[Array, "batch units"], rate: float, noise: UInt32[Array, " batch"] | None, layer: int
) -> Float[Array, "batch units"]:
    if noise is None or rate == 0:
        return x
    bits = random_bits(noise, x.shape[1], layer)
    return jnp.where(bits >= jnp.uint32(rate * 2**32), x / (1 - rate), 0)


def random_bits(noise: UInt32[Array, " batch"], n: int, stream: int) -> UInt32[Array, "batch n"]:
    """n random numbers for each example, hashed from its seed in `noise`.

    An example gets the same numbers on whichever device it is. On a CPU the hash is also far
    cheaper than `jax.random`.
    """
    columns = jnp.arange(n, dtype=jnp.uint32) + (stream << 24)
    return _scramble(_scramble(noise)[:, None] + _scramble(columns))


def _scramble(bits: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    for multiplier in (0x85EBCA6B, 0xC2B2AE35):
        bits = (bits ^ (bits >> 15)) * jnp.uint32(multiplier)
    return bits
