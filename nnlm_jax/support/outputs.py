"""Writes a file whole or not at all, and never over an input or a run's own file."""

import codecs
import csv
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from fsspec.compression import compr

from nnlm_jax.support.archives import ARCHIVE, OTHER_ARCHIVE
from nnlm_jax.support.console import as_cell
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.files import COMPRESSIONS, kind_of

# The files and folders that an output was made from.
Inputs = Sequence[str | Path]

# The record that marks a run's or a sweep's folder, and the other names that belong to that folder.
_OWN_NAMES = {
    "config.json": (
        *("vocab.json", "tokenizer.json", "word-lists.json", "metrics.jsonl", "artifacts.npz"),
        *("notes.npz", "vectors.npz", "checkpoints", "snapshots", "seen", "first-stage"),
        *("held-out.npz", "tensorboard", ".lock"),
    ),
    "sweep.json": ("results.csv", "journal.log", ".locks"),
}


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
