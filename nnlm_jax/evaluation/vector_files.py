"""Reads files of analogies and of rated word pairs, in the layouts that they are published in."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, takewhile, zip_longest
from pathlib import Path
from statistics import fmean

from nnlm_jax.data.read.table_files import MOST_TITLES, best_separator, filled_lines, split_line
from nnlm_jax.support.archives import one_file
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.support.files import checked, open_text

Cells = list[str]
Columns = Mapping[int, Sequence[str]]

_MARKS = "\t;,|: "
_LINES_INSPECTED = 100
_WORD = re.compile(r"(word|term|concept|w)[ _]?[1-4abcd]|target", re.IGNORECASE)
_SECTION = re.compile("type|category|section|relation", re.IGNORECASE)
_RATING = re.compile("sim|score|rating|human|mean|av[ge]|relat|gold", re.IGNORECASE)
_NO_VALUE = re.compile("|nan?|n/a|null|none|-?inf(inity)?|-|#.*[!?]|#n/a", re.IGNORECASE)
_NO_RATING = re.compile(
    r"freq|count|stdev|stddev|(^|[^a-z])(n|no|num|number|sd|se|std|dev|deviation|var|variance|"
    r"raters|id|index)([^a-z]|$)|^#",
    re.IGNORECASE,
)


def questions_in(path: Path, encoding: str) -> Iterator[tuple[str, Cells]]:
    """Each analogy's section, and its four words."""
    lines = _lines(path, encoding)
    sample = [line for _, line in lines[:_LINES_INSPECTED] if not line.startswith(":")]
    mark = best_separator(sample, _MARKS, _is_question)
    section, header = "", Cells()
    for number, line in lines:
        cells = _cells(line, mark)
        if line.startswith(":"):
            section = line.lstrip(":").strip().rstrip(",;")
        elif line == sample[0] and len(_named(cells, _WORD)) == 4:
            header = cells
        elif len(cells) == len(header):
            sections = [cells[i] for i in _named(header, _SECTION)]
            yield [*sections, section][0], [cells[i] for i in _named(header, _WORD)]
        elif len(words := cells if len(cells) == 4 else line.split()) == 4:
            yield section, words
        else:
            raise UserError(
                f"{path}, line {number}: expected four words or ': section', found {line!r:.60}."
            )


def rated_pairs(
    path: Path, encoding: str, mark: str | None, column: str | int | None
) -> tuple[list[tuple[str, str, float]], str]:
    """The pairs with their ratings, and which column those are from."""
    lines = _lines(path, encoding)
    sample = [line for _, line in lines[:_LINES_INSPECTED]]
    mark = mark or best_separator(sample, _MARKS, _is_rated_pair)
    rows = [_cells(line, mark) for _, line in lines]
    columns = dict(enumerate(zip_longest(*(row[:99] for row in rows[-999:]), fillvalue="")))
    numeric = [i for i, cells in columns.items() if _has_numbers(cells, len(cells) / 2)]

    def is_heading(row: Cells) -> bool:
        cells = [row[i] for i in numeric if i < len(row) and not _NO_VALUE.fullmatch(row[i])]
        return len(row) < 3 or None in map(_number, cells)

    above = len([*takewhile(is_heading, rows[:MOST_TITLES])])
    if not (body := rows[above:]):
        return [], ""
    # Under spaces, a name such as "Word 1" falls apart.
    header = rows[above - 1] if above and len(rows[above - 1]) == max(map(len, body)) else []
    if titles := [line for _, line in lines[: above - bool(header)]]:
        log.warning(f"{path}: taken for headings, and so left out: {listed(titles, 4)}")
    columns = {i: cells[-len(body) :] for i, cells in columns.items()}
    words = _word_columns(header, {i: columns[i] for i in columns if i not in numeric})
    numbers = {i: columns[i] for i in numeric if i not in words}
    rating = _rating_column(header, numbers, min(words), column, path)

    pairs = []
    for (number, line), cells in zip(lines[above:], body, strict=True):
        if len(cells) <= max(*words, rating) or (value := _number(cells[rating])) is None:
            raise UserError(
                f"{path}, line {number}: expected two words and a rating, found {line!r:.60}."
            )
        pairs.append((cells[words[0]], cells[words[1]], value))
    if all(re.fullmatch(".+-[nvj]", word) for pair in pairs for word in pair[:2]):  # MEN's tags
        pairs = [(one[:-2], other[:-2], value) for one, other, value in pairs]
    return pairs, f"{rating + 1}" + (f", {listed([header[rating]])}" if header else "")


