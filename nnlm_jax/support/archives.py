"""The files in a .zip or .tar, read without unpacking it. A path may continue inside an archive.

fsspec's TarFileSystem doesn't recognise .tgz or .txz, and decompresses from the start at each seek
backwards: 300 files (12 MB) of a .tar.gz took it 9.7 s to read in name order, against 0.2 s here.
"""

import lzma
import os
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any

from nnlm_jax.support.errors import UserError, listed

ARCHIVE = re.compile(r"\.(zip|tgz|tbz2|txz|tar(\.(gz|bz2|xz))?)$", re.IGNORECASE)
OTHER_ARCHIVE = re.compile(r"\.(7z|rar|zst|lz4)$", re.IGNORECASE)

_DOCUMENTATION = re.compile(r"^(readme|licen[cs]e)|\.(md|json|html|pdf)$", re.IGNORECASE)
_MOST_REWINDS = 16
_READ_ERRORS = (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile, tarfile.TarError)


@dataclass(frozen=True)
class Member:
    """A file in an archive, with the part of `Path`'s interface that the readers use."""

    path: Path  # as if the archive were a folder
    opener: Callable[[], Any]

    @property
    def name(self) -> str:
        return self.path.name

    def open(self, mode: str) -> IO[bytes]:
        try:
            return self.opener()
        except RuntimeError as error:  # a password, or a method that zipfile lacks
            raise OSError("it is encrypted, or packed in a rare way; unpack it first") from error

    def __str__(self) -> str:
        return str(self.path)


File = Path | Member


@contextmanager
def reading(file: File) -> Iterator[None]:
    """Names the file in any error of reading or unpacking it."""
    try:
        yield
    except _READ_ERRORS as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0].rstrip(":")
        raise UserError(f"{file} can't be read: {reason}.") from error


def is_hidden(relative: PurePath) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in relative.parts)


def members(path: Path) -> list[Member] | None:
    """The files at or below `path` in name order, or None if it isn't an archive, nor in one."""
    named = (each for each in (path, *path.parents) if ARCHIVE.search(each.name))
    if (archive := next(filter(os.path.isfile, named), None)) is None:
        return None
    with reading(archive):
        openers = _zipped(archive) if archive.suffix.lower() == ".zip" else _tarred(archive)
    held = [
        Member(archive / name.lstrip("/"), opener)
        for name, opener in openers.items()
        if not is_hidden(PurePath(name))
    ]
    if not (found := [member for member in held if member.path.is_relative_to(path)]):
        names = listed(member.path.relative_to(archive) for member in held)
        raise UserError(f"{path}: no such file. The archive holds {names or 'none'}.")
    return sorted(found, key=lambda member: member.path)


def one_file(path: Path) -> File:
    """The file itself, or the one that an archive holds beside its README and the like."""
    if (found := members(path)) is None:
        return path
    found = [member for member in found if not _DOCUMENTATION.search(member.name)] or found
    if len(found) > 1:
        names = listed(member.path.relative_to(path) for member in found)
        raise UserError(f"{path} holds several files: {names}. Name one, as in {found[0]}")
    return found[0]


def _zipped(path: Path) -> dict[str, Callable[[], Any]]:
    archive = zipfile.ZipFile(path)
    files = (info for info in archive.infolist() if not info.is_dir())
    return {info.filename: partial(archive.open, info) for info in files}


def _tarred(path: Path) -> dict[str, Callable[[], Any]]:
    archive: Any = tarfile.open(path)  # noqa: SIM115 (its members hold it open)
    files = [info for info in archive if info.isfile() or info.islnk()]
    if len(files) > _MOST_REWINDS and path.suffix.lower() != ".tar":
        # Decompress once, since each seek backwards would start again from the beginning.
        with archive:
            archive.fileobj.seek(0)
            shutil.copyfileobj(archive.fileobj, plain := tempfile.TemporaryFile())  # noqa: SIM115
        plain.seek(0)
        archive = tarfile.TarFile(fileobj=plain)
    return {info.name: partial(archive.extractfile, info) for info in files}
