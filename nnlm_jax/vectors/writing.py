"""Writes vectors as word2vec, GloVe or the projector has them, or says why they wouldn't load."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.support.files import foreign_kind, replacing
from nnlm_jax.vectors.reading import metadata_of
from nnlm_jax.vectors.table import Matrix
from nnlm_jax.vectors.text_rows import FRACTION, LINES_INSPECTED, NUMBER, text_rows


def write_binary(path: Path, words: Sequence[str], vectors: Matrix, header: bool) -> None:
    _check(words, "[ \n]")
    with replacing(path) as file:
        if header:
            file.write(f"{len(words)} {vectors.shape[1]}\n".encode())
        for word, vector in zip(words, vectors.astype("<f4", copy=False), strict=True):
            file.write(word.encode() + b" " + vector.tobytes() + b"\n")


def write_text(path: Path, words: Sequence[str], vectors: Matrix, header: bool) -> None:
    # Text is read from the right, so a single space inside a word is safe there.
    _check(words, "[\0\t\r\n]|^ | $|  ")
    first = "".join(islice(_lines(words, vectors, header), LINES_INSPECTED))
    if foreign_kind(first.encode()) or _words_in(first) != list(words[: LINES_INSPECTED - header]):
        raise _misread(words)
    with replacing(path) as file:
        file.writelines(line.encode() for line in _lines(words, vectors, header))


def write_projector(path: Path, words: Sequence[str], vectors: Matrix) -> Path:
    """Writes the vectors, and beside them the words, whose path it gives."""
    _check(words, "[\0\t\r\n]|^\ufeff")
    if any(foreign_kind(word.encode()) for word in words[:1]):
        raise _misread(words)
    with replacing(path) as numbers, replacing(metadata := metadata_of(path)) as labels:
        numbers.writelines(_digits(vector, "\t", i).encode() for i, vector in enumerate(vectors))
        labels.writelines(f"{word}\n".encode() for word in words)  # one column: no header
    return metadata


def _check(words: Sequence[str], unwritable: str) -> None:
    pattern = re.compile(f"{unwritable}|[\ud800-\udfff]")
    if broken := [word for word in words if pattern.search(word)]:
        raise UserError(
            f"This format can't hold the white space or control characters in {listed(broken)}."
        )


def _misread(words: Sequence[str]) -> UserError:
    return UserError(
        f"This format would be misread after the words {listed(words[:3])}. Use another."
    )


def _lines(words: Sequence[str], vectors: Matrix, header: bool) -> Iterator[str]:
    if header:
        yield f"{len(words)} {vectors.shape[1]}\n"
    for row, (word, vector) in enumerate(zip(words, vectors, strict=True)):
        start, _, end = word.rpartition(" ")
        # A tab ends a word whose last part would be taken for one of the numbers.
        ends_in_number = start and (FRACTION if row or header else NUMBER).fullmatch(end)
        yield word + ("\t" if ends_in_number else " ") + _digits(vector, " ", row)


def _digits(vector: Matrix, separator: str, row: int) -> str:
    """Nine digits bring any float32 back exactly. Whole numbers on top could pass for a header."""
    form = "%.1f" if row == 0 and not (vector % 1).any() else "%.9g"
    return separator.join([form] * len(vector)) % tuple(vector.tolist()) + "\n"


def _words_in(text: str) -> list[str] | None:
    with suppress(UserError):
        return [row.word for row in text_rows(text.removeprefix("\ufeff").split("\n"), "", None)[1]]
    return None
