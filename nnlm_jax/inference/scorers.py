"""The scorers: of listed n-grams, and of networks, which read a window or a segment at a time."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import PyTree
from numpy.typing import NDArray

from nnlm_jax.data.batches.windows import Windows
from nnlm_jax.data.fit.reader import Reader
from nnlm_jax.data.vocab import EOS_ID
from nnlm_jax.inference.compiled import STEPS_PER_CALL, Compiled
from nnlm_jax.inference.pretrained import Pretrained, PretrainedScorer
from nnlm_jax.inference.scoring import (
    Ids,
    LogProbs,
    Opening,
    Overlapping,
    Positions,
    Scorer,
    Sequences,
)
from nnlm_jax.models.base import BacksOff, FitsOnValidation, PredictsWords, ReadsSegments
from nnlm_jax.training.devices import Devices, find_devices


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


class BackoffScorer(WindowScorer):
    def log_probs(self, text: Sequences) -> LogProbs:
        return self.model.score(self.params, self.contexts(text), text.ids[text.positions])[0]

    def distributions(self, text: Sequences) -> LogProbs:
        words = np.arange(len(self.vocab))
        each = (np.broadcast_to(row, (len(words), len(row))) for row in self.contexts(text))
        return np.stack([self.model.score(self.params, contexts, words)[0] for contexts in each])

    def ngram_lengths(self, text: Sequences) -> NDArray[np.integer]:
        return self.model.score(self.params, self.contexts(text), text.ids[text.positions])[1]


def scorer_of(model: PredictsWords, reader: Reader, devices: Devices | None) -> Scorer:
    """It has no weights until `with_params` gives it some. By default it uses all the devices."""
    if isinstance(model, BacksOff):
        return BackoffScorer(model, reader)
    if isinstance(model, Pretrained):
        return PretrainedScorer(model, reader)
    kind = SegmentScorer if isinstance(model, ReadsSegments) else WindowNetworkScorer
    return kind(model, reader, devices or find_devices(None))


class NetworkScorer(Scorer):
    def __init__(self, model: Any, reader: Reader, devices: Devices) -> None:
        self.model, self.reader, self.compiled = model, reader, Compiled(model, devices)
        self.context_size, self.across_lines = model.window, model.across_lines

    @abstractmethod
    def states(self, text: Sequences, method: str = "states") -> NDArray[np.float32]:
        """For each target, the vector that meets the output table, or another method's."""

    @abstractmethod
    def words_before(self, text: Sequences) -> Ids:
        """For each target, those that a pointer sees."""

    def encoded(self, text: Sequences) -> NDArray[np.float32]:
        return self.states(text, "encoded")

    def evidence(self, text: Sequences) -> PyTree:
        """What a pointer's weights are fitted on."""
        each = self.states(text), self.words_before(text), text.ids[text.positions]
        return self.compiled.for_targets(
            "evidence", self.params, lambda at: [array[at] for array in each], len(text)
        )

    def copied(self, text: Sequences) -> list[float] | None:
        if not (isinstance(self.model, FitsOnValidation) and self.model.held_out_weights):
            return None
        h, words = self.states(text), self.words_before(text)
        shares = self.compiled.at_once("copied", self.params, h, words)[0].tolist()
        return [0.0] * (self.context_size - len(shares)) + shares


class WindowNetworkScorer(NetworkScorer, WindowScorer):
    def log_probs(self, text: Sequences) -> LogProbs:
        windows, positions = self.windows(text)

        def arguments(at: Positions) -> list[np.ndarray]:
            return [windows.contexts(positions[at]), windows.ids[positions[at]]]

        found = self.compiled.for_targets("log_prob", self.params, arguments, len(text))
        return found.astype(np.float64)

    def distributions(self, text: Sequences) -> LogProbs:
        found = self.compiled.at_once("__call__", self.params, self.contexts(text))
        return found.astype(np.float64)

    def ngram_lengths(self, text: Sequences) -> NDArray[np.integer]:
        given = replace(text, opening="file") if text.opening == "line" else text
        seen = (self.contexts(given) != self.vocab.bos_id).sum(1)
        return np.minimum(seen + 1, self.context_size) + 1

    def states(self, text: Sequences, method: str = "states") -> NDArray[np.float32]:
        contexts = self.contexts(text)
        return self.compiled.for_targets(method, self.params, lambda at: [contexts[at]], len(text))

    def words_before(self, text: Sequences) -> Ids:
        return self.contexts(text)


class SegmentScorer(NetworkScorer):
    """The encoder reads each segment once, and the head then scores only the targets."""

    def log_probs(self, text: Sequences) -> LogProbs:
        h, positions, windows = self.states(text), text.positions, self._pointers_windows(text)

        def arguments(at: Positions) -> list[np.ndarray]:
            return [h[at], windows.contexts(positions[at]), text.ids[positions[at]]]

        found = self.compiled.for_targets("score", self.params, arguments, len(text))
        return found.astype(np.float64)

    def distributions(self, text: Sequences) -> LogProbs:
        h, words = self.states(text), self.words_before(text)
        return self.compiled.at_once("distribution", self.params, h, words).astype(np.float64)

    def ngram_lengths(self, text: Sequences) -> NDArray[np.integer]:
        words = self.words_before(text)
        copyable = np.minimum((words != self.vocab.bos_id).sum(1) + 1, words.shape[1])
        return np.maximum(self._segments(text).places + 1, copyable) + 1

    def window(self, text: Sequences) -> Ids:
        segments = self._segments(text)
        return self._inputs(text, segments, slice(1))[0, : segments.lengths[0]]

    def states(self, text: Sequences, method: str = "states") -> NDArray[np.float32]:
        segments, found = self._segments(text), []
        # Some at a time, as short lines leave most of the vectors unused.
        size = self.compiled.most_segments(self.model.length) * STEPS_PER_CALL
        for start in range(0, len(segments.firsts), size):
            inputs = self._inputs(text, segments, slice(start, start + size))
            h = self.compiled.for_segments(method, self.params, inputs)
            ours = slice(*segments.rows.searchsorted([start, start + size]))
            found.append(h[segments.rows[ours] - start, segments.places[ours]])
        return np.concatenate(found)

    def words_before(self, text: Sequences) -> Ids:
        return self._pointers_windows(text).contexts(text.positions)

    def _segments(self, text: Sequences) -> Overlapping:
        return Overlapping(text, self.model.length, self.across_lines, self.vocab.bos_id)

    def _inputs(self, text: Sequences, segments: Overlapping, rows: slice) -> Ids:
        inputs = segments.inputs(rows, self.model.length)
        # Across lines, training has `<s>` only at a file's start. A line follows another's end.
        if text.opening == "mid-line" or (text.opening == "line" and self.across_lines):
            before = self.model.blank_id if text.opening == "mid-line" else EOS_ID
            inputs[np.isin(segments.firsts[rows], text.starts), 0] = before
        return inputs

    def _pointers_windows(self, text: Sequences) -> Windows:
        width = self.model.pointer.places if self.model.pointer else 1
        return Windows(text.ids, text.starts, width, self.across_lines, self.vocab.bos_id)
