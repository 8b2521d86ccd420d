"""word2vec's three heads, for a whole block of words at once.

Input n of a block predicts its centre c with the weight `pairs.weights()[n, c]`. So the rows of a
block are gathered once, and its scores are a few small matrix products.
"""

from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32
from numpy.typing import NDArray

from nnlm_jax.data.vocab import EOS_ID
from nnlm_jax.layers.dropout import random_bits
from nnlm_jax.layers.fused import logistic_loss
from nnlm_jax.layers.noise import NoiseWords
from nnlm_jax.layers.pairs import Pairs
from nnlm_jax.layers.trees import Tree

Centres = Int[Array, "blocks centres"]
Noise = UInt32[Array, " blocks"]
Rows = dict[str, Array]
Loss = Float[Array, ""]


class BlockHead(Protocol):
    @property
    def size(self) -> int:
        """The rows of the output table."""

    def loads(self, shares: NDArray[np.float64]) -> NDArray[np.float64]:
        """How often a pair touches each row, given each word's share of the centres."""

    def targets(self, centres: Centres, noise: Noise) -> tuple[Array, ...]:
        """For each centre, what the plain loss of one pair takes after h and U."""

    def ids(self, centres: Centres, noise: Noise) -> dict[str, Array]:
        """The rows that the block's loss needs."""

    def loss(self, pairs: Pairs, rows: Rows, centres: Centres, noise: Noise) -> Loss: ...


class NegativeSampling:
    """-log σ(u·h) - Σ log σ(-uₙ·h), over k noise words drawn in proportion to count^0.75.

    A block shares K noise words, each of weight k / K, which leaves the expected loss the same.
    """

    def __init__(self, counts: NDArray[np.int64], negative: int, shared: int, power: float) -> None:
        self.size, self._negative, self._shared = len(counts), negative, shared
        self._noise = NoiseWords(counts, power, shared)

    def loads(self, shares: NDArray[np.float64]) -> NDArray[np.float64]:
        return shares + self._negative * self._noise.chances

    def targets(self, centres: Centres, noise: Noise) -> tuple[Array, ...]:
        drawn = self._noise.drawn(noise)[:, None].repeat(centres.shape[1], axis=1)
        return centres, drawn, jnp.full(centres.shape, self._negative)

    def ids(self, centres: Centres, noise: Noise) -> dict[str, Array]:
        return {"words": jnp.c_[centres, self._noise.drawn(noise)]}

    def loss(self, pairs: Pairs, rows: Rows, centres: Centres, noise: Noise) -> Loss:
        weights = pairs.weights(np.c_[pairs.each_centre, self._against(centres)])
        return logistic_loss(pairs.scores(rows["words"]), jnp.abs(weights), weights)

    def _against(self, centres: Centres) -> NDArray[np.float32]:
        return np.full((centres.shape[1], self._shared), -self._negative / self._shared, "f")


class OwnCentreSampling(NegativeSampling):
    """The same loss where, as in CBOW, each input predicts one centre: it meets no other's row."""

    def ids(self, centres: Centres, noise: Noise) -> dict[str, Array]:
        return {"centres": centres, "noise": self._noise.drawn(noise)}

    def loss(self, pairs: Pairs, rows: Rows, centres: Centres, noise: Noise) -> Loss:
        own = pairs.weights(np.ones((centres.shape[1], 1), np.float32))[..., 0]
        against = pairs.weights(self._against(centres))
        pulled = logistic_loss(jnp.sum(pairs.h * rows["centres"], axis=-1), own, own)
        return pulled + logistic_loss(pairs.scores(rows["noise"]), -against, against)


class Hierarchical:
    """-Σ log σ(±node·h) along the centre's path in a Huffman tree.

    A block has one row for each of the `top` nodes, which its paths share, and `room` rows for the
    rest of its paths, end to end. Where they are longer, it takes an even sample, weighted up.
    """

    def __init__(self, tree: Tree, top: int, room: int) -> None:
        self.tree, self.size, self._top, self._room = tree, tree.size, top, room
        on_top = tree.nodes < top
        self._top_signs = np.zeros((len(on_top), top), np.int8)
        self._top_signs[np.nonzero(on_top)[0], tree.nodes[on_top]] = tree.signs[on_top]
        below = (tree.signs != 0) & ~on_top
        below[: EOS_ID + 1] = False
        self._steps = np.append(tree.nodes[below] * tree.signs[below], np.int32(0))
        self._starts = np.append(0, below.sum(1).cumsum()).astype(np.int32)

    def loads(self, shares: NDArray[np.float64]) -> NDArray[np.float64]:
        return self.tree.mass(shares)

    def targets(self, centres: Centres, noise: Noise) -> tuple[Array, ...]:
        return jnp.asarray(self.tree.nodes)[centres], jnp.asarray(self.tree.signs)[centres]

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


@dataclass(frozen=True)
class Softmax:
    """-log softmax(Uh) at the centre. It alone needs every row at every step."""

    size: int

    def loads(self, shares: NDArray[np.float64]) -> NDArray[np.float64]:
        return shares

    def targets(self, centres: Centres, noise: Noise) -> tuple[Array, ...]:
        return (centres,)

    def ids(self, centres: Centres, noise: Noise) -> dict[str, Array]:
        return {"centres": centres, "words": jnp.arange(EOS_ID + 1, self.size)}

    def loss(self, pairs: Pairs, rows: Rows, centres: Centres, noise: Noise) -> Loss:
        normalisers = jax.nn.logsumexp(pairs.scores(rows["words"]), axis=2, keepdims=True)
        losses = normalisers - pairs.scores(rows["centres"])
        return jnp.sum(pairs.weights(pairs.each_centre) * losses)
