"""Dropout and noise words, hashed from a number that each example carries with it.

So no device count changes a model.
"""

import math
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl
from jaxtyping import Array, Float, Int, UInt32
from numpy.typing import NDArray

from nnlm_jax.data.vocab import EOS_ID

_GUIDE_BITS = 18
GUIDE_SHIFT = 31 - _GUIDE_BITS


class NoiseWords:
    """Draws `shared` words for a block, in proportion to count^power."""

    def __init__(self, counts: NDArray[np.number], power: float, shared: int) -> None:
        self._shared = shared
        weights = np.where(np.arange(len(counts)) > EOS_ID, counts**power, 0)
        self.chances = weights / weights.sum()
        self.edges = np.round(np.cumsum(self.chances) * (2**31 - 1)).astype(np.int32)
        # A guide table: a point's leading bits say where its search starts, leaving a step or two.
        cells = np.arange((1 << _GUIDE_BITS) + 1) << GUIDE_SHIFT
        self.guide = np.searchsorted(self.edges, cells, "right").astype(np.int32)

    def drawn(self, noise: UInt32[Array, " blocks"]) -> Int[Array, "blocks shared"]:
        # Stratified sampling: one draw from each of K equal slices has less variance than K
        # independent draws.
        stride = (2**31 - 1) // self._shared
        offsets = (random_bits(noise, self._shared, 0) % stride).astype(jnp.int32)
        points = jnp.arange(self._shared) * stride + offsets
        drawn = jnp.take(self.guide, points >> GUIDE_SHIFT, mode="clip")
        for bit in reversed(range(int(np.diff(self.guide).max()).bit_length())):
            drawn += (jnp.take(self.edges, drawn + (1 << bit) - 1, mode="clip") <= points) << bit
        return drawn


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


def _hashed(key: Array, shape: tuple[int, ...], stream: int) -> Array:
    counters = jnp.arange(math.prod(shape), dtype=jnp.uint32) + jnp.uint32(stream << 30)
    return _scramble(key[0] + _scramble(counters + key[1])).reshape(shape)


def _hashed_bits(key: Array, width: int, shape: tuple[int, ...]) -> Array:
    bits = _hashed(key, shape, 0)
    if width == 64:  # under JAX's switch for 64 bits
        return bits.astype(jnp.uint64) << 32 | _hashed(key, shape, 3)
    return (bits >> 32 - width).astype(f"uint{width}")


def _seeded(seed: Array) -> Array:
    return _scramble(_scramble(jnp.uint32(seed))[..., None] + jnp.uint32([1, 2]))


def _folded(key: Array, data: Any) -> Array:
    return _hashed(key ^ _scramble(jnp.uint32(data)), (2,), 2)


# The same hash for `jax.random`. Under its own, a Transformer's dropout is a sixth of a CPU's step.
HASHED = define_prng_impl(
    key_shape=(2,),
    seed=_seeded,
    split=lambda key, shape: _hashed(key, (*shape, 2), 1),
    fold_in=_folded,
    random_bits=_hashed_bits,
    name="hashed",
)


def key_by_rows(noise: UInt32[Array, " batch"]) -> Array:
    """A key that gives each row of a draw the bits that its example's own `HASHED` key would."""
    return jax.random.wrap_key_data(_seeded(noise), impl=_by_rows(len(noise)))


@cache
def _by_rows(batch: int) -> Any:
    def bits(keys: Array, width: int, shape: tuple[int, ...]) -> Array:
        return jax.vmap(lambda key: _hashed_bits(key, width, shape[1:]))(keys)

    return define_prng_impl(
        key_shape=(batch, 2),
        seed=lambda seed: _seeded(jnp.full(batch, seed)),
        split=lambda keys, shape: jax.vmap(lambda k: _hashed(k, (*shape, 2), 1), 0, -2)(keys),
        fold_in=jax.vmap(_folded, (0, None)),
        random_bits=bits,
        name=f"hashed in {batch} rows",
    )
