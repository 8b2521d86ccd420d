"""`ShuffledWindows`, on the device: a host can't cut windows as fast as a GPU takes them.

A call then needs only each example's place in the epoch. The examples are the host's, bit for bit.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from nnlm_jax.data.batches.examples import MULTIPLIERS, Batches, Places, half_bits, round_keys
from nnlm_jax.data.batches.windows import ShuffledWindows
from nnlm_jax.data.vocab import EOS_ID
from nnlm_jax.models.base import Batch


class Wide(NamedTuple):
    """64 bits, which JAX has only under a switch for the whole process."""

    high: Array
    low: Array


@dataclass(frozen=True)
class OnlyPlaces(ShuffledWindows):
    def at(self, epoch: int, places: Places) -> Batches:
        size = len(self.windows)
        return {"place": (places % size).astype("u4"), "weight": (places < size).astype("f4")}

    def text(self) -> dict[str, np.ndarray]:
        return {"ids": self.windows.ids, "starts": self.windows.starts.astype(np.int32)}

    def keys(self, epoch: int) -> np.ndarray:
        return np.stack(np.divmod(round_keys(self.seed, epoch), 1 << 32), axis=1).astype(np.uint32)


@dataclass(frozen=True)
class Cut:
    width: int
    across_lines: bool
    bos_id: int
    shuffle: bool = True

    def __call__(self, text: dict[str, Array], keys: Array, batches: Batch) -> Batch:
        ids, starts = text["ids"], text["starts"]
        places = batches["place"]
        positions = (_shuffled(places, len(ids), keys) if self.shuffle else places).astype(
            jnp.int32
        )
        before = positions[..., None] + jnp.arange(-self.width, 0)
        context = ids.take(before, mode="clip")
        outside = before < starts[jnp.searchsorted(starts, positions, "right") - 1][..., None]
        if not self.across_lines:
            outside |= before <= jnp.where(context == EOS_ID, before, -1).max(-1, keepdims=True)
        return {
            "context": jnp.where(outside, self.bos_id, context),
            "target": ids[positions],
            "position": positions.astype(jnp.uint32),
            "weight": batches["weight"],
        }


def _shuffled(places: Array, size: int, keys: Array) -> Array:
    half, past = half_bits(size), np.uint32(size)

    def permuted(values: Array) -> Array:
        left, right = values >> half, values & ((1 << half) - 1)
        for high, low in keys:
            mixed = _times(Wide(high + (right + low < right), right + low), MULTIPLIERS[0])
            mixed = _times(Wide(mixed.high, mixed.low ^ mixed.high), MULTIPLIERS[1])
            left, right = right, left ^ (mixed.high >> (32 - half))
        return (left << half) | right

    return jax.lax.while_loop(
        lambda values: (values >= past).any(),
        lambda values: jnp.where(values >= past, permuted(values), values),
        permuted(places),
    )


def _times(x: Wide, factor: int) -> Wide:
    high, low = map(np.uint32, divmod(factor, 1 << 32))
    (a, b), (c, d) = ((n >> 16, n & 0xFFFF) for n in (x.low, low))
    middle = a * d + (b * d >> 16)
    carried = a * c + (middle >> 16) + ((middle & 0xFFFF) + b * c >> 16)
    return Wide(carried + x.high * low + x.low * high, x.low * low)
