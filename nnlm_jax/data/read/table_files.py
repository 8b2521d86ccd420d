"""The rows of a CSV, TSV, JSON or Parquet file. Cells are as typed: `NA` and `007` are words.

The readers of vector files and of benchmarks share the functions at the top, which skip empty rows,
split a line and choose a separator. Only the test for a header belongs to each format: a table's
names the text column, and the others' lacks the numbers that the rows below it have.
"""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

from nnlm_jax.config import TextConfig
from nnlm_jax.support.archives import File, reading
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.support.files import checked, kind_of, open_text

Record = tuple[int, list[str]]  # the line on which a row starts, and its cells

SEPARATORS = ",;\t|"  # a "CSV" has semicolons where the comma is a decimal mark
MOST_TITLES = 10  # lines above a header
_EMPTY_ROW = re.compile(rf'(""|[\s{SEPARATORS}])*+')
_STATED_SEPARATOR = re.compile(r'"?sep=(.?)"?[,;\s]*', re.IGNORECASE)  # Excel's first line
_LINES_INSPECTED = 1000
_LIKE_A_NAME = re.compile(r"(?!\d)[\w.:-]{,16}( \w{,16})?", re.ASCII)

_parsed = partial(json.loads, parse_int=str, parse_float=str, parse_constant=lambda name: None)


def filled_lines(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """The lines with their numbers, from 1, without empty rows or Excel's `sep=;`."""
    for number, line in enumerate(lines, 1):
        if not (_EMPTY_ROW.fullmatch(line) or _STATED_SEPARATOR.fullmatch(line)):
            yield number, line


def split_line(line: str, separator: str, **dialect: Any) -> list[str]:
    """The cells of one line, as a spreadsheet quotes them. An invalid line is a single cell."""
    try:
        return next(csv.reader([line.rstrip(f" {separator}")], delimiter=separator, **dialect))
    except csv.Error:
        return [line]


def best_separator(
    lines: Sequence[str], separators: Iterable[str], score: Callable[[str, str], int]
) -> str:
    """The separator with the highest total `score(line, separator)`; on a tie, the first."""
    return max(separators, key=lambda separator: sum(score(line, separator) for line in lines))


def is_header(line: str, column: str | None) -> bool:
    """Whether the line names the text column."""
    names = (cell.strip().strip('"').lower() for cell in re.split(f"[{SEPARATORS}]", line))
    return (column or "text").lower() in names


def _csv_rows(file: File, config: TextConfig, separator: str = ",") -> Iterator[Any]:
    return _under_header(_records(file, config, separator, csv.QUOTE_MINIMAL), file, config)


def _tsv_rows(file: File, config: TextConfig) -> Iterator[Any]:
    """Spreadsheets quote a TSV's cells; in most corpora a quotation mark is only a character."""
    try:
        records = _records(file, config, "\t", csv.QUOTE_MINIMAL)
        if merged := next((line for line, cells in records if _has_swallowed_rows(cells)), None):
            log.warning(
                f"{file}, line {merged}: a quotation mark would make one cell of several whole "
                "rows, so all of them are read as plain characters"
            )
        quoting = csv.QUOTE_NONE if merged else csv.QUOTE_MINIMAL
    except UserError:
        quoting = csv.QUOTE_NONE
    return _under_header(_records(file, config, "\t", quoting), file, config)


def _has_swallowed_rows(cells: list[str]) -> bool:
    lines = [line for line in "\t".join(cells).split("\n") if line]
    return min(len(lines), len(cells)) > 1 and all(
        line.count("\t") == len(cells) - 1 for line in lines
    )


def _records(file: File, config: TextConfig, separator: str, quoting: Any) -> Iterator[Record]:
    """Each row that isn't blank, from the header on."""
    csv.field_size_limit(2**31 - 1)  # a cell may hold a book
    with open_text(file, config.encoding) as stream:
        lines = checked(stream, file, config.encoding)
        first = list(islice(lines, _LINES_INSPECTED))
        above, separator = _header_place(first, separator, config.column)
        reader = csv.reader(
            chain(first[above:], lines), delimiter=separator, quoting=quoting, strict=True
        )
        line = above + 1
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells):
                    yield line, cells
                line = above + reader.line_num + 1
        except csv.Error as error:
            raise UserError(
                f"{file}, line {line}: a quotation mark is out of place ({error}). "
                'Inside a quoted cell, write it twice: "".'
            ) from error


