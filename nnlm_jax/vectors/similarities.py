"""How near words, and lists of words, are to each other."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed, missing_extra
from nnlm_jax.vectors.table import Key, Matrix, WordTable, unit, word_list

Term = Key | np.ndarray | tuple[Any, float]  # a word or a vector, with or without a weight
Terms = Term | Iterable[Term] | None


class Similarities(WordTable):
    def similarity(self, w1: Key, w2: Key) -> float:
        """The cosine, or 0 for a vector of zeros.

        Args:
            w1: A word, or its row.
            w2: Another.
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
        """The (word, cosine) nearest to the sum of the `positive` less the `negative` unit vectors.

        The query's own words are left out.

        Args:
            positive: Words or vectors, each with or without a weight.
            negative: Likewise.
            topn: How many to give. With None, the cosine of every word, as an array.
            restrict_vocab: Search only this many of the most frequent words.
        """
        weights, vectors, own = self._query(positive, negative)
        return self._best(
            self.get_normed_vectors()[:restrict_vocab] @ unit(weights @ vectors), own, topn
        )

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
        shifted = (1 + self.get_normed_vectors()[:restrict_vocab] @ vectors.T) / 2
        scores = shifted[:, weights > 0].prod(1) / (shifted[:, weights < 0].prod(1) + 1e-6)
        return self._best(scores, own, topn)

    def doesnt_match(self, words: Iterable[str]) -> str:
        """The word that lies farthest from the mean of them all.

        Args:
            words: Those without a vector are left out, with a warning.
        """
        known = self._having_vectors(words)
        units = unit(self[known])
        return known[int(np.argmin(units @ units.mean(0)))]

    def similar_by_word(
        self, word: Key, topn: int | None = 10, restrict_vocab: int | None = None
    ) -> Any:
        """`most_similar`, for one word.

        Args:
            word: The query.
            topn: As for `most_similar`.
            restrict_vocab: As for `most_similar`.
        """
        return self.most_similar([word], topn=topn, restrict_vocab=restrict_vocab)

    def similar_by_key(
        self, key: Key, topn: int | None = 10, restrict_vocab: int | None = None
    ) -> Any:
        """`most_similar`, for one word.

        Args:
            key: The query.
            topn: As for `most_similar`.
            restrict_vocab: As for `most_similar`.
        """
        return self.most_similar([key], topn=topn, restrict_vocab=restrict_vocab)

    def similar_by_vector(
        self, vector: ArrayLike, topn: int | None = 10, restrict_vocab: int | None = None
    ) -> Any:
        """`most_similar`, for one vector.

        Args:
            vector: The query.
            topn: As for `most_similar`.
            restrict_vocab: As for `most_similar`.
        """
        return self.most_similar([np.asarray(vector)], topn=topn, restrict_vocab=restrict_vocab)

    def most_similar_to_given(self, key1: Key, keys_list: Iterable[Key]) -> Key:
        """The one of a list that is nearest.

        Args:
            key1: A word, or its row.
            keys_list: Those to choose from.
        """
        return max(word_list(keys_list), key=lambda key: self.similarity(key1, key))

    def distance(self, w1: Key, w2: Key) -> float:
        """1 less the cosine.

        Args:
            w1: A word, or its row.
            w2: Another.
        """
        return 1 - self.similarity(w1, w2)

    def distances(self, word_or_vector: Key | ArrayLike, other_words: Iterable[Key] = ()) -> Matrix:
        """`distance` to each of some words.

        Args:
            word_or_vector: From where.
            other_words: By default, all.
        """
        is_word, others = isinstance(word_or_vector, Key), word_list(other_words)
        start = self[word_or_vector] if is_word else np.asarray(word_or_vector, np.float32)  # type: ignore[index]
        return 1 - (unit(self[others]) if others else self.get_normed_vectors()) @ unit(start)

    def closer_than(self, key1: Key, key2: Key) -> list[str]:
        """The words that are nearer to the first than the second is, the most frequent first.

        Args:
            key1: A word, or its row.
            key2: Another.
        """
        distances, own = self.distances(key1), self.get_index(key1, -1)
        rows = np.flatnonzero(distances < distances[self.get_index(key2)])
        return [self.index_to_key[row] for row in rows if row != own]

    def rank(self, key1: Key, key2: Key) -> int:
        """The second's place among the first's neighbours, from 1.

        Args:
            key1: A word, or its row.
            key2: Another.
        """
        return len(self.closer_than(key1, key2)) + 1

    def n_similarity(self, ws1: Iterable[Key], ws2: Iterable[Key]) -> float:
        """The cosine of two lists' means. Words without a vector are left out, with a warning.

        Args:
            ws1: Some words.
            ws2: Others.
        """
        one, other = (self[self._having_vectors(words)].mean(0) for words in (ws1, ws2))
        return float(unit(one) @ unit(other))

    def wmdistance(
        self, document1: Iterable[str], document2: Iterable[str], norm: bool = True
    ) -> float:
        """Word Mover's Distance (Kusner et al., 2015), or inf if either has no known word.

        It needs the extra `wmd`.

        Args:
            document1: A list of words. Those without a vector are left out.
            document2: Another.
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

    def _having_vectors(self, words: Iterable[Any]) -> list[Any]:
        words = word_list(words)
        lacking = dict.fromkeys(w for w in words if isinstance(w, str) and w not in self)
        if not (known := [word for word in words if word not in lacking]):
            raise UserError(f"None of these words has a vector: {listed(words)}.")
        if lacking:
            log.warning(f"left out, having no vector: {listed(lacking)}")
        return known

    def _query(self, positive: Terms, negative: Terms) -> tuple[Matrix, Matrix, set[int]]:
        """Each term's weight and vector, and the rows of those that are words."""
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
        rows = np.argsort(-scores, kind="stable")[: max(count, 0) + len(own)].tolist()
        best = [(self.index_to_key[row], float(scores[row])) for row in rows if row not in own]
        return best[: max(count, 0)]


def _as_list(terms: Any) -> list[Any]:
    if isinstance(terms, Key) or (isinstance(terms, np.ndarray) and terms.ndim == 1):
        return [terms]
    return [] if terms is None else list(terms)
