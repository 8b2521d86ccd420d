"""`--user-dict` and `--stopwords`: their files, and where their words stand in a text."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from nnlm_jax.config import TextConfig
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.files import NotText, checked, open_text

_COUNT_AND_TAG = re.compile(r"(\s+\d+)?(\s+[a-z]+)?$")
# Of a script that has spaces between its words.
_LETTER = "[^\\W\u0e00-\u0eff\u1780-\u17ff\u2e80-\U0003ffff]"
_INSIDE_A_WORD = re.compile(f"(?<={_LETTER})(?=['’-]?{_LETTER})|(?<={_LETTER}['’-])(?={_LETTER})")


class WordLists(NamedTuple):
    whole: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()

    @classmethod
    def of(cls, config: TextConfig) -> "WordLists":
        if config.user_dict and config.tokenizer not in ("jieba", "chars", "words"):
            raise UserError("--user-dict is for --tokenizer jieba, chars or words.")
        tagged = config.tokenizer == "jieba"
        return cls(_words_in(config.user_dict, tagged), _words_in(config.stopwords, False))


class Finder:
    """From the left, the longest listed word at each place, but never a part of a word."""

    def __init__(self, words: Iterable[str]) -> None:
        self.words = frozenset(filter(None, words))
        self._lengths = sorted({len(word) for word in self.words}, reverse=True)
        starts = re.escape("".join({word[0] for word in self.words}))
        self._start = re.compile(f"[{starts}]" if starts else "(?!)")

    def parts(self, text: str) -> Iterator[tuple[str, str]]:
        """Each word that is found, after the text before it. The last has no word."""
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


def _words_in(name: str | None, tagged: bool) -> tuple[str, ...]:
    if name is None:
        return ()
    path, words = Path(name).expanduser(), []
    try:
        with open_text(path, "utf-8") as stream:
            lines = [line.replace("\ufeff", "").strip() for line in checked(stream, path, "utf-8")]
    except NotText as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as that.") from error
    for number, line in enumerate(lines, 1):
        word = _COUNT_AND_TAG.sub("", line) if tagged else line
        if len(word.split()) > 1 or re.search(r"[^\W\d][,;，、][^\W\d].*[,;，、]", word):
            raise UserError(f"{path}, line {number}: expected one word, found {line!r:.60}.")
        words += [word] if word else []
    if not words:
        raise UserError(f"{path} has no words.")
    return tuple(sorted(set(words)))
