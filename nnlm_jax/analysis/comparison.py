"""`compare` and `gains`: settings side by side, over their seeds."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nnlm_jax.analysis import measures
from nnlm_jax.analysis.gains import By, gains_table
from nnlm_jax.analysis.language_measure import LanguageMeasure
from nnlm_jax.analysis.measures import Measure
from nnlm_jax.analysis.rows import Row, add_to_row, named
from nnlm_jax.analysis.significance import Difference, difference
from nnlm_jax.config import DataFormat
from nnlm_jax.data.minimal_pairs import BAD, GOOD, read_pairs
from nnlm_jax.data.sources import Data, readable_again
from nnlm_jax.data.vocab import Vocab
from nnlm_jax.inference.mixing import MixtureScorer
from nnlm_jax.models.base import GivesLabels, PredictsWords
from nnlm_jax.runs.restore import Folder, has_other_code
from nnlm_jax.runs.run import Models, Run
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.vectors.queries import Vectors

_NEED_A_TEST_SET = "Word vectors are compared on a test set: give --pairs or --analogies."


def compare(
    *runs: Run | Vectors | Folder,
    data: Data = None,
    split: str | None = None,
    pairs: Folder | None = None,
    analogies: Folder | None = None,
    encoding: str | None = None,
    column: str | None = None,
    model: Models = None,
    data_format: DataFormat | None = None,
    minimal_pairs: Any = None,
    good: str = GOOD,
    bad: str = BAD,
) -> pd.DataFrame:
    """A row for each setting, in the order given. Runs that differ only in seed are one row.

    Language models are scored on the text that none of them has trained on: by `perplexity`, or by
    `bits_per_byte` if their vocabularies or tokens differ. Word vectors are scored on the
    items that all of them know, which the columns `pairs` and `analogies` count.

    A row has the settings that differ, `parameters`, training `seconds`, `seeds`, the metric's mean
    under its own name, and its `sd` over the seeds. Against the first row it has `difference`, the
    95% interval from `low` to `high`, and `p`. These cover both the seeds and the sample of text.

    Args:
        *runs: Runs, mixtures, their folders, or sweeps' folders, which give their finished trials.
            Also what else `load` opens; and with `pairs` or `analogies`, `Vectors` and their files.
        data: As for `evaluate`. By default, the first run's text.
        split: As for `evaluate`. While you are still choosing, give "valid".
        pairs: Compare word vectors on this file of rated pairs.
        analogies: Or on this one. With both, the pairs' columns begin with `pairs_`.
        encoding: The files', and an ARPA file's. By default, UTF-8.
        column: A table's text column, or that of the pairs' ratings.
        model: As for `load`.
        data_format: As for `evaluate`.
        minimal_pairs: Compare language models on these, as `evaluate_minimal_pairs` takes them.
        good: Their column of acceptable sentences.
        bad: That of the unacceptable ones.
    """
    options = data, split, pairs, analogies, encoding, column, model, data_format
    return Comparison(runs, *options, minimal_pairs, good, bad).table()


def gains(*runs: Run | Folder, by: By = "frequency", **options: Any) -> pd.DataFrame:
    """Where the best of `compare`'s later rows beats its first, for language models.

    A row has its `occurrences` in the text, the `gain` in bits on each, which is below 0 where the
    first is better, and their `total`. All are means over the seeds.

    Args:
        *runs: As for `compare`.
        by: "frequency": a row for each band of words, by their `count` in training. "word": for
            each word, the highest total first. "distance": for each band of how many tokens back
            a word last stood.
        **options: As for `compare`.
    """
    return Comparison(runs, **options).gains(by)


class Comparison:
    """It holds one run's weights at a time, beside the first's."""

    def __init__(
        self,
        runs: Sequence[Any],
        data: Data = None,
        split: str | None = None,
        pairs: Folder | None = None,
        analogies: Folder | None = None,
        encoding: str | None = None,
        column: str | None = None,
        model: Models = None,
        data_format: DataFormat | None = None,
        minimal_pairs: Any = None,
        good: str = GOOD,
        bad: str = BAD,
    ) -> None:
        self._rows: list[Row] = []
        self._measures: list[Measure] = []
        if minimal_pairs is not None:
            if data is not None or split or pairs or analogies:
                raise UserError(
                    "Compare on --minimal-pairs and on other data in separate commands."
                )
            read = read_pairs(minimal_pairs, None, good, bad, encoding or "utf-8")
            self._measures = [measures.PairAccuracy(read)]
        for name, run in named(runs, model, encoding or "utf-8", bool(pairs or analogies)):
            if not self._rows:
                self._first: Any = run
                self._counts = np.zeros(0, int)
                text = readable_again(data), split, encoding, column, data_format
                self._measures = self._measures or _measures(run, text, pairs, analogies)
            self._check(run, has_data=data is not None)
            add_to_row(self._rows, name, run).scored.append([each(run) for each in self._measures])
        if not self._rows:
            raise UserError(
                "There is nothing to compare: name runs, or a sweep with finished trials."
            )
        results = [each for row in self._rows for each in row.scored]
        for i, measure in enumerate(self._measures):
            for each, scored in zip(
                results, measure.summarised([r[i] for r in results]), strict=True
            ):
                each[i] = scored
            log.info(f"{measure.name} on {results[0][i].on}")

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def caveat(self) -> str:
        lone = [row.name for row in self._rows if len(row.seeds) == 1 and row.seeds[0] is not None]
        if not lone or len(self) == 1:
            return ""
        return (
            f"With one seed of {listed(lone, 4)}, the interval leaves out how much its seeds "
            "differ, so a gain may be luck. Sweep with --seeds 3."
        )

    @property
    def has_gains(self) -> bool:
        return self._measures[0].name == "perplexity" and len(self) > 1

    @property
    def rivals(self) -> str:
        return f"{self._best.name} over {self._rows[0].name}"

    def table(self) -> pd.DataFrame:
        names = dict.fromkeys(name for row in self._rows for name in row.settings)
        # A setting that only one model has is no difference.
        differing = [
            name
            for name in names
            if len({r.settings[name] for r in self._rows if name in r.settings}) > 1
        ]
        rows = []
        for row in self._rows:
            cells = {"parameters": row.parameters, "seconds": np.mean(row.seconds)}
            cells |= {"seeds": len(row.seeds)}
            for i, measure in enumerate(self._measures):
                scores, prefix = row.scores(i), "pairs_" if i else ""
                against = Difference(*[math.nan] * 4)
                if row is not self._rows[0]:
                    against = difference(self._rows[0].scores(i), scores)
                spread = {"sd": scores.whole.std(ddof=1) if len(row.seeds) > 1 else math.nan}
                cells[measure.name] = scores.whole.mean()
                cells |= {prefix + name: x for name, x in (spread | against._asdict()).items()}
                for name in row.scored[0][i].beside:
                    values = [scored[i].beside[name] for scored in row.scored]
                    cells[name] = values[0] if len(set(values)) == 1 else np.mean(values)
            rows.append(cells)
        if self.caveat:
            log.warning(self.caveat)
        scores_table = pd.DataFrame(rows)
        settings = pd.DataFrame([row.settings for row in self._rows], dtype=object)[differing]
        settings.columns = [f"--{n}" if n in (*scores_table, "run") else n for n in differing]
        settings.insert(0, "run", [row.name for row in self._rows])
        return pd.concat([*(_tidy(settings[name]) for name in settings), scores_table], axis=1)

    def gains(self, by: By) -> pd.DataFrame:
        measure = self._measures[0]
        if not (self.has_gains and isinstance(measure, LanguageMeasure)):
            raise UserError(
                "Gains by word need two settings of language models, over one vocabulary."
            )
        was, now = (
            np.mean(np.array([scored[0].bits for scored in row.scored]), 0)
            for row in (self._rows[0], self._best)
        )
        vocab = Vocab(measure.text.vocab.tokens, self._counts)
        return gains_table(was - now, measure.text.split, measure.targets, vocab, by)

    @property
    def _best(self) -> Row:
        return min(self._rows[1:], key=lambda row: row.scores(0).whole.mean())

    def _check(self, run: Run | Vectors, has_data: bool) -> None:
        measure, first = self._measures[0], self._first
        if isinstance(run, Vectors):
            if not isinstance(measure, measures.AnalogyAccuracy | measures.PairsSpearman):
                raise UserError(_NEED_A_TEST_SET)
            return
        if has_other_code(run.spec, run.model):
            raise UserError(
                f"{run.path} was trained with other code for {run.spec.name}. Give that version of "
                "the class too, as in model=[Old, New], or train it again."
            )
        is_language = isinstance(measure, LanguageMeasure)
        if not (is_language or isinstance(measure, measures.Accuracy)):
            return
        is_other = not has_data and run.spec.fingerprint not in (first.spec.fingerprint, "")
        if is_other and not (run.sketches if is_language else _are_shares_of_one_text(first, run)):
            raise UserError(
                f"{run.path} was trained or validated on other text than {first.path}. Name text "
                "that neither has trained on with --data."
            )
        if not self._counts.any():  # an ARPA file has none
            self._counts = run.vocab.counts[run.vocab.encode(first.vocab)]


def _measures(first: Run | Vectors, text: Any, pairs: Any, analogies: Any) -> list[Measure]:
    data, _, encoding, column, _ = text
    if isinstance(first, Run) and not (pairs or analogies):
        if isinstance(first.model, PredictsWords | MixtureScorer):
            return [LanguageMeasure(first, text)]
        if isinstance(first.model, GivesLabels):
            return [measures.Accuracy(text)]
        own = first.spec.config.as_saved()
        pairs, analogies, column = own["pairs"], own["analogies"], column or own["pairs_column"]
    if not (pairs or analogies):
        raise UserError(_NEED_A_TEST_SET)
    if data is not None:
        raise UserError("Compare on --data and on the vectors' test sets in separate commands.")
    found: list[Measure] = []
    if analogies:
        found.append(measures.AnalogyAccuracy(os.fspath(analogies), encoding or "utf-8"))
    if pairs:
        found.append(measures.PairsSpearman(os.fspath(pairs), encoding or "utf-8", column))
    return found


def _are_shares_of_one_text(*runs: Run) -> bool:
    """Whether they hold out the same text, as only --train-share differs in how they read it."""
    one, other = ((run.spec.source, replace(run.config, train_share=1).reading) for run in runs)
    return one == other and not any(run.spec.inherited_sketches for run in runs)


def _tidy(column: pd.Series) -> pd.Series:
    """Whole numbers stay so beside an empty cell."""
    return column if column.isna().any() else column.infer_objects()
