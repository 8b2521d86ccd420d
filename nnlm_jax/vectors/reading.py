"""Tells the formats of vectors apart, and reads those that have a word and its numbers a row."""

import codecs
import re
import unicodedata
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from nnlm_jax.support.archives import File
from nnlm_jax.support.console import log, progress
from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.support.files import (
    ARROW,
    COMPRESSIONS,
    FASTTEXT,
    NotText,
    check_encoding,
    checked,
    kind_of,
    open_bytes,
    open_text,
)
from nnlm_jax.vectors.fasttext import OLD_FASTTEXT, read_fasttext
from nnlm_jax.vectors.table import Compose, Matrix, Rows
from nnlm_jax.vectors.text_rows import HEADER, NUMBER, NoWords, Row, checked_size, text_rows

_MAX_LINE = 1 << 22


class Contents(NamedTuple):
    words: list[str]
    vectors: Matrix | Rows
    compose: Compose | None = None


def metadata_of(path: Path) -> Path:
    """The file that holds the words for a file of vectors in the projector's format."""
    return path.with_name(f"{path.stem}.metadata.tsv")


@dataclass(frozen=True)
class VectorFile:
    """A file of vectors and the options for reading it, which `load_vectors` documents."""

    file: File
    encoding: str
    limit: int | None
    binary: bool | None
    no_header: bool | None
    unicode_errors: str

    def __post_init__(self) -> None:
        check_encoding(self.encoding)
        if self.limit is not None and self.limit < 1:
            raise UserError(f"limit must be at least 1, not {self.limit}.")
        if self.binary and self.no_header:
            raise UserError("A binary file can't be read without its header.")
        try:
            codecs.lookup_error(self.unicode_errors)
        except LookupError as error:
            raise UserError("unicode_errors must be strict, ignore or replace.") from error

    def read(self) -> Contents:
        """Memory grows with the rows read, not with the header."""
        if (start := self._start()).startswith(FASTTEXT):
            words, rows = read_fasttext(self.file, self.encoding, self.limit)
            return Contents(words, rows, rows.compose)
        if OLD_FASTTEXT.match(start):
            raise UserError(
                f"{self.file} is a fastText model in the old format of 2016. Use the .vec file "
                "that was written with it, or open it with gensim's load_facebook_vectors and "
                "call save_word2vec_format('vectors.txt')."
            )
        if start.startswith(ARROW):
            return Contents(*read_arrow(self.file, self.limit))
        try:
            with ExitStack() as stack:
                return self._table(*(self._binary if self._is_binary() else self._text)(stack))
        except NotText as error:
            raise UserError(
                f"{error} If a word was cut inside a character, pass unicode_errors='replace' "
                "(--unicode-errors replace)."
            ) from error
        except NoWords as error:
            raise UserError(
                f"{error} Put the words, one a line, in {metadata_of(Path(str(self.file)))}. "
                "If the first number of each row is its word, pass no_header=True."
            ) from error

    def _start(self) -> bytes:
        if isinstance(self.file, Path) and not self.file.is_file():  # a pipe can't be read twice
            return b""
        with open_bytes(self.file, FASTTEXT, ARROW) as stream:
            return stream.read(32)

    def _table(self, count: int | None, rows: Iterator[Row]) -> Contents:
        words: dict[str, None] = {}
        numbers, twice, place = bytearray(), [], "line 1"
        with progress("reading vectors", unit=" words", unit_scale=True) as bar:
            for place, word, vector in islice(rows, self.limit):
                if not np.isfinite(vector).all():
                    raise UserError(
                        f"{self.file}, {place}: a number of {word!r:.60} is not finite."
                    )
                if (word := unicodedata.normalize("NFC", word)) in words:
                    twice.append(word)
                else:
                    words[word] = None
                    numbers += vector.tobytes()
                bar.update()
        found = len(words) + len(twice)
        if not found:
            raise UserError(f"{self.file} has no vectors.")
        if count is not None and found not in (count, self.limit):
            raise UserError(
                f"{self.file}: its header says {count:,} rows, but it ends at {place}, after "
                f"{found:,}. If the file is complete, pass limit={found} (--limit {found})."
            )
        if twice:
            log.warning(
                f"{self.file} repeats these words, and each keeps its first vector: {listed(twice)}"
            )
        return Contents(list(words), np.frombuffer(numbers, np.float32).reshape(len(words), -1))

    def _is_binary(self) -> bool:
        """The first row decides. The suffix counts only where that row isn't valid as text."""
        if self.binary is not None or self.no_header:
            return bool(self.binary)
        with open_bytes(self.file) as stream:
            if not (header := HEADER.fullmatch(stream.readline(64).decode("latin-1"))):
                return False
            size, start = checked_size(int(header[2]), self.file), stream.read(_MAX_LINE)
        line = start.lstrip(b"\r\n").partition(b"\n")[0].decode("latin-1")
        fields = re.split("[ \t,;]+", line.rstrip(" \r"))
        if len(fields) > size and all(map(NUMBER.fullmatch, fields[-size:])):
            return False
        numbers = start.partition(b" ")[2][: 4 * size + 1]
        return (
            kind_of(self.file) == ".bin"
            or numbers.find(b"\n") == 4 * size
            or bool(re.search(rb"[\0-\x08\x0e-\x1f]|^[^\n]*[\x7f-\xff]", numbers))
        )

    def _text(self, stack: ExitStack) -> tuple[int | None, Iterator[Row]]:
        def lines(file: File) -> Iterator[str]:
            stream = stack.enter_context(open_text(file, self.encoding, self.unicode_errors))
            return checked(stream, file, self.encoding, _MAX_LINE)

        if isinstance(self.file, Path) and metadata_of(self.file).is_file():
            rows = [*islice(lines(self.file), 1)]
            if rows and all(map(NUMBER.fullmatch, rows[0].strip().split("\t"))):
                words = self._metadata(list(lines(metadata_of(self.file))), lines(self.file))
                return text_rows(lines(self.file), self.file, True, iter(words))
        return text_rows(lines(self.file), self.file, self.no_header)

    def _metadata(self, labels: list[str], rows: Iterator[str]) -> list[str]:
        has_header = bool(labels) and "\t" in labels[0]  # the projector's rule
        words = [label.rstrip("\n").partition("\t")[0] for label in labels[has_header:]]
        if len(words) != (count := sum(1 for row in rows if row.strip())):
            raise UserError(
                f"{self.file} has {count:,} rows, but the .metadata.tsv beside it has "
                f"{len(words):,} words."
            )
        return words

    def _binary(self, stack: ExitStack) -> tuple[int, Iterator[Row]]:
        stream = stack.enter_context(open_bytes(self.file))
        if not (header := HEADER.fullmatch(stream.readline(64).decode("latin-1"))):
            raise UserError(f"{self.file} doesn't begin with a header, such as '400000 100'.")
        return int(header[1]), self._binary_rows(stream, checked_size(int(header[2]), self.file))

    def _binary_rows(self, stream: IO[bytes], size: int) -> Iterator[Row]:
        row = re.compile(rb"\n?([^ ]{0,%d}) (.{%d})" % (_MAX_LINE, 4 * size), re.DOTALL)
        unread, number = b"", 0
        while len(unread) < 2 * _MAX_LINE and (more := stream.read(1 << 20)):
            unread, at = unread + more, 0
            while match := row.match(unread, at):
                at, number = match.end(), number + 1
                try:
                    word = match[1].decode(self.encoding, self.unicode_errors)
                except UnicodeError as error:
                    raise NotText(f"{self.file}, row {number}", self.encoding) from error
                yield Row(f"row {number}", word, np.frombuffer(match[2], "<f4"))
            unread = unread[at:]
        if unread.strip():
            rest = f" limit={number} (--limit {number}) reads the rows before." if number else ""
            raise UserError(
                f"{self.file}, row {number + 1}: cut off, or not word2vec's binary format.{rest}"
            )


def read_arrow(file: File, limit: int | None) -> tuple[list[str], Matrix]:
    """It is mapped from disk, and so opens at once, whatever its size."""
    import pyarrow as pa

    with open_bytes(file, ARROW) as stream:
        is_plain = isinstance(file, Path) and file.suffix.lower() not in COMPRESSIONS
        source = pa.memory_map(str(file)) if is_plain else pa.py_buffer(stream.read())
    try:
        table = pa.ipc.open_file(source).read_all().slice(0, limit)
        table.validate(full=True)
        words = [unicodedata.normalize("NFC", word) for word in table["word"].to_pylist()]
        size = table["vector"].type.list_size
        parts = [rows.flatten().to_numpy() for rows in table["vector"].chunks]
        vectors = (parts[0] if len(parts) == 1 else np.concatenate(parts)).reshape(len(words), size)
    except (pa.ArrowException, OSError, KeyError, TypeError, AttributeError, ValueError) as error:
        raise UserError(
            f"{file} is cut off, or is no Arrow table of vectors, whose columns are word and "
            f"vector, a list of a fixed size ({error})."
        ) from error
    if not words or len(set(words)) < len(words):
        raise UserError(f"{file} must have one vector for each word, but repeats some or has none.")
    return words, vectors
