"""What `compare` scores each run on: whole, and with each passage or group of items left out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from nnlm_jax.analysis.significance import means_less_one
from nnlm_jax.config import DataFormat
from nnlm_jax.data.labels import line_edges
from nnlm_jax.data.minimal_pairs import MinimalPairs
from nnlm_jax.data.sketch import Mask
from nnlm_jax.data.sources import Data
from nnlm_jax.inference.minimal_pairs import Trial
from nnlm_jax.models.base import GivesLabels
from nnlm_jax.runs.language_queries import penalty_of
from nnlm_jax.runs.run import Run
from nnlm_jax.runs.setup import ANALOGY_WORDS
from nnlm_jax.runs.splits import leak_in, split_to_score, unseen_targets
from nnlm_jax.support.errors import UserError
from nnlm_jax.vectors.benchmarks import Analogies, WordPairs
from nnlm_jax.vectors.queries import Vectors, benchmarked

# The data, its split, its encoding, its column and its format.
TextChoice = tuple[Data, str | None, str | None, str | None, DataFormat | None]

_GROUPS = 200


class Scored(NamedTuple):
    whole: float
    less_one: NDArray[np.float64]
    on: str  # what it was scored on, for a person
    bits: NDArray[np.float64] | None = None  # of each prediction
    beside: Mapping[str, Any] = MappingProxyType({})  # more columns, which it must be read with


class Measure:
    name: str

    def __call__(self, run: Any) -> Any:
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
class PairAccuracy(Measure):
    """Of language models, on minimal pairs."""

    pairs: MinimalPairs
    name: str = "minimal_pairs_accuracy"

    def __call__(self, run: Run) -> Scored:
        scorer, trial = run.scorer, Trial.of(self.pairs, run.reader)
        credit = trial.credit(scorer, penalty_of(run, None))
        shares = {"tie_share": np.mean(credit == 0.5), "unknown_share": trial.has_unknown.mean()}
        less_one = means_less_one(credit, _at_random(len(credit)))
        return Scored(credit.mean(), less_one, f"{len(credit):,} pairs", beside=shares)


@dataclass
class AnalogyAccuracy(Measure):
    """On the questions whose words all the vectors have."""

    file: str
    encoding: str
    name: str = "analogy_accuracy"

    def __call__(self, run: Run | Vectors) -> Analogies:
        (found,) = benchmarked(vectors_of(run), self.file, None, ANALOGY_WORDS, self.encoding)
        return replace(found, sections=[])

    def summarised(self, results: list[Analogies]) -> list[Scored]:
        shared = _known_to_all(results, self.file, "analogies")
        # A set is made by crossing pairs, so the questions with one answer stand or fall together.
        answers, groups = np.unique(results[0].answers[shared[0]], return_inverse=True)
        groups, beside = _at_random(len(answers))[groups], {"analogies": len(groups)}
        on = f"{len(groups):,} of {results[0].total:,} analogies, which all the vectors know"
        each = [found.right[ours] for found, ours in zip(results, shared, strict=True)]
        return [Scored(x.mean(), means_less_one(x, groups), on, beside=beside) for x in each]


@dataclass
class PairsSpearman(Measure):
    """On the pairs whose words all the vectors have."""

    file: str
    encoding: str
    column: str | None
    name: str = "pairs_spearman"

    def __call__(self, run: Run | Vectors) -> WordPairs:
        return benchmarked(vectors_of(run), None, self.file, None, self.encoding, self.column)[0]

    def summarised(self, results: list[WordPairs]) -> list[Scored]:
        first, shared = results[0], _known_to_all(results, self.file, "pairs")
        ratings, groups = first.ratings[shared[0]], _at_random(count := int(shared[0].sum()))
        on = (
            f"{count:,} of {first.total:,} pairs, which all the vectors know, rated in column "
            f"{first.column}"
        )

        def scored(cosines: NDArray[np.float32]) -> Scored:
            kept = (groups != group for group in range(-1, groups.max() + 1))
            whole, *less_one = (stats.spearmanr(ratings[k], cosines[k])[0] for k in kept)
            return Scored(whole, np.array(less_one), on, beside={"pairs": count})

        return [scored(found.cosines[ours]) for found, ours in zip(results, shared, strict=True)]


def vectors_of(run: Run | Vectors) -> Vectors:
    return run.wv if isinstance(run, Run) else run


def _known_to_all(results: list[Any], file: str, items: str) -> list[Mask]:
    """For each result, which of its scored items all the others have scored too."""
    shared = np.all([found.scored for found in results], 0)
    if shared.sum() < (4 if items == "pairs" else 1):
        raise UserError(
            f"{file}: all the vectors know only {shared.sum()} {items}, too few for an interval."
        )
    return [shared[found.scored] for found in results]


def _at_random(items: int) -> NDArray[np.int64]:
    """A file may be sorted, so neighbours make no fair group."""
    return np.random.default_rng(0).permutation(items) % _GROUPS
