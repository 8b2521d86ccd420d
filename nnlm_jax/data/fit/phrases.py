"""Phrases (Mikolov et al., 2013): `new york` becomes `new_york`, if the two often co-occur."""

from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data import mapped
from nnlm_jax.data.fit.numbering import CHUNK, Numbered, number
from nnlm_jax.data.fit.parallel import MARK, grouped, portion_of
from nnlm_jax.data.vocab import EOS, EOS_ID, JOINER, Pair

ROUNDS = 2  # of joining, so a phrase has up to four words
DISCOUNT = 5  # δ, which keeps two rare words from making a phrase by chance


def find_phrases(text: Numbered, threshold: float) -> frozenset[Pair]:
    """The pairs whose (count(ab) - δ) × tokens / (count(a) × count(b)) exceeds the threshold."""
    counts, types, starts = text.counts(), text.types, text.starts
    counts[EOS_ID] = 0
    tokens = counts.sum()
    # count(ab) is at most either word's count, so only these words can reach the threshold.
    possible = (counts > DISCOUNT) & (counts * threshold < tokens)
    possible &= np.array([any(map(str.isalnum, token)) for token in types])  # no punctuation
    possible[: EOS_ID + 1] = False

    keys, pair_counts = np.zeros(0, np.int64), np.zeros(0)
    pending: list[NDArray[np.int64]] = []
    for done, chunk in enumerate(mapped.chunks(text.numbers, CHUNK, overlap=1)):
        at = np.flatnonzero(possible[chunk[:-1]] & possible[chunk[1:]])
        at = at[~np.isin(done * CHUNK + at + 1, starts)]
        pending.append(chunk[at].astype(np.int64) << 32 | chunk[at + 1])
        if sum(map(len, pending)) > len(keys):  # merging more often would take quadratic time
            keys, pair_counts, pending = *_merged(keys, pair_counts, pending), []
    keys, pair_counts = _merged(keys, pair_counts, pending)

    a, b = keys >> 32, keys & 0xFFFFFFFF
    kept = (pair_counts - DISCOUNT) * tokens / counts[a] / counts[b] > threshold
    return frozenset((types[i], types[j]) for i, j in zip(a[kept], b[kept], strict=True))


def join_phrases(text: Numbered, rounds: Sequence[Set[Pair]]) -> Numbered:
    """`with_phrases` for a whole text. No phrase reaches from one of its parts into the next."""

    def stream() -> Iterator[list[str]]:
        tokens = np.array(text.types, object)
        for part in np.split(text.numbers, text.offsets)[1:]:
            yield [MARK]
            yield from (tokens[chunk].tolist() for chunk in mapped.chunks(part, CHUNK))

    if not rounds:
        return text
    portions = map(portion_of, grouped(with_phrases(stream(), rounds)))
    numbers, types, offsets = number(portions, text.types)
    return replace(text, numbers=numbers, types=types, offsets=offsets)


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
