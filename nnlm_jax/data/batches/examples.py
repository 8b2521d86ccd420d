"""What the training loop needs of a model's examples."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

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


def batches(
    examples: Examples, step: int, count: int, share: slice = slice(None), threads: int = 1
) -> Batches:
    """A share of the batches of `count` steps, which must all be in one epoch."""
    epoch, first = divmod(step, examples.steps_per_epoch)
    starts = np.arange(first, first + count)[:, None] * examples.per_step
    places = starts + np.arange(examples.per_step)[share]
    if min(threads, count) <= 1:
        return examples.at(epoch, places)
    with ThreadPoolExecutor(threads) as pool:
        parts = [
            *pool.map(partial(examples.at, epoch), np.array_split(places, min(threads, count)))
        ]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def one_batch(examples: Examples, step: int) -> Batches:
    """Without the axis of steps."""
    return {name: array[0] for name, array in batches(examples, step, 1).items()}
