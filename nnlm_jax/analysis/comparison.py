"""`compare` and `gains`: settings side by side, over their seeds."""

import math
from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nnlm_jax.analysis.common_terms import OnPairs, OnText, OnWords, Terms, as_its_run_reads
from nnlm_jax.analysis.rows import Row, add_to_row, entries
from nnlm_jax.config import DataFormat
from nnlm_jax.data.encode import Split
from nnlm_jax.data.read.sources import Data
from nnlm_jax.data.vocab import EOS_ID, Vocab
from nnlm_jax.evaluation.measures import Items
from nnlm_jax.evaluation.minimal_pairs import BAD, GOOD, read_pairs
from nnlm_jax.evaluation.significance import Difference, Scores, difference, jackknifed
from nnlm_jax.evaluation.texts import TextChoice, TrainingText
from nnlm_jax.inference.predictor import Predictor
from nnlm_jax.runs.run import Folder, Models, Run, has_other_code
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.vectors.queries import Vectors

_NEED_A_TEST_SET = "Word vectors are compared on a test set: give --pairs or --analogies."
By = Literal["frequency", "word", "distance"]


def compare(
    *runs: Predictor | Vectors | Folder,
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
    own_text: bool = False,
    by: str | None = None,
    eos: bool = True,
) -> pd.DataFrame:
    """A row for each setting, in the order given. Runs that differ only in seed are one row.

    Language models are scored on the text that none of them has trained on: by `perplexity`, or by
    `bits_per_byte` if their vocabularies or tokens differ. The column `text` names it. Word vectors
    are scored on the items that all of them know, which the columns `pairs` and `analogies` count.
    Classifiers have `accuracy` or `micro_f1`, and then `macro_f1`, with columns that begin so.

    A row has the settings that differ, `parameters`, training `seconds`, `seeds`, the metric's mean
    under its own name, and its `sd` over the seeds. Against the first row it has `difference`, the
    95% interval from `low` to `high`, and `p`. These cover both the seeds and the sample of text.

    Args:
        *runs: Runs, mixtures, their folders, or sweeps' folders, which give their finished trials.
            Also what else `load` opens; and with `pairs` or `analogies`, `Vectors` and their files.
        data: As for `evaluate`. By default, the text that all the runs hold out.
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
        own_text: Score each run on its own held-out text, as for models of different languages.
        by: A column of the minimal pairs, such as BLiMP's "UID". Each of its groups then has its
            own rows, with their own differences. No p is corrected for the number of groups.
        eos: As for `evaluate_minimal_pairs`.
    """
    text = TextChoice(data, split, encoding, column, data_format)._asdict()
    tests = pairs, analogies, model, minimal_pairs, good, bad, own_text, by, eos
    return Comparison(runs, *tests, **text).table()


