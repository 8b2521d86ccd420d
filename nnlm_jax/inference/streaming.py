"""Reads a file of any length to be scored or classified, a part at a time."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from nnlm_jax.config import DataFormat, TextConfig
from nnlm_jax.data.fit.reader import Reader
from nnlm_jax.data.read.sources import read_lines, read_table
from nnlm_jax.data.read.tables import text_column
from nnlm_jax.data.vocab import EOS_ID, UNK
from nnlm_jax.inference.scoring import Penalty, Scorer, Sequences, score
from nnlm_jax.support.errors import UserError

_CHARACTERS_AT_ONCE = 1 << 17
_ROWS_INSPECTED = 1000
_TOKENS_AT_ONCE = 1 << 14


def surprisals(
    scorer: Scorer,
    path: Path,
    encoding: str,
    penalty: Penalty,
    data_format: DataFormat | None = None,
) -> Iterator[tuple[int, int, str, float]]:
    """(line, position, token, bits), counting from 1. A blank line counts, but has no row.

    Each line stands alone, as it does in a table.
    """
    reader, earlier = scorer.reader, list[str]()  # the tokens so far of an unfinished line
    unknown, skipped = dict[str, None](), 0
    pieces = read_lines(path, encoding, data_format=data_format, tokenizer=reader.tokenizer.name)
    for rows in _placed_tokens(reader, pieces):
        text = Sequences.of_tokens([tokens := earlier + [row[2] for row in rows]], reader.vocab)
        starts = np.append(0, np.flatnonzero(text.ids == EOS_ID) + 1)
        targets = np.arange(len(earlier), len(tokens))
        text = replace(text, starts=starts, targets=targets, skipped={0: (skipped, skipped)})
        bits = score(scorer, text, penalty) / -math.log(2)
        yield from ((*row, surprisal) for row, surprisal in zip(rows, bits.tolist(), strict=True))
        unknown |= dict.fromkeys(word for word in text.unknown_words if word != UNK)
        earlier = tokens[starts[-1] :][-scorer.context_size :]
        skipped = skipped * (len(starts) == 1) + len(tokens) - starts[-1] - len(earlier)
    reader.warn_of_unknown(unknown)


class Texts(NamedTuple):
    parts: Iterator[pd.DataFrame]  # of cells as typed. There is at least one
    column: str
    are_lines: bool  # of a plain file. Their columns are `line`, from 1, and `text`


def texts_in(
    path: Path,
    encoding: str,
    column: str | None,
    data_format: DataFormat | None,
    trained: TextConfig | None = None,
) -> Texts:
    """Given how a run was `trained`, a table like its own is read from the same column."""
    config = TextConfig(encoding=encoding, column=column, data_format=data_format)
    columns, rows = read_table(path, config)
    if are_lines := columns is None:
        if column is not None:
            raise UserError(f"--column is for tables, but {path} has only lines of text.")
        rows = ({"line": number, "text": row} for number, row in enumerate(rows, 1))
    first = list(islice(rows := iter(rows), _ROWS_INSPECTED))
    columns = columns or ["line", "text"]
    among = columns
    if trained and not column:
        column = trained.column if trained.column in columns else None
        label = str(trained.label_column).lower()
        among = [key for key in columns if str(key).strip().lower() != label]
    cells = [{key: row.get(key) for key in among} for row in first]
    column = text_column([dict.fromkeys(among), *cells], column, str(path))

    def parts() -> Iterator[pd.DataFrame]:
        part: list[dict] = []
        size = 0
        for row in chain(first, rows):
            if size >= _CHARACTERS_AT_ONCE:
                yield pd.DataFrame(part, columns=columns, dtype=object)
                part, size = [], 0
            part.append(row)
            size += len(str(row.get(column))) + 1
        yield pd.DataFrame(part, columns=columns, dtype=object)

    return Texts(parts(), column, are_lines)


def _placed_tokens(reader: Reader, pieces: Iterable[str]) -> Iterator[list[tuple[int, int, str]]]:
    line, position = 1, 0

    def counted() -> Iterator[str]:
        nonlocal line, position
        for piece in pieces:
            yield piece
            if piece.endswith("\n"):
                line, position = line + 1, 0

    rows: list[tuple[int, int, str]] = []
    for tokens in reader.stream(counted()):
        rows += [(line, position + i, token) for i, token in enumerate(tokens, 1)]
        position += len(tokens)
        if len(rows) >= _TOKENS_AT_ONCE:
            yield rows
            rows = []
    yield rows
