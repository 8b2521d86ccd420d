"""The vectors class. Its names, arguments and results are those of gensim's KeyedVectors."""

import os
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nnlm_jax.data.vocab import DOTTED_I, JOINER, lowered
from nnlm_jax.support.archives import one_file
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.support.files import kind_of
from nnlm_jax.vectors import benchmarks, writing
from nnlm_jax.vectors.reading import VectorFile

Matrix = NDArray[np.float32]
Key = str | int | np.integer
Term = Key | np.ndarray | tuple[Any, float]  # a word or a vector, with or without a weight
Terms = Term | Iterable[Term] | None
File = str | os.PathLike[str]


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


def load_vectors(
    path: File,
    encoding: str = "utf-8",
    *,
    limit: int | None = None,
    binary: bool | None = None,
    no_header: bool | None = None,
    unicode_errors: str = "strict",
) -> "Vectors":
    """Opens word2vec text or binary, GloVe text, fastText's .vec or a table, packed or not.

    Args:
        path: The file. Of an archive that has several, name one: "glove.6B.zip/glove.6B.50d.txt".
        encoding: That of its words. It is never guessed.
        limit: Read only this many rows, whatever the header says.
        binary: Whether the numbers are float32. By default, the first row tells.
        no_header: Whether the first line is a word and its vector, as in GloVe's files. By default,
            it is unless it has just two whole numbers.
        unicode_errors: "ignore" or "replace" reads a word that was cut inside a character.
    """
    file = one_file(Path(path).expanduser())
    return Vectors(*VectorFile(file, encoding, limit, binary, no_header, unicode_errors).read())


