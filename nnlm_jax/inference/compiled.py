"""A network's methods, compiled for scoring. Sizes are powers of two, to keep the programs few."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PyTree
from numpy.typing import NDArray

from nnlm_jax.training.devices import Devices

# Gives a method's arguments for the rows with these numbers, which come in an array of any shape.
Arguments = Callable[[NDArray[np.int64]], list[np.ndarray]]

STEPS_PER_CALL = 16
_FEWEST_ROWS = 32
# What one device works on at a time: more was no faster on a CPU.
_CPU_LOGITS, _ACCELERATOR_LOGITS = 1 << 23, 1 << 26
_CPU_TOKENS, _ACCELERATOR_TOKENS = 1 << 11, 1 << 14


class Compiled:
    def __init__(self, model: Any, devices: Devices) -> None:
        def apply(method: str, params: PyTree, *arguments: Array) -> PyTree:
            with jax.default_matmul_precision("highest"):  # else a GPU or TPU would round
                return model.apply({"params": params}, *arguments, method=method)

        def each(method: str, params: PyTree, batches: list[Array]) -> PyTree:
            return jax.lax.map(lambda batch: apply(method, params, *batch), batches)

        self._devices, self._apply = devices, jax.jit(apply, static_argnums=0)
        self._mapped = cache(lambda method: devices.mapping(partial(each, method)))
        logits = _CPU_LOGITS if devices.are_cpus else _ACCELERATOR_LOGITS
        self._most_targets = _power_of_two(min(logits / 2 / len(model.vocab), 4096))

    def at_once(self, method: str, params: PyTree, *arguments: np.ndarray) -> np.ndarray:
        """On one device."""
        count = len(arguments[0])
        padded = (np.resize(each, (_power_of_two(count), *each.shape[1:])) for each in arguments)
        return np.array(self._apply(method, params, *padded))[:count]

    def for_targets(self, method: str, params: PyTree, arguments: Arguments, count: int) -> PyTree:
        """For `count` rows, of which each makes one prediction."""
        rows = max(_power_of_two(count / len(self._devices)), _FEWEST_ROWS)
        return self._in_batches(method, params, arguments, count, min(rows, self._most_targets))

    def for_segments(self, method: str, params: PyTree, segments: np.ndarray) -> np.ndarray:
        count, length = segments.shape
        rows = min(_power_of_two(count / len(self._devices)), self.most_segments(length))
        return self._in_batches(method, params, lambda at: [segments[at]], count, rows)

    def most_segments(self, length: int) -> int:
        """In one device's batch."""
        tokens = _CPU_TOKENS if self._devices.are_cpus else _ACCELERATOR_TOKENS
        return _power_of_two(tokens / length)

    def _in_batches(
        self, method: str, params: PyTree, arguments: Arguments, count: int, rows: int
    ) -> PyTree:
        def joined(*calls: np.ndarray) -> np.ndarray:
            whole = np.concatenate([each.swapaxes(0, 1) for each in calls])
            return whole.reshape(-1, *whole.shape[3:])[:count]

        size, found = rows * len(self._devices), []
        steps = min(_power_of_two(count / size), STEPS_PER_CALL)
        for start in range(0, count, steps * size):
            at = np.resize(np.arange(start, min(start + steps * size, count)), (steps, size))
            shards = self._devices.shard(arguments(at), steps, size)
            found.append(jax.device_get(self._mapped(method)(params, shards)))
        return jax.tree.map(joined, *found)


def _power_of_two(at_least: float) -> int:
    return 1 << (max(math.ceil(at_least), 1) - 1).bit_length()
