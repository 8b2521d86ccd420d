"""The text column of a table: CSV, TSV, JSON Lines, Parquet, a Dataset or rows from Python."""

import csv
import json
import re
import unicodedata
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from numbers import Real
from pathlib import Path
from typing import Any

import pyarrow as pa

from nnlm_jax.data.text import Labelled, Piece, string_pieces
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.support.files import NOT_TEXT, checked, open_text

Row = Mapping[str, Any]

_ROWS_INSPECTED = 1000
_NUMBER_OR_DATE = re.compile(r"[\s\d.,:/eETZ%+-]*\d[\s%Z]*|\s*")


def row_pieces(rows: Iterable[Any], column: str | None, name: str) -> Iterator[Piece]:
    """Each row's text as whole lines. A row is a string, a token list, or a record with one."""
    rows = iter(rows)
    first = list(islice(rows, _ROWS_INSPECTED))
    records = [row for row in first if isinstance(row, Mapping)]
    key = _text_column(records, column, name) if records else None
    for number, row in enumerate(chain(first, rows), 1):
        yield from _pieces(row, key, f"{name}, row {number}")


def labelled_rows(
    rows: Iterable[Any], column: str | None, label: str, name: str
) -> Iterator[Labelled]:
    rows = iter(rows)
    first = list(islice(rows, _ROWS_INSPECTED))
    if not first:
        return
    if not all(isinstance(row, Mapping) for row in first):
        raise no_labels(name)
    label_key = _column(first, label, name, "--label")
    others = [{key: row[key] for key in row if key != label_key} for row in first]
    key = _text_column(others, column, name)
    for number, row in enumerate(chain(first, rows), 1):
        place = f"{name}, row {number}"
        pieces = list(_pieces(row, key, place))
        if any(piece and not str(piece).isspace() for piece in pieces):
            yield Labelled(pieces, _label(row, label_key, place))


def no_labels(name: object) -> UserError:
    return UserError(
        f"{name} has no labels. Give --data a table, such as a CSV file, with a column of text and "
        "a column of labels."
    )


def csv_rows(path: Path, encoding: str, delimiter: str = ",") -> Iterator[Row]:
    """Rows under a header, with every cell as typed: `NA` and `007` are words here."""
    records = _records(path, encoding, delimiter, csv.QUOTE_MINIMAL)
    return _under_header(records, path)


def tsv_rows(path: Path, encoding: str) -> Iterator[Row]:
    """Spreadsheets quote a TSV's cells; in most corpora a quotation mark is only a character."""
    quoting: Any = csv.QUOTE_MINIMAL
    try:
        deque(_records(path, encoding, "\t", quoting), maxlen=0)
    except UserError:
        quoting = csv.QUOTE_NONE
    return _under_header(_records(path, encoding, "\t", quoting), path)


def json_rows(path: Path, encoding: str) -> Iterator[Any]:
    with open_text(path, encoding) as stream:
        for number, line in enumerate(checked(stream, path, encoding), 1):
            if not line.strip():
                continue
            try:
                row = json.loads(line, parse_int=str, parse_float=str)
            except (ValueError, RecursionError):
                row = None
            # A list could be one line's tokens, or a whole file's lines.
            if not isinstance(row, dict | str):
                raise UserError(
                    f"{path}, line {number}: not JSON Lines. "
                    'Each line must be one whole object, such as {"text": "..."}.'
                )
            yield row


def parquet_rows(path: Path, encoding: str) -> Iterator[Row]:
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as table:
            for batch in table.iter_batches(_ROWS_INSPECTED):
                yield from batch.to_pylist()
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} can't be read as Parquet: {error}") from error


