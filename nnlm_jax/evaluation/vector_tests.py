"""Analogies and rated word pairs. Every score comes with its coverage of the test set."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data.vocab import JOINER
from nnlm_jax.evaluation.measures import Items, analogy_accuracy, correlation
from nnlm_jax.evaluation.vector_files import questions_in, rated_pairs
from nnlm_jax.support.errors import UserError

ANALOGY_WORDS = 30_000  # during training and in `compare`, as in word2vec's own scoring program
_SCORES_AT_ONCE = 1 << 23


class Table:
    """Unit vectors by word. Under `fold_case`, a word has its most frequent spelling's vector."""

    def __init__(self, words: Sequence[str], units: NDArray[np.float32], fold_case: bool) -> None:
        self.words, self.units, self._fold_case = words, units, fold_case
        self.rows: dict[str, int] = {}
        spellings = map(self.spelling, words)
        self.first = np.array([self.rows.setdefault(word, i) for i, word in enumerate(spellings)])

    def spelling(self, word: str) -> str:
        """The form under which the word is looked up."""
        word = unicodedata.normalize("NFC", word.upper() if self._fold_case else word)
        return word.replace("İ", "I") if self._fold_case else word  # as both lower-case to i

    def row(self, word: str) -> int:
        """The word's row, or -1 if it is unknown. "new york" finds the phrase new_york."""
        word = self.spelling(word)
        return self.rows.get(word, self.rows.get(word.replace(" ", JOINER), -1))


def with_common_words(tables: Sequence[Table]) -> Iterator[Table]:
    """Each with only the words that all have, in as many spellings, so all have like candidates."""

    def keys(table: Table) -> list[tuple[str, int]]:
        so_far = defaultdict[str, Iterator[int]](count)
        return [(word, next(so_far[word])) for word in map(table.spelling, table.words)]

    each = [*map(keys, tables)]
    common = set.intersection(*map(set, each))
    for table, own in zip(tables, each, strict=True):
        rows = [row for row, key in enumerate(own) if key in common]
        yield Table([table.words[row] for row in rows], table.units[rows], fold_case=True)


@dataclass(frozen=True)
class Result:
    """Vectors' scores on one file.

    Attributes:
        measures: the first is the one that `compare` uses.
        covered: how many of the file's items have only known words.
        summary: the figures, for a person.
        details: gensim's sections of the analogies, or the column that the ratings were read from.
    """

    measures: list[Items]
    covered: int
    summary: str
    details: Any

    @property
    def coverage(self) -> float:
        return self.covered / len(self.measures[0].scores)

    def metrics(self) -> dict[str, float]:
        name = self.measures[0].name.partition("_")[0] + "_coverage"
        return {items.name: items.figure for items in self.measures} | {name: self.coverage}


def analogies(
    table: Table, path: Path, encoding: str = "utf-8", unknown_is_wrong: bool = False
) -> Result:
    """Answers "a is to b as c is to ?" with the word nearest b - a + c, other than a, b and c."""
    questions = [(name, tuple(map(table.spelling, q))) for name, q in questions_in(path, encoding)]
    rows = np.array([[*map(table.row, q)] for _, q in questions]).reshape(-1, 4)
    covered = (rows >= 0).all(1)
    if not covered.any():
        raise UserError(f"{path}: of its {len(rows):,} analogies, none has only known words.")
    given, counted = np.full(len(rows), -1), np.asarray(covered | unknown_is_wrong)
    given[covered] = _answers(table, rows[covered, :3])
    items = analogy_accuracy(given, rows[:, 3], counted)

    sections: dict[str, Any] = {
        name: {"section": name, "correct": [], "incorrect": []}
        for name in [*(name for name, _ in questions), "Total accuracy"]
    }
    for i in np.flatnonzero(counted):
        for name in (questions[i][0], "Total accuracy"):
            sections[name]["correct" if items.scores[i] else "incorrect"].append(questions[i][1])
    summary = f"analogies: {items.figure:.1%} right; {_coverage(covered, 'asked')}"
    return Result([items], int(covered.sum()), summary, [*sections.values()])


def word_pairs(
    table: Table,
    path: Path,
    encoding: str = "utf-8",
    delimiter: str | None = None,
    unknown_is_zero: bool = False,
    column: str | int | None = None,
) -> Result:
    """Correlates the pairs' ratings with their cosine similarities."""
    pairs, rated_in = rated_pairs(path, encoding, delimiter, column)
    rows = np.array([[*map(table.row, pair[:2])] for pair in pairs], int).reshape(-1, 2)
    covered = (rows >= 0).all(1)
    counted = np.asarray(covered | unknown_is_zero)
    cosines = table.units[rows].prod(1).sum(1) * covered
    ratings = np.array([pair[2] for pair in pairs])
    if len(set(cosines[counted])) < 2 or len(set(ratings[counted])) < 2:
        raise UserError(
            f"{path}: {covered.sum():,} of its {len(pairs):,} pairs have two known words, "
            "but a correlation needs two pairs that differ in both rating and similarity."
        )
    both = [correlation(kind, ratings, cosines, counted) for kind in ("spearman", "pearson")]
    summary = (
        f"pairs: Spearman {both[0].figure:.3f}, Pearson {both[1].figure:.3f}; "
        f"{_coverage(covered, 'scored')}; ratings from column {rated_in}"
    )
    return Result(both, int(covered.sum()), summary, rated_in)


def _coverage(covered: Any, done: str) -> str:
    return (
        f"{covered.sum():,} of {len(covered):,} {done}, {(~covered).sum():,} with an unknown word"
    )


def _answers(table: Table, given: NDArray[np.int64]) -> NDArray[np.int64]:
    units, answers = table.units, []
    variants = np.flatnonzero(table.first != np.arange(len(units)))
    size = max(_SCORES_AT_ONCE // len(units), 1)
    for abc in np.split(given, range(size, len(given), size)):
        a, b, c = abc.T
        scores = (units[b] - units[a] + units[c]) @ units.T
        np.put_along_axis(scores, abc, -np.inf, axis=1)
        question, variant = np.nonzero(np.isneginf(scores[:, table.first[variants]]))
        scores[question, variants[variant]] = -np.inf
        answers.append(table.first[scores.argmax(1)])
    return np.concatenate(answers)
