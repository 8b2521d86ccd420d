"""A table's documents, grouped by one of its columns."""

import re
from typing import Any

import numpy as np
import pandas as pd

from nnlm_jax.data.encode import Split
from nnlm_jax.data.read.documents import Places
from nnlm_jax.data.read.labels import as_whole
from nnlm_jax.data.read.sources import Data
from nnlm_jax.data.read.tables import MISSING, column_named, is_missing
from nnlm_jax.support.errors import UserError, listed

FEWEST_DOCUMENTS = 5  # in a period. Two such periods can be dealt in 252 ways
_TRIES = 5  # for each deal
_NUMBER = re.compile(r"(?:^-)?\d+\.?\d*")


class Periods:
    """Documents are numbered from 0, without those that have no token.

    Attributes:
        names: each period's cell in the column `by`, in order.
        members: each period's documents.
        starts: where each document begins among the text's ids.
        lengths: each document's number of ids.
    """

    def __init__(self, text: Split, by: str | None, data: Data, source: str) -> None:
        # A share of the text may leave a document in several parts, which lie side by side.
        firsts = np.unique(text.text.numbers(text.text.parts()[:, 0]), return_index=True)[1]
        lengths = np.diff(text.offsets[firsts], append=len(text.ids))
        self.starts, self.lengths = text.offsets[firsts][lengths > 0], lengths[lengths > 0]
        cells = pd.Series("all", range(len(self.lengths)))
        if by is not None:
            table = text.text.table()[lengths > 0]
            cells = table[by := column_named([dict.fromkeys(table)], by, source, "--by")]
            _check_cells(cells, source)
        numbers, keys = pd.factorize(cells.map(_key))
        order = _in_order([*keys], data.dtypes.get(by) if isinstance(data, pd.DataFrame) else None)
        self.members: list[Places] = [np.flatnonzero(numbers == n) for n in order]
        self.names: list[Any] = cells.iloc[[some[0] for some in self.members]].tolist()
        for name, some in zip(self.names, self.members, strict=True):
            _check_size(self.lengths[some], f"{by} {name!r:.60}" if by else source)

    def drawn(self, random: np.random.Generator) -> list[Places]:
        """From each period, as many documents as it has, with replacement."""
        return [random.choice(some, len(some)) for some in self.members]

    def dealt(self, random: np.random.Generator) -> list[Places]:
        """All the documents, shuffled and cut into parts with about the periods' tokens."""
        sizes = np.array([self.lengths[some].sum() for some in self.members])

        def deal() -> list[Places]:
            order = random.permutation(len(self.lengths))
            middles = self.lengths[order].cumsum() - self.lengths[order] / 2
            return [*map(np.sort, np.split(order, middles.searchsorted(sizes.cumsum()[:-1])))]

        def misfit(parts: list[Places]) -> float:
            return np.abs([self.lengths[some].sum() for some in parts] / sizes - 1).max()

        # A long document across a cut may leave a short period with little, or nothing.
        return min((deal() for _ in range(_TRIES)), key=misfit)


def _key(cell: Any) -> str:
    return as_whole(str(cell).strip())


def _in_order(keys: list[str], kind: object) -> list[int]:
    """By a categorical column's order, or else the numbers in the names, or else as they come."""
    ranks = [[*map(float, _NUMBER.findall(key.lstrip("([")))] for key in keys]
    if isinstance(kind, pd.CategoricalDtype) and kind.ordered:
        ranks = [[[*map(_key, kind.categories)].index(key)] for key in keys]
    return sorted(range(len(keys)), key=ranks.__getitem__) if all(ranks) else [*range(len(keys))]


def _check_cells(cells: pd.Series, source: str) -> None:
    for number, cell in zip(cells.index + 1, cells.tolist(), strict=True):
        if isinstance(cell, list) or is_missing(cell) or _key(cell) in MISSING:
            raise UserError(
                f"{source}: document {number:,} needs one value as its {cells.name!r}, but has "
                f"{listed([cell])}. Fill it in, or remove the row."
            )


def _check_size(lengths: Places, period: str) -> None:
    found = None
    if len(lengths) < FEWEST_DOCUMENTS:
        found = f"only {len(lengths)} of the {FEWEST_DOCUMENTS} documents that a period needs"
    elif (share := lengths.max() / lengths.sum()) > 0.5:
        found = f"{share:.0%} of its text in one document, where a period may have half"
    if found:
        raise UserError(
            f"{period} has {found}. Chance is measured by drawing or dealing whole documents, and "
            "each row or file is one. Cut long texts into a row for each chapter or article, or "
            "join periods, as pandas.cut does with years."
        )
