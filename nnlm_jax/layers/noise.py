"""Noise words: the negative examples for negative sampling and for ranking losses."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, UInt32
from numpy.typing import NDArray

from nnlm_jax.data.vocab import EOS_ID
from nnlm_jax.layers.dropout import random_bits

_GUIDE_BITS = 18
GUIDE_SHIFT = 31 - _GUIDE_BITS


class NoiseWords:
    """Draws `shared` words for a block, in proportion to count^power."""

    def __init__(self, counts: NDArray[np.number], power: float, shared: int) -> None:
        self._shared = shared
        weights = np.where(np.arange(len(counts)) > EOS_ID, counts**power, 0)
        self.chances = weights / weights.sum()
        self.edges = np.round(np.cumsum(self.chances) * (2**31 - 1)).astype(np.int32)
        # A guide table: a point's leading bits say where its search starts, leaving a step or two.
        cells = np.arange((1 << _GUIDE_BITS) + 1) << GUIDE_SHIFT
        self.guide = np.searchsorted(self.edges, cells, "right").astype(np.int32)

    def drawn(self, noise: UInt32[Array, " blocks"]) -> Int[Array, "blocks shared"]:
        # Stratified sampling: one draw from each of K equal slices has less variance than K
        # independent draws.
        stride = (2**31 - 1) // self._shared
        offsets = (random_bits(noise, self._shared, 0) % stride).astype(jnp.int32)
        points = jnp.arange(self._shared) * stride + offsets
        drawn = jnp.take(self.guide, points >> GUIDE_SHIFT, mode="clip")
        for bit in reversed(range(int(np.diff(self.guide).max()).bit_length())):
            drawn += (jnp.take(self.edges, drawn + (1 << bit) - 1, mode="clip") <= points) << bit
        return drawn
