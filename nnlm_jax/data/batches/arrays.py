"""Examples that a model of one's own lists in arrays."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from nnlm_jax.data.batches.examples import Batches, Places
from nnlm_jax.data.batches.order import shuffled
from nnlm_jax.support.errors import Mistake, listed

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
