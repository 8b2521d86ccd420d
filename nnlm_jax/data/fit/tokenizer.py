"""Text to tokens, the same way for a corpus and for a query."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, pairwise

from nnlm_jax.config import RULES, Rules, TextConfig
from nnlm_jax.data.fit.bpe import as_text
from nnlm_jax.data.fit.outside_tokenizers import HuggingFace, Jieba
from nnlm_jax.data.fit.word_lists import Finder, WordLists
from nnlm_jax.data.read.text import Piece
from nnlm_jax.data.vocab import BOS, EOS, SPACE, UNK, lowered
from nnlm_jax.support.errors import UserError

PRETRAINED = "model:"  # before the name of a pretrained model, whose tokenizer this is

_NO_LISTS = WordLists()
_MARKER = re.compile(f"({UNK}| ?{BOS} ?| ?{EOS} ?)")
_LINE_MARKER = re.compile(f"( ?{BOS} ?| ?{EOS} ?)")  # to a pretrained model, `<unk>` is just text
_BOUNDARIES = frozenset({BOS, EOS})
ZERO_WIDTH_SPACE = "\u200b"  # it parts the words of Thai and Khmer
# The soft hyphen, marks of direction, the word joiner, and tags.
INVISIBLE = re.compile("[\xad\u061c\u200e\u200f\u202a-\u202e\u2060-\u206f\U000e0000-\U000e007f]")


class Tokenizer:
    """One of `whitespace`, `words`, `chars`, `jieba`, `bpe` or `hf:NAME`.

    `saved` is JSON that a run keeps: a Hugging Face tokenizer, the pieces that `bpe` has learnt, or
    changes to jieba's dictionary.
    """

    def __init__(
        self,
        name: str,
        lowercase: bool,
        saved: str | None = None,
        rules: Rules = RULES,
        lists: WordLists = _NO_LISTS,
    ) -> None:
        self.name, self.lowercase, self.rules, self.lists = name, lowercase, rules, lists
        self._whole, self._dropped = (Finder(map(self.normalised, some)) for some in lists[:2])
        self.saved: str | None = None
        self.pieces: list[str] = []  # all the tokens that it can give, if it has such a list
        self.join: Callable[[Sequence[str]], str] = " ".join
        self._split: Callable[[str], list[str]] = str.split
        if name == "words":
            self._split = _word_pattern(rules.invisible_marks).findall
        elif name == "chars":
            self._split = lambda text: list(text.replace(" ", SPACE))
            self.join = lambda tokens: "".join(tokens).replace(SPACE, " ")
        elif name == "jieba":
            jieba = Jieba(saved, map(self.normalised, lists.split))
            self.saved, self._split, self.join = jieba.saved, jieba.split, "".join
        elif name.startswith("hf:") or (saved and self.cuts_words):
            spelling = as_text if name == "bpe" else str
            hf = HuggingFace(name.removeprefix("hf:"), saved, rules.all_pieces, spelling)
            self.pieces = [piece for piece in hf.pieces if piece != BOS and rules.all_pieces]
            self.saved, self._split, self.join = hf.saved, hf.split, hf.join
        elif name not in ("whitespace", "bpe"):
            raise UserError(
                "--tokenizer must be whitespace, words, chars, jieba, bpe or hf:NAME, "
                f"not {name!r}."
            )

    @classmethod
    def of(
        cls,
        config: TextConfig,
        saved: str | None = None,
        lists: WordLists | None = None,
        rules: Rules = RULES,
    ) -> "Tokenizer":
        """Without a run's own `lists`, it reads the files that the settings name."""
        lists = WordLists.of(config) if lists is None else lists
        return cls(config.tokenizer, config.lowercase, saved, rules, lists)

    def having(self, saved: str) -> "Tokenizer":
        """The same tokenizer, with the pieces that have been learnt for it."""
        return Tokenizer(self.name, self.lowercase, saved, self.rules, self.lists)

    @property
    def recipe(self) -> tuple[str, bool, str | None, Rules, WordLists]:
        """The arguments that make it again, in any process."""
        return self.name, self.lowercase, self.saved, self.rules, self.lists

    def __reduce__(self) -> tuple[type, tuple]:
        return Tokenizer, self.recipe

    @property
    def must_learn(self) -> bool:
        """Whether it has yet to learn its pieces. Until then it splits at white space."""
        return self.name == "bpe" and self.saved is None

    @property
    def cuts_words(self) -> bool:
        """Whether one word's tokens may be the first tokens of another."""
        return self.name in ("chars", "bpe") or self.name.startswith(("hf:", PRETRAINED))

    def __call__(self, piece: Piece) -> list[str]:
        tokens, dropped = self._tokens(piece), self._dropped.words
        return [token for token in tokens if token not in dropped] if dropped else tokens

    def as_published(self, text: str) -> Piece:
        """One text, whatever line breaks it has. Only a pretrained model has tokens for those."""
        is_plain = text == (plain := " ".join(text.split()))
        return plain if is_plain or not self.name.startswith(PRETRAINED) else self._split(text)

    def _tokens(self, piece: Piece) -> list[str]:
        if isinstance(piece, list):
            return [self.normalised(token) for token in piece if token]
        if self.name in ("words", "jieba") and self.rules.invisible_marks:
            piece = INVISIBLE.sub("", piece).replace(ZERO_WIDTH_SPACE, " ")
        text = self.normalised(piece)
        if self.name == "whitespace":
            return text.split()
        tokens: list[str] = []
        split = self._split_by_lists if any(self.lists) else self._split
        marker = _LINE_MARKER if self.name.startswith(PRETRAINED) else _MARKER
        for stretch in marker.split(" ".join(text.split())):
            tokens += [stretch.strip()] if marker.fullmatch(stretch) else split(stretch)
        return tokens

    def _split_by_lists(self, text: str) -> list[str]:
        tokens = []
        for before, word in self._whole.parts(text):
            if self.name not in ("words", "jieba"):  # whose tokens are only pieces of words
                before = re.sub(" +", " ", "".join(kept for kept, _ in self._dropped.parts(before)))
            tokens += [*self._split(before), word] if word else self._split(before)
        return tokens

    def stream(self, pieces: Iterable[Piece], close: bool = True) -> Iterator[list[str]]:
        """The tokens to predict in each piece: one `</s>` after each non-blank line, no `<s>`.

        Without `close`, a last line that has no line break is left open, as a prompt is.
        """
        last = EOS
        for piece in chain(pieces, ["\n"] if close else []):
            tokens = self(piece)
            if not _BOUNDARIES.isdisjoint(tokens):
                pairs = pairwise([last, *(token for token in tokens if token != BOS)])
                tokens = [token for before, token in pairs if not before == token == EOS]
            last = tokens[-1] if tokens else last
            if last != EOS and piece[-1:] == "\n":
                tokens.append(last := EOS)
            yield tokens

    def normalised(self, text: str) -> str:
        # Files joined with `cat` keep their byte-order marks.
        text = text.replace("\ufeff", "")
        if self.lowercase:
            text = lowered(text) if self.rules.dotted_i else text.lower()
        return unicodedata.normalize("NFC", text)


def word_pattern(letters: str, knows_marks: bool = True) -> str:
    """Words, with their inner apostrophes and hyphens; numbers; single marks of punctuation."""
    letter, inner = rf"{letters}\u200c\u200d", r"['’-]|(?<=\d)[.,](?=\d)"
    if not knows_marks:
        return rf"[{letter}]+(?:(?:{inner})[{letter}]+)*|\S"
    letter, inner = f"{letter}׳", f'{inner}|(?<=[א-ת])["״](?=[א-ת])'  # Hebrew's abbreviations
    visible = r"(?![\u200c\u200d\ufe00-\ufe0f])"  # joiners and selectors only shape a neighbour
    return rf"{visible}(?:[{letter}]+(?:(?:{inner})[{letter}]+)*|\S)"


@cache
def _word_pattern(knows_marks: bool) -> re.Pattern[str]:
    # `\w` lacks the combining marks, which are the vowels of Hindi, Thai and their kin.
    marks = "".join(c for c in map(chr, range(0x20000)) if unicodedata.category(c)[0] == "M")
    return re.compile(word_pattern(rf"\w{marks}", knows_marks))
