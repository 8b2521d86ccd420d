"""CBOW and skip-gram (Mikolov et al., 2013), with the C program's and gensim's details.

CBOW predicts a word from the mean of its window; skip-gram from each word of the window in turn.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Key, PyTree
from numpy.typing import NDArray

from nnlm_jax.config import setting
from nnlm_jax.data.batches.blocks import ShuffledBlocks, keep_probabilities
from nnlm_jax.data.corpus import Split
from nnlm_jax.data.vocab import EOS_ID, Vocab
from nnlm_jax.layers.block_heads import (
    BlockHead,
    Hierarchical,
    NegativeSampling,
    OwnCentreSampling,
    Softmax,
)
from nnlm_jax.layers.pairs import CBOWPairs, Pairs, SkipGramPairs
from nnlm_jax.layers.rows import Lookup, RowSGD
from nnlm_jax.layers.trees import huffman_tree
from nnlm_jax.models.base import Model, VectorConfig
from nnlm_jax.support.errors import UserError


class Word2Vec(Model):
    """Two tables: E, the word vectors, and U, the head's. They are only ever used row by row."""

    pairs: type[Pairs]
    head: BlockHead
    words: int
    dim: int
    window: int
    dtype: DTypeLike

    @nn.nowrap
    def initial_params(self, seed: int) -> PyTree:
        E = jax.random.uniform(jax.random.key(seed), (self.words, self.dim), minval=-1) / self.dim
        return {"E": E, "U": jnp.zeros((self.head.size, self.dim))}

    @nn.nowrap
    def lookups(self, batch: dict[str, Array], key: Key[Array, ""]) -> dict[str, Lookup]:
        outputs = self.head.ids(*self._centres(batch, key))
        return {"e": Lookup("E", batch["words"])} | {n: Lookup("U", i) for n, i in outputs.items()}

    @nn.nowrap
    def row_loss(
        self, rows: dict[str, Array], batch: dict[str, Array], key: Key[Array, ""]
    ) -> Float[Array, ""]:
        pairs = self.pairs(batch["words"], rows["e"], self.window, self.dtype)
        return self.head.loss(pairs, rows, *self._centres(batch, key))

    @nn.nowrap
    def _centres(self, batch: dict[str, Array], key: Key[Array, ""]) -> tuple[Array, Array]:
        """Each block's centre words, and a random number of its own."""
        noise = batch["position"] ^ jax.random.bits(key)
        return batch["words"][:, self.window : -self.window], noise


@dataclass(frozen=True, kw_only=True)
class SkipGramConfig(VectorConfig):
    pairing: ClassVar[type[Pairs]] = SkipGramPairs
    sampling: ClassVar[type[NegativeSampling]] = NegativeSampling
    noise_words: ClassVar[int] = 16  # that a block shares, at 5 negatives
    path_share: ClassVar[float] = 0.48  # of a block's tree steps that fit; less hurts analogies

    #: The farthest that a neighbour can be, on either side. Nearer ones count for more.
    window: int = setting(5, 1, 256)
    #: How the centre word is predicted. full is exact, and its cost grows with the vocabulary.
    head: Literal["negative", "hierarchical", "full"] = setting("negative", role="shape")
    #: Noise words for each pair, under the negative head.
    negative: int = setting(5, 1, 256)
    #: Noise words are drawn in proportion to their count to this power.
    noise_power: float = setting(0.75, 0, 1)
    #: Words more frequent than about this are thinned out, afresh each epoch. 0: none are.
    sample: float = setting(1e-3, 0, 1e18)
    #: Centre words a step, over all devices, in whole blocks. By default, 4,096, or 1,024 under the
    #: hierarchical head; four times that on a GPU or TPU; fewer for a short text.
    batch_size: int | None = setting(None, 1, 1 << 20)
    #: The rate for one pair at the start, as gensim's alpha.
    learning_rate: float = setting(0.025, 1e-12, 1e30)

    def fitted(self, train: Split, room: int = 1) -> Self:
        most = room * (1024 if self.head == "hierarchical" else 4096)
        batch_size = min(max(len(train.ids) // 1024 // 32, 4) * 32, most)
        return replace(self, batch_size=self.batch_size or batch_size)

    def build(self, vocab: Vocab, dtype: DTypeLike = jnp.float32) -> Word2Vec:
        return Word2Vec(self.pairing, self._head(vocab), len(vocab), self.dim, self.window, dtype)

    def examples(self, train: Split, vocab: Vocab) -> ShuffledBlocks:
        assert self.batch_size is not None, "call fitted() first"
        keep = keep_probabilities(vocab.counts, self.sample)
        return ShuffledBlocks(
            train.ids, keep, self.centres, self.window, self.batch_size, self.seed
        )

    def optimizer(self, vocab: Vocab, steps: int) -> RowSGD:
        kept = self._kept(vocab)
        shares, tokens = kept / kept.sum(), min(self.batch_size or 0, kept.sum())
        loads = {
            "E": tokens * (self.window + 1) * shares,  # in CBOW too, each window's whole gradient
            "U": tokens * self._inputs_per_centre * self._head(vocab).loads(shares),
        }
        return RowSGD(self.learning_rate, steps, loads)

    @property
    def centres(self) -> int:
        """In a block. Its product grows with the square of this, and faster with paths to score."""
        return 16 if self.head == "hierarchical" else 32

    @property
    def _inputs_per_centre(self) -> int:
        return self.window + 1

    def _kept(self, vocab: Vocab) -> NDArray[np.float64]:
        return vocab.counts * keep_probabilities(vocab.counts, self.sample)

    def _head(self, vocab: Vocab) -> BlockHead:
        if len(vocab) <= EOS_ID + 1:
            raise UserError("The text has no words to learn vectors for.")
        if self.head == "negative":
            shared = self.noise_words * max(self.negative, 5) // 5
            return self.sampling(vocab.counts, self.negative, shared, self.noise_power)
        if self.head == "full":
            return Softmax(len(vocab))
        tree = huffman_tree(vocab.counts * (np.arange(len(vocab)) > EOS_ID))
        top, kept = min(self.centres - 1, tree.size), self._kept(vocab)
        steps = self.centres * tree.mass(kept / kept.sum())[top:].sum()  # below the top, on average
        return Hierarchical(
            tree, top, room=8 * math.ceil((top + self.path_share * steps) / 8) - top
        )


@dataclass(frozen=True, kw_only=True)
class CBOWConfig(SkipGramConfig):
    pairing: ClassVar[type[Pairs]] = CBOWPairs
    sampling: ClassVar[type[NegativeSampling]] = OwnCentreSampling
    noise_words: ClassVar[int] = 32  # half as many lose two points on analogies
    path_share: ClassVar[float] = 1.0  # about half loses two points on analogies

    #: The rate for one window at the start, as gensim's alpha. By default, 0.05, or 0.07 under the
    #: hierarchical head.
    learning_rate: float | None = setting(None, 1e-12, 1e30)  # type: ignore[assignment]

    def fitted(self, train: Split, room: int = 1) -> Self:
        rate = 0.07 if self.head == "hierarchical" else 0.05
        return replace(super().fitted(train, room), learning_rate=self.learning_rate or rate)

    @property
    def _inputs_per_centre(self) -> int:
        return 1
