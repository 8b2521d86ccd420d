"""The one way to score text: sequences of tokens go in, and each token's log-probability comes out.

How a model reads a sequence, by windows or otherwise, is its `Scorer`'s own business.
"""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress
from typing import Literal, Self

import numpy as np
from jaxtyping import PyTree
from numpy.typing import NDArray

from nnlm_jax.data.batches.segments import Segments
from nnlm_jax.data.batches.windows import Windows
from nnlm_jax.data.encode import Split
from nnlm_jax.data.fit.numbering import check_lengths
from nnlm_jax.data.fit.reader import Reader
from nnlm_jax.data.vocab import EOS_ID, UNK, UNK_ID, Vocab
from nnlm_jax.evaluation.spelling import spelling_log_probs
from nnlm_jax.support.console import progress
from nnlm_jax.support.errors import UserError

Ids = NDArray[np.int32]
Positions = NDArray[np.int64]
LogProbs = NDArray[np.float64]
# Where the sequences begin: at the start of a file, as a split's do; at the start of a line whose
# earlier lines are not given, as a sentence alone does; or inside a line whose start is unknown.
Opening = Literal["file", "line", "mid-line"]
# What an unknown word costs beyond `<unk>`: its spelling, nothing, or so much log10 probability.
Penalty = bool | float
# From some targets' distributions, and their ids, to a number for each.
Summary = Callable[[LogProbs, Ids], LogProbs]

_CHUNK = 1 << 16
_NUMBERS_AT_ONCE = 1 << 21  # of distributions, or of their contexts


@dataclass(frozen=True)
class Sequences:
    """Sequences of ids, end to end. No token is predicted from another sequence's tokens."""

    ids: Ids
    starts: Positions  # of each sequence
    opening: Opening = "file"
    targets: Positions | None = None  # the positions to score, in order. By default, all of them
    unknown_words: Sequence[str] = ()  # how each `<unk>` among the ids was spelt
    # Of a sequence whose start is cut off: how many tokens it lacks, and how many its first line.
    skipped: Mapping[int, tuple[int, int]] = field(default_factory=dict)  # by its position

    @classmethod
    def of_split(cls, split: Split, targets: Positions | None = None) -> Self:
        return cls(split.ids, np.array(split.starts), targets=targets)

    @classmethod
    def of_tokens(cls, texts: Sequence[list[str]], vocab: Vocab, opening: Opening = "line") -> Self:
        starts = np.cumsum([0, *map(len, texts[:-1])])
        ids = vocab.encode(tokens := list(chain.from_iterable(texts)))
        unknown = [tokens[i] for i in np.flatnonzero(ids == UNK_ID).tolist()]
        check_lengths(unknown)
        return cls(ids, starts, opening, unknown_words=unknown)

    def __len__(self) -> int:
        return len(self.ids if self.targets is None else self.targets)

    @property
    def positions(self) -> Positions:
        return np.arange(len(self)) if self.targets is None else self.targets

    def skipped_before(self, positions: Positions, across_lines: bool) -> Positions:
        """For the starts of lines or, across lines, of sequences: the tokens that they lack."""
        found = np.zeros(len(self.ids), np.int64)
        found[[*self.skipped]] = [both[not across_lines] for both in self.skipped.values()]
        return found[positions]

    def chunks(self, context_size: int, size: int | None = None) -> Iterator[Self]:
        """Some thousands of the targets at a time, with `context_size` tokens before the first."""
        searched = line = 0  # the latest line's start, among the ids that have been searched
        for at in range(0, len(self), size := size or _CHUNK):
            targets = np.arange(at, min(at + size, len(self)))
            targets = targets if self.targets is None else self.targets[targets]
            first, last = max(targets[0] - context_size, 0), targets[-1]
            low, high = np.searchsorted(self.starts, [first, last], "right")
            start, inside = self.starts[low - 1], self.starts[low:high]
            ends = searched + np.flatnonzero(self.ids[searched:first] == EOS_ID)
            searched, line = first, max(line, start, *(ends[-1:] + 1))
            lacks = self.skipped.get(start, (0, 0))
            skipped = {0: (first - start + lacks[0], first - line + lacks[1] * (line == start))}
            if self.skipped:
                skipped |= {s - first: self.skipped[s] for s in inside if s in self.skipped}
            ids, starts = self.ids[first : last + 1], np.append(0, inside - first)
            yield type(self)(ids, starts, self.opening, targets - first, skipped=skipped)


