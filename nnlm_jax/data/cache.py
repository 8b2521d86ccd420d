"""Keeps prepared data beside the `datasets` cache, in folders named by a hash of their content."""

import hashlib
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedIOBase
from pathlib import Path
from typing import NamedTuple, cast

import filelock

from nnlm_jax.data.sources import Source
from nnlm_jax.support.archives import File, reading
from nnlm_jax.support.console import log

_LAYOUT = 3  # raise it when the same input would be prepared differently
_ABOUT, _LOCK = "about.txt", "lock"


def cache_root() -> Path:
    root = _datasets_cache() / "nnlm_jax"
    root.mkdir(parents=True, exist_ok=True)
    return root


def entry(*key: object) -> Path:
    digest = hashlib.sha256(json.dumps([_LAYOUT, *key]).encode())
    folder = cache_root() / digest.hexdigest()[:32]
    with suppress(OSError):
        os.utime(folder)  # when it was last used
    return folder


class Entry(NamedTuple):
    folder: Path
    size: int
    used: float
    about: str


def entries() -> list[Entry]:
    """The complete entries, the most recently used first."""
    found = []
    for folder in cache_root().glob("[0-9a-f]" * 32):
        size = sum(file.stat().st_size for file in folder.iterdir())
        about = "".join(file.read_text("utf-8") for file in folder.glob(_ABOUT))
        found.append(Entry(folder, size, folder.stat().st_mtime, about))
    return sorted(found, key=lambda each: -each.used)


def remove(folder: Path) -> None:
    """Renames the folder before deleting it, so that no reader finds half of an entry."""
    with _scratch() as scratch:
        try:
            folder.rename(scratch / "old")
        except PermissionError:  # on Windows, while any process has its files mapped
            log.warning(f"{folder} is in use, or isn't yours, so it stays")


def remove_dead() -> None:
    """Removes the scratch folders of killed commands. A running command holds its folder's lock."""
    for scratch in cache_root().glob("partial-*"):
        with suppress(OSError):  # filelock's Timeout is an OSError too
            # A new, empty folder may be about to be locked.
            if (scratch / "entry").exists() or time.time() - scratch.stat().st_mtime > 60:
                filelock.FileLock(scratch / _LOCK).acquire(blocking=False).lock.release()
                shutil.rmtree(scratch)


def content_of(source: Source) -> object:
    """A cache key for the source's bytes, whatever its path or age. None unless it is all files."""
    if not all(part.files for parts in source.splits.values() for part in parts):
        return None
    return source.rules, {
        split: [[_file_key(file) for file in part.files] for part in parts]
        for split, parts in source.splits.items()
    }


@contextmanager
def filling(folder: Path, about: str) -> Iterator[Path]:
    """Yields a staging folder, which atomically becomes `folder` if the block succeeds."""
    with _scratch() as scratch:
        (staged := scratch / "entry").mkdir()
        (staged / _ABOUT).write_text(about, "utf-8", "backslashreplace")
        try:
            yield staged
        except OSError as error:
            error.filename = error.filename or str(folder.parent)  # a full disk's error names none
            raise
        try:
            staged.rename(folder)
        except OSError:
            if not folder.exists():  # else another process has just made the same entry
                raise


@contextmanager
def _scratch() -> Iterator[Path]:
    with (
        tempfile.TemporaryDirectory(None, "partial-", cache_root(), True) as scratch,
        filelock.FileLock(Path(scratch, _LOCK)),
    ):
        yield Path(scratch)


def _datasets_cache() -> Path:
    """The cache folder of `datasets`, found without importing that library."""
    if config := sys.modules.get("datasets.config"):
        return Path(config.HF_DATASETS_CACHE)
    home = os.getenv("HF_HOME", Path(os.getenv("XDG_CACHE_HOME", "~/.cache"), "huggingface"))
    return Path(os.getenv("HF_DATASETS_CACHE", Path(home, "datasets").expanduser()))


def _file_key(file: File) -> tuple[list[str], str]:
    with reading(file), file.open("rb") as stream:  # the suffixes choose the reader
        digest = hashlib.file_digest(cast(BufferedIOBase, stream), "sha256")
    return Path(file.name).suffixes[-2:], digest.hexdigest()
