"""Windows, cut from a split's flat ids by position. They are never stored."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data.batches.examples import Batches, Places, shuffled
from nnlm_jax.data.encode import Split
from nnlm_jax.data.vocab import EOS_ID


@dataclass(frozen=True)
class Windows:
    """One example for each id: that id as the target, and the `width` before it as the context."""

    ids: NDArray[np.int32]
    starts: NDArray[np.int64]
    width: int
    across_lines: bool
    bos_id: int

    def __len__(self) -> int:
        return len(self.ids)

    def contexts(self, positions: NDArray[np.int64]) -> NDArray[np.int32]:
        before = positions[..., None] + np.arange(-self.width, 0)
        context = self.ids.take(before, mode="clip")
        outside = before < self.start_of(positions)[..., None]
        if not self.across_lines:
            outside |= np.logical_or.accumulate(context[..., ::-1] == EOS_ID, -1)[..., ::-1]
        context[outside] = self.bos_id
        return context

    def start_of(self, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        """Where each one's file or passage begins."""
        return self.starts[np.searchsorted(self.starts, positions, "right") - 1]

    def in_order(self, size: int) -> Iterator[Batches]:
        for start in range(0, len(self), size):
            positions = np.arange(start, min(start + size, len(self)))
            yield {"context": self.contexts(positions), "target": self.ids[positions]}


@dataclass(frozen=True)
class ShuffledWindows:
    """Every window once an epoch. The last batch is filled up with examples of weight 0."""

    windows: Windows
    batch_size: int
    seed: int
    shuffle: bool = True  # else they come in the text's order
    steps_per_call: int = 32

    @property
    def per_step(self) -> int:
        return self.batch_size

    @property
    def steps_per_epoch(self) -> int:
        return -(-len(self.windows) // self.batch_size)

    def at(self, epoch: int, places: Places) -> Batches:
        size = len(self.windows)
        positions = places % size
        if self.shuffle:
            positions = shuffled(positions, size, self.seed, epoch)
        return {
            "context": self.windows.contexts(positions),
            "target": self.windows.ids[positions],
            "position": positions.astype(np.uint32),
            "weight": (places < size).astype(np.float32),
        }

    def tokens(self, epoch: int, places: Places) -> NDArray[np.integer]:
        return np.sum(places < len(self.windows), axis=1)


def split_windows(split: Split, width: int, across_lines: bool, bos_id: int) -> Windows:
    return Windows(split.ids, np.array(split.starts), width, across_lines, bos_id)
