"""Turns whatever a user gives as `data` into named splits of readable parts."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from nnlm_jax.config import RULES, Rules, TextConfig
from nnlm_jax.data.read import corpus_files, events, hugging_face, tables
from nnlm_jax.data.read.corpus_files import builtin_lines
from nnlm_jax.data.read.split_names import by_split
from nnlm_jax.data.read.table_files import READERS
from nnlm_jax.data.read.text import Document, read_text, with_short_words
from nnlm_jax.support.archives import ARCHIVE, OTHER_ARCHIVE, File, is_hidden, members, one_file
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, is_a, listed
from nnlm_jax.support.files import kind_of

Data = str | os.PathLike[str] | Iterable[Any] | None

Content = Iterable[Document] | Iterable[events.Event]

BUILTIN = "builtin:"

_ROWS_AT_ONCE = 1 << 16
_UNSPACED = ("chars", "jieba")  # the tokenizers for text without spaces
_DOCUMENTS = {".pdf", ".doc", ".docx", ".odt", ".rtf", ".epub", ".xls", ".xlsx", ".ods"}
_READERS = READERS | {".conllu": corpus_files.conllu_rows}


@dataclass(frozen=True, eq=False)
class Part:
    """One file, or one table or iterable from Python. No window reaches from part to part."""

    name: str
    read: Callable[[], Any]  # gives its `Content`
    files: tuple[File, ...] = ()  # those whose bytes are its content, if it has any


@dataclass(frozen=True)
class Source:
    """Text by split. A source that marks no splits has the one split "all"."""

    name: str
    splits: dict[str, list[Part]]
    address: str | None = None
    label: str | None = None  # the column of labels, if a model learns from them
    reading: object = None  # the settings and rules by which its files are read
    # The splits that have been read, as a generator or a pipe gives its text only once.
    documents: dict[Part, Any] = field(default_factory=dict, compare=False)


def address_of(data: Data) -> str | None:
    """What opens it again, from any folder."""
    if data is None:
        return BUILTIN
    if isinstance(data, str) and (data == BUILTIN or data.startswith("hf:")):
        return data
    return str(Path(data).expanduser().absolute()) if isinstance(data, str | os.PathLike) else None


def open_source(data: Data | Source, config: TextConfig, rules: Rules = RULES) -> Source:
    """Finds the splits and their files, and reads none of them yet."""
    if isinstance(data, Source):
        return data
    source = _opened(data, config, rules)
    if grouping := config.grouping:
        splits = {name: [_grouped(x, grouping[0], rules)] for name, x in source.splits.items()}
        source = replace(source, splits=splits)
    reading = config.encoding, config.data_format, config.column, config.label_column, grouping
    return replace(
        source, label=config.label_column, reading=(*reading, config.tokenizer in _UNSPACED, rules)
    )


def _grouped(parts: list[Part], group: str, rules: Rules) -> Part:
    """A session may run on from one day's file into the next, so a log's files are one part."""

    def read() -> Iterator[Document]:
        return events.sequences(chain.from_iterable(part.read() for part in parts), group, rules)

    are_files = all(part.files for part in parts)
    return Part("the log", read, tuple(file for part in parts for file in part.files if are_files))


def _opened(data: Data, config: TextConfig, rules: Rules) -> Source:
    address = address_of(data)
    if address == BUILTIN:
        part = _rows_part(list(builtin_lines()), config, rules, "the built-in text")
        return Source("the built-in text", {"all": [part]}, address)
    if address and address.startswith("hf:"):
        stored = hugging_face.download(address, rules.hub_cells_as_typed)
        return Source(address, _stored_splits(stored, config, address, rules), address)
    if isinstance(data, str | os.PathLike):
        splits = _path_splits(Path(data).expanduser(), config, rules)
        return Source(str(data), splits, address)
    if isinstance(data, Mapping):
        parts = {
            str(name): _rows_part(rows, config, rules, str(name)) for name, rows in data.items()
        }
        return Source("the data", by_split(parts, rules))
    return Source("the data", {"all": [_rows_part(data, config, rules, "the data")]})


def readable_again(data: Any) -> Any:
    if isinstance(data, Mapping):
        return {split: readable_again(rows) for split, rows in data.items()}
    return list(data) if isinstance(data, Iterator) else data


def read_table(path: Path, config: TextConfig) -> tuple[list[str] | None, Iterable[Any]]:
    """A table's columns and rows, or None and a plain file's lines. An overlong word is refused."""
    if not (reader := _reader(file := one_file(path), config, RULES)):
        return None, _whole_lines(with_short_words(_plain_text(file, config, RULES), file))
    if not _is_pipe(file) and reader is not READERS[".parquet"]:
        # A row is read whole, so an overlong word is looked for first. JSON may have no spaces.
        pieces = (piece.replace('"', " ") for piece in read_text(file, config.encoding))
        deque(with_short_words(pieces, file), 0)
    # A first reading finds a fault before any row is answered, and the keys that JSON has late.
    held, columns = list(reader(file, config)) if _is_pipe(file) else None, dict[str, None]()
    is_table = True
    for row in reader(file, config) if held is None else held:
        if is_table := is_table and isinstance(row, Mapping):
            columns |= dict.fromkeys(row)
    rows = reader(file, config) if held is None else held
    return [*columns] if is_table and columns else None, rows


def _whole_lines(pieces: Iterable[str]) -> Iterator[str]:
    line: list[str] = []
    for piece in pieces:
        line.append(piece)
        if piece.endswith("\n"):
            yield "".join(line)[:-1]
            line = []
    yield from ["".join(line)] if line else []


def tables_at(path: Path, config: TextConfig) -> Iterator[tuple[str, list[Any]]]:
    """The name and the rows of a table, or of each table in a folder or an archive."""
    if not os.path.exists(path):
        raise UserError(f"{str(path)[:200]}: no such file or folder.")
    files: list[File] = [*(members(path) or ())]
    if path.is_dir():
        inside = (file for file in sorted(path.rglob("*")) if file.is_file())
        files = [file for file in inside if not is_hidden(file.relative_to(path))]
    tables = [file for file in files or [path] if kind_of(file) in READERS]
    if not tables:
        raise UserError(
            f"{path} is no table, and holds none. A table is known by its suffix, so rename it to "
            f"end in one of {listed(READERS)}."
        )
    return ((str(file), list(READERS[kind_of(file)](file, config))) for file in tables)


def read_lines(path: Path, encoding: str, **settings: Any) -> Iterator[str]:
    """The pieces of a file that must be plain text, since its line numbers matter."""
    config = TextConfig(encoding=encoding, **settings)
    if _reader(file := one_file(path), config, RULES):
        raise UserError(f"{file} is a table. Say how to score it, as in --by word.")
    return _plain_text(file, config, RULES)


def _reader(
    file: File, config: TextConfig, rules: Rules
) -> Callable[[File, TextConfig], Iterator[Any]] | None:
    """The function that reads the file's rows, or None if the file is plain text."""
    kind = _kind(file)
    if config.data_format:
        kind = f".{config.data_format}"
    elif kind not in READERS and (kind != ".conllu" or not rules.published_formats):
        # Labelled text that is no table can only be fastText's.
        kind = ".text" if config.label_column is None else ".fasttext"
    if kind == ".tsv" and _is_pipe(file):
        raise UserError(f"{file} is a pipe, and a TSV is read twice. Save it as a file first.")
    may_be_numbered = kind == ".tsv" and (rules.published_formats or config.data_format)
    if may_be_numbered and corpus_files.is_numbered(file, config):
        return corpus_files.numbered_rows
    if kind == ".fasttext":
        return partial(corpus_files.fasttext_rows, rules=rules)
    return _READERS.get(kind)


