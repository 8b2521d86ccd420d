"""Phrases (Mikolov et al., 2013): `new york` becomes `new_york`, if the two often co-occur."""

from collections.abc import Iterable, Iterator, Sequence, Set

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data.numbering import Numbered
from nnlm_jax.data.vocab import EOS, EOS_ID, JOINER, Pair

DISCOUNT = 5  # δ, which keeps two rare words from making a phrase by chance


def find_phrases(text: Numbered, types: Sequence[str], threshold: float) -> frozenset[Pair]:
    """The pairs whose (count(ab) - δ) × tokens / (count(a) × count(b)) exceeds the threshold."""
    counts = text.counts(len(types))
    counts[EOS_ID] = 0
    tokens = counts.sum()
    # count(ab) is at most either word's count, so only these words can reach the threshold.
    possible = (counts > DISCOUNT) & (counts * threshold < tokens)
    possible &= np.array([any(map(str.isalnum, token)) for token in types])  # no punctuation
    possible[: EOS_ID + 1] = False

    keys, pair_counts = np.zeros(0, np.int64), np.zeros(0)
    pending: list[NDArray[np.int64]] = []
    for chunk in text.chunks(overlap=1):
        at = np.flatnonzero(possible[chunk[:-1]] & possible[chunk[1:]])
        pending.append(chunk[at].astype(np.int64) << 32 | chunk[at + 1])
        if sum(map(len, pending)) > len(keys):  # merging more often would take quadratic time
            keys, pair_counts, pending = *_merged(keys, pair_counts, pending), []
    keys, pair_counts = _merged(keys, pair_counts, pending)

    a, b = keys >> 32, keys & 0xFFFFFFFF
    kept = (pair_counts - DISCOUNT) * tokens / counts[a] / counts[b] > threshold
    return frozenset((types[i], types[j]) for i, j in zip(a[kept], b[kept], strict=True))


def with_phrases(stream: Iterable[list[str]], rounds: Iterable[Set[Pair]]) -> Iterable[list[str]]:
    """Each round joins pairs from left to right, so a later round can lengthen a phrase."""
    for pairs in rounds:
        stream = _joined(stream, pairs)
    return stream


def _joined(stream: Iterable[list[str]], pairs: Set[Pair]) -> Iterator[list[str]]:
    first_words, held = {a for a, _ in pairs} - {EOS}, ""
    for tokens in stream:
        joined = []
        for token in tokens:
            if held:
                first, held = held, ""
                if (first, token) in pairs:
                    joined.append(first + JOINER + token)
                    continue
                joined.append(first)
            if token in first_words:
                held = token
            else:
                joined.append(token)
        yield joined
    yield [held] if held else []


def _merged(
    keys: NDArray[np.int64], counts: NDArray, more: list[NDArray[np.int64]]
) -> tuple[NDArray[np.int64], NDArray]:
    merged, places = np.unique(np.concatenate([keys, *more]), return_inverse=True)
    return merged, np.bincount(places, np.append(counts, np.ones(len(places) - len(keys))))
