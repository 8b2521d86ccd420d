"""Analogies and rated word pairs. Every score comes with its coverage of the test set."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data.vocab import JOINER
from nnlm_jax.support.errors import UserError
from nnlm_jax.vectors.benchmark_files import questions_in, rated_pairs

_SCORES_AT_ONCE = 1 << 23


class Table:
    """Unit vectors by word. Under `fold_case`, a word has its most frequent spelling's vector."""

    def __init__(self, words: Sequence[str], units: NDArray[np.float32], fold_case: bool) -> None:
        self.units, self._fold_case = units, fold_case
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


@dataclass(frozen=True)
class Analogies:
    """The result on a file of analogy questions."""

    accuracy: float
    covered: int
    total: int
    sections: list[dict[str, Any]]
    right: NDArray[np.bool_]  # whether each scored question was answered correctly
    answers: NDArray[np.int64]  # the row of each scored question's expected answer
    scored: NDArray[np.bool_]  # for each question of the file

    def __str__(self) -> str:
        return (
            f"analogies: {self.accuracy:.1%} right; {self.covered:,} of {self.total:,} asked, "
            f"{self.total - self.covered:,} with an unknown word"
        )

    def metrics(self) -> dict[str, float]:
        return {"analogy_accuracy": self.accuracy, "analogy_coverage": self.covered / self.total}


@dataclass(frozen=True)
class WordPairs:
    """The result on a file of rated word pairs."""

    pearson: Any
    spearman: Any
    covered: int
    total: int
    column: str  # the column that the ratings were read from
    ratings: NDArray[np.float64]  # one for each scored pair
    cosines: NDArray[np.float32]
    scored: NDArray[np.bool_]  # for each pair of the file

    def __str__(self) -> str:
        return (
            f"pairs: Spearman {self.spearman[0]:.3f}, Pearson {self.pearson[0]:.3f}; "
            f"{self.covered:,} of {self.total:,} scored, "
            f"{self.total - self.covered:,} with an unknown word; ratings from column {self.column}"
        )

    def metrics(self) -> dict[str, float]:
        return {
            "pairs_spearman": float(self.spearman[0]),
            "pairs_pearson": float(self.pearson[0]),
            "pairs_coverage": self.covered / self.total,
        }


def analogies(
    table: Table, path: Path, encoding: str = "utf-8", unknown_is_wrong: bool = False
) -> Analogies:
    """Answers "a is to b as c is to ?" with the word nearest b - a + c, other than a, b and c."""
    questions = [(name, tuple(map(table.spelling, q))) for name, q in questions_in(path, encoding)]
    rows = np.array([[*map(table.row, q)] for _, q in questions]).reshape(-1, 4)
    covered = (rows >= 0).all(1)
    if not covered.any():
        raise UserError(f"{path}: of its {len(rows):,} analogies, none has only known words.")
    right = np.zeros(len(rows), bool)
    right[covered] = _answers(table, rows[covered, :3]) == rows[covered, 3]

    sections: dict[str, Any] = {
        name: {"section": name, "correct": [], "incorrect": []}
        for name in [*(name for name, _ in questions), "Total accuracy"]
    }
    counted = np.asarray(covered | unknown_is_wrong)
    for i in np.flatnonzero(counted):
        for name in (questions[i][0], "Total accuracy"):
            sections[name]["correct" if right[i] else "incorrect"].append(questions[i][1])
    return Analogies(
        float(right[counted].mean()),
        int(covered.sum()),
        len(rows),
        [*sections.values()],
        right[counted],
        rows[counted, 3],
        counted,
    )


def word_pairs(
    table: Table,
    path: Path,
    encoding: str = "utf-8",
    delimiter: str | None = None,
    unknown_is_zero: bool = False,
    column: str | int | None = None,
) -> WordPairs:
    """Correlates the pairs' ratings with their cosine similarities."""
    from scipy import stats  # scipy.stats takes a second to import

    pairs, rated_in = rated_pairs(path, encoding, delimiter, column)
    rows = np.array([[*map(table.row, pair[:2])] for pair in pairs], int).reshape(-1, 2)
    covered = (rows >= 0).all(1)
    counted = np.asarray(covered | unknown_is_zero)
    cosines = (table.units[rows].prod(1).sum(1) * covered)[counted]
    ratings = np.array([pair[2] for pair in pairs])[counted]
    if len(set(cosines)) < 2 or len(set(ratings)) < 2:
        raise UserError(
            f"{path}: {covered.sum():,} of its {len(pairs):,} pairs have two known words, "
            "but a correlation needs two pairs that differ in both rating and similarity."
        )
    correlations = stats.pearsonr(ratings, cosines), stats.spearmanr(ratings, cosines)
    sizes = int(covered.sum()), len(pairs)
    return WordPairs(*correlations, *sizes, rated_in, ratings, cosines, counted)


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
