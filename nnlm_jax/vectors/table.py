"""A table of word vectors, with lookup by word, by integer item or by row number."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nnlm_jax.data.vocab import DOTTED_I, JOINER, lowered
from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.support.outputs import Inputs

Matrix = NDArray[np.float32]
Key = str | int | np.integer
Compose = Callable[[str], np.ndarray | None]


class Rows(ABC):
    """A matrix whose rows are computed as they are needed."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @abstractmethod
    def __getitem__(self, row: int) -> Matrix: ...

    @abstractmethod
    def whole(self) -> Matrix: ...


class UnknownWord(KeyError, UserError):
    def __init__(self, word: object, known: Sequence[str]) -> None:
        super().__init__(word)
        self._known = known

    def __str__(self) -> str:
        # The search for near spellings is slow, and most KeyErrors are caught and never shown.
        word = str(self.args[0])
        near = [known for known in self._known if known.lower() == word.lower()]
        near = near or get_close_matches(word, self._known[:100_000], 5, 0.7)
        return f"{word!r} has no vector." + (f" Near spellings: {listed(near)}." if near else "")


class WordTable:
    def __init__(
        self,
        words: Sequence[str],
        vectors: ArrayLike | Rows,
        lowercase: bool = False,
        compose: Compose | None = None,
        counts: ArrayLike | None = None,
        inputs: Inputs = (),
        tokenize: Callable[[Any], list[str]] | None = None,
    ) -> None:
        self.inputs, self._tokenize = inputs, tokenize
        self.index_to_key = list(words)
        self.key_to_index = {word: i for i, word in enumerate(self.index_to_key)}
        self._rows = vectors if isinstance(vectors, Rows) else np.asarray(vectors, np.float32)
        self.vector_size = self._rows.shape[1]
        self._lowercase, self._compose = lowercase, compose
        self._counts = None if counts is None else np.asarray(counts)

    @property
    def vectors(self) -> Matrix:
        if isinstance(self._rows, Rows):
            self._rows = self._rows.whole()
        return _read_only(self._rows)

    def __len__(self) -> int:
        return len(self.index_to_key)

    def __contains__(self, word: object) -> bool:
        return isinstance(word, Key) and self._found(word)[1] is not None

    def __getitem__(self, key: Key | Iterable[Key]) -> Matrix:
        if isinstance(key, Key):
            return self._known(key)[1]
        return np.array([self[word] for word in key], np.float32).reshape(-1, self.vector_size)

    def get_index(self, key: Key, default: Any = None) -> int:
        """The number of the word's row in `vectors`.

        Args:
            key: A word, an integer item or a row number.
            default: The value to return for a key that has no row, instead of raising `KeyError`.
        """
        if (row := self._found(key)[0]) is not None:
            return row
        if default is None:
            raise UnknownWord(key, self.index_to_key)
        return default

    def has_index_for(self, key: Key) -> bool:
        """Whether the key has a row. A word composed from subwords has a vector, but no row.

        Args:
            key: A word, an integer item or a row number.
        """
        return self.get_index(key, -1) >= 0

    def get_vecattr(self, key: Key, attr: str) -> int:
        """The word's count in the training text. Vectors loaded from a file have no counts.

        Args:
            key: A word, an integer item or a row number.
            attr: The attribute's name, which must be "count".
        """
        if attr != "count" or self._counts is None:
            raise UserError('The only attribute is "count", and only a run\'s vectors have it.')
        return int(self._counts[self.get_index(key)])

    def get_vector(self, key: Key, norm: bool = False) -> Matrix:
        """The word's vector, as `wv[key]` gives it. A row is read-only: copy it to change it.

        Args:
            key: A word, an integer item or a row number.
            norm: Scale the vector to length 1.
        """
        vector = self._known(key)[1]
        return unit(vector) if norm else vector

    def get_normed_vectors(self) -> Matrix:
        """A read-only array of all the vectors, each scaled to length 1."""
        return _read_only(self._units)

    def get_mean_vector(
        self,
        keys: Iterable[Key | np.ndarray],
        weights: ArrayLike | None = None,
        pre_normalize: bool = True,
        post_normalize: bool = False,
        ignore_missing: bool = True,
    ) -> Matrix:
        """The mean of some words' vectors, or zeros if none of the words has a vector.

        Args:
            keys: Words, integer items, row numbers or vectors.
            weights: One weight for each key.
            pre_normalize: Scale each word's vector to length 1 first.
            post_normalize: Scale the mean to length 1.
            ignore_missing: Leave out a word that has no vector, instead of raising `KeyError`.
        """
        keys = word_list(keys)
        shares = np.ones(len(keys)) if weights is None else np.asarray(weights, float)
        if not keys or shares.shape != (len(keys),):
            raise UserError(
                f"A mean needs at least one word and one weight for each word, but got "
                f"{len(keys)} words and {shares.size} weights."
            )
        total, weight = np.zeros(self.vector_size), 0.0
        for key, share in zip(keys, shares, strict=True):
            if not (ignore_missing and isinstance(key, Key) and key not in self):
                is_vector = isinstance(key, np.ndarray)
                total += share * (key if is_vector else self.get_vector(key, pre_normalize))
                weight += abs(share)
        mean = (total / (weight or 1)).astype(np.float32)
        return unit(mean) if post_normalize else mean

    def __matmul__(self, matrix: Matrix) -> Self:
        """The same words, with each vector multiplied by the matrix."""
        compose = partial(_multiplied, self._compose, matrix) if self._compose else None
        same = self._counts, self.inputs, self._tokenize
        return type(self)(self.index_to_key, self.vectors @ matrix, self._lowercase, compose, *same)

    @cached_property
    def _units(self) -> Matrix:
        return unit(self.vectors)

    @cached_property
    def _lower(self) -> Callable[[str], str]:
        """The function by which the training text was lower-cased."""
        return str.lower if any(DOTTED_I in word for word in self.index_to_key) else lowered

    @cached_property
    def _keys_are_integers(self) -> bool:
        """Whether the vectors are of integer items. Markers and phrases may stand among those."""
        return 2 * sum(word.removeprefix("-").isdecimal() for word in self.index_to_key) > len(self)

    def _found(self, key: Key) -> tuple[int | None, Matrix | None]:
        """The key's row and vector, or None for each that it lacks. A composed word has no row."""
        if not isinstance(key, str) and not self._keys_are_integers:
            row = int(key) if 0 <= key < len(self) else None
        else:
            word = self._lower(str(key)) if self._lowercase else str(key)
            word = unicodedata.normalize("NFC", word)
            row = self.key_to_index.get(word, self.key_to_index.get(word.replace(" ", JOINER)))
            if row is None and self._compose:
                return None, self._compose(word)
        return row, None if row is None else _read_only(self._rows[row])

    def _known(self, key: Key) -> tuple[int | None, Matrix]:
        row, vector = self._found(key)
        if vector is None:
            raise UnknownWord(key, self.index_to_key)
        return row, vector


def _multiplied(compose: Compose, matrix: Matrix, word: str) -> np.ndarray | None:
    return None if (vector := compose(word)) is None else vector @ matrix


def word_list(words: Iterable[Any]) -> list[Any]:
    """The words as a list. A single string is refused, because it would be read as its letters."""
    if isinstance(words, str):
        raise UserError(f"Give a list of words, not the one string {words!r:.60}.")
    return list(words)


def most_frequent(restrict_vocab: int | None) -> slice:
    """The rows that `restrict_vocab` keeps. As in gensim, 0 and None keep all of them."""
    if restrict_vocab is not None and restrict_vocab < 0:
        raise UserError(
            f"--restrict-vocab must be a number of words, or 0 for all, not {restrict_vocab}."
        )
    return slice(restrict_vocab or None)


def unit(vectors: Matrix) -> Matrix:
    """The vectors scaled to length 1. A vector of zeros stays zero."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / (lengths + (lengths == 0))


def _read_only(array: Matrix) -> Matrix:
    """A view that can't be written to. The caller's own array stays writeable."""
    view = array.view()
    view.flags.writeable = False
    return view
