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
from nnlm_jax.layers.basic import einsum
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
        self.size, self.negative, self.shared = len(counts), negative, shared
        self.noise = NoiseWords(counts, power, shared)

    def loads(self, shares: NDArray[np.float64]) -> NDArray[np.float64]:
        return shares + self.negative * self.noise.chances

    def targets(self, centres: Centres, noise: Noise) -> tuple[Array, ...]:
        drawn = self.noise.drawn(noise)[:, None].repeat(centres.shape[1], axis=1)
        return centres, drawn, jnp.full(centres.shape, self.negative)

    def ids(self, centres: Centres, noise: Noise) -> dict[str, Array]:
        return {"words": jnp.c_[centres, self.noise.drawn(noise)]}

    def loss(self, pairs: Pairs, rows: Rows, centres: Centres, noise: Noise) -> Loss:
        weights = pairs.weights(np.c_[pairs.each_centre, self._against(centres)])
        return logistic_loss(pairs.scores(rows["words"]), jnp.abs(weights), weights)

    def _against(self, centres: Centres) -> NDArray[np.float32]:
        return np.full((centres.shape[1], self.shared), -self.negative / self.shared, "f")


class OwnCentreSampling(NegativeSampling):
    """The same loss where, as in CBOW, each input predicts one centre: it meets no other's row."""

    def ids(self, centres: Centres, noise: Noise) -> dict[str, Array]:
        return {"centres": centres, "noise": self.noise.drawn(noise)}

    def loss(self, pairs: Pairs, rows: Rows, centres: Centres, noise: Noise) -> Loss:
        own = pairs.weights(np.ones((centres.shape[1], 1), np.float32))[..., 0]
        against = pairs.weights(self._against(centres))
        pulled = logistic_loss(jnp.sum(pairs.h * rows["centres"], axis=-1), own, own)
        return pulled + logistic_loss(pairs.scores(rows["noise"]), -against, against)


class Hierarchical:
    """-Σ log σ(±node·h) along the centre's path in a Huffman tree."""

    def __init__(self, tree: Tree) -> None:
        self.tree, self.size = tree, tree.size

    def loads(self, shares: NDArray[np.float64]) -> NDArray[np.float64]:
        return self.tree.mass(shares)

    def targets(self, centres: Centres, noise: Noise) -> tuple[Array, ...]:
        return jnp.asarray(self.tree.nodes)[centres], jnp.asarray(self.tree.signs)[centres]

    def ids(self, centres: Centres, noise: Noise) -> dict[str, Array]:
        return {"nodes": self.targets(centres, noise)[0]}

    def loss(self, pairs: Pairs, rows: Rows, centres: Centres, noise: Noise) -> Loss:
        (h, weights), signs = pairs.by_centre(), self.targets(centres, noise)[1]
        signed = weights[..., None] * signs[:, :, None]
        scores = einsum("bcid,bcnd->bcin", h, rows["nodes"], pairs.dtype)
        return logistic_loss(scores, jnp.abs(signed), signed)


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