def _records(
    path: Path, encoding: str, delimiter: str, quoting: Any
) -> Iterator[tuple[int, list[str]]]:
    """Each row that isn't blank, with the line on which it starts."""
    csv.field_size_limit(2**31 - 1)  # a cell may hold a book
    with open_text(path, encoding) as stream:
        lines = checked(stream, path, encoding)
        first = list(islice(lines, _ROWS_INSPECTED))
        header = next((line for line in first if line.strip()), "")
        if delimiter not in header:  # a "CSV" has semicolons where the comma is a decimal mark
            delimiter = max(delimiter + ",;\t", key=header.count)
        reader = csv.reader(chain(first, lines), delimiter=delimiter, quoting=quoting, strict=True)
        line = 1
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise UserError(
                f"{path}, line {line}: a quotation mark is out of place ({error}). "
                'Inside a quoted cell, write it twice: "".'
            ) from error


def _under_header(records: Iterator[tuple[int, list[str]]], path: Path) -> Iterator[Row]:
    header_line, header = next(records, (0, []))
    if twice := {name for name in header if name.strip() and header.count(name) > 1}:
        raise UserError(f"{path}, line {header_line}: the header has {listed(twice)} twice.")
    for line, cells in records:
        if any(cell.strip() for cell in cells[len(header) :]):
            raise UserError(
                f"{path}, line {line}: {len(cells)} cells, but the header on line {header_line} "
                f"has {len(header)}. The header must come first, and a cell that holds the "
                "separator must be in quotation marks."
            )
        yield dict.fromkeys(header) | dict(zip(header, cells, strict=False))


def _pieces(cell: Any, key: str | None, place: str) -> Iterator[Piece]:
    if isinstance(cell, Mapping):
        if key is None or key not in cell:
            raise UserError(f"{place}: no {key!r} among {listed(cell)}.")
        cell = cell[key]
    if isinstance(cell, str):
        if found := NOT_TEXT.search(cell):
            raise UserError(f"{place}: {found[0]!r} is not text.")
        yield from string_pieces(cell + "\n")
    elif _is_tokens(cell):
        yield list(cell)
    elif cell is not None:
        raise UserError(f"{place}: expected text or a list of tokens, found {cell!r:.60}.")


def _label(row: Any, key: str, place: str) -> str:
    cell = row.get(key) if isinstance(row, Mapping) else None
    if not isinstance(cell, str | Real | None):
        raise UserError(f"{place}: a text needs one label, but has {cell!r:.60}.")
    if cell is None or cell != cell or not (label := " ".join(str(cell).split())):
        raise UserError(f"{place}: the text has no {key!r}. Label the row, or remove it.")
    return unicodedata.normalize("NFC", label)


def _text_column(rows: Sequence[Row], column: str | None, name: str) -> str:
    keys = dict.fromkeys(key for row in rows for key in row)
    if column is None and not any(str(key).strip().lower() == "text" for key in keys):
        found = [key for key in keys if key != "" and any(_is_text(row.get(key)) for row in rows)]
        if len(found) == 1:
            log.info(f"{name}: reading the column {listed(found)}")
            return found[0]
    return _column(rows, column or "text", name, "--column")


def _column(rows: Sequence[Row], wanted: str, name: str, flag: str) -> str:
    columns = list(dict.fromkeys(key for row in rows for key in row))
    if wanted in columns:
        return wanted
    if not columns:
        raise UserError(f"{name} has no column that could be {wanted!r}.")
    found = [key for key in columns if str(key).strip().lower() == wanted.lower()]
    if len(found) != 1:
        raise UserError(
            f"{name} has no column {wanted!r}. Choose one of {listed(columns)} with {flag}. "
            "If those aren't its columns, make the header the first row."
        )
    log.info(f"{name}: reading the column {listed(found)}")
    return found[0]


def _is_tokens(cell: Any) -> bool:
    return isinstance(cell, list | tuple) and all(isinstance(token, str) for token in cell)


def _is_text(cell: Any) -> bool:
    if isinstance(cell, str):
        return not _NUMBER_OR_DATE.fullmatch(cell[:100])
    return _is_tokens(cell) and bool(cell)