class Vectors:
    """Word vectors, with the names, arguments and results of gensim's `KeyedVectors`.

    `wv[word]`, `wv[words]`, `word in wv` and `len(wv)` work too. A queried word is normalised to
    NFC, and "new york" finds the phrase new_york. An unknown one raises `KeyError`.

    Args:
        words: The most frequent first.
        vectors: A row for each.
        lowercase: Lower-case queried words, as the training text was.
        compose: Makes a vector for any other word, or gives None.

    Attributes:
        index_to_key: the words.
        key_to_index: each word's row.
        vectors: the rows, to be read and not changed.
        vector_size: their width.
    """

    def __init__(
        self,
        words: Sequence[str],
        vectors: ArrayLike,
        lowercase: bool = False,
        compose: Callable[[str], np.ndarray | None] | None = None,
    ) -> None:
        self.index_to_key = list(words)
        self.key_to_index = {word: i for i, word in enumerate(self.index_to_key)}
        self.vectors: Matrix = np.asarray(vectors, np.float32)
        self.vector_size = self.vectors.shape[1]
        self._lowercase, self._compose = lowercase, compose

    def __len__(self) -> int:
        return len(self.index_to_key)

    def __contains__(self, word: object) -> bool:
        return isinstance(word, str) and self._found(word)[1] is not None

    def __getitem__(self, key: Key | Iterable[Key]) -> Matrix:
        if isinstance(key, Key):
            return self._known(key)[1]
        return np.array([self[word] for word in key], np.float32).reshape(-1, self.vector_size)

    def __repr__(self) -> str:
        return f"Vectors({len(self):,} words, {self.vector_size} dimensions)"

    def similarity(self, w1: Key, w2: Key) -> float:
        """The cosine, or 0 for a vector of zeros.

        Args:
            w1: A word, or its row.
            w2: Another.
        """
        return float(unit(self[w1]) @ unit(self[w2]))

    def most_similar(
        self,
        positive: Terms = None,
        negative: Terms = None,
        topn: int | None = 10,
        *,
        restrict_vocab: int | None = None,
    ) -> Any:
        """The (word, cosine) nearest to the sum of the `positive` less the `negative` unit vectors.

        The query's own words are left out.

        Args:
            positive: Words or vectors, each with or without a weight.
            negative: Likewise.
            topn: How many to give. With None, the cosine of every word, as an array.
            restrict_vocab: Search only this many of the most frequent words.
        """
        weights, vectors, own = self._query(positive, negative)
        return self._best(self._units[:restrict_vocab] @ unit(weights @ vectors), own, topn)

    def most_similar_cosmul(
        self,
        positive: Terms = None,
        negative: Terms = None,
        topn: int | None = 10,
        *,
        restrict_vocab: int | None = None,
    ) -> Any:
        """As `most_similar`, but the cosines are multiplied (Levy and Goldberg, 2014).

        Args:
            positive: As for `most_similar`.
            negative: As for `most_similar`.
            topn: As for `most_similar`.
            restrict_vocab: As for `most_similar`.
        """
        weights, vectors, own = self._query(positive, negative)
        shifted = (1 + self._units[:restrict_vocab] @ vectors.T) / 2
        scores = shifted[:, weights > 0].prod(1) / (shifted[:, weights < 0].prod(1) + 1e-6)
        return self._best(scores, own, topn)

    def doesnt_match(self, words: Iterable[str]) -> str:
        """The word that lies farthest from the mean of them all.

        Args:
            words: Those without a vector are left out, with a warning.
        """
        words = list(words)
        known = [word for word in words if word in self]
        if not known:
            raise UserError(f"None of these words has a vector: {listed(words)}.")
        if len(known) < len(words):
            log.warning(f"left out, having no vector: {listed(w for w in words if w not in self)}")
        units = unit(self[known])
        return known[int(np.argmin(units @ units.mean(0)))]

    def evaluate_word_analogies(
        self,
        analogies: File,
        restrict_vocab: int | None = 300_000,
        case_insensitive: bool = True,
        dummy4unknown: bool = False,
        *,
        encoding: str = "utf-8",
    ) -> tuple[float, list[dict[str, Any]]]:
        """The accuracy, and each section's `correct` and `incorrect` questions, with a total last.

        How many were skipped is logged.

        Args:
            analogies: A file with four words a line, under lines such as ": capitals".
            restrict_vocab: Skip a question with a word beyond this many of the most frequent.
            case_insensitive: Of words that differ only in case, the most frequent stands for all.
            dummy4unknown: Count such a question as wrong, and don't skip it.
            encoding: The file's.
        """
        table = self._table(restrict_vocab, case_insensitive)
        result = benchmarks.analogies(table, Path(analogies), encoding, dummy4unknown)
        log.info(result)
        return result.accuracy, result.sections

    def evaluate_word_pairs(
        self,
        pairs: File,
        delimiter: str | None = None,
        encoding: str = "utf-8",
        restrict_vocab: int | None = 300_000,
        case_insensitive: bool = True,
        dummy4unknown: bool = False,
        *,
        column: str | int | None = None,
    ) -> tuple[Any, Any, float]:
        """Pearson's and Spearman's (correlation, p-value), and the percentage of unknown pairs.

        Args:
            pairs: A file with two words and a rating a line.
            delimiter: By default, the file's own: a tab, comma, semicolon, |, colon or space.
            encoding: The file's.
            restrict_vocab: Skip a pair with a word beyond this many of the most frequent.
            case_insensitive: Of words that differ only in case, the most frequent stands for all.
            dummy4unknown: Give such a pair the similarity 0, and don't skip it.
            column: That of the ratings, by name or by number from 1, where several could be it.
        """
        table = self._table(restrict_vocab, case_insensitive)
        result = benchmarks.word_pairs(
            table, Path(pairs), encoding, delimiter, dummy4unknown, column
        )
        log.info(result)
        return result.pearson, result.spearman, 100 * (1 - result.covered / result.total)

    def save_word2vec_format(
        self, fname: File, *, binary: bool = False, write_header: bool = True
    ) -> None:
        """Writes the vectors, as gensim's method does.

        Args:
            fname: The file. A name in .gz, .bz2 or .xz compresses it.
            binary: Numbers as float32, and not as text.
            write_header: Without it, the text form is GloVe's.
        """
        write = writing.write_binary if binary else writing.write_text
        write(Path(fname).expanduser(), self.index_to_key, self.vectors, write_header)

    def export(self, file: File, format: str | None = None) -> None:
        """Writes the vectors for another program.

        Args:
            file: A name in .gz, .bz2 or .xz compresses it.
            format: "word2vec", "word2vec-bin", "glove" or "projector". By default, the second for a
                name with .bin, and else the first.
        """
        path = Path(file).expanduser()
        is_bin = ".bin" in map(str.lower, path.suffixes) and kind_of(path) not in (".txt", ".vec")
        format = format or ("word2vec-bin" if is_bin else "word2vec")
        if format == "arpa" or ".arpa" in path.suffixes:
            raise UserError("Only a run of the model ngram can be written as ARPA.")
        if format == "projector":
            metadata = writing.write_projector(path, self.index_to_key, self.vectors)
            log.info(f"wrote the words to {metadata}")
        elif format in ("word2vec", "word2vec-bin", "glove"):
            binary, header = format == "word2vec-bin", format != "glove"
            self.save_word2vec_format(path, binary=binary, write_header=header)
        else:
            raise UserError(
                f"No format {format!r}: use word2vec, word2vec-bin, glove or projector."
            )
        log.info(f"wrote {len(self):,} vectors of {self.vector_size} numbers to {path}")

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

    def _table(self, most: int | None, case_insensitive: bool = True) -> benchmarks.Table:
        if most is not None and most < 1:
            raise UserError(f"--restrict-vocab must be at least 1, not {most}.")
        return benchmarks.Table(self.index_to_key[:most], self._units[:most], case_insensitive)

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

    def _query(self, positive: Terms, negative: Terms) -> tuple[Matrix, Matrix, set[int]]:
        """Each term's weight and vector, and the rows of those that are words."""
        weights, vectors, own = [], [], set[int]()
        for sign, terms in ((1.0, positive), (-1.0, negative)):
            for term in _as_list(terms):
                item, weight = term if isinstance(term, tuple | list) else (term, sign)
                if not isinstance(item, np.ndarray):
                    row, vector = self._known(item)
                    own |= set() if row is None else {row}
                    item = unit(vector)
                weights.append(weight)
                vectors.append(item)
        if not vectors:
            raise UserError("A query needs at least one word.")
        return np.array(weights, np.float32), np.array(vectors, np.float32), own

    def _best(self, scores: Matrix, own: set[int], count: int | None) -> Any:
        if count is None:
            return scores
        rows = np.argsort(-scores, kind="stable")[: max(count, 0) + len(own)].tolist()
        best = [(self.index_to_key[row], float(scores[row])) for row in rows if row not in own]
        return best[: max(count, 0)]


def benchmarked(
    wv: Vectors,
    analogies: str | None,
    pairs: str | None,
    most: int | None,
    encoding: str = "utf-8",
    column: str | None = None,
) -> list[Any]:
    """The result for each of the files that is given, over the `most` frequent words."""
    tests: Any = (benchmarks.analogies, partial(benchmarks.word_pairs, column=column))
    asked = zip(tests, (analogies, pairs), strict=True)
    return [test(wv._table(most), Path(file), encoding) for test, file in asked if file]


def _as_list(terms: Any) -> list[Any]:
    if isinstance(terms, Key) or (isinstance(terms, np.ndarray) and terms.ndim == 1):
        return [terms]
    return [] if terms is None else list(terms)


def unit(vectors: Matrix) -> Matrix:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / (lengths + (lengths == 0))
