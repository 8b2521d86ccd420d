"""A shuffle with no state and no index, so a run resumes exactly, on a corpus of any length."""

import numpy as np
from numpy.typing import NDArray

MULTIPLIERS = 0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93

_ROUNDS = 6


def shuffled(places: NDArray[np.int64], size: int, seed: int, epoch: int) -> NDArray[np.int64]:
    """What stands at `places` in a random permutation of `range(size)`.

    A Feistel network permutes the next power of four; what lands past `size` goes round again.
    """
    keys, half = round_keys(seed, epoch), half_bits(size)
    values = places.astype(np.uint64).ravel()
    pending = np.arange(len(values))
    while len(pending):
        left, right = values[pending] >> half, values[pending] & ((1 << half) - 1)
        for key in keys:
            mixed = (right + key) * MULTIPLIERS[0]
            mixed = (mixed ^ (mixed >> 32)) * MULTIPLIERS[1]
            left, right = right, left ^ (mixed >> (64 - half))
        values[pending] = (left << half) | right
        pending = pending[values[pending] >= size]
    return values.astype(np.int64).reshape(places.shape)


def round_keys(seed: int, epoch: int) -> NDArray[np.uint64]:
    return np.random.SeedSequence([seed, epoch]).generate_state(_ROUNDS, np.uint64).view(np.uint64)


def half_bits(size: int) -> int:
    return max(1, ((size - 1).bit_length() + 1) // 2)
