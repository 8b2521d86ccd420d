"""Similarities and distances between words, and between lists of words."""

import math
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from nnlm_jax.support.console import log, progress
from nnlm_jax.support.errors import UserError, listed, missing_extra
from nnlm_jax.vectors.nearest import highest, nearest
from nnlm_jax.vectors.table import Key, Matrix, WordTable, most_frequent, unit, word_list

if TYPE_CHECKING:
    import pandas as pd

Term = Key | np.ndarray | tuple[Any, float]  # a word or a vector, with or without a weight
Terms = Term | Iterable[Term] | None

_ROWS_AT_ONCE = 1 << 14


class Similarities(WordTable):
    def similarity(self, w1: Key, w2: Key) -> float:
        """The cosine similarity of two words, or 0 if either has a vector of zeros.

        Args:
            w1: A word, an integer item or a row number.
            w2: The word to compare it with.
        """
        return float(unit(self[w1]) @ unit(self[w2]))

    def most_similar(
        self,
        positive: Terms = None,
        negative: Terms = None,
        topn: int | None = 10,
        *,
        restrict_vocab: int | None = None,
    ) -> Any:
        """The words nearest to a query, as (word, cosine) pairs, the nearest first.

        The query is the sum of the `positive` unit vectors minus the `negative` ones. Its own words
        are left out of the result.

        Args:
            positive: The words or vectors to add, each alone or as a (word, weight) pair.
            negative: The words or vectors to subtract, in the same forms.
            topn: How many words to return. With None, the result is an array of all the cosines.
            restrict_vocab: Search only this many of the most frequent words. 0 or None means all.
        """
        weights, vectors, own = self._query(positive, negative)
        return self._best(self._cosines(unit(weights @ vectors), restrict_vocab), own, topn)

    def neighbours(
        self,
        topn: int = 10,
        words: Iterable[Key] | None = None,
        *,
        restrict_vocab: int | None = None,
    ) -> "pd.DataFrame":
        """`most_similar` for many words at once: `word`, `neighbour`, `rank` and `similarity`.

        The nearest has rank 1. Besides the table, it takes one more copy of the vectors in memory.

        Args:
            topn: How many neighbours each word has.
            words: By default, all of them.
            restrict_vocab: Search only this many of the most frequent words. 0 or None means all.
        """
        import pandas as pd

        if topn < 1:
            raise UserError(f"topn must be at least 1, not {topn}.")
        names, queries = np.array(self.index_to_key, object), self.get_normed_vectors()
        units, asked, own = queries[most_frequent(restrict_vocab)], names, np.arange(len(self))
        if words is not None:
            keys = word_list(words)
            queries, own = unit(self[keys]), np.array([self.get_index(k, -1) for k in keys], int)
            asked = np.where(own >= 0, names[own], np.array(keys, object))
        count = min(topn, len(units))
        rows, cosines = [np.zeros((0, count), int)], [np.zeros((0, count), np.float32)]
        with progress("searching", total=len(own), unit=" words", unit_scale=True) as bar:
            for found in nearest(units, queries, np.where(own < len(units), own, -1), count):
                rows.append(found[0])
                cosines.append(found[1])
                bar.update(len(found[0]))
        table = {
            "word": asked.repeat(count),
            "neighbour": names[np.ravel(np.vstack(rows))],
            "rank": np.tile(np.arange(count) + 1, len(own)),
            "similarity": np.ravel(np.vstack(cosines)),
        }
        # Where `topn` takes in the whole vocabulary, a word's own row has come last.
        return pd.DataFrame(table)[table["similarity"] > -np.inf].reset_index(drop=True)

    def most_similar_cosmul(
        self,
        positive: Terms = None,
        negative: Terms = None,
        topn: int | None = 10,
        *,
        restrict_vocab: int | None = None,
    ) -> Any:
        """As `most_similar`, but the cosines are multiplied (Levy and Goldberg, 2014).

        Args:
            positive: As for `most_similar`.
            negative: As for `most_similar`.
            topn: As for `most_similar`.
            restrict_vocab: As for `most_similar`.
        """
        weights, vectors, own = self._query(positive, negative)
        shifted = (1 + self._cosines(vectors.T, restrict_vocab)) / 2
        scores = shifted[:, weights > 0].prod(1) / (shifted[:, weights < 0].prod(1) + 1e-6)
        return self._best(scores, own, topn)

    def doesnt_match(self, words: Iterable[str]) -> str:
        """The word that lies farthest from the mean of them all.

        Args:
            words: The words to compare. Any that has no vector is left out, with a warning.
        """
        known = self._having_vectors(words)
        units = unit(self[known])
        return known[int(np.argmin(units @ units.mean(0)))]

    def similar_by_word(
        self, word: Key, topn: int | None = 10, restrict_vocab: int | None = None
    ) -> Any:
        """The words nearest to one word, as `most_similar` gives them.

        Args:
            word: The query.
            topn: As for `most_similar`.
            restrict_vocab: As for `most_similar`.
        """
        return self.most_similar([word], topn=topn, restrict_vocab=restrict_vocab)

    def similar_by_key(
        self, key: Key, topn: int | None = 10, restrict_vocab: int | None = None
    ) -> Any:
        """The words nearest to one word, as `most_similar` gives them.

        Args:
            key: The query.
            topn: As for `most_similar`.
            restrict_vocab: As for `most_similar`.
        """
        return self.most_similar([key], topn=topn, restrict_vocab=restrict_vocab)

    def similar_by_vector(
        self, vector: ArrayLike, topn: int | None = 10, restrict_vocab: int | None = None
    ) -> Any:
        """The words nearest to one vector, as `most_similar` gives them.

        Args:
            vector: The query.
            topn: As for `most_similar`.
            restrict_vocab: As for `most_similar`.
        """
        return self.most_similar([np.asarray(vector)], topn=topn, restrict_vocab=restrict_vocab)

    def most_similar_to_given(self, key1: Key, keys_list: Iterable[Key]) -> Key:
        """The word in `keys_list` that is most similar to `key1`.

        Args:
            key1: A word, an integer item or a row number.
            keys_list: The words to choose from.
        """
        return max(word_list(keys_list), key=lambda key: self.similarity(key1, key))

    def distance(self, w1: Key, w2: Key) -> float:
        """The cosine distance between two words: 1 minus their cosine similarity.

        Args:
            w1: A word, an integer item or a row number.
            w2: The word to compare it with.
        """
        return 1 - self.similarity(w1, w2)

    def distances(self, word_or_vector: Key | ArrayLike, other_words: Iterable[Key] = ()) -> Matrix:
        """The cosine distances from one word or vector to each of several words.

        Args:
            word_or_vector: The word or vector to measure from.
            other_words: The words to measure to. The default is the whole vocabulary.
        """
        is_word, others = isinstance(word_or_vector, Key), word_list(other_words)
        start = self[word_or_vector] if is_word else np.asarray(word_or_vector, np.float32)  # type: ignore[index]
        return 1 - (unit(self[others]) @ unit(start) if others else self._cosines(unit(start)))

    def closer_than(self, key1: Key, key2: Key) -> list[str]:
        """The words that are nearer to `key1` than `key2` is, the most frequent first.

        Args:
            key1: A word, an integer item or a row number.
            key2: The word to compare it with.
        """
        distances, own = self.distances(key1), self.get_index(key1, -1)
        rows = np.flatnonzero(distances < distances[self.get_index(key2)])
        return [self.index_to_key[row] for row in rows if row != own]

    def rank(self, key1: Key, key2: Key) -> int:
        """The rank of `key2` among the neighbours of `key1`, where the nearest has rank 1.

        Args:
            key1: A word, an integer item or a row number.
            key2: The word to compare it with.
        """
        return len(self.closer_than(key1, key2)) + 1

    def n_similarity(self, ws1: Iterable[Key], ws2: Iterable[Key]) -> float:
        """The cosine similarity of the mean vectors of two lists of words.

        Words that have no vector are left out, with a warning.

        Args:
            ws1: The first list of words.
            ws2: The second list of words.
        """
        one, other = (self[self._having_vectors(words)].mean(0) for words in (ws1, ws2))
        return float(unit(one) @ unit(other))

    def wmdistance(
        self, document1: Iterable[str], document2: Iterable[str], norm: bool = True
    ) -> float:
        """The Word Mover's Distance between two documents (Kusner et al., 2015).

        The distance is inf if either document has no known word. This method needs the `wmd` extra.

        Args:
            document1: A list of words. Words that have no vector are left out.
            document2: The list of words to compare it with.
            norm: Scale each vector to length 1.
        """
        try:
            from ot import emd2
        except ImportError as error:
            raise missing_extra("wmdistance", "wmd") from error
        from scipy.spatial.distance import cdist

        bags = [Counter(w for w in word_list(d) if w in self) for d in (document1, document2)]
        if not all(bags):
            log.warning("a document has no word with a vector, so the distance is inf")
            return math.inf
        one, other = ([self.get_vector(word, norm) for word in bag] for bag in bags)
        shares = (np.array([*bag.values()]) / bag.total() for bag in bags)
        return float(emd2(*shares, cdist(one, other), numItermax=10**8))

    @cached_property
    def _lengths(self) -> Matrix:
        """With 1 in place of 0. A search divides by them, and so needs no copy of the vectors."""
        parts = np.split(self.vectors, range(_ROWS_AT_ONCE, len(self), _ROWS_AT_ONCE))
        lengths = np.concatenate([np.linalg.norm(part, axis=1) for part in parts])
        if len(broken := np.flatnonzero(~np.isfinite(lengths))):
            word = self.index_to_key[broken[0]]
            raise UserError(f"The length of the vector of {word!r:.60} is not finite.")
        return lengths + (lengths == 0)

    def _cosines(self, units: Matrix, restrict_vocab: int | None = None) -> Matrix:
        """Each word's, with a vector of length 1 or with each column of a matrix of those."""
        if not np.isfinite(units).all():
            raise UserError("The query's vector is not finite, so no word is nearer than another.")
        rows = most_frequent(restrict_vocab)
        return ((self.vectors[rows] @ units).T / self._lengths[rows]).T

    def _having_vectors(self, words: Iterable[Any]) -> list[Any]:
        words = word_list(words)
        lacking = dict.fromkeys(w for w in words if isinstance(w, Key) and w not in self)
        if not (known := [word for word in words if word not in lacking]):
            raise UserError(f"None of these words has a vector: {listed(words)}.")
        if lacking:
            log.warning(f"these words have no vector, and are left out: {listed(lacking)}")
        return known

    def _query(self, positive: Terms, negative: Terms) -> tuple[Matrix, Matrix, set[int]]:
        """Each term's weight and vector, and the rows of the terms that are words."""
        weights, vectors, own = [], [], set[int]()
        for sign, terms in ((1.0, positive), (-1.0, negative)):
            for term in _as_list(terms):
                item, weight = term if isinstance(term, tuple | list) else (term, sign)
                if not isinstance(item, np.ndarray):
                    own |= {self.get_index(item, -1)} - {-1}
                    item = self.get_vector(item, norm=True)
                weights.append(weight)
                vectors.append(item)
        if not vectors:
            raise UserError("A query needs at least one word.")
        return np.array(weights, np.float32), np.array(vectors, np.float32), own

    def _best(self, scores: Matrix, own: set[int], count: int | None) -> Any:
        if count is None:
            return scores
        rows = highest(scores, max(count, 0) + len(own)).tolist()
        best = [(self.index_to_key[row], float(scores[row])) for row in rows if row not in own]
        return best[: max(count, 0)]


def _as_list(terms: Any) -> list[Any]:
    if isinstance(terms, Key) or (isinstance(terms, np.ndarray) and terms.ndim == 1):
        return [terms]
    return [] if terms is None else list(terms)
