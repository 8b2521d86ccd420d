"""Opens files, plain or compressed, and replaces them whole, but never an input or a run's own."""

import codecs
import csv
import io
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import IO, TextIO

from fsspec.compression import compr

from nnlm_jax.support.archives import ARCHIVE, OTHER_ARCHIVE, File, reading
from nnlm_jax.support.console import as_cell
from nnlm_jax.support.errors import UserError

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}

# The files and folders that an output was made from.
Inputs = Sequence[str | Path]

# The record that marks a run's or a sweep's folder, and the other names that belong to that folder.
_OWN_NAMES = {
    "config.json": (
        *("vocab.json", "tokenizer.json", "word-lists.json", "metrics.jsonl", "artifacts.npz"),
        *("notes.npz", "vectors.npz", "checkpoints", "snapshots", "seen", "first-stage"),
        *("tensorboard", ".lock"),
    ),
    "sweep.json": ("results.csv", "journal.log", ".locks"),
}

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


def check_suffix(path: Path, format: str, suffixes: Sequence[str], advice: str = "") -> None:
    """Refuses a name whose suffix promises another format. An ending such as .300d is no suffix."""
    suffix = kind_of(path)
    if suffix[1:2].isalpha() and suffix not in suffixes:
        raise UserError(
            f"{path} would hold {format}, which is not what {suffix} stands for. End the name in "
            f"{suffixes[0]}, and add .gz to compress it. {advice}".strip()
        )


def check_output(path: Path, inputs: Inputs) -> Path:
    """Refuses an output that would lose work, and returns the file that its links lead to.

    Args:
        path: The file that the user has named.
        inputs: The files and folders that it is made from. A run's or a sweep's folder stands for
            its own files, so other files may be written there.
    """
    if path.exists() and not (path.is_file() or path.is_dir()):  # a pipe or a device
        return path
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir() or target.is_dir() or target.is_symlink():
        raise UserError(f"{path} can't be written: name a file in a folder that exists.")
    if any(kind.search(file.name) for kind in (ARCHIVE, OTHER_ARCHIVE) for file in (path, target)):
        raise UserError(f"{path} can't be written as an archive. End the name in .gz or .xz.")
    owned = [own for folder in target.parents for own in _own_files(folder)]
    read = []
    for given in (Path(name).expanduser() for name in inputs):
        owned += (own := _own_files(given))
        read += [] if own else [given]
    for kept, role in ((owned, "belongs to a run or a sweep"), (read, "is an input")):
        if found := next((each for each in kept if _holds(each, target)), None):
            raise UserError(
                f"Writing {path} would change {found}, which {role}. Name another file."
            )
    if target.exists() and not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
        raise UserError(f"{path} is read-only. Name another file, or make it writable.")
    return target


def _own_files(folder: Path) -> list[Path]:
    """The files and folders that a run or a sweep keeps in this folder, or may come to keep."""
    for record, others in _OWN_NAMES.items():
        with suppress(OSError), (folder / record).open("rb") as file:
            if b'"format_version"' in file.read(1 << 16):
                return [folder / name for name in (record, *others)]
    return []


def _holds(kept: Path, target: Path) -> bool:
    """Whether the target is this file or lies in this folder, under any name."""
    if target.is_relative_to(os.path.realpath(kept)):
        return True
    files = kept.rglob("*") if os.path.isdir(kept) else [kept]
    return target.exists() and any(os.path.exists(file) and target.samefile(file) for file in files)


@contextmanager
def replacing(path: Path, inputs: Inputs | None = None) -> Iterator[IO[bytes]]:
    """Opens a file for writing. A failed write leaves what was there, and no half of a file.

    Args:
        path: The file, which keeps its mode. A name in .gz, .bz2 or .xz compresses it.
        inputs: As for `check_output`, which guards every file that a user names. None is only for
            a run's or a sweep's writes to its own files.
    """
    target = path if inputs is None else check_output(path, inputs)
    in_place = target.exists() and not target.is_file()  # a rename would ruin a pipe or a device
    partial = target if in_place else target.with_name(f".{target.name}.partial")
    pack = compr[COMPRESSIONS.get(path.suffix.lower())]
    try:
        with partial.open("wb") as raw, pack(raw, mode="wb") as file:
            if target.is_file():
                with suppress(PermissionError):  # some file systems have no modes
                    shutil.copymode(target, partial)
            yield file
        if not in_place:
            partial.replace(target)
    except OSError as error:
        error.filename = str(path)  # a full disk's error has none
        raise
    finally:
        if not in_place:
            partial.unlink(missing_ok=True)


def check_table(path: Path, inputs: Inputs) -> None:
    """Refuses a file that `write_table` must not write. Its arguments are `check_output`'s."""
    check_output(path, inputs)
    suffixes = ".tsv", ".csv", ".tab", ".txt"
    check_suffix(path, "a table as text", suffixes, "A spreadsheet opens .csv too.")


def write_table(path: Path, rows: Iterable[Iterable[object]], inputs: Inputs) -> None:
    """For people: no text is taken for a formula. It has commas if its name says CSV, else tabs."""
    check_table(path, inputs)
    with replacing(path, inputs) as file:
        separator = "," if kind_of(path) == ".csv" else "\t"
        table = csv.writer(
            codecs.getwriter("utf-8")(file), delimiter=separator, lineterminator="\n"
        )
        table.writerows(map(as_cell, row) for row in rows)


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
