"""A log with one item a row, such as clicks or purchases, as a sequence for each group."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from numbers import Real
from sys import intern
from typing import Any

import numpy as np

from nnlm_jax.data.read.tables import column_named, is_missing
from nnlm_jax.data.read.text import Document
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.support.files import NOT_TEXT

Event = tuple[str, str | None, str]  # its group, its place in the order, and its item

_ROWS_INSPECTED = 1000
_AS_A_FLOAT = re.compile(r"-?\d+\.0")  # pandas makes floats of a column of ids that has a gap
_ROUNDED = re.compile(r"-?\d{16,}\.0|-?\d\.\d+[eE]\+\d+")


def events_in(
    rows: Iterable[Any], column: str | None, group: str, order: str | None, name: str
) -> Iterator[Event]:
    """A row that has no item is left out."""
    rows = iter(rows)
    if not (first := list(islice(rows, _ROWS_INSPECTED))):
        return
    if not all(isinstance(row, Mapping) for row in first):
        raise no_table(name)
    group = column_named(first, group, name, "--group")
    order = order and column_named(first, order, name, "--order")
    others = [key for key in first[0] if key not in (group, order, "")]
    only = others[0] if len(others) == 1 else "item"
    column, empty = column_named(first, column or only, name, "--column"), 0
    if len({column, group, order}) < 3:
        raise UserError("--column, --group and --order must name different columns.")
    for number, row in enumerate(chain(first, rows), 1):
        try:
            if item := _cell(row, column, needed=False):
                yield intern(_cell(row, group)), _cell(row, order) if order else None, intern(item)
            empty += not item
        except UserError as error:
            raise UserError(f"{name}, row {number}: {error}") from None
    if empty:
        log.warning(f"{name}: {empty:,} rows have no {column!r}, and are left out")


def no_table(name: object) -> UserError:
    return UserError(f"--group is for a table with an item in each row, and {name} is none.")


def sequences(events: Iterable[Event], group: str) -> Iterator[Document]:
    """Each group's items. Given an order, the result is the same however the rows were sorted."""
    import pandas as pd

    table = pd.DataFrame(events, columns=["group", "order", "item"], dtype=object)
    if table.empty:
        return
    (groups, titles), (items, names) = (_numbered(table[name], name) for name in ("group", "item"))
    by = [groups] if table["order"][0] is None else [items, _ranks(table["order"]), groups]
    rows = np.lexsort(by)
    each = np.split(items[rows], np.flatnonzero(np.diff(groups[rows])) + 1)
    for title, some in zip(titles, each, strict=True):
        yield Document([names[some].tolist(), "\n"], {group: title})


def _cell(row: Any, key: str, needed: bool = True) -> str:
    cell = row.get(key) if isinstance(row, Mapping) else None
    if not isinstance(cell, str | Real) and isinstance(cell, Iterable):
        raise UserError(f"{key!r} must hold one value, not {cell!r:.60}.")
    if not (text := "" if is_missing(cell) else str(cell).strip()) and needed:
        raise UserError(f"it has no {key!r}. Fill it in, or remove the row.")
    if found := NOT_TEXT.search(text):
        raise UserError(f"{found[0]!r} is not text.")
    return text


def _numbered(cells: Any, what: str) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's number among the different values, which are sorted, and those values."""
    numbers, values = cells.factorize()
    if rounded := [value for value in values if _ROUNDED.fullmatch(value)]:
        raise UserError(
            f"The {what}s {listed(rounded, 3)} have been stored as floats, which may have lost "
            "their last digits. Read that column as text, as in pandas.read_csv(..., dtype=str)."
        )
    if all(map(_AS_A_FLOAT.fullmatch, values)):
        values = [value.removesuffix(".0") for value in values]
    values, places = np.unique(np.array(values, object), return_inverse=True)
    return places[numbers], values


def _ranks(cells: Any) -> np.ndarray:
    """Numbers, or else dates in ISO 8601. Any other form of date could be read in two ways."""
    import pandas as pd

    values = pd.to_numeric(cells, "coerce")
    if pd.isna(values[0]):
        values = pd.to_datetime(cells, errors="coerce", utc=True, format="ISO8601")
    if values.isna().any():
        raise UserError(
            "--order needs a column of numbers, or of dates such as 2024-03-31 18:05:00, but it "
            f"has {cells[values.isna()].iloc[0]!r:.60}."
        )
    return values.factorize(sort=True)[0]
