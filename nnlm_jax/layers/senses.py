"""A word's senses, as clusters of the contexts in which it occurs (Huang et al., 2012)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nnlm_jax.data import mapped
from nnlm_jax.data.vocab import EOS_ID

Ids = NDArray[np.int32]
Positions = NDArray[np.intp]
Matrix = NDArray[np.float32]

CONTEXTS_A_SENSE = 25  # the fewest occurrences that a word needs per sense
_CONTEXTS_PER_WORD = 1000  # the most occurrences of a word that are clustered
_ITERATIONS = 15
_CHUNK = 1 << 15


@dataclass(frozen=True)
class LineMeans:
    """A word's context: the normalised, idf-weighted mean of its line's words within `reach`."""

    vectors: Matrix
    idf: Matrix
    counts: NDArray[np.int64]
    reach: int

    def at(self, ids: Ids, positions: Positions) -> Matrix:
        near = positions[:, None, None] + np.outer((-1, 1), np.arange(1, self.reach + 1))
        words = ids.take(near, mode="clip")
        ended = np.logical_or.accumulate((words == EOS_ID) | (near < 0) | (near >= len(ids)), -1)
        starts = np.arange(len(positions) + 1) * 2 * self.reach
        bags = np.float32(~ended).ravel(), words.ravel(), starts
        return _unit(sparse.csr_array(bags, (len(positions), len(self.idf))) @ self._weighted)

    @cached_property
    def _weighted(self) -> Matrix:
        # The corpus mean is subtracted, as it would make every cosine nearly 1.
        common = np.average(self.vectors, 0, self.counts * self.idf + 1e-9)
        return (self.idf[:, None] * (self.vectors - common)).astype(np.float32)


@dataclass(frozen=True)
class Senses:
    """`words[i]` has a sense at each of `centres[i]`, the commonest first.

    In an embedding table, a word's first sense keeps the word's row. The rows of all the other
    senses come after the vocabulary's.
    """

    contexts: LineMeans
    words: Ids
    centres: Matrix  # [words, senses, dim]
    shares: Matrix  # [words, senses]

    @classmethod
    def clustered(cls, contexts: LineMeans, ids: Ids, words: Ids, each: int, seed: int) -> "Senses":
        random, probabilities = np.random.default_rng(seed), np.zeros(len(contexts.counts))
        probabilities[words] = _CONTEXTS_PER_WORD / contexts.counts[words]
        chunks = ((at, ids[at : at + _CHUNK]) for at in range(0, len(ids), _CHUNK))
        drawn = np.concatenate(
            [at + np.flatnonzero(random.random(len(c)) < probabilities[c]) for at, c in chunks]
        )
        drawn = drawn[np.argsort(ids[drawn], kind="stable")]
        edges = np.append(np.searchsorted(ids[drawn], words), len(drawn))
        centres = np.zeros((len(words), each, contexts.vectors.shape[1]), np.float32)
        shares = np.zeros((len(words), each), np.float32)
        for i in range(len(words)):
            points = contexts.at(ids, drawn[edges[i] : edges[i + 1]])
            centres[i], shares[i] = spherical_k_means(points, each, random)
        return cls(contexts, words, centres, shares)

    @cached_property
    def owners(self) -> NDArray[np.intp]:
        """The id of the word to which each row of the table belongs."""
        later = self.words.repeat(self.shares.shape[1] - 1)
        return np.append(np.arange(len(self.contexts.counts)), later)

    @cached_property
    def rows(self) -> NDArray[np.intp]:
        """Each sense's row in the table, as [words, senses]."""
        later = np.arange(len(self.contexts.counts), len(self.owners))
        return np.c_[self.words, later.reshape(len(self.words), self.shares.shape[1] - 1)]

    @cached_property
    def row_shares(self) -> Matrix:
        shares = np.ones(len(self.owners), np.float32)
        shares[self.rows] = self.shares
        return shares

    def rows_at(self, ids: Ids, positions: Positions) -> Ids:
        """Each word's row for the sense whose centre is nearest to its context."""
        rows = ids[positions]
        split = np.flatnonzero(np.isin(rows, self.words, kind="table"))
        which = np.searchsorted(self.words, rows[split])
        contexts = self.contexts.at(ids, positions[split])
        rows[split] = self.rows[which, (self.centres[which] @ contexts[..., None]).argmax(1)[:, 0]]
        return rows

    def relabelled(self, ids: Ids) -> Ids:
        """The text with each word replaced by its sense's row. The result is memory-mapped."""
        rows = mapped.Spool(np.int32)
        for at in range(0, len(ids), _CHUNK):
            rows.append(self.rows_at(ids, np.arange(at, min(at + _CHUNK, len(ids)))))
        return rows.array()


def spherical_k_means(points: Matrix, k: int, random: np.random.Generator) -> tuple[Matrix, Matrix]:
    """The clusters' directions, and their shares of the points, largest first."""
    centres = points[random.choice(len(points), k, replace=False)]
    for _ in range(_ITERATIONS):
        members = np.eye(k, dtype=np.float32)[(points @ centres.T).argmax(1)]
        centres = _unit(members.T @ points)
    order = np.argsort(-members.sum(0), kind="stable")
    return centres[order], members.mean(0)[order]


def inverse_document_frequencies(ids: Ids, words: int, longest: int) -> Matrix:
    """log(documents / those with the word). A document is a line, cut every `longest` tokens."""
    containing, documents = np.zeros(words), 0
    size = longest * 4096
    for at in range(0, len(ids), size):
        chunk = ids[at : at + size]
        places, begins = np.arange(len(chunk)), np.append(True, chunk[:-1] == EOS_ID)
        in_line = places - np.maximum.accumulate(np.where(begins, places, 0))
        document = np.cumsum(in_line % longest == 0)
        containing += np.bincount(np.unique(document * words + chunk) % words, minlength=words)
        documents += int(document[-1])
    idf = np.log((1 + documents) / np.maximum(containing, 1))
    idf[: EOS_ID + 1] = 0
    return idf.astype(np.float32)


def _unit(vectors: Matrix) -> Matrix:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
