"""Turns whatever a user gives as `data` into named splits of readable parts."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnlm_jax.config import TextConfig
from nnlm_jax.data import tables
from nnlm_jax.data.builtin import builtin_lines
from nnlm_jax.data.text import Labelled, Piece, read_text
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.support.files import COMPRESSIONS
from nnlm_jax.support.libraries import is_a

if TYPE_CHECKING:
    import datasets

Data = str | os.PathLike[str] | Iterable[Any] | None

SPLITS = {
    "train": "train",
    "valid": "valid",
    "validation": "valid",
    "val": "valid",
    "dev": "valid",
    "test": "test",
}
_TABLES: dict[str, Callable[[Path, str], Iterator[Any]]] = {
    ".csv": tables.csv_rows,
    ".tsv": tables.tsv_rows,
    ".jsonl": tables.json_rows,
    ".ndjson": tables.json_rows,
    ".json": tables.json_rows,
    ".parquet": tables.parquet_rows,
}
_DOCUMENTS = {".pdf", ".doc", ".docx", ".odt", ".rtf", ".epub", ".xls", ".xlsx", ".ods"}
_ARCHIVES = {".zip", ".tar", ".tgz", ".7z", ".rar", ".zst"}


@dataclass(frozen=True)
class Part:
    """One file, or one table or iterable from Python. No window reaches from part to part."""

    read: Callable[[], Iterable[Piece] | Iterable[Labelled]]
    files: tuple[Path, ...] = ()  # those whose bytes are its content, if it has any


@dataclass(frozen=True)
class Source:
    """Text by split. A source that marks no splits has the one split "all"."""

    name: str
    splits: dict[str, list[Part]]
    address: str | None = None  # what opens it again, from any folder


BUILTIN = "builtin:"


def open_source(data: Data, config: TextConfig) -> Source:
    if data is None or (isinstance(data, str) and data == BUILTIN):
        part = _rows_part(builtin_lines(), config, "the built-in text")
        return Source("the built-in text", {"all": [part]}, BUILTIN)
    if isinstance(data, str) and data.startswith("hf:"):
        return Source(data, _stored_splits(_download(data), config, data), data)
    if isinstance(data, str | os.PathLike):
        path = Path(data).expanduser()
        return Source(str(data), _path_splits(path, config), str(path.absolute()))
    if isinstance(data, Mapping):
        parts = {str(name): _rows_part(rows, config, str(name)) for name, rows in data.items()}
        return Source("the data", _by_split(parts))
    return Source("the data", {"all": [_rows_part(data, config, "the data")]})


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """The pieces of a file that must be plain text, since its line numbers matter."""
    if _kind(path) in _TABLES:
        raise UserError(f"{path} is a table. Save its text column as plain text, a row a line.")
    return read_text(path, encoding)


def _kind(path: Path) -> str:
    """The suffix that says how to read the file."""
    kind = (path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()
    if kind in _DOCUMENTS:
        raise UserError(f"{path} is a {kind[1:].upper()} document. Save it as text or CSV.")
    if kind in _ARCHIVES:
        raise UserError(f"{path} is a {kind[1:]} archive. Unpack it first.")
    return kind


def _path_splits(path: Path, config: TextConfig) -> dict[str, list[Part]]:
    if not os.path.exists(path):
        raise UserError(f"{str(path)[:200]}: no such file or folder.")
    if not path.is_dir():
        return {"all": [_file_part(path, config)]}
    if (path / "dataset_dict.json").exists() or (path / "dataset_info.json").exists():
        import datasets

        try:
            # Absolute, and with its protocol, so that fsspec takes no part of it for a URL.
            stored = datasets.load_from_disk(f"file://{path.absolute()}")
        except (OSError, ValueError) as error:
            raise UserError(f"{path} can't be read as a saved dataset: {error}") from error
        return _stored_splits(stored, config, str(path))
    files = [file.relative_to(path) for file in sorted(path.rglob("*")) if file.is_file()]
    files = [file for file in files if not any(part.startswith(".") for part in file.parts)]
    if not files:
        raise UserError(f"{path} is an empty folder.")
    return _by_split({str(file): _file_part(path / file, config) for file in files})


def _file_part(path: Path, config: TextConfig) -> Part:
    def read() -> Iterable[Piece] | Iterable[Labelled]:
        if (kind := _kind(path)) in _TABLES:
            return _content(_TABLES[kind](path, config.encoding), config, str(path))
        if config.label_column is not None:
            raise tables.no_labels(path)
        if config.column is not None:
            raise UserError(
                f"--column is for tables, but {path} is read as plain text. "
                f"A table's name ends in one of {listed(_TABLES)}."
            )
        return read_text(path, config.encoding)

    return Part(read, (path,) if path.is_file() else ())  # a pipe can't be read twice


def _rows_part(rows: Any, config: TextConfig, name: str, files: tuple[Path, ...] = ()) -> Part:
    if is_a(rows, "datasets", "Dataset"):
        rows = _dataset_rows(rows)
    elif is_a(rows, "pandas", "DataFrame"):  # iterating over one gives its columns' names
        rows = rows.astype(object).where(rows.notna(), None).to_dict("records")
    elif isinstance(rows, str | bytes) or not isinstance(rows, Iterable):
        raise UserError(f"{name}: expected lines, token lists or a dataset, found {rows!r:.60}.")
    return Part(lambda: _content(rows, config, name), files)


def _content(rows: Any, config: TextConfig, name: str) -> Iterable[Piece] | Iterable[Labelled]:
    if config.label_column is None:
        return tables.row_pieces(rows, config.column, name)
    return tables.labelled_rows(rows, config.column, config.label_column, name)


def _dataset_rows(dataset: "datasets.Dataset") -> Iterator[dict[str, Any]]:
    """With a `ClassLabel`'s names in place of its numbers. -1, which marks no class, stays."""
    classes = {
        column: dict(enumerate(feature.names))
        for column, feature in dataset.features.items()
        if is_a(feature, "datasets", "ClassLabel")
    }
    for batch in dataset.with_format("arrow").iter(1000):
        for row in batch.to_pylist():
            yield row | {key: names.get(row[key], row[key]) for key, names in classes.items()}


