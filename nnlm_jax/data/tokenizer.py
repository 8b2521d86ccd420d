"""Text to tokens, the same way for a corpus and for a query."""

import logging
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

from nnlm_jax.data.text import Piece
from nnlm_jax.data.vocab import BOS, EOS, UNK
from nnlm_jax.support.errors import UserError, missing_extra

SPACE = "▁"  # the space between words, as a token of `chars`

_MARKER = re.compile(f"({UNK}| ?{BOS} ?| ?{EOS} ?)")
_BOUNDARIES = frozenset({BOS, EOS})


class Tokenizer:
    """One of `whitespace`, `words`, `chars`, `jieba` or `hf:NAME`.

    `saved` is a Hugging Face tokenizer's JSON. A run keeps it, so that it opens without the hub.
    """

    def __init__(self, name: str, lowercase: bool, saved: str | None = None) -> None:
        self.name, self.lowercase = name, lowercase
        self.saved: str | None = None
        self.join: Callable[[Sequence[str]], str] = " ".join
        self._split: Callable[[str], list[str]] = str.split
        if name == "words":
            self._split = _word_pattern().findall
        elif name == "chars":
            self._split = lambda text: list(text.replace(" ", SPACE))
            self.join = lambda tokens: "".join(tokens).replace(SPACE, " ")
        elif name == "jieba":
            self._split, self.join = _jieba(), "".join
        elif name.startswith("hf:"):
            hf = _HuggingFace(name.removeprefix("hf:"), saved)
            self.saved, self._split, self.join = hf.saved, hf.split, hf.join
        elif name != "whitespace":
            raise UserError(
                f"--tokenizer must be whitespace, words, chars, jieba or hf:NAME, not {name!r}."
            )

    def __call__(self, piece: Piece) -> list[str]:
        if isinstance(piece, list):
            return [self.normalised(token) for token in piece if token]
        text = self.normalised(piece)
        if self.name == "whitespace":
            return text.split()
        tokens: list[str] = []
        for stretch in _MARKER.split(" ".join(text.split())):
            tokens += [stretch.strip()] if _MARKER.fullmatch(stretch) else self._split(stretch)
        return tokens

    def stream(
        self, pieces: Iterable[Piece], close: bool = True, last: str = EOS
    ) -> Iterator[list[str]]:
        """The tokens to predict in each piece: one `</s>` after each non-blank line, no `<s>`.

        Without `close`, a last line that has no line break is left open, as a prompt is. `last` is
        the token before the pieces.
        """
        for piece in chain(pieces, ["\n"] if close else []):
            tokens = self(piece)
            if not _BOUNDARIES.isdisjoint(tokens):
                pairs = pairwise([last, *(token for token in tokens if token != BOS)])
                tokens = [token for before, token in pairs if not before == token == EOS]
            last = tokens[-1] if tokens else last
            if last != EOS and (isinstance(piece, list) or piece.endswith("\n")):
                tokens.append(last := EOS)
            yield tokens

    def normalised(self, text: str) -> str:
        # Files joined with `cat` keep their byte-order marks.
        text = text.replace("\ufeff", "")
        return unicodedata.normalize("NFC", text.lower() if self.lowercase else text)


@cache
def _word_pattern() -> re.Pattern[str]:
    """Words, with their inner apostrophes and hyphens; numbers; single marks of punctuation."""
    # `\w` lacks the combining marks, which are the vowels of Hindi, Thai and their kin.
    marks = "".join(c for c in map(chr, range(0x20000)) if unicodedata.category(c)[0] == "M")
    letter = rf"[\w{marks}\u200c\u200d]"
    return re.compile(rf"{letter}+(?:(?:['’-]|(?<=\d)[.,](?=\d)){letter}+)*|\S")


def _jieba() -> Callable[[str], list[str]]:
    try:
        import jieba
    except ImportError as error:
        raise missing_extra("--tokenizer jieba", "jieba") from error
    jieba.setLogLevel(logging.WARNING)
    return lambda text: [word for word in jieba.cut(text) if word != " "]


class _HuggingFace:
    def __init__(self, name: str, saved: str | None) -> None:
        try:
            from tokenizers import Tokenizer
        except ImportError as error:
            raise missing_extra("--tokenizer hf:NAME", "tokenizers") from error
        path = Path(name).expanduser()
        try:
            if saved is not None:
                recipe = Tokenizer.from_str(saved)
            elif path.exists():
                recipe = Tokenizer.from_file(path / "tokenizer.json" if path.is_dir() else path)
            else:
                recipe = Tokenizer.from_pretrained(name)
            # Many a tokenizer.json would cut each line at its own model's length.
            recipe.truncation = recipe.padding = None
            self._compiled: Any = recipe.compile()
        except Exception as error:  # the hub's client has many kinds
            raise UserError(f"The tokenizer hf:{name} can't be loaded: {error}") from error
        self.saved = saved or recipe.to_str()

    def split(self, text: str) -> list[str]:
        ids = self._compiled.encode(text.rstrip(), add_special_tokens=False).ids
        return list(map(self._compiled.id_to_token, ids))

    def join(self, tokens: Sequence[str]) -> str:
        ids = [i for i in map(self._compiled.token_to_id, tokens) if i is not None]
        return self._compiled.decode(ids, skip_special_tokens=False)
