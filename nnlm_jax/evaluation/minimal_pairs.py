"""Minimal pairs: a grammatical sentence and a like one that isn't, from tables such as BLiMP's."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nnlm_jax.config import TextConfig
from nnlm_jax.data.fit.reader import Reader
from nnlm_jax.data.read.documents import Mask
from nnlm_jax.data.read.sources import rows_in, tables_at
from nnlm_jax.data.read.tables import column_named, is_missing
from nnlm_jax.data.read.text import as_tokens
from nnlm_jax.data.vocab import UNK, lowered
from nnlm_jax.evaluation.measures import Floats, Items, minimal_pairs_accuracy
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed

if TYPE_CHECKING:
    import pandas as pd

GOOD, BAD = "sentence_good", "sentence_bad"
_BLIMPS_GROUP = "linguistics_term"
_OFTEN = 0.05  # of the sentences


@dataclass(frozen=True)
class MinimalPairs:
    good: list[Any]
    bad: list[Any]
    by: str | None  # the column that groups them
    groups: list[Any]

    def __len__(self) -> int:
        return len(self.good)

    def unknown(self, reader: Reader) -> Mask:
        """The pairs that have a word outside the vocabulary. It warns if that could be mended."""
        tokens = (reader.tokens(sentence, close=True) for sentence in self.good + self.bad)
        each = [[x for x in some if x == UNK or x not in reader.vocab] for some in tokens]
        _warn_if_misread([word for some in each for word in some], len(each), reader)
        return np.logical_or(*np.array([*map(bool, each)]).reshape(2, -1))

    def items(self, scores: Callable[[list[Any]], Floats], unknown: Mask) -> Items:
        """`scores` gives each sentence's log10 probability."""
        good, bad = scores(self.good + self.bad).reshape(2, -1)
        return minimal_pairs_accuracy(good, bad, unknown)

    def table(self, items: Items, unknown: Mask) -> "pd.DataFrame":
        """A row for each group, and the total."""
        import pandas as pd

        each = pd.DataFrame(
            {"credit": items.scores, "tie": items.scores == 0.5, "unknown": unknown}
        )
        columns = {
            "pairs": ("credit", "size"),
            "accuracy": ("credit", lambda x: items.summary(x.to_numpy())),
            "ties": ("tie", "sum"),
            "unknown_share": ("unknown", "mean"),
        }
        groupings = filter(None, [self.groups, ["total"] * len(each)])
        tables = [each.groupby(pd.Series(x), sort=False).agg(**columns) for x in groupings]
        return pd.concat(tables).rename_axis(self.by)


def read_pairs(
    source: Any, by: str | None = None, good: str = GOOD, bad: str = BAD, encoding: str = "utf-8"
) -> MinimalPairs:
    """By default they are grouped by BLiMP's phenomena, if all the tables have that column."""
    tables = dict(_tables(source, encoding))
    if by is None and all(_BLIMPS_GROUP in rows[0] for rows in tables.values()):
        by = _BLIMPS_GROUP
    pairs = MinimalPairs([], [], by, [])
    for name, rows in tables.items():
        wanted = {"--good": good, "--bad": bad} | ({"--by": by} if by else {})
        columns = [column_named(rows, column, name, flag) for flag, column in wanted.items()]
        if columns[0] == columns[1]:
            raise UserError(f"--good and --bad both name the column {columns[0]!r}.")
        for number, row in enumerate(rows, 1):
            place = f"{name}, row {number}"
            pairs.good.append(_sentence(row, columns[0], place))
            pairs.bad.append(_sentence(row, columns[1], place))
            pairs.groups.extend(_cell(row, column, place) for column in columns[2:])
    return pairs


def _tables(source: Any, encoding: str) -> Iterator[tuple[str, list[Any]]]:
    if isinstance(source, str | os.PathLike):
        tables = tables_at(Path(source).expanduser(), TextConfig(encoding=encoding))
    elif isinstance(source, Iterable) and not isinstance(source, Mapping):
        tables = iter([("The table", list(rows_in(source)))])
    else:
        raise UserError(f"Give the pairs as a file, a folder or a table, not {source!r:.60}.")
    for name, rows in tables:
        if not rows:
            raise UserError(f"{name} has no pairs.")
        if not all(isinstance(row, Mapping) for row in rows):
            raise UserError(f"{name} needs named columns, such as {GOOD} and {BAD}.")
        yield name, rows


def _cell(row: Mapping[str, Any], column: str, place: str) -> Any:
    cell = row.get(column)
    if is_missing(cell) or (isinstance(cell, str) and not cell.strip()):
        raise UserError(f"{place}: {column} is empty. Fill it in, or remove the row.")
    return unicodedata.normalize("NFC", cell.strip()) if isinstance(cell, str) else cell


def _sentence(row: Mapping[str, Any], column: str, place: str) -> str | list[str]:
    if isinstance(cell := _cell(row, column, place), str):
        return " ".join(cell.split())  # a line break in a cell ends no sentence
    if not (tokens := as_tokens(cell)):
        raise UserError(f"{place}: {column} must be a sentence, not {cell!r:.60}.")
    return tokens


def _warn_if_misread(unknown: list[str], sentences: int, reader: Reader) -> None:
    """Of unknown words that the model would know, were they written as its own text was."""
    vocab, words = reader.vocab, [word for word in unknown if word != UNK]

    def is_joined(word: str) -> bool:
        parts = re.findall(r"\w+|\S", word)
        return not word[-1].isalnum() and len(parts) > 1 and max(parts, key=len) in vocab

    joined = [*filter(is_joined, words)]
    if reader.tokenizer.name == "whitespace" and len(joined) > _OFTEN * sentences:
        log.warning(
            f"the model was trained on text that was split already, so {len(joined):,} words with "
            f"punctuation are unknown to it, such as {listed(dict.fromkeys(joined), 3)}. Split the "
            "sentences as its text was, or train with --tokenizer words"
        )
    cased = [word for word in words if lowered(word) in vocab]
    if len(cased) > _OFTEN * sentences and all(x == lowered(x) for x in vocab.tokens[:1000]):
        log.warning(
            f"the model's text was in lower case, so {len(cased):,} words with capitals are "
            f"unknown to it, such as {listed(dict.fromkeys(cased), 3)}. Lower-case the sentences, "
            "or train with --lowercase"
        )