def _word_columns(header: Cells, texts: Columns) -> Sequence[int]:
    if len(named := _named(header, _WORD)) == 2:
        return named

    def variety(column: int) -> int:
        """A tag has few values, and so has an id without its digits."""
        return len({re.sub(r"\d", "", cell) for cell in texts[column]})

    return max(pairwise(texts), key=lambda pair: sorted(map(variety, pair)), default=(0, 1))


def _rating_column(
    header: Cells, numbers: Columns, first_word: int, chosen: str | int | None, path: Path
) -> int:
    names = {i: header[i] if header and header[i] else str(i + 1) for i in numbers}
    if chosen is not None:
        found = [i for i in numbers if names[i].lower() == str(chosen).lower()]
        found = found or [i for i in numbers if str(i + 1) == str(chosen)]
    elif not numbers:
        return 2  # whose first cell will be named as no rating
    else:
        found = [
            i
            for i, cells in numbers.items()
            if not _NO_RATING.search(names[i]) and not (i < first_word and _counts_up(cells))
        ]
        found = [i for i in found if _RATING.search(names[i])] or found
        if header:  # SimLex-999 has a flag named SimAssoc333
            found = [i for i in found if {*numbers[i]} - {"0", "1"}] or found
        found = [i for i in found if _is_mean_of_the_rest(i, numbers, first_word)] or found
    if len(found) != 1:
        problem = "which is the rating is unclear" if chosen is None else f"none is {chosen!r}"
        raise UserError(
            f"{path} has numbers in the columns {listed(names.values())}, and {problem}. Choose "
            "one with column= in Python, --column for eval, or --pairs-column for training."
        )
    return found[0]


def _counts_up(cells: Sequence[str]) -> bool:
    return all(map(str.isdecimal, cells)) and all(int(a) < int(b) for a, b in pairwise(cells))


def _is_mean_of_the_rest(column: int, numbers: Columns, first_word: int) -> bool:
    """Some sets give each rater's own rating beside it."""
    others = [cells for i, cells in numbers.items() if first_word < i != column]
    gaps = [
        abs(fmean(ratings) - (_number(mean) or 0))
        for mean, *row in zip(numbers[column], *others, strict=True)
        if len(ratings := [x for x in map(_number, row) if x is not None]) > 1
    ]
    return bool(gaps) and sum(gap < 0.051 for gap in gaps) > len(gaps) / 2


def _lines(path: Path, encoding: str) -> list[tuple[int, str]]:
    """The numbered lines that are neither blank nor comments."""
    with open_text(file := one_file(path), encoding) as stream:
        lines = [line.replace("\ufeff", "") for line in checked(stream, file, encoding)]
    numbered = filled_lines(line.lstrip(" ").rstrip() for line in lines)
    return [(number, line) for number, line in numbered if not line.startswith("#")]


def _is_question(line: str, mark: str) -> bool:
    return len(cells := _cells(line, mark)) == 4 or len(_named(cells, _WORD)) == 4


def _is_rated_pair(line: str, mark: str) -> bool:
    return len(cells := _cells(line, mark)) > 2 and _has_numbers(cells[-9:], 1)


def _cells(line: str, mark: str) -> Cells:
    if mark == " ":
        return line.split()
    if mark == ":" or len(mark) > 1:  # a:b::c:d
        return [cell.strip() for cell in line.split(mark) if cell]
    return [cell.strip() for cell in split_line(line, mark, skipinitialspace=True)]


def _named(header: Cells, name: re.Pattern[str]) -> list[int]:
    return [i for i, cell in enumerate(header) if name.fullmatch(cell)]


def _has_numbers(cells: Sequence[str], least: float) -> bool:
    return sum(_number(cell) is not None for cell in cells) >= least


def _number(cell: str) -> float | None:
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None
