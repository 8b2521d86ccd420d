"""A text's vector, from those of its words."""

from collections.abc import Iterable
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import sparse

from nnlm_jax.data.fit.reader import Text, several
from nnlm_jax.data.fit.tokenizer import Tokenizer
from nnlm_jax.data.read.text import as_tokens
from nnlm_jax.data.vocab import EOS, UNK, lowered
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError
from nnlm_jax.vectors.table import Matrix, WordTable, unit

Weighting = Literal["mean", "sif"]

_SMOOTHING = 1e-3  # the paper's a
_WORDS_FITTED = 100_000  # the most frequent


class TextVectors(WordTable):
    def embed(self, texts: Iterable[Text], weighting: Weighting = "mean") -> Matrix:
        """A row for each text, as scikit-learn takes them. No row depends on the other texts.

        A text with no known word has zeros, and a warning counts those.

        Args:
            texts: Strings, or lists of tokens. A run's vectors read a string as its training did.
                Others split it at white space, and then at punctuation or in lower case if need be.
            weighting: "mean" is the mean of the words' unit vectors. "sif" weights each vector by
                0.001 / (0.001 + its word's frequency), and removes the direction that all texts
                share (Arora et al., 2017). Beyond the paper, it divides each other direction by the
                root of its standard deviation. Without counts, frequency follows Zipf's law.
        """
        if weighting not in ("mean", "sif"):
            raise UserError(f'weighting must be "mean" or "sif", not {weighting!r:.60}.')
        columns: dict[str, int] = {}
        places, starts = [], [0]
        for tokens in map(self._tokenize or self._tokens, several(texts)):
            places += [columns.setdefault(token, len(columns)) for token in tokens]
            starts.append(len(places))
        shape = len(starts) - 1, len(columns)
        counts = sparse.csr_array((np.ones(len(places), np.float32), places, starts), shape)
        known = [word for word in columns if word not in (UNK, EOS) and word in self]
        sizes = (counts := counts[:, [columns[word] for word in known]]).sum(1)
        if empty := np.count_nonzero(sizes == 0):
            log.warning(f"{empty:,} of {len(sizes):,} texts have no known word, and so are zeros")
        vectors = unit(self[known]) if weighting == "mean" else self._weighted(known)
        return counts @ vectors / np.maximum(sizes, 1)[:, None]

    def _weighted(self, words: list[str]) -> Matrix:
        (weights, matrix), rows = self._sif, [self.get_index(word, -1) for word in words]
        return (self[words] @ matrix * weights[rows, None]).astype(np.float32)

    @cached_property
    def _sif(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's weight, with a last one for composed words; and a matrix for the vectors.

        The paper removes the first singular vector of the texts at hand. That lies near their mean,
        which the frequencies give without any text, as they do the spread in the other directions.
        """
        words = self.index_to_key
        if self._counts is None and len(words) > 20 and words == sorted(words):
            raise UserError(
                "SIF needs the words' frequencies, but these words have no counts and are in "
                "alphabetical order. Give them, as in Vectors(words, vectors, counts=counts)."
            )
        counts = 1 / np.arange(1, len(words) + 1) if self._counts is None else self._counts
        weights = _SMOOTHING / (_SMOOTHING + (shares := counts / counts.sum()))
        rows = np.argsort(-shares, kind="stable")[:_WORDS_FITTED]
        common = unit((shares * weights)[rows] @ self.vectors[rows])
        rest = np.eye(self.vector_size) - np.outer(common, common)
        spread = (np.sqrt(shares) * weights)[rows, None] * self.vectors[rows] @ rest
        # Else a few directions decide every cosine: Banking77's neighbours lose two points.
        variances, axes = np.linalg.eigh(spread.T @ spread)
        scales = (variances / (variances[-1] or 1) + 1e-3) ** -0.25
        return np.append(weights, 1), rest @ (axes * scales) @ axes.T

    def _tokens(self, text: Text) -> list[str]:
        """A file of vectors doesn't say how its text was read, so its own words decide."""
        if not isinstance(text, str):
            if (tokens := as_tokens(text)) is None:
                raise UserError(f"A text is a string or a list of tokens, not {text!r:.60}.")
            return tokens
        cut, has = Tokenizer("words", False), self.has_index_for
        tokens = [token for word in text.split() for token in ([word] if has(word) else cut(word))]
        return [x if has(x) or not has(lowered(x)) else lowered(x) for x in tokens]
