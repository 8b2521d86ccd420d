"""The files of `nnlm-jax score`: a text of any length, token by token, or a table of stimuli."""

import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nnlm_jax.data.sources import read_lines, read_table
from nnlm_jax.inference.language import Language
from nnlm_jax.inference.reader import Reader
from nnlm_jax.support.errors import UserError

_TOKENS_AT_ONCE = 1 << 14


def surprisals(
    language: Language, path: Path, encoding: str
) -> Iterator[tuple[int, int, str, float]]:
    """(line, position, token, bits), counting from 1. A blank line counts, but has no row."""
    reader, earlier = language.reader, np.zeros(0, np.int32)
    unknown: dict[str, None] = {}
    for rows in _placed_tokens(reader, read_lines(path, encoding)):
        tokens = [token for _, _, token in rows]
        unknown |= dict.fromkeys(token for token in tokens if token not in reader.vocab)
        ids = np.append(earlier, reader.vocab.encode(tokens))
        bits = language.log_probs(ids)[len(earlier) :] / -math.log(2)
        yield from ((*row, surprisal) for row, surprisal in zip(rows, bits.tolist(), strict=True))
        earlier = ids[-language.model.window :]
    reader.warn_of_unknown(unknown)


def stimuli_in(path: Path, encoding: str, column: str | None) -> Any:
    """A DataFrame of cells as typed, or a list of lines."""
    import pandas as pd

    rows = read_table(path, encoding, column)
    if rows and all(isinstance(row, Mapping) for row in rows):
        return pd.DataFrame(rows, dtype=object)
    if column is not None:
        raise UserError(f"--column is for tables, but {path} has only lines of text.")
    return rows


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
