"""The text of a table's rows, and their labels, whether from a file, a Dataset or Python."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import chain, islice
from numbers import Real
from typing import Any

import numpy as np

from nnlm_jax.config import Rules
from nnlm_jax.data.read.labels import NoClass, NoLabels, as_one, as_whole, is_list
from nnlm_jax.data.read.text import Document, Piece, as_tokens, string_pieces
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.support.files import NOT_TEXT

Row = Mapping[str, Any]

# What `pandas.read_csv` takes for a missing value. In a column of text, these are words.
MISSING = {"", "NA", "N/A", "n/a", "#NA", "#N/A", "#N/A N/A", "<NA>", "NULL", "null", "None"}
MISSING |= {sign + nan for sign in ("", "-") for nan in ("NaN", "nan", "1.#IND", "1.#QNAN")}

_ROWS_INSPECTED = 1000
_NUMBER_OR_DATE = re.compile(r"[\s\d.,:/eETZ%+-]*\d[\s%Z]*|\s*")


def row_documents(
    rows: Iterable[Any], column: str | None, label: str | None, name: str, rules: Rules
) -> Iterator[Document]:
    """A row is a string, a token list, or a record of those. A `label` needs some text."""
    rows = iter(rows)
    first = list(islice(rows, _ROWS_INSPECTED))
    records, label_key = [row for row in first if isinstance(row, Mapping)], None
    if label is not None and first:
        if len(records) < len(first):
            raise no_labels(name)
        try:
            label_key = column_named(records, label, name, "--label")
        except UserError as error:
            raise NoLabels(str(error)) from None
        records = [{key: row[key] for key in row if key != label_key} for row in records]
    key = text_column(records, column, name) if records else None
    has_labels, gap, hidden = False, None, 0
    for number, row in enumerate(chain(first, rows), 1):
        pieces = list(_pieces(row, key, place := f"{name}, row {number}"))
        others = {x: row[x] for x in row if x != key} if isinstance(row, Mapping) else {}
        if label_key is None:
            yield Document(pieces, others)
        elif isinstance(cell := others.get(label_key), NoClass) and rules.published_cells:
            hidden += 1
        elif any(piece and not str(piece).isspace() for piece in pieces):
            if found := _label(cell, place, rules):
                has_labels = True
                yield Document(pieces, others | {label: found})
            if (gap := gap or (None if found else place)) and has_labels:
                raise UserError(f"{gap}: the text has no {label!r}. Label the row, or remove it.")
    if (gap or hidden) and not has_labels:
        raise no_labels(name)
    if hidden:
        log.warning(f"{name}: {hidden:,} rows have -1, which marks no class, and are left out")


def no_labels(name: object) -> NoLabels:
    return NoLabels(
        f"{name} has no labels. A classifier needs a table with a column of them, or fastText's "
        "__label__ lines. If a file's suffix doesn't say what it is, give --data-format."
    )


def _pieces(cell: Any, key: str | None, place: str) -> Iterator[Piece]:
    if isinstance(cell, Mapping):
        if key is None or key not in cell:
            raise UserError(f"{place}: no {key!r} among {listed(cell) or 'its keys'}.")
        cell = cell[key]
    if isinstance(cell, str):
        if found := NOT_TEXT.search(cell):
            raise UserError(f"{place}: {found[0]!r} is not text.")
        yield from string_pieces(cell + "\n")
    elif (tokens := as_tokens(cell)) is not None:
        yield from (tokens, "\n")
    elif not is_missing(cell):
        raise UserError(f"{place}: expected text or a list of tokens, found {cell!r:.60}.")


def _label(cell: Any, place: str, rules: Rules) -> str:
    """Empty if the text has none. An empty list says that none of the labels applies."""
    if isinstance(cell, list | tuple | Set | np.ndarray):
        labels = [_label(each, place, rules) for each in cell]
        if not all(labels) or any(map(is_list, labels)):
            raise UserError(f"{place}: expected a list of labels, found {cell!r:.60}.")
        if len({*labels}) < len(labels) and {*labels} <= {"0", "1", "False", "True"}:
            raise UserError(
                f"{place}: {cell!r:.60} has a flag for each label. List those that apply instead."
            )
        return as_one(labels)
    if not (isinstance(cell, str | Real) or is_missing(cell)):
        raise UserError(f"{place}: expected a label or a list of them, found {cell!r:.60}.")
    label = "" if is_missing(cell) else " ".join(unicodedata.normalize("NFC", str(cell)).split())
    return as_whole(label) if rules.published_cells else label


def text_column(rows: Sequence[Row], column: str | None, name: str) -> str:
    keys = dict.fromkeys(key for row in rows for key in row)
    if column is None and not any(str(key).strip().lower() == "text" for key in keys):
        named = [key for key in keys if key != ""]
        found = [key for key in named if any(_is_text(row.get(key)) for row in rows)]
        # Lists of integers are tokens only if no column has text. Beside text, they are its tags.
        found = found or [key for key in named if any(as_tokens(row.get(key)) for row in rows)]
        if len(found) == 1:
            log.info(f"{name}: reading the column under the header {listed(found)}")
            return found[0]
    return column_named(rows, column or "text", name, "--column")


def column_named(rows: Sequence[Row], wanted: str, name: str, flag: str) -> str:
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


def is_missing(cell: Any) -> bool:
    """Whether the cell is None, or one of pandas' missing values."""
    return cell is None or (not isinstance(cell, Iterable) and str(cell) in ("nan", "<NA>", "NaT"))


def _is_text(cell: Any) -> bool:
    if isinstance(cell, str):
        return not _NUMBER_OR_DATE.fullmatch(cell[:100])
    return bool(as_tokens(cell)) and isinstance(next(iter(cell)), str)
