"""Opens a file to read, plain or compressed, and names the cause if it isn't what it should be."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import IO, TextIO

from fsspec.compression import compr

from nnlm_jax.support.archives import File, reading
from nnlm_jax.support.errors import UserError

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}

# Bytes that don't decode arrive as surrogates; NUL betrays UTF-16 or a binary file.
NOT_TEXT = re.compile("[\0\ud800-\udfff]")

FASTTEXT, ARROW = b"\xba\x16\x4f\x2f", b"ARROW1\0\0"  # how those files begin

# By their first bytes, the files that would otherwise be blamed on their encoding.
_FOREIGN = {
    rb"\x80[\x02-\x05]": "a pickle, such as gensim's save writes, and a pickle is never opened. "
    "In gensim, write its vectors with wv.save_word2vec_format('vectors.txt')",
    FASTTEXT: "a fastText model, which only load_vectors and the commands for vectors can read",
    ARROW: "an Arrow file. If it holds text, save that as Parquet",
    rb"mmap lm http": "KenLM's binary format. Use the ARPA file that it was built from",
    rb"\x93NUMPY": "a NumPy array, which has no words. In Python, use "
    "nnlm_jax.Vectors(words, numpy.load(path))",
    rb"%PDF-\d": "a PDF document. Save it as text",
    rb"PK\x03\x04": "a zip archive. Unpack it, or end its name in .zip",
    rb"\x1f\x8b": "compressed with gzip. Unpack it, or end its name in .gz",
    rb"BZh\d1AY&SY": "compressed with bzip2. Unpack it, or end its name in .bz2",
    rb"\xfd7zXZ": "compressed with xz. Unpack it, or end its name in .xz",
    rb"\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a": "a zstd, 7z or RAR archive. Unpack it first",
}


class NotText(UserError):
    def __init__(self, place: str, encoding: str, evidence: str = "") -> None:
        super().__init__(
            f"{place}: {evidence}not {encoding.upper()} text. If it is text, name its encoding, "
            "e.g. --encoding utf-16, --encoding cp1252 or --encoding gb18030."
        )


def kind_of(file: File) -> str:
    """Its suffix, under that of any compression."""
    name = PurePath(file.name.lower())
    return (name.with_suffix("") if name.suffix in COMPRESSIONS else name).suffix


def foreign_kind(start: bytes) -> str | None:
    return next((what for signature, what in _FOREIGN.items() if re.match(signature, start)), None)


@contextmanager
def open_bytes(file: File, *expected: bytes) -> Iterator[IO[bytes]]:
    """Opens a plain or compressed file, or stdin for "-". It may begin as one of `expected`."""
    unpack = compr[COMPRESSIONS.get(PurePath(file.name).suffix.lower())]
    with (
        reading(file),
        open(0, "rb", closefd=False) if str(file) == "-" else file.open("rb") as raw,
        unpack(raw, mode="rb") as unpacked,
    ):
        if (what := foreign_kind(start := unpacked.peek(16))) and not start.startswith(expected):
            raise UserError(f"{file} is {what}.")
        yield unpacked


@contextmanager
def open_text(file: File, encoding: str, errors: str = "strict") -> Iterator[TextIO]:
    """Read it through `checked`, which is what makes it strict."""
    check_encoding(encoding)
    codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    try:
        with open_bytes(file) as stream:
            yield io.TextIOWrapper(
                stream, codec, "surrogateescape" if errors == "strict" else errors
            )
    except UnicodeError as error:
        raise NotText(str(file), encoding) from error


def checked(stream: TextIO, path: File, encoding: str, most: int = -1) -> Iterator[str]:
    """The stream's lines, cut after `most` characters, up to the first that isn't text."""
    line = 1
    while text := stream.readline(most):
        if ("\0" in text or not text.isascii()) and (found := NOT_TEXT.search(text)):
            what = "a NUL character, so " if found[0] == "\0" else ""
            raise NotText(f"{path}, line {line}", encoding, what)
        line += text.endswith("\n")
        yield text


def check_encoding(name: str) -> None:
    try:
        "".encode(name)
    except LookupError as error:
        raise UserError(f"--encoding {name!r} is not a text encoding that Python knows.") from error
