"""Runs of neighbouring words, each with a row of its own after the V words' rows.

An n-gram's key is V × the row of the n-gram without its last word, plus that word's id. The keys
are sorted, so a key's place among them says which row it has.
"""

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data.vocab import EOS_ID, UNK_ID

Ids = NDArray[np.int32]
Keys = NDArray[np.int64]


def repeated_ngrams(ids: Ids, words: int, longest: int) -> Keys:
    """The keys of the n-grams, from n = 2, that the text has at least twice."""
    keys, rows = np.zeros(0, np.int64), ids
    for _ in range(1, longest):
        found, counts = np.unique(wanted := _extended(rows, ids, words), return_counts=True)
        keys = np.append(keys, found[(counts > 1) & (found >= 0)])
        rows = _rows(wanted, keys, words)
    return keys


def with_ngrams(ids: Ids, words: int, longest: int, keys: Keys) -> Ids:
    """The text, in which each word is followed by the rows of the known n-grams that end in it."""
    columns = [ids]
    for _ in range(1, longest):
        columns.append(_rows(_extended(columns[-1], ids, words), keys, words))
    rows = np.stack(columns, axis=1)
    return rows[(rows != UNK_ID) | (np.arange(longest) == 0)]


def _extended(rows: Ids, ids: Ids, words: int) -> Keys:
    """At each place, the key of the row before it with this word added, or -1."""
    before = np.append(UNK_ID, rows[:-1]).astype(np.int64)
    return np.where((before > EOS_ID) & (ids > EOS_ID), before * words + ids, -1)


def _rows(wanted: Keys, keys: Keys, words: int) -> Ids:
    places = np.searchsorted(keys, wanted)
    return np.where(np.append(keys, -2)[places] == wanted, words + places, UNK_ID).astype(np.int32)
