"""What `compare` scores each run on: whole, and with each passage or group of items left out."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from nnlm_jax.analysis.significance import means_less_one
from nnlm_jax.config import DataFormat
from nnlm_jax.data.labels import line_edges
from nnlm_jax.data.sketch import Mask
from nnlm_jax.data.sources import Data
from nnlm_jax.models.base import GivesLabels
from nnlm_jax.runs.run import Run
from nnlm_jax.runs.setup import ANALOGY_WORDS
from nnlm_jax.runs.splits import leak_in, split_to_score, unseen_targets
from nnlm_jax.support.errors import UserError
from nnlm_jax.vectors.queries import benchmarked

# The data, its split, its encoding, its column and its format.
TextChoice = tuple[Data, str | None, str | None, str | None, DataFormat | None]

_GROUPS = 200


class Scored(NamedTuple):
    whole: float
    less_one: NDArray[np.float64]
    on: str  # what it was scored on, for a person
    bits: NDArray[np.float64] | None = None  # of each prediction


class Measure:
    name: str

    def __call__(self, run: Run) -> Any:
        """One run's result. It must not hold the run's weights."""

    def summarised(self, results: list[Any]) -> list[Scored]:
        """From all the runs' results, as what counts for one may depend on the others."""
        return results


@dataclass
class Accuracy(Measure):
    """Of classifiers, on the texts that none of them has trained on."""

    choice: TextChoice
    name: str = "accuracy"

    def __call__(self, run: Run) -> tuple[str, Mask, Mask]:
        if not isinstance(run.model, GivesLabels):
            raise UserError(f"{run.path} is a {run.spec.name} run, which knows no classes.")
        split, text = split_to_score(run.spec, *self.choice)
        right = run.model.classify(run.params, text.ids).argmax(1) == np.array(text.labels)
        leaked = leak_in(None if split == "train" else run.sketches, text, run.vocab)
        return split, right, np.logical_or.reduceat(leaked, line_edges(text.ids)[:-1])

    def summarised(self, results: list[tuple[str, Mask, Mask]]) -> list[Scored]:
        if len({len(right) for _, right, _ in results}) > 1:
            raise UserError("The runs read different numbers of texts, so they can't be compared.")
        rows = unseen_targets(np.any([leaked for *_, leaked in results], 0), "texts")
        on, groups = f"{len(rows):,} texts (split: {results[0][0]})", _at_random(len(rows))
        each = [right[rows] for _, right, _ in results]
        return [Scored(right.mean(), means_less_one(right, groups), on) for right in each]


@dataclass
class AnalogyAccuracy(Measure):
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


@dataclass
class PairsSpearman(Measure):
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


def _at_random(items: int) -> NDArray[np.int64]:
    """A file may be sorted, so neighbours make no fair group."""
    return np.random.default_rng(0).permutation(items) % _GROUPS
