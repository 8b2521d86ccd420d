"""Exact log-probabilities of windows: on the devices, or looked up among n-grams."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PyTree
from numpy.typing import NDArray

from nnlm_jax.data.batches.windows import ListedWindows, Windows
from nnlm_jax.models.base import BacksOff, PredictsWords
from nnlm_jax.support.console import progress
from nnlm_jax.training.devices import Devices
from nnlm_jax.training.programs import Shared

Scored = Windows | ListedWindows

_STEPS_PER_CALL = 16
_FEWEST_ROWS = 32
_HOST_ROWS = 1 << 16
# Logits that one device works on at a time: more were no faster on a CPU.
_CPU_LOGITS, _ACCELERATOR_LOGITS = 1 << 23, 1 << 26


def perplexity(log_prob: float, predictions: int) -> float:
    """From the summed natural log-probability."""
    try:
        return math.exp(-log_prob / predictions)
    except OverflowError:
        return math.inf


class Scorer(ABC):
    @abstractmethod
    def log_probs(self, params: PyTree, windows: Scored) -> Iterator[NDArray[np.float64]]:
        """The natural log-probability of each target, in order, some thousands at a time."""

    @abstractmethod
    def distribution(self, params: PyTree, context: NDArray[np.int32]) -> NDArray[np.float64]:
        """The natural log-probability of every word after one context."""

    @abstractmethod
    def lengths(self, params: PyTree, windows: Scored) -> Iterator[NDArray[np.integer]]:
        """How many tokens each prediction rests on, with its target and at most one `<s>`."""


class DeviceScorer(Scorer):
    def __init__(self, model: Any, devices: Devices) -> None:
        def apply(params: PyTree, *inputs: Array, method: str = "__call__") -> Array:
            with jax.default_matmul_precision("highest"):  # else a GPU or TPU would round
                return model.apply({"params": params}, *inputs, method=method)

        def score(params: PyTree, batches: list[Array]) -> Array:
            return jax.lax.map(lambda batch: apply(params, *batch, method="log_prob"), batches)

        self._score, self._apply, self._devices = devices.mapping(score), Shared(apply), devices
        self._bos_id = model.vocab.bos_id
        logits = _CPU_LOGITS if devices.are_cpus else _ACCELERATOR_LOGITS
        self._most_rows = _power_of_two(min(logits / 2 / len(model.vocab), 4096))

    def log_probs(self, params: PyTree, windows: Scored) -> Iterator[NDArray[np.float64]]:
        # Powers of two keep the shapes, and so the compilations, few.
        each = max(_power_of_two(len(windows) / len(self._devices)), _FEWEST_ROWS)
        size = min(each, self._most_rows) * len(self._devices)
        steps = min(_power_of_two(len(windows) / size), _STEPS_PER_CALL)
        with progress("scoring", total=len(windows), unit=" tokens", unit_scale=True) as bar:
            for context, target in windows.in_order(steps * size):
                batches = [np.resize(a, (steps, size, *a.shape[1:])) for a in (context, target)]
                scores = np.asarray(self._score(params, self._devices.shard(batches, steps, size)))
                bar.update(len(target))
                yield scores.swapaxes(0, 1).ravel()[: len(target)].astype(np.float64)

    def distribution(self, params: PyTree, context: NDArray[np.int32]) -> NDArray[np.float64]:
        return np.array(self._apply(params, context[None])[0], np.float64)

    def lengths(self, params: PyTree, windows: Scored) -> Iterator[NDArray[np.integer]]:
        for context, _ in windows.in_order(_HOST_ROWS):
            yield np.minimum((context != self._bos_id).sum(1) + 1, context.shape[1]) + 1


class CountScorer(Scorer):
    def __init__(self, model: BacksOff) -> None:
        self._model = model

    def log_probs(self, params: PyTree, windows: Scored) -> Iterator[NDArray[np.float64]]:
        return (self._model.score(params, *batch)[0] for batch in windows.in_order(_HOST_ROWS))

    def distribution(self, params: PyTree, context: NDArray[np.int32]) -> NDArray[np.float64]:
        words = np.arange(len(self._model.vocab))
        return self._model.score(params, np.tile(context, (len(words), 1)), words)[0]

    def lengths(self, params: PyTree, windows: Scored) -> Iterator[NDArray[np.integer]]:
        return (self._model.score(params, *batch)[1] for batch in windows.in_order(_HOST_ROWS))


def scorer_of(model: PredictsWords, devices: Devices) -> Scorer:
    if isinstance(model, Scorer):
        return model
    return CountScorer(model) if isinstance(model, BacksOff) else DeviceScorer(model, devices)


def _power_of_two(at_least: float) -> int:
    return 1 << (max(math.ceil(at_least), 1) - 1).bit_length()