def gains(*runs: Predictor | Folder, by: By = "frequency", **options: Any) -> pd.DataFrame:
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
        pairs: Folder | None = None,
        analogies: Folder | None = None,
        model: Models = None,
        minimal_pairs: Any = None,
        good: str = GOOD,
        bad: str = BAD,
        own_text: bool = False,
        by: str | None = None,
        eos: bool = True,
        **text: Any,
    ) -> None:
        choice = TextChoice(**text)
        encoding, of_vectors = choice.encoding or "utf-8", bool(pairs or analogies)
        asked = choice.data is not None, own_text, minimal_pairs is not None, of_vectors
        if sum(asked) > 1 or (choice.split and minimal_pairs is not None):
            raise UserError(
                "Compare on --data, --own-text, --minimal-pairs and the vectors' test sets in "
                "separate commands."
            )
        if minimal_pairs is None and (by or not eos):
            raise UserError("--by and --no-eos are for --minimal-pairs.")
        self._by = by
        if not (given := list(entries(runs, model, encoding, of_vectors))):
            raise UserError(
                "There is nothing to compare: name runs, or a sweep with finished trials."
            )
        texts = [] if of_vectors else [text for entry in given for text in entry.texts()]
        self._first = first = as_its_run_reads(given[0].open(), texts)
        self._terms = terms = (
            _terms_for(first, texts, choice, own_text, pairs, analogies)
            if minimal_pairs is None
            else OnPairs(read_pairs(minimal_pairs, by, good, bad, encoding), eos)
        )
        self._rows: list[Row] = []
        self._counts, self._has_one_text = np.zeros(0, int), not own_text
        for number, entry in enumerate(given):
            run = as_its_run_reads(entry.open(), texts) if number else first
            if isinstance(run, Run) and has_other_code(run.spec, run.model):
                raise UserError(
                    f"{run.path} was trained with other code for {run.name}. Give that version of "
                    "the class too, as in model=[Old, New], or train it again."
                )
            if isinstance(run, Vectors) and not isinstance(terms, OnWords):
                raise UserError(_NEED_A_TEST_SET)
            if isinstance(terms, OnText) and not self._counts.any():  # an ARPA file has none
                self._counts = run.vocab.counts[run.vocab.encode(first.vocab)]
            add_to_row(self._rows, entry.name, run).runs.append(number)
            terms.add(run)
        self._items = terms.measures()
        self._scores = [*map(jackknifed, self._items)]
        for items, *_ in self._items if self._has_one_text else ():
            where = f" of {terms.names[0]}" if isinstance(terms, OnText) else ""
            count = f"{len(items.scores):,} {items.unit}{where}"
            if items.asked is not None:
                count = f"{items.asked.sum():,} of {count}, which all the vectors know"
            log.info(f"{items.name} on {count}")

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
        return self._items[0][0].name == "perplexity" and len(self) > 1 and self._has_one_text

    @property
    def rivals(self) -> str:
        return f"{self._best.name} over {self._rows[0].name}"

    def table(self) -> pd.DataFrame:
        if self.caveat:
            log.warning(self.caveat)
        if not (self._by and isinstance(self._terms, OnPairs)):
            return self._table(self._items, self._scores)
        numbers, groups = pd.factorize(pd.Series(self._terms.pairs.groups, dtype=object))
        tables = []
        for number, group in enumerate(groups):
            items = [each.among(numbers == number) for each in self._items[0]]
            tables.append(table := self._table([items], [jackknifed(items)]))
            table.insert(0, f"pairs' {self._by}" if self._by in table else self._by, group)
            table["pairs"] = len(items[0].scores)
        return pd.concat(tables, ignore_index=True)

    def _table(self, measures: list[list[Items]], figures: list[Scores]) -> pd.DataFrame:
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
            for i, items in enumerate(measures):
                scores, first = _of(row, figures[i]), items[0]
                prefix = f"{'pairs' if first.unit == 'pairs' else first.name}_" if i else ""
                against = Difference(*[math.nan] * 4)
                if row is not self._rows[0]:
                    against = difference(_of(self._rows[0], figures[i]), scores)
                spread = {"sd": scores.whole.std(ddof=1) if len(row.seeds) > 1 else math.nan}
                cells[first.name] = scores.whole.mean()
                cells |= {prefix + name: x for name, x in (spread | against._asdict()).items()}
                cells |= {} if first.asked is None else {first.unit: int(first.asked.sum())}
                cells |= {x: np.mean([items[n].beside[x] for n in row.runs]) for x in first.beside}
            if isinstance(self._terms, OnText):
                cells["text"] = self._terms.names[row.runs[0]]
            rows.append(cells)
        scores_table = pd.DataFrame(rows)
        settings = pd.DataFrame([row.settings for row in self._rows], dtype=object)[differing]
        settings.columns = [f"--{n}" if n in (*scores_table, "run") else n for n in differing]
        settings.insert(0, "run", [row.name for row in self._rows])
        return pd.concat([*(_tidy(settings[name]) for name in settings), scores_table], axis=1)

    def gains(self, by: By) -> pd.DataFrame:
        if not (self.has_gains and isinstance(self._terms, OnText)):
            raise UserError(
                "Gains by word need two settings of language models, over one vocabulary and text."
            )
        was, now = (
            np.mean([self._items[0][n].scores for n in row.runs], 0)
            for row in (self._rows[0], self._best)
        )
        vocab = Vocab(self._first.vocab.tokens, self._counts)
        return gains_table((now - was) / math.log(2), self._terms.split, vocab, by)

    @property
    def _best(self) -> Row:
        return min(self._rows[1:], key=lambda row: _of(row, self._scores[0]).whole.mean())


