"""Vectors as text: a word and its numbers on each line. The first lines show the layout."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice, takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data.read.table_files import best_separator, filled_lines, split_line
from nnlm_jax.support.errors import UserError

MAX_DIMENSIONS = 65_536
LINES_INSPECTED = 20

# But "0,1" is pandas' names for two columns.
HEADER = re.compile(r"(?!0,1\s*$)[ \t]*([0-9]{1,18})[ \t,]+([0-9]{1,18})\s*")
NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
FRACTION = re.compile(r"[-+]?\d*\.\d+([eE][-+]?\d+)?")
_WORDS_COLUMN = re.compile(r"(word|token|term|key|name|id|index|vocab|unnamed: 0|)s?", re.I)
_SEPARATORS = ("", "\t", " ", ",", ";", "|")  # "" is word2vec's own layout, which quotes nothing


class Row(NamedTuple):
    place: str  # for messages
    word: str
    vector: NDArray[np.float32]


class NoWords(UserError):
    pass


def text_rows(
    lines: Iterable[str], name: object, no_header: bool | None, words: Iterator[str] | None = None
) -> tuple[int | None, Iterator[Row]]:
    """The count that a header gives, and the rows. `words` are for a file that has none."""
    rest = filled_lines(line.rstrip("\n") for line in lines)
    first = list(islice(rest, LINES_INSPECTED))
    if not first:
        return None, iter(())
    header = None if no_header else HEADER.fullmatch(first[0][1])
    if no_header is False and not header:
        raise UserError(f"{name} doesn't begin with a header, such as '400000 100'.")
    first = first[bool(header) :]
    inspected = [line for _, line in first]
    mark = best_separator(inspected, _SEPARATORS, lambda *split: _numbers_in(_fields(*split)))
    sample = [_fields(line, mark) for line in inspected]
    if not no_header and len(sample) > 1 and _names_columns(*sample[:2]):
        first, sample = first[1:], sample[1:]

    sizes = Counter(map(_numbers_in, sample))
    size = int(header[2]) if header else max(sizes, key=lambda size: (sizes[size], size))
    if words is None and not (header or no_header) and _has_no_words(sample):
        raise NoWords(f"{name} has numbers but no words.")
    if not size and words is None:
        raise UserError(
            f"{name} is not a vector file: each row must be a word, and then only its numbers."
        )
    size = checked_size(size + (words is not None), name)
    rows = (
        _row(number, [*islice(words or (), 1), *_fields(line, mark)], size, name, line[0] in " \t")
        for number, line in chain(first, rest)
    )
    return int(header[1]) if header else None, rows


def checked_size(size: int, name: object) -> int:
    if not 0 < size <= MAX_DIMENSIONS:
        raise UserError(
            f"{name} is not a vector file: it begins with {size:,} dimensions, "
            f"and 1 to {MAX_DIMENSIONS:,} are possible."
        )
    return size


def _at_spaces(line: str) -> list[str]:
    word, tab, numbers = line.partition("\t")
    if tab and " " in word and "\t" not in numbers and numbers.strip():  # the tab ends the word
        return [word.strip(" "), *numbers.split()]
    # Not str.split(), for which a no-break space inside a word would be a separator.
    return [field for field in line.replace("\t", " ").split(" ") if field]


def _fields(line: str, mark: str) -> list[str]:
    """The word and its numbers. A spreadsheet may have added quotation marks and decimal commas."""
    if not mark:
        return _at_spaces(line)
    word, *cells = split_line(line, mark) or [""]
    numbers = [cell.strip().replace(",", ".") for cell in cells]
    start, _, end = word.replace("\t", " ").rpartition(" ")
    return [start, end, *numbers] if start and FRACTION.fullmatch(end) else [word, *numbers]


def _numbers_in(fields: list[str]) -> int:
    return len([*takewhile(NUMBER.fullmatch, fields[:0:-1])])


def _names_columns(first: list[str], second: list[str]) -> bool:
    """As `word, d0, d1` does, or pandas' `word, 0, 1`."""
    if not (size := _numbers_in(second)) or len(first) < size:
        return False
    word, names = " ".join(first[:-size]), first[-size:]
    if names in ([str(i + start) for i in range(size)] for start in (0, 1, 2)):
        return size > 8 or bool(_WORDS_COLUMN.fullmatch(word)) or (word, names[0]) == ("0", "1")
    return not any(map(NUMBER.fullmatch, names))


def _has_no_words(sample: list[list[str]]) -> bool:
    """Whole numbers may be words, as the nodes of a graph are."""
    starts = [fields[0] for fields in sample]
    return all(map(NUMBER.fullmatch, starts)) and any("." in start for start in starts)


def _row(number: int, fields: list[str], size: int, name: object, indented: bool) -> Row:
    word = fields[:-size]  # may have spaces, but a fraction at its end is a number too many
    try:
        if len(fields) < size + (not indented) or (len(word) > 1 and FRACTION.fullmatch(word[-1])):
            raise ValueError
        with np.errstate(over="ignore"):
            return Row(f"line {number}", " ".join(word), np.array(fields[-size:], np.float32))
    except ValueError:
        raise UserError(
            f"{name}, line {number}: expected a word and {size} numbers, "
            f"found {len(fields)} fields: {' '.join(fields[:12])!r:.60}."
        ) from None
