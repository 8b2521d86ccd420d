"""What `compare` scores each run on: whole, and with each passage or group of items left out."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from nnlm_jax.analysis.significance import means_less_one
from nnlm_jax.data.corpus import Split
from nnlm_jax.data.sources import Data
from nnlm_jax.data.vocab import EOS_ID, Vocab
from nnlm_jax.inference.scoring import Sequences, perplexity, score
from nnlm_jax.models.base import GivesLabels
from nnlm_jax.runs.run import Run
from nnlm_jax.runs.setup import ANALOGY_WORDS
from nnlm_jax.runs.splits import split_to_score
from nnlm_jax.support.errors import UserError
from nnlm_jax.vectors.queries import benchmarked

_PASSAGES = 50  # few and long, as neighbouring lines share their topic
_LONG_LINE = 1000  # tokens, beyond which a line may be cut
_GROUPS = 200


class Scored(NamedTuple):
    whole: float
    less_one: NDArray[np.float64]
    on: str  # what it was scored on, for a person
    bits_by_word: NDArray[np.float64] | None = None  # summed over each one's occurrences


class Measure(Protocol):
    @property
    def name(self) -> str: ...

    def __call__(self, run: Run) -> Scored: ...


@dataclass(frozen=True)
class Perplexity:
    split: str
    text: Split
    vocab: Vocab  # of the text's ids
    name: str = "perplexity"

    def __call__(self, run: Run) -> Scored:
        ids, groups = self.text.ids, passages(self.text.ids)
        own_ids = run.vocab.encode(self.vocab)[ids]
        log_probs = score(run.scorer, Sequences(own_ids, np.array(self.text.starts)))
        return Scored(
            perplexity(math.fsum(log_probs), len(ids)),
            np.exp(-means_less_one(log_probs, groups)),
            f"{len(ids):,} predictions in {groups[-1] + 1} passages (split: {self.split})",
            np.bincount(ids, log_probs, len(self.vocab)) / -math.log(2),
        )


@dataclass(frozen=True)
class Accuracy:
    text: tuple[Data, str | None, str | None, str | None]  # data, split, encoding, column
    name: str = "accuracy"

    def __call__(self, run: Run) -> Scored:
        if not isinstance(run.model, GivesLabels):
            raise UserError(f"{run.path} is a {run.spec.name} run, which knows no classes.")
        split, text = split_to_score(run.spec, *self.text)
        right = run.model.classify(run.params, text.ids).argmax(1) == np.array(text.labels)
        less_one = means_less_one(right, _at_random(len(right)))
        return Scored(right.mean(), less_one, f"{len(right):,} texts (split: {split})")


@dataclass(frozen=True)
class AnalogyAccuracy:
    file: str
    encoding: str
    name: str = "analogy_accuracy"

    def __call__(self, run: Run) -> Scored:
        wv = run.wv
        (found,) = benchmarked(wv, self.file, None, ANALOGY_WORDS, self.encoding)
        # A set is made by crossing pairs, so the questions with one answer stand or fall together.
        words, groups = np.unique([wv.index_to_key[i] for i in found.answers], return_inverse=True)
        less_one = means_less_one(found.right, _at_random(len(words))[groups])
        return Scored(found.accuracy, less_one, f"{found.covered:,} of {found.total:,} analogies")


@dataclass(frozen=True)
class PairsSpearman:
    file: str
    encoding: str
    column: str | None
    name: str = "pairs_spearman"

    def __call__(self, run: Run) -> Scored:
        wv = run.wv
        (found,) = benchmarked(wv, None, self.file, None, self.encoding, self.column)
        if found.covered < 4:
            raise UserError(
                f"{self.file}: {found.covered} known pairs are too few for an interval."
            )
        groups = _at_random(found.covered)
        kept = (groups != group for group in range(groups.max() + 1))
        less_one = [stats.spearmanr(found.ratings[k], found.cosines[k])[0] for k in kept]
        on = f"{found.covered:,} of {found.total:,} pairs, rated in column {found.column}"
        return Scored(found.spearman[0], np.array(less_one), on)


def passages(ids: NDArray[np.int32]) -> NDArray[np.int64]:
    """Each token's passage. They are about equal, and of whole lines where those are short."""
    ends = np.flatnonzero(ids == EOS_ID) + 1
    count = min(_PASSAGES, max(len(ends), len(ids) // _LONG_LINE))
    even = np.arange(1, count) * len(ids) // count
    line_ends = np.append(ends, len(ids))[np.searchsorted(ends, even)]
    cuts = np.unique(np.where(line_ends - even < _LONG_LINE, line_ends, even))
    return np.searchsorted(cuts, np.arange(len(ids)), "right")


def _at_random(items: int) -> NDArray[np.int64]:
    """A file may be sorted, so neighbours make no fair group."""
    return np.random.default_rng(0).permutation(items) % _GROUPS