def _is_pipe(file: File) -> bool:
    """Whether the file can't be read twice."""
    return isinstance(file, Path) and (str(file) == "-" or (file.exists() and not file.is_file()))


def _kind(file: File) -> str:
    """The suffix that says how to read the file."""
    if (kind := kind_of(file)) in _DOCUMENTS:
        raise UserError(f"{file} is a {kind[1:].upper()} document. Save it as text or CSV.")
    if ARCHIVE.search(file.name):
        raise UserError(f"{file} is an archive among other files. Unpack it, or give it alone.")
    if OTHER_ARCHIVE.search(file.name):
        raise UserError(f"{file} is a {kind[1:]} archive. Unpack it first.")
    return kind


def _path_splits(path: Path, config: TextConfig, rules: Rules) -> dict[str, list[Part]]:
    files: dict[Path, File]
    if packed := members(path):
        if len(packed) == 1:
            return {"all": [_file_part(packed[0], config, rules)]}
        # The folder that it unpacks to, whose own name marks no split.
        top = os.path.commonpath([member.path for member in packed])
        files = {member.path.relative_to(top): member for member in packed}
        if any(member.name == "dataset_info.json" for member in packed):
            raise UserError(f"{path} holds a saved dataset. Unpack it first.")
    elif not os.path.exists(path):
        raise UserError(f"{str(path)[:200]}: no such file or folder.")
    elif not path.is_dir():
        return {"all": [_file_part(path, config, rules)]}
    elif hugging_face.is_saved(path):
        return _stored_splits(hugging_face.load_saved(path), config, str(path), rules)
    else:
        files = {file.relative_to(path): file for file in sorted(path.rglob("*")) if file.is_file()}
    shown = [name for name in files if not is_hidden(name)]
    parts = {str(name): _file_part(files[name], config, rules) for name in shown}
    if not parts:
        raise UserError(f"{path} is an empty folder.")
    return by_split(parts, rules, path)


