"""A block's inputs, and the weight with which each predicts each of the block's centre words."""

from abc import ABC, abstractmethod
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, UInt32

from nnlm_jax.data.vocab import EOS_ID
from nnlm_jax.layers.basic import einsum
from nnlm_jax.layers.fast_paths import ON_CPU
from nnlm_jax.layers.noise import random_bits

Words = Int[Array, "blocks words"]
Noise = UInt32[Array, " blocks"]
Embedded = Float[Array, "blocks words dim"]
Inside = Float[Array, "blocks words centres"]  # 1 where a word is in a centre's window
# What each centre wants of each output row. A NumPy array holds for every block.
Mix = Float[Array, "blocks centres rows"] | np.ndarray


def window_mask(words: Words, window: int, noise: Noise) -> Inside:
    """As in word2vec, each centre draws a radius from 1...window, and stops at its line's ends."""
    centres = np.arange(window, words.shape[1] - window)
    radii = 1 + ((random_bits(noise, len(centres), 2) >> 16) * window >> 16)
    distances = np.abs(np.arange(words.shape[1])[:, None] - centres)
    line = jnp.where(words > EOS_ID, jnp.cumsum(words <= EOS_ID, axis=1), -1)
    in_line = (line[:, :, None] == line[:, None, centres]) & (line[:, :, None] >= 0)
    return jnp.float32(in_line & (distances > 0) & (distances <= radii[:, None]))


def neighbours(centres: int, window: int) -> np.ndarray:
    """[centres, 2 × window]: the places in a block on both sides of each centre."""
    return window + np.arange(centres)[:, None] + np.r_[-window:0, 1 : window + 1]


class Pairs(ABC):
    def __init__(self, inside: Inside, e: Embedded, window: int, dtype: DTypeLike) -> None:
        self.inside, self.window, self.dtype = inside, window, dtype
        self.each_centre = np.eye(e.shape[1] - 2 * window, dtype=np.float32)
        self.h: Float[Array, "blocks inputs dim"] = e

    def scores(self, rows: Float[Array, "*blocks n dim"]) -> Float[Array, "blocks inputs n"]:
        """Every input against rows that its block, or the whole batch, shares."""
        if rows.ndim == 2:
            return einsum("bid,nd->bin", self.h, rows, self.dtype)
        return _dots(self.h, rows, self.dtype)

    @abstractmethod
    def weights(self, mix: Mix) -> Float[Array, "blocks inputs rows"]:
        """The [inputs, centres] weights of each block, times `mix`."""

    @abstractmethod
    def by_centre(self) -> tuple[Array, Array]:
        """Each centre's own inputs, [blocks, centres, n, dim], and their weights."""


class SkipGramPairs(Pairs):
    """The inputs are the block's words. Each predicts the centres that have it in their window."""

    def weights(self, mix: Mix) -> Array:
        return self.inside @ mix

    def by_centre(self) -> tuple[Array, Array]:
        places = neighbours(len(self.each_centre), self.window)
        own = np.arange(len(places))[:, None]
        return self.h[:, places], self.inside[:, places, own]


class CBOWPairs(Pairs):
    """The inputs are the windows' means. Each predicts its own centre."""

    def __init__(self, inside: Inside, e: Embedded, window: int, dtype: DTypeLike) -> None:
        super().__init__(inside, e, window, dtype)
        size = inside.sum(1, keepdims=True)
        self.h = _means(e, inside / jnp.maximum(size, 1e-6), inside, dtype)
        self._live = size.swapaxes(1, 2) > 0

    def weights(self, mix: Mix) -> Array:
        return jnp.where(self._live, mix, 0.0)

    def by_centre(self) -> tuple[Array, Array]:
        return self.h[:, :, None], jnp.float32(self._live)


def _transposed_product(weights: Array, rows: Array, dtype: DTypeLike) -> Array:
    # Left to fold the transpose into a small product, XLA picks a CPU kernel five times slower.
    transposed = weights.swapaxes(1, 2)
    if ON_CPU.get():
        transposed = jax.lax.optimization_barrier(transposed)
    return einsum("bni,bid->bnd", transposed, rows, dtype)


@partial(jax.custom_vjp, nondiff_argnums=[2])
def _dots(h: Array, rows: Array, dtype: DTypeLike) -> Float[Array, "blocks inputs rows"]:
    return einsum("bid,bnd->bin", h, rows, dtype)


_dots.defvjp(
    lambda h, rows, dtype: (_dots(h, rows, dtype), (h, rows)),
    lambda dtype, saved, grad: (
        einsum("bin,bnd->bid", grad, saved[1], dtype),
        _transposed_product(grad, saved[0], dtype),
    ),
)


@partial(jax.custom_vjp, nondiff_argnums=[3])
def _means(e: Embedded, shares: Array, inside: Array, dtype: DTypeLike) -> Array:
    """With the gradient of a sum: word2vec gives each word in the window the whole of it."""
    return _transposed_product(shares, e, dtype)


_means.defvjp(
    lambda e, shares, inside, dtype: (_means(e, shares, inside, dtype), inside),
    lambda dtype, inside, grad: (einsum("bic,bcd->bid", inside, grad, dtype), None, None),
)
