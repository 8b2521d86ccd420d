"""Minimal pairs: a grammatical sentence and a like one that isn't, from tables such as BLiMP's."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nnlm_jax.config import TextConfig
from nnlm_jax.data.fit.reader import Reader
from nnlm_jax.data.read import hugging_face, read
from nnlm_jax.data.read.sources import open_source, rows_in, tables_at
from nnlm_jax.data.read.tables import column_named, is_missing
from nnlm_jax.data.read.text import as_tokens
from nnlm_jax.data.split.seen import documents_seen
from nnlm_jax.data.vocab import UNK, lowered
from nnlm_jax.evaluation.measures import Floats, Items, minimal_pairs_accuracy
from nnlm_jax.evaluation.texts import TrainingText
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed

if TYPE_CHECKING:
    import pandas as pd

GOOD, BAD = "sentence_good", "sentence_bad"
_BLIMPS_GROUP, _FILE = "linguistics_term", "file"
_AS_IN_BLIMPS_PAPER = {"s-selection": "argument_structure"}
_OFTEN = 0.05  # of the sentences
_LAYOUT = (
    "A pair is one row of a table, with a column for each sentence. Where good and bad sentences "
    "take turns, one to a line or row, as in Zorro and CLiMP, put them side by side first."
)


@dataclass(frozen=True)
class MinimalPairs:
    good: list[Any]
    bad: list[Any]
    by: str | None  # the column that groups them
    groups: list[Any]
    rows: list[Mapping[str, Any]]  # with all their columns

    def test_of(self, text: TrainingText) -> Callable[[Callable[[list[Any]], Floats]], Items]:
        """For the models of one text: takes a function that scores sentences, and gives items."""
        reader = text.preparation.reader
        published = reader.tokenizer.as_published
        sentences = [published(x) if isinstance(x, str) else x for x in self.good + self.bad]
        beside = {"unknown_share": _has_unknown(sentences, reader), "seen_share": self._seen(text)}

        def test(scores: Callable[[list[Any]], Floats]) -> Items:
            items = minimal_pairs_accuracy(*scores(sentences).reshape(2, -1))
            return replace(items, beside={**items.beside, **beside})

        return test

    def table(self, items: Items) -> "pd.DataFrame":
        """A row for each group, and the total."""
        import pandas as pd

        each = pd.DataFrame({"credit": items.scores[:, 2], **items.beside})
        columns = {
            "pairs": ("credit", "size"),
            "accuracy": ("credit", lambda x: items.summary(items.scores[x.index])),
            "ties": ("tie_share", "sum"),
            **{name: (name, "mean") for name in ("unknown_share", "seen_share")},
        }
        groupings = filter(None, [self.groups, ["total"] * len(each)])
        tables = [each.groupby(pd.Series(x), sort=False).agg(**columns) for x in groupings]
        return pd.concat(tables).rename_axis(self.by)

    def by_pair(self, items: Items) -> "pd.DataFrame":
        """Their own table, with each pair's scores."""
        import pandas as pd

        scores = zip(("score_good", "score_bad", "correct"), items.scores.T, strict=True)
        return pd.DataFrame(self.rows).assign(**dict(scores))

    def _seen(self, text: TrainingText) -> np.ndarray:
        """The pairs whose good sentence has been trained on, or NaN if that can't be known."""
        if any(each.hashes is None for each in text.seen):
            return np.full(len(self.good), np.nan)
        seen = documents_seen(text.seen, read(open_source(self.good, TextConfig()), "all"))
        if seen.mean() > _OFTEN:
            log.warning(
                f"the training text has the good sentence of {seen.mean():.0%} of the pairs"
            )
        return seen


def read_pairs(
    source: Any, by: str | None = None, good: str = GOOD, bad: str = BAD, encoding: str = "utf-8"
) -> MinimalPairs:
    """By default they are grouped by BLiMP's phenomena or else, if there are several, by file."""
    tables = dict(_tables(source, encoding))
    if by is None and all(_BLIMPS_GROUP in rows[0] for rows in tables.values()):
        by = _BLIMPS_GROUP
    pairs = MinimalPairs([], [], by := by or (_FILE if len(tables) > 1 else None), [], [])
    folder = os.path.commonpath([Path(name).parent for name in tables])
    for name, rows in tables.items():
        columns = _columns(rows, good, bad, name)
        is_by_file = by == _FILE and _FILE not in rows[0]
        group = by and not is_by_file and column_named(rows, by, name, "--by")
        file = str(Path(name).relative_to(folder))
        for number, row in enumerate(rows, 1):
            pairs.rows.append({**row, _FILE: row.get(_FILE, file)} if len(tables) > 1 else row)
            place = f"{name}, row {number}"
            pairs.good.append(_sentence(row, columns[0], place))
            pairs.bad.append(_sentence(row, columns[1], place))
            if by:
                cell = _cell(row, group, place) if group else file
                pairs.groups.append(_AS_IN_BLIMPS_PAPER.get(str(cell), cell))
        _check_alike(pairs.good[-len(rows) :], pairs.bad[-len(rows) :], name)
    return pairs


