"""What the scorers of a fixed window share, and the scorer of listed n-grams."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data.batches.windows import Windows
from nnlm_jax.data.vocab import EOS_ID
from nnlm_jax.inference.reader import Reader
from nnlm_jax.inference.scoring import Ids, LogProbs, Opening, Positions, Scorer, Sequences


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
