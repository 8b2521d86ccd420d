"""Corpora as they are published: CoNLL-U, fastText's, Leipzig's, and Python's own reference."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pydoc_data.topics import topics
from typing import Any

from nnlm_jax.config import Rules, TextConfig
from nnlm_jax.data.read.table_files import is_header
from nnlm_jax.support.archives import File
from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.support.files import checked, open_text

Row = dict[str, str]

LINES_INSPECTED = 50
_CHARS_INSPECTED = 10_000  # of each line

_LABEL = re.compile(r"(?<!\S)__label__(\S+)")
_CONLLU_WORD = re.compile(r"(\d+)([-.]\d+)?\t([^\t]+)(?:\t[^\t]*){8}")
_NUMBERED = re.compile(r"\d+\t.*[^\W\d]")
_NAMES_IN_A_ROW = re.compile(r'("?[\w.]*"?[,;\t|])+"?[\w.]*"?')
_CODE_OR_LAYOUT = re.compile(r">>>|::=|[-=*~^]{4}|^\s*\||^\s*(def|class|try|import) ", re.MULTILINE)
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+(?=[A-Z])")
_PUNCTUATION = re.compile(r"([,;:.?!](?=[\s)]|$)|\((?!\))|(?<!\()\))")


def conllu_rows(file: File, config: TextConfig) -> Iterator[Row]:
    """Each sentence's word forms, without the rows of contractions (1-2) and empty nodes (1.1).

    Args:
        file: A CoNLL-U file.
        config: The settings, of which `encoding` is used.
    """
    words: list[str] = []
    for number, line in chain(_lines(file, config), [(0, "")]):
        found = _CONLLU_WORD.fullmatch(line)
        if not found and line and not line.startswith("#"):
            raise UserError(
                f"{file}, line {number}: expected CoNLL-U's ten fields with tabs between them, "
                f"found {line!r:.60}. Mend the line, or give another --data-format."
            )
        is_word = found and not found[2]
        if words and (not line or (found and is_word and found[1] == "1")):
            yield {"text": " ".join(words)}
            words = []
        if found and is_word:
            words.append(found[3])


def fasttext_rows(file: File, config: TextConfig, rules: Rules) -> Iterator[dict[str, Any]]:
    """Each line's text and, for a classifier, its labels. As in fastText, they may stand anywhere.

    Args:
        file: A file of lines such as "__label__fresh a crisp salad".
        config: The settings, of which `encoding` and `label_column` are used.
        rules: Whether a label that runs on into another, or into the text, is noticed.
    """
    met: dict[str, None] = {}
    for _, line in _lines(file, config):
        row, found = {"text": _LABEL.sub("", line).strip()}, _LABEL.findall(line)
        if rules.published_cells:
            found = [label for glued in found for label in glued.split("__label__")]
        met |= (labels := dict.fromkeys(found))
        if config.label_column is not None:
            cell = [*labels] if len(labels) > 1 else "".join(labels)
            yield row | {config.label_column: cell}  # if blank too, to count as lines do
        elif line:
            yield row
    ends = [re.split("[,;]", label, maxsplit=1)[1:] for label in met]
    if rules.published_cells and all(ends) and any(re.search(r"\D", end) for (end,) in ends):
        raise UserError(
            f"{file}: every label runs on past a comma or a semicolon, as in {listed(met, 3)}. "
            "Only a space or a tab ends a label, so put one between the label and its text."
        )


def is_numbered(file: File, config: TextConfig) -> bool:
    """Whether a TSV file has no header, and a number and a sentence on each line, as Leipzig's do.

    Args:
        file: The file, which is opened for its first lines.
        config: The settings, of which `encoding` and `column` are used.
    """
    first = [line for _, line in islice(_lines(file, config), LINES_INSPECTED) if line]
    return bool(first) and _are_numbered(first) and not is_header(first[0], config.column)


def numbered_rows(file: File, config: TextConfig) -> Iterator[Row]:
    """Each line's `id` and `text`. A quotation mark is only a character.

    Args:
        file: A file for which `is_numbered` holds.
        config: The settings, of which `encoding` is used.
    """
    for number, line in _lines(file, config):
        key, _, text = line.partition("\t")
        if line and not key.isdecimal():
            raise UserError(
                f"{file}, line {number}: expected a number, a tab and a sentence, as on the first "
                f"lines, but found {line!r:.60}. Mend the line, or put a header above the table."
            )
        if line:
            yield {"id": key, "text": text}


def evident_format(start: Sequence[str]) -> tuple[str, str] | None:
    """What a file that was taken for plain text evidently is, and what the user can do about it.

    Args:
        start: The file's first lines.
    """
    if not (lines := [line[:_CHARS_INSPECTED].strip() for line in start if line.strip()]):
        return None
    first, rows = lines[0], [line for line in lines if not line.startswith("#")]
    if rows and _CONLLU_WORD.fullmatch(rows[0]):
        return "CoNLL-U", "To read its words, give --data-format conllu."
    if re.match(r'\{\s*"[^"]*"\s*:', first):
        return "JSON Lines", "To read its text, give --data-format jsonl."
    if re.match(r'<doc id="[^"]*" ', first):
        return "WikiExtractor's output, with a <doc> tag around each article", (
            "Remove the tags with grep -Ev '^</?doc( |>)', or run WikiExtractor with --json and "
            "give --data-format jsonl."
        )
    if _LABEL.match(first) or all(map(_LABEL.search, lines)):
        return "fastText's labelled text", "To read its text, give --data-format fasttext."
    if _are_numbered(lines):
        return "a list of numbered sentences, such as Leipzig's", (
            "To read the sentences, give that file alone, with --data-format tsv."
        )
    if _NAMES_IN_A_ROW.fullmatch(first[:1000]) and is_header(first, None):
        kind = "tsv" if "\t" in first else "csv"
        return "a table", f"To read its text column, give --data-format {kind}."
    return None


def _are_numbered(lines: Sequence[str]) -> bool:
    """A few sentences may be empty, or have a tab of their own."""
    pairs = sum(line.count("\t") == 1 for line in lines if _NUMBERED.match(line))
    return bool(_NUMBERED.match(lines[0])) and 2 * pairs > len(lines)


def _lines(file: File, config: TextConfig) -> Iterator[tuple[int, str]]:
    """Files that were joined with `cat` keep their byte-order marks."""
    with open_text(file, config.encoding) as stream:
        for number, line in enumerate(checked(stream, file, config.encoding), 1):
            yield number, line.lstrip("\ufeff").strip()


def builtin_lines() -> Iterator[str]:
    """The built-in text: the reference's prose, a sentence a line, with punctuation set apart."""
    # Topics quote one another at length. Repeats are dropped, or they would leak into validation.
    seen = set()
    for name in sorted(topics):
        for paragraph in topics[name].split("\n\n"):
            if _CODE_OR_LAYOUT.search(paragraph):
                continue
            for sentence in _SENTENCE_END.split(re.sub('[*"“”]', "", paragraph)):
                words = tuple(_PUNCTUATION.sub(r" \1 ", sentence).split())
                if len(words) > 3 and words not in seen:
                    seen.add(words)
                    yield " ".join(words)
