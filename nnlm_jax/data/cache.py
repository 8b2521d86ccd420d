"""Keeps prepared data beside the `datasets` cache, in folders named by a hash of their content."""

import hashlib
import json
import os
import shutil
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import filelock

from nnlm_jax.support.console import log, noting_warnings
from nnlm_jax.support.errors import UserError

_LAYOUT = 5  # raise it when the same input would be prepared differently
_ABOUT, _WARNINGS, _CHECKSUMS, _LOCK = "about.txt", "warnings.json", "checksums.json", "lock"


def cache_root() -> Path:
    root = _datasets_cache() / "nnlm_jax"
    root.mkdir(parents=True, exist_ok=True)
    return root


def entry(key: object) -> Path:
    """The key's folder. It exists only if it holds what was written: a damaged one is removed."""
    digest = hashlib.sha256(json.dumps([_LAYOUT, key], default=repr).encode())
    folder = cache_root() / digest.hexdigest()[:32]
    if folder.exists() and not _is_intact(folder):
        log.info(f"{folder} is damaged, so it is prepared again")
        if not remove(folder):
            raise UserError(f"The cached corpus is damaged. Delete {folder}.")
    with suppress(OSError):
        os.utime(folder)  # when it was last used
    return folder


def _is_intact(folder: Path) -> bool:
    with suppress(FileNotFoundError, ValueError):
        checksums = json.loads((folder / _CHECKSUMS).read_bytes())
        return all(_checksum(folder / name) == checksums[name] for name in checksums)
    return False


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 18):
            checksum = zlib.crc32(block, checksum)
    return checksum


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


def remove(folder: Path) -> bool:
    """Renames the folder before deleting it, so that no reader finds half of an entry."""
    with _scratch() as scratch, suppress(FileNotFoundError):  # another process has removed it
        try:
            folder.rename(scratch / "old")
        except PermissionError:  # on Windows, while any process has its files mapped
            log.warning(f"{folder} is in use, or isn't yours, so it stays")
            return False
    return True


def remove_dead() -> None:
    """Removes the scratch folders of killed commands. A running command holds its folder's lock."""
    for scratch in cache_root().glob("partial-*"):
        with suppress(OSError):  # filelock's Timeout is an OSError too
            # A new, empty folder may be about to be locked.
            if (scratch / "entry").exists() or time.time() - scratch.stat().st_mtime > 60:
                filelock.FileLock(scratch / _LOCK).acquire(blocking=False).lock.release()
                shutil.rmtree(scratch)


def kept(key: object, about: str, fill: Callable[[Path], object]) -> Path:
    """The entry's folder. It appears whole or not at all, and repeats the warnings of its filling.

    Args:
        key: All that its content depends on. If None, it is filled, and `fill` returns the key.
        about: What it is, for the `cache` command.
        fill: Writes the content into the folder that it is given.
    """
    if key is not None and (folder := entry(key)).exists():
        for warning in json.loads((folder / _WARNINGS).read_bytes()):
            log.warning(warning)
        return folder
    remove_dead()
    with _scratch() as scratch:
        (staged := scratch / "entry").mkdir()
        try:
            with noting_warnings() as warnings:
                found = fill(staged)
            (staged / _WARNINGS).write_text(json.dumps(warnings))
            (staged / _ABOUT).write_text(about, "utf-8", "backslashreplace")
            checksums = {file.name: _checksum(file) for file in staged.iterdir()}
            (staged / _CHECKSUMS).write_text(json.dumps(checksums))
        except OSError as error:
            error.filename = error.filename or str(cache_root())  # a full disk's error names none
            raise
        folder = entry(found if key is None else key)
        try:
            staged.rename(folder)
        except OSError:
            if not folder.exists():  # else another process has just made the same entry
                raise
    return folder


@contextmanager
def opening(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, EOFError, StopIteration, BadZipFile) as error:
        raise UserError(f"The cached corpus is damaged ({error}). Delete {folder}.") from error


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
