"""A word's senses, as a run shows them."""

from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data.vocab import EOS_ID, Vocab
from nnlm_jax.layers.senses import CONTEXTS_A_SENSE, Senses
from nnlm_jax.support.errors import UserError
from nnlm_jax.vectors.queries import Vectors
from nnlm_jax.vectors.table import UnknownWord


@dataclass(frozen=True)
class Sense:
    """One sense of a word.

    Attributes:
        number: from 0, the commonest.
        share: of the word's occurrences.
        neighbours: the words that have the nearest senses.
        vector: its own row of the table.
    """

    number: int
    share: float
    neighbours: list[str]
    vector: NDArray[np.float32] = field(repr=False, compare=False)


class Prototypes:
    def __init__(self, senses: Senses, table: NDArray[np.float32], vocab: Vocab) -> None:
        self._senses, self._vocab = senses, vocab
        self._rows = Vectors(vocab.decode(senses.owners), table)
        self._sense = lru_cache(4096)(self._described)  # for labelling a whole text

    def of(self, word: str, top: int) -> list[Sense]:
        if top < 1:
            raise UserError(f"top must be at least 1, not {top}.")
        return [self._sense(row, n, top) for n, row in enumerate(self._rows_of(word))]

    def number_in(self, word: str, tokens: list[str]) -> int:
        rows = self._rows_of(word)
        if word not in tokens:
            raise UserError(f"The sentence has no word {word!r}, as this run tokenises it.")
        ids, place = self._vocab.encode(tokens), np.array([tokens.index(word)])
        if not self._senses.contexts.at(ids, place).any():
            raise UserError(f"The sentence has no known word near {word!r} to tell its sense by.")
        return rows.index(self._senses.rows_at(ids, place)[0])

    def _rows_of(self, word: str) -> list[int]:
        (i,) = self._vocab.encode([word])
        if i <= EOS_ID:
            raise UnknownWord(word, self._vocab.tokens)
        rows = np.flatnonzero(self._senses.owners == i).tolist()
        if len(rows) == 1:
            count, each = self._vocab.counts[i], self._senses.shares.shape[1]
            reason = (
                f"the text has it {count:,} times, too few contexts to cluster: {each} --senses "
                f"need {each * CONTEXTS_A_SENSE}"
                if count < each * CONTEXTS_A_SENSE
                else "it is frozen, or past the most frequent --sense-words"
            )
            raise UserError(f"{word!r} has no senses, as {reason}. Its one vector is in wv.")
        return rows

    def _described(self, row: int, number: int, top: int) -> Sense:
        owners = self._senses.owners
        nearest = owners[
            np.argsort(-self._rows.most_similar(self._rows.vectors[row], topn=None), kind="stable")
        ]
        others = nearest[(nearest > EOS_ID) & (nearest != owners[row])]
        words = dict.fromkeys(self._vocab.decode(others[: top * self._senses.shares.shape[1]]))
        share = round(float(self._senses.row_shares[row]), 3)
        return Sense(number, share, list(words)[:top], self._rows.vectors[row])
