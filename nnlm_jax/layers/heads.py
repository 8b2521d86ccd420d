"""Heads: how a context vector h scores the vocabulary."""

from dataclasses import field
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, Key

from nnlm_jax.data.vocab import Vocab
from nnlm_jax.layers.basic import RowsInUse, product, rows
from nnlm_jax.layers.fast_paths import ON_CPU
from nnlm_jax.layers.fused import log_sum_exp, sum_of_odds
from nnlm_jax.layers.trees import Tree

States = Float[Array, "batch features"]
Table = Float[Array, "rows features"]
AnyTable = Table | RowsInUse
Words = Int[Array, " batch"]
PerWord = Float[Array, " batch"]

_MOST_COMPARISONS = 1 << 26


class Head(nn.Module):
    """A Flax module that turns each vector h into a distribution over the words.

    Define `__call__`, and return an instance from your config's `build_head`. Override `log_prob`
    or `loss` where there is a cheaper way. A head whose probabilities don't sum to 1 is refused.
    It is made as `MyHead(vocab, dtype)`, and has those as attributes.
    """

    vocab: Vocab
    dtype: DTypeLike = jnp.float32
    knows_counts: bool = field(default=True, kw_only=True)  # at the start: see `output_bias`

    rows_are_words: ClassVar[bool] = True  # else U can't be tied to the word vectors

    def __call__(self, h: States, U: Table) -> Float[Array, "batch vocab"]:
        """[batch, vocabulary]: the log-probability of every word.

        Args:
            h: [batch, features].
            U: The output table, with a row for each word. A tied one is the word vectors, and so
                has one more row, for `<s>`, which is never predicted.
        """
        raise NotImplementedError

    def log_prob(self, h: States, U: Table, target: Words) -> PerWord:
        """The exact log-probability of each target. Evaluation uses it.

        Args:
            h: As `__call__` has it.
            U: As `__call__` has it.
            target: [batch], the ids that came next.
        """
        return jnp.take_along_axis(self(h, U), target[:, None], axis=1)[:, 0]

    def loss(self, h: States, U: Any, target: Words, key: Key[Array, ""]) -> PerWord:
        """Each prediction's training loss, which may be an estimate. By default, -`log_prob`.

        Args:
            h: As `__call__` has it.
            U: As `__call__` has it.
            target: As `log_prob` has it.
            key: The step's random key, which is the same on every device.
        """
        return -self.log_prob(h, U, target)

    def rows_used(self, target: Words, key: Key[Array, ""]) -> Int[Array, " used"]:
        """Under `uses_few_rows`, all those of U that `loss` looks up. U may then be `RowsInUse`."""
        raise NotImplementedError

    @property
    def uses_few_rows(self) -> bool:
        return False

    @property
    def draws_in_turn(self) -> bool:
        return False


class FullSoftmax(Head):
    """y = softmax(Uh + b2)."""

    has_bias: bool = field(default=True, kw_only=True)

    def setup(self) -> None:
        # From the unigram distribution, so that no step is spent on learning frequencies.
        smoothed = self.vocab.counts + 1.0
        start = np.log(smoothed / smoothed.sum()) if self.knows_counts else 0 * smoothed
        b2 = jnp.float32(start)
        self.b2 = self.param("b2", lambda _: b2) if self.has_bias else jnp.zeros_like(b2)

    def __call__(self, h: States, U: Table) -> Float[Array, "batch vocab"]:
        return nn.log_softmax(product(h, U[: len(self.vocab)], self.dtype) + self.b2)

    def log_prob(self, h: States, U: Table, target: Words) -> PerWord:
        normaliser = log_sum_exp(h, U[: len(self.vocab)], self.b2, self.dtype)
        return self._logit(h, U, target) - normaliser

    def _logit(self, h: States, U: AnyTable, target: Words) -> PerWord:
        return jnp.sum(h * rows(U, target), axis=1) + self.b2[target]


class Draws(NamedTuple):
    exact_share: float = 1 / 4  # of the samples, which are the most frequent words
    power: float = 0.5  # of its count, to which another word's chance is proportional
    in_turn: bool = False  # else each step's draws are independent of the last one's


