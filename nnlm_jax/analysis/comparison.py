"""`compare` and `gains`: settings side by side, over their seeds."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from nnlm_jax.analysis import measures
from nnlm_jax.analysis.gains import By, gains_table
from nnlm_jax.analysis.language_measure import LanguageMeasure
from nnlm_jax.analysis.measures import Measure
from nnlm_jax.analysis.mixtures import Mixture, check_same_words
from nnlm_jax.analysis.significance import Difference, Scores, difference
from nnlm_jax.config import DataFormat
from nnlm_jax.data.sources import Data, readable_again
from nnlm_jax.data.vocab import Vocab
from nnlm_jax.inference.mixing import MixtureScorer
from nnlm_jax.models.base import GivesLabels, PredictsWords
from nnlm_jax.runs.checks import Fingerprint, is_edited
from nnlm_jax.runs.model_classes import config_classes
from nnlm_jax.runs.restore import Folder, has_other_code
from nnlm_jax.runs.run import Models, Run, load
from nnlm_jax.runs.sweep_folder import SweepFolder
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.support.settings import hashable
from nnlm_jax.training.metrics import best_steps


def compare(
    *runs: Run | Folder,
    data: Data = None,
    split: str | None = None,
    pairs: Folder | None = None,
    analogies: Folder | None = None,
    encoding: str | None = None,
    column: str | None = None,
    model: Models = None,
    data_format: DataFormat | None = None,
) -> pd.DataFrame:
    """A row for each setting, in the order given. Runs that differ only in seed are one row.

    Language models are scored on the text that none of them has trained on: by `perplexity`, or by
    `bits_per_byte` if their vocabularies or tokens differ.

    A row has the settings that differ, `parameters`, training `seconds`, `seeds`, the metric's mean
    under its own name, and its `sd` over the seeds. Against the first row it has `difference`, the
    95% interval from `low` to `high`, and `p`. These cover both the seeds and the sample of text.

    Args:
        *runs: Runs, mixtures, their folders, or sweeps' folders, which give their finished trials.
        data: As for `evaluate`. By default, the first run's text.
        split: As for `evaluate`. While you are still choosing, give "valid".
        pairs: Compare word vectors on this file of rated pairs.
        analogies: Or on this one. With both, the pairs' columns begin with `pairs_`.
        encoding: The files', and an ARPA file's. By default, UTF-8.
        column: A table's text column, or that of the pairs' ratings.
        model: As for `load`.
        data_format: As for `evaluate`.
    """
    options = data, split, pairs, analogies, encoding, column, model, data_format
    return Comparison(runs, *options).table()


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


@dataclass
class _Row:
    name: str
    settings: dict[str, Any]
    text: str  # the fingerprint of what it was trained on
    parameters: int
    code: Fingerprint  # of a user's model, without what the seed changes
    seeds: list[int | None] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    scored: list[list[Any]] = field(default_factory=list)  # by seed, then by measure

    def scores(self, measure: int) -> Scores:
        each = [scored[measure] for scored in self.scored]
        return Scores(np.array([s.whole for s in each]), np.array([s.less_one for s in each]))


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
    ) -> None:
        self._rows: list[_Row] = []
        for name, run in _named(runs, model, encoding or "utf-8"):
            if not self._rows:
                self._first, self._counts = run, run.vocab.counts
                text = readable_again(data), split, encoding, column, data_format
                self._measures = _measures(run, text, pairs, analogies)
            self._add(name, run, has_data=data is not None)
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
    def _best(self) -> _Row:
        return min(self._rows[1:], key=lambda row: row.scores(0).whole.mean())

    def _add(self, name: str, run: Run, has_data: bool) -> None:
        saved, first = run.spec, self._first
        measure = self._measures[0]
        is_language = isinstance(measure, LanguageMeasure)
        is_on_text = is_language or isinstance(measure, measures.Accuracy)
        if not is_on_text:
            check_same_words([first, run], "compared")
        is_other = not has_data and saved.fingerprint not in (first.spec.fingerprint, "")
        is_safe = run.sketches if is_language else _are_shares_of_one_text(first, run)
        if is_on_text and is_other and not is_safe:
            raise UserError(
                f"{run.path} was trained or validated on other text than {first.path}. Name text "
                "that neither has trained on with --data."
            )
        if has_other_code(saved, run.model):
            raise UserError(
                f"{run.path} was trained with other code for {saved.name}. Give that version of "
                "the class too, as in model=[Old, New], or train it again."
            )
        if not self._counts.any():  # an ARPA file has none
            self._counts = saved.vocab.counts[saved.vocab.encode(first.vocab)]

        settings = _settings(run)
        seed = settings.pop("seed", None)
        code = {part: x for part, x in (saved.code_fingerprint or {}).items() if part != "loss"}
        same = (r for r in self._rows if (r.settings, r.text) == (settings, saved.fingerprint))
        alike = (r for r in same if r.code.keys() == code.keys() and not is_edited(r.code, code))
        # The same seed twice is no evidence of how seeds differ.
        if (row := next((r for r in alike if seed not in r.seeds), None)) is None:
            leaves = jax.tree.leaves(run.params)
            size = sum(leaf.size for leaf in leaves if leaf.dtype.kind == "f")
            self._rows.append(row := _Row(name, settings, saved.fingerprint, size, code))
        row.seeds.append(seed)
        row.seconds.append(run.training_seconds)
        row.scored.append([measure(run) for measure in self._measures])


def _named(runs: Sequence[Any], model: Models, encoding: str) -> Iterator[tuple[str, Run]]:
    kinds = config_classes(model) + [type(run.config) for run in runs if isinstance(run, Run)]
    for run in runs:
        if isinstance(run, list | tuple):
            yield from _named(run, kinds, encoding)
        elif isinstance(run, Run):
            yield "mixture" if isinstance(run, Mixture) else run.path.resolve().name, run
        elif (sweep := SweepFolder(run)).exists():
            table, settings = sweep.table().sort_values("trial"), sweep.settings()
            finished = table["trial"][table["status"] == "complete"].tolist()
            if len(finished) < len(table):
                log.warning(f"left out: {len(table) - len(finished)} incomplete trials of {run}")
            for first in finished:
                name = sweep.path.resolve().name
                if len(table) > 1:
                    name += f"/{settings[first][0].name}"
                yield from ((name, load(path, model=kinds)) for path in settings[first])
        else:
            yield Path(run).expanduser().resolve().name, load(run, model=kinds, encoding=encoding)


def _measures(first: Run, text: Any, pairs: Any, analogies: Any) -> list[Measure]:
    data, _, encoding, column, _ = text
    if not (pairs or analogies):
        if isinstance(first.model, PredictsWords | MixtureScorer):
            return [LanguageMeasure(first, text)]
        if isinstance(first.model, GivesLabels):
            return [measures.Accuracy(text)]
        own = first.spec.config.as_saved()
        pairs, analogies, column = own["pairs"], own["analogies"], column or own["pairs_column"]
        if not (pairs or analogies):
            raise UserError("Word vectors are compared on a test set: give --pairs or --analogies.")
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


def _settings(run: Run) -> dict[str, Any]:
    """A mixture or an ARPA file has no metrics, and no settings of its own."""
    saved = run.spec
    if not run.metrics:
        return {"model": saved.name}
    free, settings = saved.config.names("free"), saved.config.as_saved()
    own = {name: hashable(value) for name, value in settings.items() if name not in free}
    earlier = tuple(epochs for _, epochs in saved.extended)
    best = best_steps(run.metrics)[:1] or [run.step]
    is_whole = saved.has_finished(run.metrics) and [run.step] == best
    history: dict[str, Any] = {"extended_from": earlier or None}
    history["at_step"] = None if is_whole else run.step
    # Of a loop that names no settings, nothing shows that two runs are seeds of the same one.
    history["own_loop"] = saved.own_loop and (bool(saved.loop_settings) or run.path.resolve().name)
    loop = {f"loop_{name}": hashable(value) for name, value in saved.loop_settings.items()}
    return {"model": saved.name} | own | saved.retired | history | loop


def _tidy(column: pd.Series) -> pd.Series:
    """Whole numbers stay so beside an empty cell."""
    return column if column.isna().any() else column.infer_objects()
