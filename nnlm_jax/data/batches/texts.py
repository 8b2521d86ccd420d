"""A classifier's examples: whole labelled texts."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nnlm_jax.data.batches.examples import Batches, Places, shuffled
from nnlm_jax.data.encode import line_edges
from nnlm_jax.data.vocab import UNK_ID


@dataclass(frozen=True)
class ShuffledTexts:
    """Each text once an epoch: all its words or, of more than `length`, a fresh even sample."""

    ids: NDArray[np.int32]
    edges: NDArray[np.int64]
    labels: NDArray[np.int32]  # a class for each text, or a row of them that -1 fills up
    length: int
    batch_size: int
    seed: int
    steps_per_call: int = 64

    @classmethod
    def of(
        cls, ids: NDArray[np.int32], labels: ArrayLike, most: int, batch_size: int, seed: int
    ) -> "ShuffledTexts":
        edges = line_edges(ids)
        length = min(most, int(np.diff(edges).max()) - 1)
        return cls(ids, edges, np.array(labels, np.int32), length, batch_size, seed)

    @property
    def per_step(self) -> int:
        return self.batch_size

    @property
    def steps_per_epoch(self) -> int:
        return -(-len(self.labels) // self.batch_size)

    def at(self, epoch: int, places: Places) -> Batches:
        size = len(self.labels)
        texts = shuffled(places % size, size, self.seed, epoch)
        words = (self.edges[texts + 1] - self.edges[texts] - 1)[..., None]
        offset = np.random.default_rng([self.seed, epoch, 1]).random()
        at = ((np.arange(self.length) + offset) * np.maximum(words / self.length, 1)).astype(int)
        ids = self.ids.take(self.edges[texts][..., None] + at, mode="clip")
        return {
            "words": np.where(at < words, ids, UNK_ID),
            "label": self.labels[texts],
            "position": texts.astype(np.uint32),
            "weight": (places < size).astype(np.float32),
        }
