"""`--radius expected`: word2vec's step with expectations in place of its draws.

It suits XLA on a CPU, and gives CBOW worse vectors. Runs that lack the setting were trained by it.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from nnlm_jax.data.vocab import EOS_ID
from nnlm_jax.layers.block_heads import Centres, Hierarchical, Loss, Noise, Rows
from nnlm_jax.layers.dropout import random_bits
from nnlm_jax.layers.fused import logistic_loss
from nnlm_jax.layers.pairs import Mix, Pairs, Words
from nnlm_jax.layers.trees import Tree


class ExpectedWindows:
    """A neighbour's weight is the chance that a radius of 1...window reaches it."""

    def __init__(self, words: Words, window: int, noise: Noise) -> None:
        self._words, self._window = words, window
        self._each_centre = np.eye(words.shape[1] - 2 * window, dtype=np.float32)

    def times(self, mix: Mix) -> Array:
        if isinstance(mix, np.ndarray):
            return band(self._words, np.arange(self._window, 0, -1) / self._window, mix)
        return self.times(self._each_centre) @ mix

    def shares(self) -> Array:
        # A narrow window gives each of its few words a larger share of the mean.
        harmonic = np.cumsum(1 / np.arange(self._window, 0, -1))[::-1]
        return band(self._words, harmonic, self._each_centre)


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


class PackedPaths(Hierarchical):
    """The same loss, in expectation.

    A block has one row for each of the `top` nodes, which its paths share, and `room` rows for the
    rest of its paths, end to end. Where they are longer, it takes an even sample, weighted up.
    """

    def __init__(self, tree: Tree, top: int, room: int) -> None:
        super().__init__(tree)
        self._top, self._room = top, room
        on_top = tree.nodes < top
        self._top_signs = np.zeros((len(on_top), top), np.int8)
        self._top_signs[np.nonzero(on_top)[0], tree.nodes[on_top]] = tree.signs[on_top]
        below = (tree.signs != 0) & ~on_top
        below[: EOS_ID + 1] = False
        self._steps = np.append(tree.nodes[below] * tree.signs[below], np.int32(0))
        self._starts = np.append(0, below.sum(1).cumsum()).astype(np.int32)

    def ids(self, centres: Centres, noise: Noise) -> dict[str, Array]:
        top = jnp.tile(jnp.arange(self._top), (len(centres), 1))
        return {"nodes": jnp.c_[top, self._packed(centres, noise)[0]]}

    def loss(self, pairs: Pairs, rows: Rows, centres: Centres, noise: Noise) -> Loss:
        top = jnp.take(self._top_signs, centres, 0, mode="clip")
        mix = jnp.concatenate([top, self._packed(centres, noise)[1]], axis=2)
        scores = pairs.scores(rows["nodes"])
        return logistic_loss(scores, pairs.weights(jnp.abs(mix)), pairs.weights(mix))

    def _packed(
        self, centres: Centres, noise: Noise
    ) -> tuple[Int[Array, "blocks room"], Float[Array, "blocks centres room"]]:
        """The node in each place, and its signed weight for the centre whose path it is on."""
        first, stop = (jnp.take(self._starts, centres + i, mode="clip") for i in (0, 1))
        ends = jnp.cumsum(stop - first, axis=1)
        stride = jnp.maximum(ends[:, -1:] / self._room, 1)
        offset = (random_bits(noise, 1, 0) >> 24) / 256
        at = ((jnp.arange(self._room) + offset) * stride).astype(jnp.int32)[:, None]
        own = ((ends - stop + first)[..., None] <= at) & (at < ends[..., None])
        steps = jnp.take(
            self._steps, jnp.sum(at + (stop - ends)[..., None], 1, where=own), mode="clip"
        )
        return jnp.abs(steps), jnp.where(own, (jnp.sign(steps) * stride)[:, None], 0)