def _header_place(lines: list[str], separator: str, column: str | None) -> tuple[int, str]:
    """How many lines lie above the header, and its separator."""
    if not (filled := list(filled_lines(lines))):
        return len(lines), separator
    for stated in filter(None, map(_STATED_SEPARATOR.fullmatch, lines[: filled[0][0]])):
        separator = stated[1] or separator
    candidates = separator + SEPARATORS

    def separator_of(line: str) -> str:
        return separator if separator in line else best_separator([line], candidates, str.count)

    # Only a header that names the text column shows that the lone cells above it are titles.
    for i, (number, line) in enumerate(filled[:MOST_TITLES]):
        mark = separator_of(line)
        above = csv.reader((title for _, title in filled[:i]), delimiter=mark)
        has_titles = mark in line and not any("".join(row[1:]).strip() for row in above)
        if has_titles and is_header(line, column):
            return number - 1, mark
    number, line = filled[0]
    return number - 1, separator_of(line)


def _under_header(records: Iterator[Record], file: File, config: TextConfig) -> Iterator[Any]:
    header_line, header = next(records, (0, []))
    if twice := {name for name in header if name.strip() and header.count(name) > 1}:
        raise UserError(f"{file}, line {header_line}: the header has {listed(twice)} twice.")
    width = len(header)
    if header and not is_header(",".join(header), config.column):
        width = max(i for i, name in enumerate(header, 1) if name.strip())  # it may be a title
        if odd := [name for name in header if not _LIKE_A_NAME.fullmatch(name.strip())]:
            log.warning(
                f"{file}, line {header_line} is taken for the header, and so left out: "
                f"{listed(odd, 4)}. If it is text, put a header above it."
            )
    for line, cells in records:
        if any(cell.strip() for cell in cells[width:]):
            raise UserError(
                f"{file}, line {line}: {len(cells)} cells, but the header on line {header_line} "
                f"has {width}. The header must come first, with no title above it, and a cell "
                "that holds the separator must be in quotation marks."
            )
        yield dict.fromkeys(header) | dict(zip(header, cells, strict=False))


def _json_rows(file: File, config: TextConfig) -> Iterator[Any]:
    """JSON Lines, or one array of rows."""
    with open_text(file, config.encoding) as stream:
        numbered = enumerate(checked(stream, file, config.encoding), 1)
        lines = ((number, line) for number, line in numbered if line.strip())
        first = list(islice(lines, 2))
        if _is_one_array([line.strip() for _, line in first], kind_of(file)):
            whole = "".join(line for _, line in first) + "".join(line for _, line in numbered)
            yield from _json(whole, file, first[0][0])
        else:
            yield from (_json(line, file, number) for number, line in chain(first, lines))


def _is_one_array(first: list[str], kind: str) -> bool:
    """A list on a line of its own is that line's tokens, unless it is all that a .json holds."""
    if not (first and first[0].startswith("[")):
        return False
    holds_rows = bool(re.match(r"\[\s*[\[{]", first[0]))
    return holds_rows or not first[0].endswith("]") or (len(first) == 1 and kind == ".json")


def _json(text: str, file: File, line: int) -> Any:
    try:
        return _parsed(text)
    except (ValueError, RecursionError) as error:
        line += text.rstrip().count("\n", 0, getattr(error, "pos", 0))
        raise UserError(
            f"{file}, line {line}: not JSON Lines, nor one JSON array. Each line, or each item "
            'of the array, must be one whole row, such as {"text": "..."}.'
        ) from error


def _parquet_rows(file: File, config: TextConfig) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with reading(file), file.open("rb") as stream:
        try:
            for batch in pq.ParquetFile(stream).iter_batches(_LINES_INSPECTED):
                yield from batch.to_pylist()
        except pa.ArrowException as error:
            raise UserError(f"{file} can't be read as Parquet: {error}") from error


READERS: dict[str, Callable[[File, TextConfig], Iterator[Any]]] = {
    ".csv": _csv_rows,
    ".tsv": _tsv_rows,
    ".psv": partial(_csv_rows, separator="|"),
    ".jsonl": _json_rows,
    ".ndjson": _json_rows,
    ".json": _json_rows,
    ".parquet": _parquet_rows,
}
