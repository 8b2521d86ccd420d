"""Vector files: word2vec text and binary, GloVe text, fastText's .vec, and the projector's TSV."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, takewhile
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.support.console import inert, log, progress
from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.support.files import check_encoding, checked, open_bytes, open_text, replacing

Matrix = NDArray[np.float32]
Row = tuple[str, str, Matrix]  # where it is, for messages; the word; its vector

MAX_DIMENSIONS = 65_536
_MAX_LINE = 1 << 22

_HEADER = re.compile(r"[ \t]*([0-9]{1,18})[ \t]+([0-9]{1,18})\s*")
_CONTROL_BYTE = re.compile(rb"[\0-\x08\x0e-\x1f]")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_FRACTION = re.compile(r"[-+]?\d*\.\d+([eE][-+]?\d+)?")


def read_vectors(path: Path, encoding: str) -> tuple[list[str], Matrix]:
    """Memory grows with the rows that are read, never with what a header claims."""
    check_encoding(encoding)
    with open_bytes(path) as stream:
        header, start = _HEADER.fullmatch(stream.readline(64).decode("latin-1")), stream.read(4096)
    binary = header and (".bin" in path.suffixes or _CONTROL_BYTE.search(start))
    words: dict[str, None] = {}
    numbers, twice = bytearray(), []
    with progress("reading vectors", unit=" words", unit_scale=True) as bar:
        for place, word, vector in (_binary_rows if binary else _text_rows)(path, encoding):
            if not np.isfinite(vector).all():
                raise UserError(f"{path}, {place}: a number of {word!r:.60} is not finite.")
            if (word := unicodedata.normalize("NFC", word)) in words:
                twice.append(word)
            else:
                words[word] = None
                numbers += vector.tobytes()
            bar.update()
    if not words:
        raise UserError(f"{path} has no vectors.")
    if twice:
        log.warning(f"{path} has words twice, of which the first is kept: {listed(twice)}")
    return list(words), np.frombuffer(numbers, np.float32).reshape(len(words), -1)


def write_word2vec(
    path: Path, words: Sequence[str], vectors: Matrix, binary: bool, header: bool
) -> None:
    # Text is read from the right, so a single space inside a word is safe there.
    unwritable = re.compile("[ \n]" if binary else "[\t\r\n]|^ | $|  ")
    if broken := [word for word in words if unwritable.search(word)]:
        raise UserError(f"This format can't hold the white space in {listed(broken)}.")
    with replacing(path) as file:
        if header:
            file.write(f"{len(words)} {vectors.shape[1]}\n".encode())
        for word, vector in zip(words, vectors, strict=True):
            numbers = vector.astype("<f4").tobytes() if binary else _digits(vector, " ")
            file.write(word.encode() + b" " + numbers + b"\n")


def write_projector(path: Path, words: Sequence[str], vectors: Matrix) -> Path:
    """Writes the vectors, and beside them the words, whose path it gives."""
    metadata = path.with_name(f"{path.stem}.metadata.tsv")
    with replacing(path) as numbers, replacing(metadata) as labels:
        numbers.writelines(_digits(vector, "\t") + b"\n" for vector in vectors)
        labels.writelines(f"{inert(word)}\n".encode() for word in words)  # one column: no header
    return metadata


def _digits(vector: Matrix, separator: str) -> bytes:
    # Nine digits bring any float32 back exactly.
    return (separator.join(["%.9g"] * len(vector)) % tuple(vector.tolist())).encode()


def _text_rows(path: Path, encoding: str) -> Iterator[Row]:
    with open_text(path, encoding) as stream:
        numbered = enumerate(checked(stream, path, encoding, _MAX_LINE), 1)
        lines = ((number, _fields(line)) for number, line in numbered if line.strip())
        if (first := next(lines, None)) is None:
            return
        if header := _HEADER.fullmatch(" ".join(first[1])):
            count, size = int(header[1]), _checked_size(int(header[2]), path)
            yield from _counted((_text_row(*line, size, path) for line in lines), count, path)
        else:
            size = _checked_size(len([*takewhile(_NUMBER.fullmatch, first[1][:0:-1])]), path)
            yield from (_text_row(*line, size, path) for line in chain([first], lines))


def _fields(line: str) -> list[str]:
    # Not str.split(), for which a no-break space inside a word would be a separator.
    return [field for field in line.rstrip("\n").replace("\t", " ").split(" ") if field]


def _text_row(number: int, fields: list[str], size: int, path: Path) -> Row:
    word = fields[:-size]  # may have spaces, but a fraction at its end is a number too many
    try:
        if not word or (len(word) > 1 and _FRACTION.fullmatch(word[-1])):
            raise ValueError
        with np.errstate(over="ignore"):
            return f"line {number}", " ".join(word), np.array(fields[-size:], np.float32)
    except ValueError:
        raise UserError(
            f"{path}, line {number}: expected a word and {size} numbers, "
            f"found {len(fields)} fields: {' '.join(fields[:12])!r:.60}."
        ) from None


def _binary_rows(path: Path, encoding: str) -> Iterator[Row]:
    def rows(stream: IO[bytes], size: int) -> Iterator[Row]:
        row = re.compile(rb"\n?([^ ]{1,%d}) (.{%d})" % (_MAX_LINE, 4 * size), re.DOTALL)
        unread, number = b"", 0
        while len(unread) < 2 * _MAX_LINE and (more := stream.read(1 << 20)):
            unread, at = unread + more, 0
            while match := row.match(unread, at):
                at, number = match.end(), number + 1
                try:
                    word = match[1].decode(encoding)
                except UnicodeError as error:
                    raise UserError(
                        f"{path}, row {number}: the word is not {encoding.upper()}. "
                        "Name its encoding, e.g. --encoding latin-1."
                    ) from error
                yield f"row {number}", word, np.frombuffer(match[2], "<f4")
            unread = unread[at:]
        if unread.strip():
            raise UserError(f"{path}, row {number + 1}: cut off, or not word2vec's binary format.")

    with open_bytes(path) as stream:
        count, size = map(int, stream.readline().split())
        yield from _counted(rows(stream, _checked_size(size, path)), count, path)


def _checked_size(size: int, path: Path) -> int:
    if not 0 < size <= MAX_DIMENSIONS:
        raise UserError(
            f"{path} is not a vector file: its first line gives {size:,} dimensions, "
            f"and 1 to {MAX_DIMENSIONS:,} are possible."
        )
    return size


def _counted(rows: Iterable[Row], count: int, path: Path) -> Iterator[Row]:
    found, place = 0, "line 1"
    for row in rows:
        found, place = found + 1, row[0]
        yield row
    if found != count:
        raise UserError(
            f"{path}: its header says {count:,} rows, but it ends at {place}, after {found:,}."
        )