def _file_part(file: File, config: TextConfig, rules: Rules) -> Part:
    def read() -> Content:
        if reader := _reader(file, config, rules):
            return _content(reader(file, config), config, rules, str(file))
        if config.label_column is not None:
            raise tables.no_labels(file)
        if config.grouping:
            events.check_separator(next(read_text(file, config.encoding), ""), file)
        if config.grouping or config.column is not None:
            raise UserError(
                f"{'--group' if config.grouping else '--column'} is for a table, but {file} is "
                "read as plain text. If it is a table with a header, give --data-format csv or "
                f"tsv, or end its name in one of {listed(READERS)}."
            )
        return [Document(_plain_text(file, config, rules))]

    return Part(file.name, read, () if _is_pipe(file) else (file,))


def _plain_text(file: File, config: TextConfig, rules: Rules) -> Iterator[str]:
    """A file that is evidently in another format is refused, unless the user calls it text."""
    pieces = read_text(file, config.encoding)
    if rules.published_formats and config.tokenizer not in _UNSPACED:
        pieces = with_short_words(pieces, file)
    start = list(islice(pieces, 1))
    if start and start[0].endswith("\n"):  # else the line is long, and so would the next pieces be
        start += islice(pieces, corpus_files.LINES_INSPECTED)
    if not config.data_format and (found := corpus_files.evident_format(start)):
        said = f"{file} is evidently {found[0]}. {found[1]}"
        if rules.published_formats:
            raise UserError(f"{said} To read all of it as plain text, give --data-format text.")
        log.warning(f"{said} Under the rules that this run began with, all of it is read as text.")
    yield from chain(start, pieces)


def _rows_part(
    rows: Any, config: TextConfig, rules: Rules, name: str, files: tuple[Path, ...] = ()
) -> Part:
    if isinstance(rows, str | bytes) or not isinstance(rows, Iterable):
        raise UserError(f"{name}: expected lines, token lists or a dataset, found {rows!r:.60}.")
    if config.data_format not in (None, "text"):
        raise UserError(f"--data-format is for files, but {name} is no file. Leave it out.")
    return Part(
        name, lambda: _content(rows_in(rows, config.label_column), config, rules, name), files
    )


def rows_in(data: Any, label: str | None = None) -> Iterable[Any]:
    if is_a(data, "datasets", "Dataset") or is_a(data, "datasets", "IterableDataset"):
        return hugging_face.rows_of(data, label)
    if is_a(data, "pandas", "DataFrame"):  # iterating over one gives its columns' names
        parts = (data.iloc[at : at + _ROWS_AT_ONCE] for at in range(0, len(data), _ROWS_AT_ONCE))
        return chain.from_iterable(part.to_dict("records") for part in parts)
    # A set's own order changes from process to process.
    return sorted(data, key=str) if isinstance(data, set | frozenset) else data


def _content(rows: Any, config: TextConfig, rules: Rules, name: str) -> Content:
    if config.grouping:
        return events.events_in(rows, config.column, *config.grouping, name, rules)
    return tables.row_documents(rows, config.column, config.label_column, name, rules)


def _stored_splits(
    stored: Any, config: TextConfig, name: str, rules: Rules
) -> dict[str, list[Part]]:
    """The splits of a dataset fresh from disk, whose Arrow files are therefore all its content."""

    def part(rows: Any) -> Part:
        files = tuple(Path(file["filename"]) for file in rows.cache_files)
        return _rows_part(rows, config, rules, name, files)

    if is_a(stored, "datasets", "Dataset"):
        return {"all": [part(stored)]}
    return by_split({str(split): part(rows) for split, rows in stored.items()}, rules)
