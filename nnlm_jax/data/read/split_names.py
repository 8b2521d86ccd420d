"""Which split a file's name, or a dataset's key, marks."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from nnlm_jax.config import Rules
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

# A word that is all of a folder's name, or all that lies between a name's dots, but for numbers.
_ALONE = re.compile(r"(?:^|(?<=[./\\]))[-_\d]*([^\W\d_]+)[-_\d]*(?=[./\\]|$)")
_DOCUMENTATION = re.compile(r"(readme|licen[cs]e|contributing)\b", re.IGNORECASE)


def by_split(
    parts: Mapping[str, T], rules: Rules, folder: Path | None = None
) -> dict[str, list[T]]:
    """The parts of each split. If no name marks a split, the only split is "all".

    Args:
        parts: Each part by its name.
        rules: Which names mark a split.
        folder: The folder or archive, if the names are those of its files. They may be titles.
    """
    may_be_titles = folder is not None and rules.titles
    names: dict[str | None, list[str]] = {}
    for name in parts:
        alone, words = _words_alone(name) if may_be_titles else set(), _words(name)
        split = _marked(name, alone, _SHORT) or ("train" if "training" in alone else None)
        split = split or _marked(name, words, _SHORT)
        split = split or (_marked(name, words, _LONG) if rules.long_split_names else None)
        names.setdefault(split, []).append(name)
    unmarked = names.pop(None, [])
    if may_be_titles:
        _check_marks(names, unmarked, folder)
    if passed_over := [name for name in unmarked if _words(name) & _LONG.keys()]:
        log.warning(
            f"under the rules that this run began with, these mark no split: {listed(passed_over)}"
        )
    has_long = any(_words(name) & _LONG.keys() for some in names.values() for name in some)
    if has_long or (names and unmarked):
        log.info("; ".join(f"{split}: {listed(some, 4)}" for split, some in names.items()))
    if "train" in names and unmarked:
        log.warning(f"left out, as their names mark no split: {listed(unmarked)}")
    elif unmarked:
        names["train" if names else "all"] = unmarked
    return {str(split): [parts[name] for name in some] for split, some in names.items()}


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", name.lower()))


def _words_alone(name: str) -> set[str]:
    return set(_ALONE.findall(name.lower()))


def _check_marks(
    names: Mapping[str | None, list[str]], unmarked: list[str], folder: object
) -> None:
    """Refuses marks that may be only words of documents' titles, as in "test cricket.txt".

    Beside unmarked documents, a word among others marks a split only if the names are otherwise
    alike, as news.txt and news_test.txt are. Marked training text must not leave most files out.
    """
    documents = [name for name in unmarked if not _DOCUMENTATION.match(name)]
    marked = [name for some in names.values() for name in some]
    loose = [name for name in marked if not _words_alone(name) & SPLITS.keys()]
    used = loose + ([] if "train" in names else documents)
    differ = len({frozenset(_words(name) - SPLITS.keys()) for name in used}) > 1
    if (documents and loose and differ) or ("train" in names and len(documents) > len(marked)):
        raise UserError(
            f"{folder}: {listed(loose or marked, 4)} may be named for a split, but "
            f"{listed(documents, 2)} are not. To train on all the files, move them into a "
            "subfolder named train. To keep some apart, move those into valid or test beside it."
        )


def _marked(name: str, words: set[str], splits: Mapping[str, str]) -> str | None:
    marks = {splits[word] for word in words & splits.keys()}
    if len(marks) > 1:
        raise UserError(f"{name} is named for the splits {listed(sorted(marks))}. Rename it.")
    return next(iter(marks), None)
