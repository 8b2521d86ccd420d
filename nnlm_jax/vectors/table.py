"""Looks words' vectors up."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nnlm_jax.data.vocab import DOTTED_I, JOINER, lowered
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed

Matrix = NDArray[np.float32]
Key = str | int | np.integer


class UnknownWord(KeyError, UserError):
    def __init__(self, word: object, known: Sequence[str]) -> None:
        super().__init__(word)
        self._known = known

    def __str__(self) -> str:
        # Only when it is shown: the search is slow, and most KeyErrors are caught.
        word = str(self.args[0])
        near = [known for known in self._known if known.lower() == word.lower()]
        near = near or get_close_matches(word, self._known[:100_000], 5, 0.7)
        return f"{word!r} has no vector." + (f" Near spellings: {listed(near)}." if near else "")


class WordTable:
    def __init__(
        self,
        words: Sequence[str],
        vectors: ArrayLike,
        lowercase: bool = False,
        compose: Callable[[str], np.ndarray | None] | None = None,
        counts: ArrayLike | None = None,
    ) -> None:
        self.index_to_key = list(words)
        self.key_to_index = {word: i for i, word in enumerate(self.index_to_key)}
        self.vectors: Matrix = np.asarray(vectors, np.float32)
        self.vector_size = self.vectors.shape[1]
        self._lowercase, self._compose = lowercase, compose
        self._counts = None if counts is None else np.asarray(counts)

    def __len__(self) -> int:
        return len(self.index_to_key)

    def __contains__(self, word: object) -> bool:
        return isinstance(word, str) and self._found(word)[1] is not None

    def __getitem__(self, key: Key | Iterable[Key]) -> Matrix:
        if isinstance(key, Key):
            return self._known(key)[1]
        return np.array([self[word] for word in key], np.float32).reshape(-1, self.vector_size)

    def get_index(self, key: Key, default: Any = None) -> int:
        """The word's row.

        Args:
            key: A word, or its row.
            default: What to give for one that has no row, in place of a `KeyError`.
        """
        row = self._found(key)[0] if isinstance(key, str) else int(key)
        if row is not None and 0 <= row < len(self):
            return row
        if default is None:
            raise UnknownWord(key, self.index_to_key)
        return default

    def has_index_for(self, key: Key) -> bool:
        """Whether it has a row. A word that subwords compose has a vector, but no row.

        Args:
            key: A word, or its row.
        """
        return self.get_index(key, -1) >= 0

    def get_vecattr(self, key: Key, attr: str) -> int:
        """How often the training text has the word. A file of vectors doesn't say.

        Args:
            key: A word, or its row.
            attr: "count".
        """
        if attr != "count" or self._counts is None:
            raise UserError('The one attribute is "count", and only a run\'s vectors have it.')
        return int(self._counts[self.get_index(key)])

    def get_vector(self, key: Key, norm: bool = False) -> Matrix:
        """As `wv[key]`.

        Args:
            key: A word, or its row.
            norm: Scale it to length 1.
        """
        vector = self._known(key)[1]
        return unit(vector) if norm else vector

    def get_normed_vectors(self) -> Matrix:
        """Every row, scaled to length 1. They are to be read, and not changed."""
        return self._units

    def get_mean_vector(
        self,
        keys: Iterable[Key | np.ndarray],
        weights: ArrayLike | None = None,
        pre_normalize: bool = True,
        post_normalize: bool = False,
        ignore_missing: bool = True,
    ) -> Matrix:
        """The mean of some words' vectors, or zeros if none has one.

        Args:
            keys: Words, rows or vectors.
            weights: One for each.
            pre_normalize: Scale each word's vector to length 1 first.
            post_normalize: Scale the mean to length 1.
            ignore_missing: Leave out a word without a vector, in place of a `KeyError`.
        """
        keys = word_list(keys)
        shares = np.ones(len(keys)) if weights is None else np.asarray(weights, float)
        if not keys or shares.shape != (len(keys),):
            raise UserError("A mean needs at least one word, and any weights one for each.")
        total, weight = np.zeros(self.vector_size), 0.0
        for key, share in zip(keys, shares, strict=True):
            if not (ignore_missing and isinstance(key, str) and key not in self):
                is_vector = isinstance(key, np.ndarray)
                total += share * (key if is_vector else self.get_vector(key, pre_normalize))
                weight += abs(share)
        mean = (total / (weight or 1)).astype(np.float32)
        return unit(mean) if post_normalize else mean

    def __matmul__(self, matrix: Matrix) -> Self:
        """The same words, with each vector times the matrix."""

        def compose(word: str) -> np.ndarray | None:
            vector = self._compose(word) if self._compose else None
            return None if vector is None else vector @ matrix

        vectors = self.vectors @ matrix
        return type(self)(self.index_to_key, vectors, self._lowercase, compose, self._counts)

    @cached_property
    def _units(self) -> Matrix:
        return unit(self.vectors)

    @cached_property
    def _lower(self) -> Callable[[str], str]:
        """As the training text was lower-cased."""
        return str.lower if any(DOTTED_I in word for word in self.index_to_key) else lowered

    @cached_property
    def _words_are_numbers(self) -> bool:
        return all(word.isdecimal() for word in self.index_to_key)

    def _found(self, word: str) -> tuple[int | None, Matrix | None]:
        """Its row and its vector. A composed word has no row."""
        word = unicodedata.normalize("NFC", self._lower(word) if self._lowercase else word)
        row = self.key_to_index.get(word, self.key_to_index.get(word.replace(" ", JOINER)))
        if row is not None:
            return row, self.vectors[row]
        return None, self._compose(word) if self._compose else None

    def _known(self, key: Key) -> tuple[int | None, Matrix]:
        if not isinstance(key, str):
            if self._words_are_numbers:
                log.warning(f"{key} is taken for a row. For the word, write '{key}'.")
                self._words_are_numbers = False  # once is enough
            return range(len(self))[key], self.vectors[key]
        row, vector = self._found(key)
        if vector is None:
            raise UnknownWord(key, self.index_to_key)
        return row, vector


def word_list(words: Iterable[Any]) -> list[Any]:
    """A string would be taken for its letters."""
    if isinstance(words, str):
        raise UserError(f"Give a list of words, not the one string {words!r:.60}.")
    return list(words)


def unit(vectors: Matrix) -> Matrix:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / (lengths + (lengths == 0))
