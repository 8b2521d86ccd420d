"""`Reader`: a tokenizer with its phrases and its vocabulary. It reads a query as training did."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import chain
from typing import Any

from nnlm_jax.data.fit.phrases import with_phrases
from nnlm_jax.data.fit.tokenizer import Tokenizer
from nnlm_jax.data.read.tables import is_missing
from nnlm_jax.data.read.text import Piece, as_tokens, string_pieces
from nnlm_jax.data.vocab import UNK, Vocab
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, is_a, listed

Text = str | Sequence[str]  # a string is tokenised as the training text was; a list is tokens


@dataclass(frozen=True)
class Reader:
    tokenizer: Tokenizer
    vocab: Vocab

    def stream(self, pieces: Iterable[Piece], close: bool = True) -> Iterable[list[str]]:
        return with_phrases(self.tokenizer.stream(pieces, close), self.vocab.phrases)

    def tokens(self, text: Text, close: bool) -> list[str]:
        """With `close`, the last line too ends in `</s>`."""
        pieces: Iterable[Piece] = (
            string_pieces(text) if isinstance(text, str) else [self._token_list(text)]
        )
        return list(chain.from_iterable(self.stream(pieces, close)))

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

    def _token_list(self, items: Any) -> list[str]:
        is_table = isinstance(items, Mapping) or is_a(items, "pandas", "DataFrame")
        if isinstance(items, Iterable) and not (is_table or isinstance(items, Set | bytes)):
            items = list(items)
        if (tokens := as_tokens(items)) is None:
            raise UserError(f"Give one text, or one list of tokens, not {items!r:.60}.")
        texts = [token for token in tokens if self._is_several_tokens(token)]
        # After training on token lists, a token may have spaces, as "New York" does.
        if len(texts) > len(tokens) / 2 and not any(" " in token for token in self.vocab):
            raise UserError(
                f"A list is read as one line's tokens, but {listed(texts, 2)} can only be whole "
                "texts. Give them one at a time, each as a string."
            )
        if spaced := [text for text in texts if " " in text]:
            log.warning(f"in a list, each of these is read as one unknown token: {listed(spaced)}")
        return tokens

    def _is_several_tokens(self, item: str) -> bool:
        if self.tokenizer.normalised(item) in self.vocab:
            return False
        unspaced = self.tokenizer.name in ("chars", "jieba")
        return len(self.tokenizer(item) if unspaced else item.split()) > 1


def several(texts: Any) -> list[Any]:
    """Texts for a function that takes many. An empty cell is an empty text."""
    is_table = isinstance(texts, Mapping) or is_a(texts, "pandas", "DataFrame")
    if is_table or isinstance(texts, str | bytes | Set) or not isinstance(texts, Iterable):
        raise UserError(f"Give a list of texts, or one column of them, not {texts!r:.60}.")
    return ["" if is_missing(text) else text for text in texts]
