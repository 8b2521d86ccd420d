"""Reads a query as the training text was read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

from nnlm_jax.data.phrases import with_phrases
from nnlm_jax.data.text import Piece, string_pieces
from nnlm_jax.data.tokenizer import Tokenizer
from nnlm_jax.data.vocab import UNK, Vocab
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed

Text = str | Sequence[str]  # a string is tokenised as the training text was; a list is tokens


@dataclass(frozen=True)
class Reader:
    tokenizer: Tokenizer
    vocab: Vocab

    def stream(self, pieces: Iterable[Piece], close: bool = True) -> Iterable[list[str]]:
        return with_phrases(self.tokenizer.stream(pieces, close), self.vocab.phrases)

    def tokens(self, text: Text, close: bool) -> list[str]:
        """With `close`, the last line too ends in `</s>`."""
        pieces: Iterable[Piece] = string_pieces(text) if isinstance(text, str) else [list(text)]
        tokens = list(chain.from_iterable(self.stream(pieces, close)))
        return tokens if close or isinstance(text, str) else tokens[:-1]

    def prompt(self, text: Text) -> list[str]:
        tokens = self.tokens(text, close=False)
        self.warn_of_unknown(tokens)
        return tokens

    def word(self, word: str) -> str:
        if word in self.vocab:
            return word
        if len(tokens := self.tokens(word, close=False)) != 1:
            raise UserError(f"Name one word: this run reads {word!r:.60} as {len(tokens)} tokens.")
        return tokens[0]

    def warn_of_unknown(self, tokens: Iterable[str]) -> None:
        if unknown := dict.fromkeys(token for token in tokens if token not in self.vocab):
            log.warning(f"not in the vocabulary, so read as {UNK}: {listed(unknown)}")
