"""Reads the files of `--user-dict`, `--stopwords` and `--vocab`, and finds words in a text."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from nnlm_jax.config import TextConfig
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.support.files import NotText, checked, kind_of, open_text

_JIEBA_ENTRY = re.compile(r"(.+?)(?:\s+(\d+))?(?:\s+[a-z]+)?")  # a word, its count and its tag
_NUMBER = re.compile(r"-?\d[\d.,]*(e[-+]\d+)?")
_JSON_START = re.compile(r'\s*[\[{]\s*"[^\n]*"')
_SEVERAL_WORDS = re.compile(r"""[^\W\d]["']?[,;，、]\s*["']?[^\W\d].*[,;，、]""")
# A letter of a script that has spaces between its words.
_LETTER = "[^\\W\u0e00-\u0eff\u1780-\u17ff\u2e80-\U0003ffff]"
_INSIDE_A_WORD = re.compile(f"(?<={_LETTER})(?=['’-]?{_LETTER})|(?<={_LETTER}['’-])(?={_LETTER})")


class WordLists(NamedTuple):
    """The words of a run's two lists. A run saves these fields as a JSON list, in this order.

    Attributes:
        whole: the dictionary's words, each of which becomes one token.
        dropped: the stopwords.
        split: the dictionary's words with a count of 0, which jieba must split.
    """

    whole: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    split: tuple[str, ...] = ()

    @classmethod
    def of(cls, config: TextConfig) -> "WordLists":
        """Reads the files that the settings name.

        Args:
            config: The settings, of which `user_dict`, `stopwords` and `tokenizer` are used.
        """
        if config.user_dict and config.tokenizer not in ("jieba", "chars", "words"):
            raise UserError("--user-dict is for --tokenizer jieba, chars or words.")
        kept = _dictionary(config.user_dict, config.tokenizer) if config.user_dict else {}
        dropped = _stopwords(config.stopwords, config.tokenizer) if config.stopwords else set()
        whole = {word for word in kept if kept[word]}
        return cls(*(tuple(sorted(words)) for words in (whole, dropped, kept.keys() - whole)))


class Finder:
    """Finds listed words from left to right: the longest at each place, and never inside a word."""

    def __init__(self, words: Iterable[str]) -> None:
        self.words = frozenset(filter(None, words))
        self._lengths = sorted({len(word) for word in self.words}, reverse=True)
        starts = re.escape("".join({word[0] for word in self.words}))
        self._start = re.compile(f"[{starts}]" if starts else "(?!)")

    def parts(self, text: str) -> Iterator[tuple[str, str]]:
        """Pairs of the text before a listed word and that word. The last pair's word is empty."""
        done = at = 0
        while found := self._start.search(text, at):
            start, at = found.span()
            if word := self._word_at(text, start):
                yield text[done:start], word
                done = at = start + len(word)
        yield text[done:], ""

    def _word_at(self, text: str, start: int) -> str | None:
        if not _INSIDE_A_WORD.match(text, start):
            for word in (text[start : start + n] for n in self._lengths):
                if word in self.words and not _INSIDE_A_WORD.match(text, start + len(word)):
                    return word
        return None


def vocabulary_in(name: str) -> list[str]:
    """No entry is left out with only a warning, as each one changes every perplexity."""
    entries = _entries(name, is_vocab=True)
    rows = [entry.split() for _, entry in entries]
    if {*map(len, rows)} == {2}:  # a word and its count or id, in either order
        words = [
            column for column in zip(*rows, strict=True) if not all(map(_NUMBER.fullmatch, column))
        ]
        if len(words) == 1:
            return list(words[0])
    if spaced := [(place, entry) for place, entry in entries if len(entry.split()) > 1]:
        raise UserError(
            f"{name}, {spaced[0][0]}: expected one word a line, found {_quoted(spaced)}. A count "
            "or an id may stand beside every word, with no header, unless all words are numbers."
        )
    return [entry for _, entry in entries]


def _dictionary(name: str, tokenizer: str) -> dict[str, bool]:
    """Whether each word is to be kept whole. As in jieba, a count of 0 says that it isn't."""
    kept, unusable = {}, []
    for place, entry in _entries(name):
        # Under `words`, the tag of "new york" would be "york".
        found = _JIEBA_ENTRY.fullmatch(entry) if tokenizer != "words" else None
        word, count = found.groups() if found else (entry, None)
        if len(word.split()) > 1:
            unusable.append((place, entry))
        else:
            kept[word] = count is None or bool(count.strip("0"))
    expected = "one word" + (", and perhaps its count and its tag" if tokenizer != "words" else "")
    if not kept:
        raise UserError(
            f"{name}, {unusable[0][0]}: expected {expected}, found {_quoted(unusable)}."
        )
    if unusable:
        log.warning(
            f"{name}: an entry must be {expected}, so these are left out: {_quoted(unusable)} "
            f"(from {unusable[0][0]})"
        )
    return kept


def _stopwords(name: str, tokenizer: str) -> set[str]:
    entries = _entries(name)
    spaced = [(place, entry) for place, entry in entries if len(entry.split()) > 1]
    if len(spaced) == len(entries):
        raise UserError(
            f"{name}, {spaced[0][0]}: expected one word a line, found {_quoted(spaced)}."
        )
    if spaced and tokenizer in ("whitespace", "words", "jieba"):
        log.warning(
            f"{name}: --tokenizer {tokenizer} makes no token with a space in it, so these entries "
            f"drop nothing from the text that it splits: {_quoted(spaced)} (from {spaced[0][0]})"
        )
    return {" ".join(entry.split()) for _, entry in entries}


def _quoted(entries: list[tuple[str, str]]) -> str:
    return listed((entry for _, entry in entries), 5)


def _entries(name: str, is_vocab: bool = False) -> list[tuple[str, str]]:
    """The entries of a JSON list or of a text file, each after its place for a message.

    In a vocabulary, `f(a,b),` is one token and no mistaken list, and `# 12` is a token's count.
    """
    path = Path(name).expanduser()
    try:
        with open_text(path, "utf-8") as stream:
            text = "".join(checked(stream, path, "utf-8")).replace("\ufeff", "")
    except NotText as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    is_json = kind_of(path) == ".json" or _JSON_START.match(text)
    found = _json_entries(text, path) if is_json else _text_entries(text, path, is_vocab)
    if not (entries := [(place, entry.strip()) for place, entry in found if entry.strip()]):
        raise UserError(f"{path} has no words.")
    return entries


def _json_entries(text: str, path: Path) -> list[tuple[str, str]]:
    advice = 'Write one JSON list of strings, such as ["the", "of"], or one word a line in a .txt.'
    try:
        words = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}. {advice}") from error
    if isinstance(words, dict) and all(isinstance(x, int | float) for x in words.values()):
        words = list(words)  # each with its id or its count
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        raise UserError(f"{path} holds {words!r:.60}, which is no list of words. {advice}")
    return [(f"entry {number}", word) for number, word in enumerate(words, 1)]


def _text_entries(text: str, path: Path, is_vocab: bool) -> Iterator[tuple[str, str]]:
    """`|` and `#` may be stopwords, so each starts comments only in a file that has such a one."""
    comment = r"[ \t]+(?!\d+[ \t]*$)\w" if is_vocab else r"[ \t]+\w"
    is_snowball = re.search(rf"(?m)(^|\s)\|{comment}", text)
    has_hashes = re.search(rf"(?m)(^|\s)#+{comment}", text)
    for number, line in enumerate(text.split("\n"), 1):
        entry = re.sub(r"(^|\s)#+(\s.*|$)", "", line) if has_hashes else line
        # In Snowball's format a line may have several words.
        for word in entry.partition("|")[0].split() if is_snowball else [entry]:
            if not is_vocab and _SEVERAL_WORDS.search(word):
                raise UserError(
                    f"{path}, line {number}: expected one word a line, found {line!r:.60}."
                )
            yield f"line {number}", word