def _check_alike(good: list[Any], bad: list[Any], name: str) -> None:
    """A pair's sentences have nearly the same letters, which a sentence and its label don't."""
    letters = (map(set, map("".join, pair)) for pair in zip(good, bad, strict=True))
    if np.median([len(one & other) / len(one | other) for one, other in letters]) < 1 / 3:
        raise UserError(f"{name}: {good[0]!r:.40} and {bad[0]!r:.40} are no pair. {_LAYOUT}")


def _tables(source: Any, encoding: str) -> Iterator[tuple[str, list[Any]]]:
    tables: Iterator[tuple[str, list[Any]]]
    if isinstance(source, str) and source.startswith("hf:"):
        parts = hugging_face.every_part(source)
        tables = ((name, list(rows_in(dataset))) for name, dataset in parts)
    elif isinstance(source, str | os.PathLike):
        try:
            tables = tables_at(path := Path(source).expanduser(), TextConfig(encoding=encoding))
        except UserError as error:
            raise UserError(f"{error} {_LAYOUT}" if os.path.exists(path) else error) from error
    elif isinstance(source, Iterable) and not isinstance(source, Mapping):
        tables = iter([("The table", list(rows_in(source)))])
    else:
        raise UserError(f"Give the pairs as a file, a folder or a table, not {source!r:.60}.")
    for name, rows in tables:
        if not rows:
            raise UserError(f"{name} has no pairs.")
        if not all(isinstance(row, Mapping) for row in rows):
            raise UserError(f"{name} needs named columns, such as {GOOD} and {BAD}. {_LAYOUT}")
        yield name, rows


def _columns(rows: list[Any], good: str, bad: str, name: str) -> list[str]:
    try:
        both = [column_named(rows, good, name, "--good"), column_named(rows, bad, name, "--bad")]
    except UserError as error:
        raise UserError(f"{error} {_LAYOUT}") from error
    if both[0] == both[1]:
        raise UserError(f"--good and --bad both name the column {both[0]!r}.")
    return both


def _cell(row: Mapping[str, Any], column: str, place: str) -> Any:
    cell = row.get(column)
    if is_missing(cell) or (isinstance(cell, str) and not cell.strip()):
        raise UserError(f"{place}: {column} is empty. Fill it in, or remove the row.")
    return unicodedata.normalize("NFC", cell.strip()) if isinstance(cell, str) else cell


def _sentence(row: Mapping[str, Any], column: str, place: str) -> str | list[str]:
    if isinstance(cell := _cell(row, column, place), str):
        return cell.replace("\r\n", "\n")
    if not (tokens := as_tokens(cell)):
        raise UserError(f"{place}: {column} must be a sentence, not {cell!r:.60}.")
    return tokens


def _has_unknown(sentences: list[Any], reader: Reader) -> np.ndarray:
    """The pairs that have a word outside the vocabulary. It warns if that could be mended."""
    tokens = (reader.tokens(sentence, close=True) for sentence in sentences)
    each = [[x for x in some if x == UNK or x not in reader.vocab] for some in tokens]
    _warn_if_misread([word for some in each for word in some], len(each), reader)
    if reader.tokenizer.pieces and not reader.tokenizer.lists.dropped:
        _warn_if_spaced_otherwise(sentences, reader)
    return np.logical_or(*np.array([*map(bool, each)]).reshape(2, -1))


def _warn_if_spaced_otherwise(sentences: list[Any], reader: Reader) -> None:
    """Pieces of words hide that a text was split already, as nothing is unknown to them."""
    spaced, joined = (
        reader.vocab.counts[reader.vocab.encode(reader.tokenizer(form + x)[-1] for x in ".,")].sum()
        for form in ("a ", "a")
    )
    raw = sum(bool(re.search(r"\w[.,](\s|$)", x)) for x in sentences if isinstance(x, str))
    if spaced > 10 * joined and raw > _OFTEN * len(sentences):
        log.warning(
            "the model was trained on text that was split already, with a space before each mark "
            f"of punctuation, and {raw:,} of the sentences have none there. Split the sentences as "
            "its text was, or train on the raw text"
        )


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
