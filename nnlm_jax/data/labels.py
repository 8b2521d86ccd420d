"""Labelled text: each row of a table is one line, and has a class."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data.vocab import EOS_ID
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed

UNKNOWN_CLASS = -1
MAX_CLASSES = 100_000


def classes_of(labels: Sequence[str], name: str) -> list[str]:
    counts = Counter(labels)
    if len(counts) == 1:
        raise UserError(
            f"The training text of {name} has only the class {listed(counts)}, and a classifier "
            "needs two or more. Is --label the right column?"
        )
    if len(counts) > min(MAX_CLASSES, max(len(labels) / 2, 10)):
        raise UserError(
            f"{name} has {len(counts):,} different labels in {len(labels):,} rows, too many to be "
            f"classes: {listed(counts, 3)}. Is --label the right column?"
        )
    spellings = Counter(map(_normalised, counts))
    if alike := sorted(label for label in counts if spellings[_normalised(label)] > 1):
        log.warning(f"{name}: labels that look alike are separate classes: {listed(alike)}")
    if lone := [label for label, rows in counts.items() if rows == 1]:
        log.warning(f"{name}: a class with only one row may be a slip: {listed(lone)}")
    return sorted(counts)


def _normalised(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().removesuffix(".0").removesuffix(".")


def class_numbers(labels: Sequence[str], classes: Sequence[str], split: str) -> list[int]:
    numbers = {label: i for i, label in enumerate(classes)}
    if new := sorted(set(labels) - set(classes)):
        if split == "train":
            raise UserError(f"The run's classes are {listed(classes)}, without {listed(new)}.")
        log.warning(f"not among the training text's classes, so always wrong: {listed(new)}")
    return [numbers.get(label, UNKNOWN_CLASS) for label in labels]


def line_edges(ids: NDArray[np.int32]) -> NDArray[np.int64]:
    return np.append(0, np.flatnonzero(ids == EOS_ID) + 1)
