"""A back-off model: p(w | c) is listed, or else it is γ(c) p(w | c without its first word).

The params are three arrays, each with one entry for each n-gram, the shortest n-grams first.
"keys" is sorted, and an n-gram's key is (1 + the index of the n-gram without its first word) ×
(V + 1) + the id of that first word. A unigram's index is therefore its word's id. "log_probs" holds
ln p, and "backoffs" holds ln γ for the n-gram as a context.
"""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data.vocab import Vocab

Ids = NDArray[np.integer]
Params = dict[str, np.ndarray]

_LISTED_AT_ONCE = 1 << 16


class ListedNGrams:
    """Looks up and enumerates the n-grams of a back-off model."""

    vocab: Vocab
    order: int

    blank_id: ClassVar[int] = -1  # an id that matches no n-gram

    def score(self, params: Params, context: Ids, target: Ids) -> tuple[NDArray[np.float64], Ids]:
        """Each target's log-probability, and the length of the longest n-gram that ends in it.

        As in KenLM, a context begins at its last <s>. Any <s> before that is padding, so the
        `<s> <s>` n-grams that IRSTLM lists are never used.
        """
        log_probs, lengths = params["log_probs"][target].astype(np.float64), np.ones_like(target)
        gram, history = target, np.full(len(target), -1)  # indices, where -1 is the empty n-gram
        for words in context.T[::-1][: self.order - 1]:
            gram, history = (self._extended(params["keys"], at, words) for at in (gram, history))
            backed_off = log_probs + np.where(history >= 0, params["backoffs"][history], 0)
            log_probs = np.where(gram >= 0, params["log_probs"][gram], backed_off)
            lengths += gram >= 0
            gram, history = (np.where(words == self.vocab.bos_id, -2, at) for at in (gram, history))
        return log_probs, lengths

    def sizes(self, params: Params) -> list[int]:
        """How many n-grams there are of each length, from 1."""
        keys, edges = params["keys"], [0, len(self.vocab) + 1]
        while edges[-1] < len(keys):
            edges.append(int(np.searchsorted(keys, (edges[-1] + 1) * edges[1])))
        return np.diff(edges).tolist()

    def ngrams(self, params: Params, n: int) -> Iterator[tuple[Ids, NDArray, NDArray]]:
        """The n-grams of length n, in batches: their ids, ln p, and ln of their back-off weight."""
        sizes, ids = self.sizes(params), len(self.vocab) + 1
        for at in range(sum(sizes[: n - 1]), stop := sum(sizes[:n]), _LISTED_AT_ONCE):
            entries = rest = np.arange(at, min(at + _LISTED_AT_ONCE, stop))
            grams = np.empty((len(entries), n), int)
            for place in range(n):
                rest, grams[:, place] = np.divmod(params["keys"][rest] - ids, ids)
            yield grams, params["log_probs"][entries], params["backoffs"][entries]

    def _extended(self, keys: Ids, entries: Ids, words: Ids) -> Ids:
        """The index of each n-gram with a word put before it, or -2 where that isn't listed."""
        wanted = (entries.astype(np.int64) + 1) * (len(self.vocab) + 1) + words
        found = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        return np.where((keys[found] == wanted) & (words != self.blank_id), found, -2)

    def keys_of(self, params: Params, grams: Ids) -> Ids:
        """The keys of new n-grams. That of one whose suffix isn't in `params` is below 0."""
        entries = np.full(len(grams), -1)
        for words in grams.T[:0:-1]:
            entries = self._extended(params["keys"], entries, words)
        return (entries.astype(np.int64) + 1) * (len(self.vocab) + 1) + grams[:, 0]