class Scorer(ABC):
    """A language model with its weights, and the reader that turns text into its tokens."""

    reader: Reader
    params: PyTree
    context_size: int  # no prediction depends on more tokens before it than this
    across_lines: bool  # whether a prediction may depend on earlier lines

    @abstractmethod
    def log_probs(self, text: Sequences) -> LogProbs:
        """The natural log-probability of each target. `score` calls it on one chunk at a time."""

    @abstractmethod
    def distributions(self, text: Sequences) -> LogProbs:
        """[targets, vocabulary]: the natural log-probability of every word in a target's place."""

    @abstractmethod
    def ngram_lengths(self, text: Sequences) -> NDArray[np.integer]:
        """How many tokens each prediction rests on, counting its target and at most one `<s>`."""

    def summarised(self, text: Sequences, summary: Summary) -> LogProbs:
        """A number for each target's distribution, in bounded memory."""
        size = max(_NUMBERS_AT_ONCE // max(len(self.vocab), self.context_size), 1)
        chunks = text.chunks(self.context_size, size)
        return np.concatenate(
            [[], *(summary(self.distributions(c), c.ids[c.positions]) for c in chunks)]
        )

    def encoded(self, text: Sequences) -> NDArray[np.float32]:
        """For each target, the encoder's output from which it is predicted."""
        raise UserError("Only a single neural language model has states.")

    def window(self, text: Sequences) -> Ids:
        """The ids from which the only target is predicted, padded with `<s>`."""
        windows = Windows(
            text.ids, text.starts, self.context_size, self.across_lines, self.vocab.bos_id
        )
        return windows.contexts(text.positions)[0]

    def copied(self, text: Sequences) -> list[float] | None:
        """Under a pointer, the probability that each earlier token hands to its word."""
        return None

    @property
    def vocab(self) -> Vocab:
        return self.reader.vocab

    def with_params(self, params: PyTree) -> Self:
        """A copy that shares whatever this scorer has compiled."""
        scorer = copy.copy(self)
        scorer.params = params
        return scorer


def score(scorer: Scorer, text: Sequences, penalty: Penalty = False) -> LogProbs:
    """Each target's natural log-probability. Every score and perplexity comes from here."""
    log_probs, done = np.empty(len(text)), 0
    with progress("scoring", total=len(text), unit=" tokens", unit_scale=True) as bar:
        for chunk in text.chunks(scorer.context_size):
            log_probs[done : (done := done + len(chunk))] = scorer.log_probs(chunk)
            bar.update(len(chunk))
    if penalty:
        is_unknown, words = text.ids[text.positions] == UNK_ID, text.unknown_words
        words = [*compress(words, np.isin(np.flatnonzero(text.ids == UNK_ID), text.positions))]
        spelt = spelling_log_probs(scorer.vocab, words) if penalty is True else None
        log_probs[is_unknown] += penalty * math.log(10) if spelt is None else spelt
    return log_probs


def after(scorer: Scorer, prompt: Sequence[str]) -> Sequences:
    """A sequence whose only target is the place after the prompt."""
    text = Sequences.of_tokens([[*prompt, UNK]], scorer.vocab)
    return next(replace(text, targets=np.array([len(prompt)])).chunks(scorer.context_size))


class Overlapping:
    """The segments that hold a text's targets, each up to its last target.

    A span that is too long for one is read in several, which overlap by half. So a token has more
    than half a segment before it, and its score depends on nothing but its own span.

    Attributes:
        firsts, lengths: each segment's position in the text, and how many places it has.
        rows, places: each target's segment, and its place there.
    """

    def __init__(self, text: Sequences, length: int, across_lines: bool, bos_id: int) -> None:
        self._segments = Segments(text.ids, text.starts, length, across_lines, bos_id)
        positions, stride = text.positions, max(length // 2, 1)
        starts = self._segments.edges[self._segments.span_of(positions)]
        starts -= text.skipped_before(starts, across_lines)
        firsts = starts + np.maximum((positions - starts - length) // stride + 1, 0) * stride
        self.firsts, self.rows, counts = np.unique(firsts, return_inverse=True, return_counts=True)
        self.places = positions - firsts
        self.lengths = self.places[counts.cumsum() - 1] + 1

    def inputs(self, rows: Positions | slice, width: int) -> Ids:
        firsts = self.firsts[rows]
        return self._segments.inputs(firsts, firsts + self.lengths[rows], width)
