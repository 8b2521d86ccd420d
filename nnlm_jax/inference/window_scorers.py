"""The scorers of models that see a fixed window: networks on the devices, and listed n-grams."""

import math
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PyTree
from numpy.typing import NDArray

from nnlm_jax.data.batches.windows import Windows
from nnlm_jax.data.vocab import EOS_ID
from nnlm_jax.inference.reader import Reader
from nnlm_jax.inference.scoring import Ids, LogProbs, Opening, Positions, Scorer, Sequences
from nnlm_jax.models.base import BacksOff, PredictsWords
from nnlm_jax.training.devices import Devices, find_devices

_STEPS_PER_CALL = 16
_FEWEST_ROWS = 32
# Logits that one device works on at a time: more were no faster on a CPU.
_CPU_LOGITS, _ACCELERATOR_LOGITS = 1 << 23, 1 << 26


def scorer_of(model: PredictsWords, reader: Reader, devices: Devices | None) -> Scorer:
    """It has no weights until `with_params` gives it some. By default it uses all the devices."""
    if isinstance(model, BacksOff):
        return BackoffScorer(model, reader)
    return NetworkScorer(model, reader, devices or find_devices(None))


class WindowScorer(Scorer):
    def __init__(self, model: Any, reader: Reader) -> None:
        self.model, self.reader = model, reader
        self.context_size, self.across_lines = model.window, model.across_lines

    def windows(self, text: Sequences) -> tuple[Windows, Positions]:
        """The text's windows, and the targets' positions among them."""
        size = len(lead_in := self._lead_in(text.opening))
        ids = np.insert(text.ids, text.starts.repeat(size), np.tile(lead_in, len(text.starts)))
        starts = text.starts + size * np.arange(len(text.starts))
        positions = text.positions + size * np.searchsorted(text.starts, text.positions, "right")
        return self.model.windows(ids, starts), positions

    def contexts(self, text: Sequences) -> Ids:
        windows, positions = self.windows(text)
        return windows.contexts(positions)

    def window(self, text: Sequences) -> Ids:
        return self.contexts(text)[0]

    def _lead_in(self, opening: Opening) -> Ids:
        """The ids that stand in for what came before a sequence."""
        if opening == "mid-line":
            return np.full(self.context_size, self.model.blank_id, np.int32)
        # Across lines, training has `<s>` only at a file's start. A line follows another's end.
        if opening == "line" and self.across_lines:
            return np.append(self.model.earlier_line(), EOS_ID).astype(np.int32)
        return np.zeros(0, np.int32)


class NetworkScorer(WindowScorer):
    def __init__(self, model: Any, reader: Reader, devices: Devices) -> None:
        def apply(params: PyTree, *inputs: Array, method: str = "__call__") -> Array:
            with jax.default_matmul_precision("highest"):  # else a GPU or TPU would round
                return model.apply({"params": params}, *inputs, method=method)

        def score(params: PyTree, batches: list[Array]) -> Array:
            return jax.lax.map(lambda batch: apply(params, *batch, method="log_prob"), batches)

        super().__init__(model, reader)
        self._score, self._apply, self._devices = devices.mapping(score), jax.jit(apply), devices
        logits = _CPU_LOGITS if devices.are_cpus else _ACCELERATOR_LOGITS
        self._most_rows = _power_of_two(min(logits / 2 / len(model.vocab), 4096))

    def log_probs(self, text: Sequences) -> LogProbs:
        (windows, positions), devices, found = self.windows(text), self._devices, []
        # Powers of two keep the shapes, and so the compilations, few.
        rows = max(_power_of_two(len(text) / len(devices)), _FEWEST_ROWS)
        size = min(rows, self._most_rows) * len(devices)
        steps = min(_power_of_two(len(text) / size), _STEPS_PER_CALL)
        for start in range(0, len(text), steps * size):
            at = np.resize(positions[start : start + steps * size], (steps, size))
            shards = devices.shard([windows.contexts(at), windows.ids[at]], steps, size)
            found.append(np.asarray(self._score(self.params, shards)).swapaxes(0, 1).ravel())
        return np.concatenate(found, dtype=np.float64)[: len(text)]

    def distributions(self, text: Sequences) -> LogProbs:
        contexts = np.resize(self.contexts(text), (_power_of_two(len(text)), self.context_size))
        return np.array(self._apply(self.params, contexts), np.float64)[: len(text)]

    def ngram_lengths(self, text: Sequences) -> NDArray[np.integer]:
        given = replace(text, opening="file") if text.opening == "line" else text
        seen = (self.contexts(given) != self.vocab.bos_id).sum(1)
        return np.minimum(seen + 1, self.context_size) + 1

    def copied(self, text: Sequences) -> list[float] | None:
        return self.model.pointing(self.params, self.contexts(text)[0])


class BackoffScorer(WindowScorer):
    def log_probs(self, text: Sequences) -> LogProbs:
        return self.model.score(self.params, self.contexts(text), text.ids[text.positions])[0]

    def distributions(self, text: Sequences) -> LogProbs:
        words = np.arange(len(self.vocab))
        each = (np.broadcast_to(row, (len(words), len(row))) for row in self.contexts(text))
        return np.stack([self.model.score(self.params, contexts, words)[0] for contexts in each])

    def ngram_lengths(self, text: Sequences) -> NDArray[np.integer]:
        return self.model.score(self.params, self.contexts(text), text.ids[text.positions])[1]


def _power_of_two(at_least: float) -> int:
    return 1 << (max(math.ceil(at_least), 1) - 1).bit_length()
