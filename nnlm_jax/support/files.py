"""Opens files, plain or compressed, and replaces them whole or not at all."""

import codecs
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TextIO

from fsspec.compression import compr

from nnlm_jax.support.errors import UserError

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}


# Bytes that don't decode arrive as surrogates; NUL betrays UTF-16 or a binary file.
NOT_TEXT = re.compile("[\0\ud800-\udfff]")


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Opens a plain or compressed file, or stdin for "-"."""
    try:
        with (
            open(0, "rb", closefd=False) if str(path) == "-" else open(path, "rb") as raw,
            compr[COMPRESSIONS.get(path.suffix.lower())](raw, mode="rb") as unpacked,
        ):
            yield unpacked
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"{path} can't be read: {reason}.") from error


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    """Read it through `checked`."""
    check_encoding(encoding)
    codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    try:
        with open_bytes(path) as stream:
            yield io.TextIOWrapper(stream, codec, errors="surrogateescape")
    except UnicodeError as error:
        raise _wrong_encoding(str(path), encoding) from error


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A failed write leaves what was there, and no half of a file."""
    if not path.parent.is_dir() or path.is_dir():
        raise UserError(f"{path} can't be written: name a file in a folder that exists.")
    in_place = path.exists() and not path.is_file()  # a pipe or a device, which a rename would ruin
    partial = path if in_place else path.with_name(f".{path.name}.partial")
    pack = compr[COMPRESSIONS.get(path.suffix.lower())]
    try:
        with partial.open("wb") as raw, pack(raw, mode="wb") as file:
            yield file
        if not in_place:
            partial.replace(path)
    finally:
        if not in_place:
            partial.unlink(missing_ok=True)


def checked(stream: TextIO, path: Path, encoding: str, most: int = -1) -> Iterator[str]:
    """The stream's lines, cut after `most` characters, up to the first that isn't text."""
    line = 1
    while text := stream.readline(most):
        if ("\0" in text or not text.isascii()) and (found := NOT_TEXT.search(text)):
            what = "a NUL character, so " if found[0] == "\0" else ""
            raise _wrong_encoding(f"{path}, line {line}", encoding, what)
        line += text.endswith("\n")
        yield text


def _wrong_encoding(place: str, encoding: str, evidence: str = "") -> UserError:
    return UserError(
        f"{place}: {evidence}not {encoding.upper()} text. If it is text, name its encoding, "
        "e.g. --encoding utf-16, --encoding cp1252 or --encoding gb18030."
    )


def check_encoding(name: str) -> None:
    try:
        "".encode(name)
    except LookupError as error:
        raise UserError(f"--encoding {name!r} is not a text encoding that Python knows.") from error