def _of(row: Row, scores: Scores) -> Scores:
    return Scores(*(figures[row.runs] for figures in scores))


def _terms_for(
    first: Any, texts: list[TrainingText], choice: TextChoice, own: bool, pairs: Any, analogies: Any
) -> Terms:
    column = choice.column
    if isinstance(first, Predictor) and not (pairs or analogies):
        if not isinstance(first, Run) or first.config.valid_metrics:
            return OnText(first, texts, choice, own)
        if choice.data is None and not own:
            saved = first.config.as_saved()
            pairs, analogies = saved["pairs"], saved["analogies"]
            column = column or saved["pairs_column"]
    if not (pairs or analogies):
        raise UserError(_NEED_A_TEST_SET)
    return OnWords(analogies, pairs, choice.encoding or "utf-8", column)


def _tidy(column: pd.Series) -> pd.Series:
    """Whole numbers stay so beside an empty cell."""
    return column if column.isna().any() else column.infer_objects()


def gains_table(bits: NDArray[np.float64], text: Split, vocab: Vocab, by: By) -> pd.DataFrame:
    """`bits` has the gain on each token."""
    if by not in get_args(By):
        raise UserError(f"by must be frequency, word or distance, not {by!r}.")
    ids, words = text.ids, np.array(vocab.tokens, object)
    tokens = pd.DataFrame({"word": words[ids], "count": vocab.counts[ids], "total": bits}, ids)
    sums = {"occurrences": ("total", "size"), "total": ("total", "sum")}
    if by == "word":
        table = tokens.groupby(level=0).agg(
            word=("word", "first"), count=("count", "first"), **sums
        )
        table = table.sort_values("total", ascending=False).reset_index(drop=True)
    else:
        if by == "frequency":
            bands = _bands(tokens["count"].to_numpy(), 10, "0")
        else:
            bands = _bands(distances(text), 4, "never")
        # `<unk>` and `</s>` are no words, and each stands alone.
        bands = bands.add_categories(words[: EOS_ID + 1])
        bands[ids <= EOS_ID] = words[ids[ids <= EOS_ID]]
        table = tokens.groupby(bands, observed=True).agg(words=("word", "nunique"), **sums)
        table = table.set_axis(table.index.astype(str))
        table = table.rename_axis("count" if by == "frequency" else by).reset_index()
    table.insert(3, "gain", table["total"] / table["occurrences"])
    return table


def extremes(words: pd.DataFrame, most: int = 10) -> pd.DataFrame:
    """Of the gains by word, those that gain most, and those that lose most."""
    return pd.concat([words.query("total > 0").head(most), words.query("total < 0").tail(most)])


def distances(text: Split) -> NDArray[np.int64]:
    """How many tokens back each one last stood in its file or passage, or 0 if it didn't."""
    positions = pd.Series(np.arange(len(text.ids)))
    sequences = np.searchsorted(text.starts, positions, "right")
    return positions.groupby([sequences, text.ids]).diff().fillna(0).to_numpy(np.int64)


def _bands(values: NDArray[np.int64], base: int, zero: str) -> pd.Categorical:
    """By powers of the base."""
    edges = [base**n for n in range(int(values.max()).bit_length())]
    names = [zero, *(f"{n:,} to {base * n - 1:,}" for n in edges)]
    return pd.Categorical.from_codes(np.searchsorted(edges, values, "right"), names)
