"""Minimal pairs: a grammatical sentence and a like one that isn't, from tables such as BLiMP's."""

import os
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nnlm_jax.config import TextConfig
from nnlm_jax.data.sources import rows_in, tables_at
from nnlm_jax.data.tables import column_named, is_missing
from nnlm_jax.data.text import as_tokens
from nnlm_jax.support.errors import UserError

GOOD, BAD = "sentence_good", "sentence_bad"
_BLIMPS_GROUP = "linguistics_term"


@dataclass(frozen=True)
class MinimalPairs:
    good: list[Any]
    bad: list[Any]
    by: str | None  # the column that groups them
    groups: list[Any]

    def __len__(self) -> int:
        return len(self.good)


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
