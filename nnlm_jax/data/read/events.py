"""A log with one item a row, such as clicks or purchases, as a sequence for each group."""

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, islice
from numbers import Real
from sys import intern
from typing import Any

import numpy as np

from nnlm_jax.config import Rules
from nnlm_jax.data.read.labels import as_whole
from nnlm_jax.data.read.tables import MISSING, column_named, is_missing
from nnlm_jax.data.read.text import Document
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.support.files import NOT_TEXT

Event = tuple[str, str | None, str]  # its group, its place in the order, and its item

_ROWS_INSPECTED = 1000
_DATES_INSPECTED = 100
_DECIMAL = re.compile(r"-?\d+\.(?!0$)\d+")
_ROUNDED = re.compile(r"-?\d{16,}\.0|-?\d\.\d+[eE]\+\d+")


def events_in(
    rows: Iterable[Any], column: str | None, group: str, order: str | None, name: str, rules: Rules
) -> Iterator[Event]:
    """A row that has no item is left out."""
    rows = iter(rows)
    if not (first := list(islice(rows, _ROWS_INSPECTED))):
        return
    if not all(isinstance(row, Mapping) for row in first):
        raise UserError(f"--group is for a table with an item in each row, and {name} is none.")
    if len(first[0]) == 1:
        check_separator(str(*first[0]), name)
    group = column_named(first, group, name, "--group")
    order = order and column_named(first, order, name, "--order")
    others = [key for key in first[0] if key not in (group, order, "")]
    only = others[0] if len(others) == 1 else "item"
    column, empty = column_named(first, column or only, name, "--column"), 0
    if len({column, group, order}) < 3:
        raise UserError("--column, --group and --order must name different columns.")
    missing = MISSING if rules.published_cells else {""}
    for number, row in enumerate(chain(first, rows), 1):
        try:
            if item := _cell(row, column, missing, needed=False):
                title = intern(_cell(row, group, missing))
                yield title, _cell(row, order, missing) if order else None, intern(item)
            empty += not item
        except UserError as error:
            raise UserError(f"{name}, row {number}: {error}") from None
    if empty:
        log.warning(f"{name}: {empty:,} rows have no {column!r}, and are left out")


def check_separator(line: str, name: object) -> None:
    if "::" in line:
        raise UserError(
            f"{name} has '::' between its cells, as MovieLens has. Replace that with a tab, put a "
            "header above the rows, and give --data-format tsv."
        )


def sequences(events: Iterable[Event], group: str, rules: Rules) -> Iterator[Document]:
    """Each group's items. Given an order, the result is the same however the rows were sorted."""
    import pandas as pd

    table = pd.DataFrame(events, columns=["group", "order", "item"], dtype=object)
    if table.empty:
        return
    groups, titles = _numbered(table["group"], "group", rules)
    items, names = _numbered(table["item"], "item", rules)
    by = [groups] if table["order"][0] is None else [items, _ranks(table["order"]), groups]
    rows = np.lexsort(by)
    each = np.split(items[rows], np.flatnonzero(np.diff(groups[rows])) + 1)
    for title, some in zip(titles, each, strict=True):
        yield Document([names[some].tolist(), "\n"], {group: title})


def _cell(row: Any, key: str, missing: set[str], needed: bool = True) -> str:
    cell = row.get(key) if isinstance(row, Mapping) else None
    if not isinstance(cell, str | Real) and isinstance(cell, Iterable):
        raise UserError(f"{key!r} must hold one value, not {cell!r:.60}.")
    if (text := "" if is_missing(cell) else str(cell).strip()) in missing:
        if needed:
            raise UserError(f"it has no {key!r}, only {cell!r}. Fill it in, or remove the row.")
        return ""
    if found := NOT_TEXT.search(text):
        raise UserError(f"{found[0]!r} is not text.")
    return text


def _numbered(cells: Any, what: str, rules: Rules) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's number among the different values, which are sorted, and those values."""
    numbers, values = cells.factorize()
    if rounded := [value for value in values if _ROUNDED.fullmatch(value)]:
        raise UserError(
            f"The {what}s {listed(rounded, 3)} have been stored as floats, which may have lost "
            "their last digits. Read that column as text, as in pandas.read_csv(..., dtype=str)."
        )
    # One day's file may have floats, and the next not. Beside 250.1, though, 250.0 is a code.
    if rules.published_cells:
        are_whole = not any(map(_DECIMAL.fullmatch, values))
    else:
        are_whole = all(as_whole(value) != value for value in values)
    values = [*map(as_whole, values)] if are_whole else values
    values, places = np.unique(np.array(values, object), return_inverse=True)
    return places[numbers], values


def _ranks(cells: Any) -> np.ndarray:
    """Of numbers, or else of dates, which must have only one reading."""
    import pandas as pd

    readings = [pd.to_numeric(cells, "coerce")]
    if pd.isna(readings[0][0]):
        readings = _as_dates(cells)
    values = max(readings, key=pd.Series.count)
    if values.isna().any():
        raise UserError(
            "--order needs a column of numbers, or of dates in one form, such as 2024-03-31 "
            f"18:05:00, but it has {cells[values.isna()].iloc[0]!r:.60}."
        )
    for other in readings:
        if other.notna().all() and (differ := other != values).any():
            raise UserError(
                f"--order has dates such as {cells[differ].iloc[0]!r:.60}, where the day or the "
                "month may come first. Write them as in 2024-03-31, with pandas.to_datetime."
            )
    return values.factorize(sort=True)[0]


def _as_dates(cells: Any) -> list[Any]:
    """The column in ISO 8601, or else in each form that pandas sees in some of its cells."""
    import pandas as pd
    from pandas.tseries.api import guess_datetime_format

    read = partial(pd.to_datetime, errors="coerce", utc=True)
    if (iso := read(cells.str.removesuffix(" UTC"), format="ISO8601")).notna().all():
        return [iso]
    some = cells.iloc[:: len(cells) // _DATES_INSPECTED + 1]
    with warnings.catch_warnings(action="ignore"):  # that a date doesn't suit `dayfirst`
        forms = {guess_datetime_format(x, dayfirst) for x in some for dayfirst in (False, True)}
    in_use = sorted(form for form in forms if form and not re.match("%Y.?%d", form))
    return [iso, *(read(cells, format=form) for form in in_use)]
