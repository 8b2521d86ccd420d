"""Listed n-grams: p(w | c) is listed, or else it is γ(c) p(w | c without its first word).

The params are three arrays with an entry for each n-gram, shortest first. "keys" is sorted:
(1 + the entry of the n-gram without its first word) × (V + 1) + that word. So a word's entry is its
id. "log_probs" is ln p; "backoffs" is ln γ of the n-gram as a context.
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
    vocab: Vocab
    order: int

    blank_id: ClassVar[int] = -1  # no n-gram has it

    def score(self, params: Params, context: Ids, target: Ids) -> tuple[NDArray[np.float64], Ids]:
        """Each target's log-probability, and the length of the longest n-gram that ends in it."""
        log_probs, lengths = params["log_probs"][target].astype(np.float64), np.ones_like(target)
        gram, history = target, np.full(len(target), -1)  # as entries; -1 is the empty n-gram
        for words in context.T[::-1][: self.order - 1]:
            gram, history = (self._extended(params["keys"], at, words) for at in (gram, history))
            backed_off = log_probs + np.where(history >= 0, params["backoffs"][history], 0)
            log_probs = np.where(gram >= 0, params["log_probs"][gram], backed_off)
            lengths += gram >= 0
        return log_probs, lengths

    def sizes(self, params: Params) -> list[int]:
        """How many n-grams there are of each length, from 1."""
        keys, edges = params["keys"], [0, len(self.vocab) + 1]
        while edges[-1] < len(keys):
            edges.append(int(np.searchsorted(keys, (edges[-1] + 1) * edges[1])))
        return np.diff(edges).tolist()

    def ngrams(self, params: Params, n: int) -> Iterator[tuple[Ids, NDArray, NDArray]]:
        """Those of length n, some at a time: their ids, ln p, and ln of their back-off weights."""
        sizes, ids = self.sizes(params), len(self.vocab) + 1
        for at in range(sum(sizes[: n - 1]), stop := sum(sizes[:n]), _LISTED_AT_ONCE):
            entries = rest = np.arange(at, min(at + _LISTED_AT_ONCE, stop))
            grams = np.empty((len(entries), n), int)
            for place in range(n):
                rest, grams[:, place] = np.divmod(params["keys"][rest] - ids, ids)
            yield grams, params["log_probs"][entries], params["backoffs"][entries]

    def _extended(self, keys: Ids, entries: Ids, words: Ids) -> Ids:
        """The entry of each word followed by each entry's n-gram, or -2 if it was never seen."""
        wanted = (entries.astype(np.int64) + 1) * (len(self.vocab) + 1) + words
        found = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        return np.where((keys[found] == wanted) & (words != self.blank_id), found, -2)

    def keys_of(self, params: Params, grams: Ids) -> Ids:
        """For n-grams that are to be listed, once all their endings are."""
        entries = np.full(len(grams), -1)
        for words in grams.T[:0:-1]:
            entries = self._extended(params["keys"], entries, words)
        return (entries.astype(np.int64) + 1) * (len(self.vocab) + 1) + grams[:, 0]
