"""A block's inputs, and the weight with which each predicts each of the block's centre words.

word2vec draws a window's radius from 1...window. Here each neighbour has the weight with which that
would include it, (window - distance + 1) / window, so a block's pairs form a band matrix.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from nnlm_jax.data.vocab import EOS_ID
from nnlm_jax.layers.basic import einsum

Words = Int[Array, "blocks words"]
Embedded = Float[Array, "blocks words dim"]
# What each centre wants of each output row. A NumPy array holds for every block.
Mix = Float[Array, "blocks centres rows"] | np.ndarray


def band(words: Words, profile: np.ndarray, mix: np.ndarray) -> Float[Array, "blocks words rows"]:
    """Each word's weight for each centre, `profile[distance - 1]` within a line, times `mix`.

    A word's row depends only on its place and on how far its line reaches on each side. So rows
    are looked up, which on a CPU is several times faster than comparing every pair.
    """
    size, window = words.shape[1], len(profile)
    places, ends = np.arange(size), words <= EOS_ID
    before = places - jax.lax.cummax(jnp.where(ends, places, -size), axis=1)
    after = jax.lax.cummin(jnp.where(ends, places, 2 * size), axis=1, reverse=True) - places

    def side(distance: np.ndarray, to_end: Any) -> Array:
        weights = np.r_[0, profile, 0].astype(np.float32).take(distance, mode="clip")[:, None]
        within = distance[:, None] < np.arange(window + 2)[:, None]
        table = (np.where(within, weights, 0) @ mix).reshape(-1, mix.shape[1])
        return jnp.take(table, places * (window + 2) + to_end.clip(max=window + 1), 0, mode="clip")

    leftwards = places[:, None] - window - np.arange(len(mix))
    return side(leftwards, before) + side(-leftwards, after)


class Pairs:
    def __init__(self, words: Words, e: Embedded, window: int, dtype: DTypeLike) -> None:
        self.words, self.dtype = words, dtype
        self.chances = np.arange(window, 0, -1) / window
        self.each_centre = np.eye(words.shape[1] - 2 * window, dtype=np.float32)
        self.h: Float[Array, "blocks inputs dim"] = e

    def scores(self, rows: Float[Array, "*blocks n dim"]) -> Float[Array, "blocks inputs n"]:
        """Every input against rows that its block, or the whole batch, shares."""
        if rows.ndim == 2:
            return einsum("bid,nd->bin", self.h, rows, self.dtype)
        return _dots(self.h, rows, self.dtype)

    def weights(self, mix: Mix) -> Float[Array, "blocks inputs rows"]:
        """The [inputs, centres] weights of each block, times `mix`."""
        raise NotImplementedError


class SkipGramPairs(Pairs):
    """The inputs are the block's words. Each predicts the centres that have it in their window."""

    def weights(self, mix: Mix) -> Array:
        if isinstance(mix, np.ndarray):
            return band(self.words, self.chances, mix)
        return self.weights(self.each_centre) @ mix


class CBOWPairs(Pairs):
    """The inputs are the windows' means. Each predicts its own centre."""

    def __init__(self, words: Words, e: Embedded, window: int, dtype: DTypeLike) -> None:
        super().__init__(words, e, window, dtype)
        # A narrow window gives each of its few words a larger share of the mean.
        harmonic = np.cumsum(1 / np.arange(window, 0, -1))[::-1]
        shares, chances = (band(words, p, self.each_centre) for p in (harmonic, self.chances))
        size = shares.sum(1, keepdims=True)
        self.h = _means(e, shares / jnp.maximum(size, 1e-6), chances, dtype)
        self._live = size.swapaxes(1, 2) > 0

    def weights(self, mix: Mix) -> Array:
        return jnp.where(self._live, mix, 0.0)


def _transposed_product(weights: Array, rows: Array, dtype: DTypeLike) -> Array:
    # Left to fold the transpose into a small product, XLA picks a CPU kernel five times slower.
    transposed = jax.lax.optimization_barrier(weights.swapaxes(1, 2))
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
def _means(e: Embedded, shares: Array, chances: Array, dtype: DTypeLike) -> Array:
    """With the gradient of a sum: word2vec gives each word in the window the whole of it."""
    return _transposed_product(shares, e, dtype)


_means.defvjp(
    lambda e, shares, chances, dtype: (_means(e, shares, chances, dtype), chances),
    lambda dtype, chances, grad: (einsum("bic,bcd->bid", chances, grad, dtype), None, None),
)