def _download(address: str) -> "datasets.DatasetDict":
    import datasets

    repository, _, subset = address.removeprefix("hf:").partition(":")
    try:
        return datasets.load_dataset(repository, subset or None)
    except Exception as error:  # datasets lets the errors of all its backends through
        raise UserError(f"{address} can't be loaded: {error}") from error


def _stored_splits(stored: Any, config: TextConfig, name: str) -> dict[str, list[Part]]:
    """The splits of a dataset fresh from disk, whose Arrow files are therefore all its content."""

    def part(rows: "datasets.Dataset") -> Part:
        files = tuple(Path(file["filename"]) for file in rows.cache_files)
        return _rows_part(rows, config, name, files)

    if is_a(stored, "datasets", "Dataset"):
        return {"all": [part(stored)]}
    return _by_split({str(split): part(rows) for split, rows in stored.items()})


def _by_split(parts: Mapping[str, Part]) -> dict[str, list[Part]]:
    splits: dict[str, list[Part]] = {}
    unmarked = []
    for name, part in parts.items():
        marks = {SPLITS[word] for word in re.findall(r"[^\W\d_]+", name.lower()) if word in SPLITS}
        if len(marks) > 1:
            raise UserError(f"{name} is named for the splits {listed(sorted(marks))}. Rename it.")
        if marks:
            splits.setdefault(marks.pop(), []).append(part)
        else:
            unmarked.append(name)
    if "train" in splits and unmarked:
        log.info(f"left out, as their names mark no split: {listed(unmarked)}")
    elif unmarked:
        splits["train" if splits else "all"] = [parts[name] for name in unmarked]
    return splits
