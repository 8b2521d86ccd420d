"""What the training loop needs of a model's examples, their order, and the plainest kind.

The shuffle has no state and no index, so a run resumes exactly, on a corpus of any length.
"""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count as count_from
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nnlm_jax.support.errors import Mistake, listed

Batches = dict[str, np.ndarray]  # each array is [steps, examples, ...]
Places = NDArray[np.int64]  # [steps, examples]: where examples stand in their epoch's order


class Examples(Protocol):
    @property
    def batch_size(self) -> int:
        """The tokens in a full batch."""

    @property
    def per_step(self) -> int:
        """The examples in a batch. One may hold many tokens."""

    @property
    def steps_per_epoch(self) -> int: ...

    @property
    def steps_per_call(self) -> int:
        """Enough that the cost of a call is lost among them."""

    def at(self, epoch: int, places: Places) -> Batches:
        """The examples at these places, as a pure function of the arguments.

        "weight" says how many tokens an example counts for. One of all zeros must count for none.
        """


@runtime_checkable
class CountsTokens(Protocol):
    def tokens(self, epoch: int, places: Places) -> np.ndarray:
        """The sum of each step's weights, far sooner than `at` would give it."""


def tokens_seen(examples: Examples) -> Iterator[NDArray[np.int64]]:
    """The total after each step, some steps at a time and without end."""
    total, per_epoch, size = 0, examples.steps_per_epoch, examples.steps_per_call
    for epoch in count_from():
        for first in range(0, per_epoch, size):
            places = _places(examples, first, min(size, per_epoch - first))
            if isinstance(examples, CountsTokens):
                tokens = examples.tokens(epoch, places)
            else:
                tokens = examples.at(epoch, places)["weight"].reshape(len(places), -1).sum(1)
            yield (totals := total + tokens.astype(np.int64).cumsum())
            total = totals[-1]


def batches(
    examples: Examples, step: int, count: int, share: slice = slice(None), threads: int = 1
) -> Batches:
    """A share of the batches of `count` steps, which must all be in one epoch."""
    epoch, first = divmod(step, examples.steps_per_epoch)
    places = _places(examples, first, count, share)
    if min(threads, count) <= 1:
        return examples.at(epoch, places)
    with ThreadPoolExecutor(threads) as pool:
        parts = [
            *pool.map(partial(examples.at, epoch), np.array_split(places, min(threads, count)))
        ]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _places(examples: Examples, first: int, count: int, share: slice = slice(None)) -> Places:
    starts = np.arange(first, first + count)[:, None] * examples.per_step
    return starts + np.arange(examples.per_step)[share]


def one_batch(examples: Examples, step: int) -> Batches:
    """Without the axis of steps."""
    return {name: array[0] for name, array in batches(examples, step, 1).items()}


_ADDED = ("weight", "position")


class ShuffledArrays:
    """Each row of the arrays once an epoch.

    A batch is filled up, to a multiple of the devices, with real rows of weight 0. Zeros would give
    a loss such as log(count) a gradient of NaN.
    """

    steps_per_call = 64

    def __init__(
        self, arrays: Mapping[str, ArrayLike], batch_size: int | None, seed: int, devices: int
    ) -> None:
        self._arrays = {name: np.atleast_1d(array) for name, array in arrays.items()}
        lengths = {name: len(array) for name, array in self._arrays.items()}
        if len(set(lengths.values())) != 1 or not all(lengths.values()):
            raise Mistake(f"examples() must give arrays of one length above 0, not {lengths}.")
        if taken := [name for name in _ADDED if name in arrays]:
            raise Mistake(f"examples() gives {listed(taken)}, which each batch has. Rename it.")
        self._size, self._seed = max(lengths.values()), seed
        self.batch_size = batch_size or min(max(self._size // 256, 32), 16_384)
        self.per_step = -(-self.batch_size // devices) * devices
        self.steps_per_epoch = -(-self._size // self.batch_size)

    def at(self, epoch: int, places: Places) -> Batches:
        step, slot = np.divmod(places, self.per_step)
        places = step * self.batch_size + slot
        rows = shuffled(places % self._size, self._size, self._seed, epoch)
        return {name: array[rows] for name, array in self._arrays.items()} | {
            "position": rows.astype(np.uint32),
            "weight": ((slot < self.batch_size) & (places < self._size)).astype(np.float32),
        }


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