class SampledSoftmax(FullSoftmax):
    """Trains on an estimate of the softmax's normaliser (Jean et al., 2015); evaluates in full.

    The most frequent words count exactly. The rest are drawn once for the whole batch, and each
    draw is divided by the number of times that it is expected. To draw in turn, `loss` is given the
    step's number in place of a key. A rare word then comes at even intervals, and not in clumps.
    """

    samples: int = 1024
    draws: Draws = Draws()

    def loss(self, h: States, U: Any, target: Words, key: Array) -> PerWord:
        if not self.uses_few_rows:
            return super().loss(h, U, target, key)
        words, log_expected = self.candidates(key)
        # The target counts exactly, so a candidate that happens to be the target must not.
        hits, bias = words == target[:, None], self.b2[words] - log_expected
        own = self._logit(h, U, target)
        return jnp.log1p(sum_of_odds(h, rows(U, words), bias, own, hits, self.dtype))

    def rows_used(self, target: Words, key: Array) -> Int[Array, " used"]:
        return jnp.append(target, self.candidates(key)[0])

    @property
    def uses_few_rows(self) -> bool:
        return len(self.vocab) > self.samples

    @property
    def draws_in_turn(self) -> bool:
        return self.draws.in_turn and self.uses_few_rows

    def candidates(self, key: Array) -> tuple[Int[Array, " n"], Float[Array, " n"]]:
        exact = int(self.samples * self.draws.exact_share)
        drawn = self.samples - exact
        weights = (self.vocab.counts[exact:] + 1.0) ** self.draws.power
        # Integer edges: float32 is too coarse for the rare words of a large vocabulary.
        stride = (2**31 - 1) // drawn
        edges = np.round(np.cumsum(weights) / weights.sum() * stride * drawn).astype(np.int32)
        expected = np.concatenate([np.ones(exact), np.diff(edges, prepend=0).clip(1) / stride])
        # Evenly spaced draws from one offset vary far less than independent ones.
        if jnp.issubdtype(key.dtype, jnp.signedinteger):  # golden-ratio steps never bunch up
            turn = (key.astype(jnp.uint32) * np.uint32(0x9E3779B9) >> 8) / 2**24
            offset = jnp.minimum((turn * stride).astype(jnp.int32), stride - 1)
        else:
            offset = jax.random.randint(key, (), 0, stride)
        points = jnp.arange(drawn) * stride + offset
        # A binary search is a loop, which on a GPU is a launch or two for each bit.
        at_once = not ON_CPU.get() and drawn * len(edges) < _MOST_COMPARISONS
        rare = jnp.searchsorted(edges, points, "right", method="compare_all" if at_once else "scan")
        words = jnp.append(jnp.arange(exact), exact + rare)
        return words, jnp.float32(np.log(expected))[words]


class HierarchicalSoftmax(Head):
    """y = Π σ(±(node·h + b)) along the word's path in a tree (Morin and Bengio, 2005).

    U has a row for each inner node. The two branches of a node sum to 1, so the words do too.
    """

    tree: Tree = field(kw_only=True)

    rows_are_words: ClassVar[bool] = False

    def setup(self) -> None:
        def odds(_: object) -> Array:
            # Zeros would favour the words with short paths, which are the frequent ones.
            counts = self.vocab.counts * self.knows_counts + 1.0
            return jnp.float32(np.log(self.tree.mass(counts, 1) / self.tree.mass(counts, -1)))

        self.b2 = self.param("b2", odds)

    def __call__(self, h: States, U: Table) -> Float[Array, "batch vocab"]:
        logits = product(h, U[: self.tree.size], self.dtype) + self.b2

        def descend(total: Array, level: tuple[Array, Array]) -> tuple[Array, None]:
            nodes, signs = level
            return total + _branch(logits.take(nodes, axis=1, mode="clip"), signs), None

        levels = jnp.asarray(self.tree.nodes.T), jnp.asarray(self.tree.signs.T)
        return jax.lax.scan(descend, jnp.zeros((len(h), len(self.vocab))), levels)[0]

    def log_prob(self, h: States, U: AnyTable, target: Words) -> PerWord:
        nodes = jnp.asarray(self.tree.nodes)[target]
        logits = jnp.sum(rows(U, nodes) * h[:, None], axis=2) + self.b2.take(nodes, mode="clip")
        return _branch(logits, jnp.asarray(self.tree.signs)[target]).sum(1)

    def rows_used(self, target: Words, key: Key[Array, ""]) -> Int[Array, " used"]:
        return jnp.asarray(self.tree.nodes)[target].ravel()

    @property
    def uses_few_rows(self) -> bool:
        return True


def _branch(logits: Array, signs: Array) -> Array:
    return jnp.abs(signs) * nn.log_sigmoid(signs * logits)
