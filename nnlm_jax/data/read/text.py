"""Plain text, read in pieces, so that a corpus on one line needs no more memory than any other."""

import io
from collections.abc import Iterable, Iterator, Mapping, Set
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from nnlm_jax.support.archives import File
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.files import checked, open_text

# A piece is a string or a list of tokens, which is never split. Only "\n" ends a line.
Piece = str | list[str]


class Document(NamedTuple):
    """A file, or a row of a table with its other columns."""

    pieces: Iterable[Piece]
    columns: Mapping[Any, Any] = {}


PIECE_CHARS = 1 << 20
_OTHER_SPACES = [c for c in map(chr, range(0x3001)) if c.isspace() and c not in " \n"]


def read_text(path: File, encoding: str) -> Iterator[str]:
    with open_text(path, encoding) as stream:
        yield from _cut_between_words(checked(stream, path, encoding, PIECE_CHARS))


def with_short_words(pieces: Iterator[str], path: File) -> Iterator[str]:
    """The pieces of `read_text`, up to a word that is too long for one piece, which is refused."""
    line = 1
    for piece in pieces:
        if len(piece) >= PIECE_CHARS and _longest_end(piece) >= PIECE_CHARS:
            raise UserError(
                f"{path}, line {line}: over a million characters have no space between them, which "
                "is too long for a word. Remove them, or break the line. Text without spaces needs "
                "a run with --tokenizer chars or --tokenizer jieba."
            )
        line += piece.endswith("\n")
        yield piece


def _longest_end(piece: str) -> int:
    """Only a piece's first or last word can be overlong, and splitting all of it would be slow."""
    return max(map(len, piece.split(None, 1)[:1] + piece.rsplit(None, 1)[-1:]), default=0)


def with_plain_spaces(text: str) -> str:
    """With a space for every other kind of white space, except the line break."""
    for space in _OTHER_SPACES:  # far faster than a regular expression
        text = text.replace(space, " ")
    return text


def string_pieces(text: str) -> Iterator[str]:
    """A string as the pieces that a file holding it would give."""
    if 0 < len(text) < PIECE_CHARS and "\n" not in text and "\r" not in text:
        return iter([text])
    stream = io.StringIO(text, newline=None)
    return _cut_between_words(iter(lambda: stream.readline(PIECE_CHARS), ""))


def as_tokens(items: object) -> list[str] | None:
    """A list, array or set (sorted) of strings or integers as tokens; None for anything else."""
    if isinstance(items, np.ndarray):
        items = items.tolist()
    if not isinstance(items, list | tuple | range | Set):
        return None
    kinds = set(map(type, items))
    if bool in kinds or not all(issubclass(kind, str | Integral) for kind in kinds):
        return None
    if isinstance(items, Set):
        items = sorted(items, key=lambda item: (isinstance(item, str), item))
    return list(map(str, items))


def _cut_between_words(pieces: Iterator[str]) -> Iterator[str]:
    carried = ""
    for piece in pieces:
        text, carried = carried + piece, ""
        if len(piece) == PIECE_CHARS and not text.endswith("\n"):
            last_word = "" if text[-1].isspace() else text.rsplit(None, 1)[-1]
            if len(last_word) < PIECE_CHARS:
                text, carried = text[: len(text) - len(last_word)], last_word
        yield text
    if carried:
        yield carried
