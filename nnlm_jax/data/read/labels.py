"""A classifier's labels, in one spelling. A list of them is one string, with a tab before each."""

import re
from collections.abc import Iterable

from nnlm_jax.support.errors import UserError, listed

_AS_A_FLOAT = re.compile(r"(-?\d+)\.0")  # pandas makes floats of a column that has a gap
_SEPARATOR = re.compile(r"[,;|]|(?<=\d) (?=\d)")
_RATING = re.compile(r"-?\d+,(\d|[27]5|[05]0)")  # with a decimal comma


class NoLabels(UserError):
    """No row has a label, as in a test split whose labels are kept secret."""


class NoClass(int):
    """The -1 of a `ClassLabel` column. In any other column, -1 may be a class."""


def as_whole(number: str) -> str:
    """`55.0` as `55`, and any other text as it is."""
    return found[1] if (found := _AS_A_FLOAT.fullmatch(number)) else number


def as_one(labels: Iterable[str]) -> str:
    return "\t" + "\t".join(sorted({*labels}))


def is_list(label: str) -> bool:
    return label.startswith("\t")


def each_of(labels: Iterable[str]) -> list[str]:
    """With every list undone."""
    return [each for label in labels for each in label.split("\t") if each]


def check_single(labels: Iterable[str], name: str) -> None:
    """Refuses a label that lists other labels. "Arts, Culture" and "3,5" may each be one class."""
    parts = {x: [part.strip(" []'\"") for part in _SEPARATOR.split(x)] for x in each_of(labels)}
    alone = {some[0] for some in parts.values() if len(some) == 1}
    joined = {label: some for label, some in parts.items() if len(some) > 1}
    lists = [label for label, some in joined.items() if len(alone & {*some}) == len(some)]
    are_ratings = all(map(_RATING.fullmatch, joined)) and (
        len(lists) < len(joined) or all(label.endswith((",0", ",5")) for label in lists)
    )
    if lists and not are_ratings:
        raise UserError(
            f"{name} has several labels in one cell, as in {listed(lists, 3)}. To learn them all, "
            "make each cell a list, in JSON Lines, Parquet or Python. If such a cell is one class, "
            "rename it."
        )
