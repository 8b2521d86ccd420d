"""Which split a file's name, or a dataset's key, marks."""

import re
from collections.abc import Mapping
from typing import TypeVar

from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed

T = TypeVar("T")

_SHORT = {
    "train": "train",
    "valid": "valid",
    "validation": "valid",
    "val": "valid",
    "dev": "valid",
    "test": "test",
}
# The rest of those that `datasets` knows. They give way, so that evaluation/dev.txt is clear.
_LONG = {"training": "train", "testing": "test", "eval": "test", "evaluation": "test"}
SPLITS = _SHORT | _LONG


def by_split(parts: Mapping[str, T], rules: int) -> dict[str, list[T]]:
    """`rules` is the tokenizer's. If no name marks a split, the only split is "all"."""
    names: dict[str | None, list[str]] = {}
    for name in parts:
        split = _marked(name, _SHORT) or (_marked(name, _LONG) if rules > 1 else None)
        names.setdefault(split, []).append(name)
    unmarked = names.pop(None, [])
    if passed_over := [name for name in unmarked if _words(name) & _LONG.keys()]:
        log.warning(
            f"under the rules that this run began with, these mark no split: {listed(passed_over)}"
        )
    if any(_words(name) & _LONG.keys() for some in names.values() for name in some):
        log.info("; ".join(f"{split}: {listed(some, 4)}" for split, some in names.items()))
    if "train" in names and unmarked:
        log.warning(f"left out, as their names mark no split: {listed(unmarked)}")
    elif unmarked:
        names["train" if names else "all"] = unmarked
    return {str(split): [parts[name] for name in some] for split, some in names.items()}


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", name.lower()))


def _marked(name: str, splits: Mapping[str, str]) -> str | None:
    marks = {splits[word] for word in _words(name) & splits.keys()}
    if len(marks) > 1:
        raise UserError(f"{name} is named for the splits {listed(sorted(marks))}. Rename it.")
    return next(iter(marks), None)
