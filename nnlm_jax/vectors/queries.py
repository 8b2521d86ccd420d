"""The vectors class. Its names, arguments and results are those of gensim's KeyedVectors."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nnlm_jax.support.archives import one_file
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.files import kind_of
from nnlm_jax.vectors import benchmarks, writing
from nnlm_jax.vectors.reading import VectorFile
from nnlm_jax.vectors.similarities import Similarities
from nnlm_jax.vectors.table import Matrix, unit

File = str | os.PathLike[str]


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


class Vectors(Similarities):
    """Word vectors, with the names, arguments and results of gensim's `KeyedVectors`.

    `wv[word]`, `wv[words]`, `word in wv` and `len(wv)` work too. A queried word is normalised to
    NFC, and "new york" finds the phrase new_york. An unknown one raises `KeyError`.

    Args:
        words: The most frequent first.
        vectors: A row for each.
        lowercase: Lower-case queried words, as the training text was.
        compose: Makes a vector for any other word, or gives None.
        counts: How often the training text has each word.

    Attributes:
        index_to_key: the words.
        key_to_index: each word's row.
        vectors: the rows, to be read and not changed.
        vector_size: their width.
    """

    def __repr__(self) -> str:
        return f"Vectors({len(self):,} words, {self.vector_size} dimensions)"

    def aligned_to(self, other: "Vectors") -> "Vectors":
        """These, turned to lie as near as they can to another training's: orthogonal Procrustes.

        The words that both have decide the turn, and every similarity stays as it was.

        Args:
            other: Vectors of the same width.
        """
        return self @ _rotation(*self._shared_with(other, None)[1:])

    def drift(
        self, other: "Vectors", *, restrict_vocab: int | None = None
    ) -> list[tuple[str, float]]:
        """Each shared word's cosine distance from itself, once aligned. The most changed is first.

        Rare words move most by chance, so set it beside the drift between two seeds on one text.

        Args:
            other: Vectors of the same width.
            restrict_vocab: Use only the words that are among this many most frequent in both.
        """
        words, ours, theirs = self._shared_with(other, restrict_vocab)
        distances = 1 - np.sum(ours @ _rotation(ours, theirs) * theirs, axis=1)
        return [(words[i], float(distances[i])) for i in np.argsort(-distances, kind="stable")]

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

    def _shared_with(self, other: "Vectors", most: int | None) -> tuple[list[str], Matrix, Matrix]:
        """The words, with each side's unit vectors."""
        if other.vector_size != self.vector_size:
            raise UserError(f"The widths differ: {self.vector_size} and {other.vector_size}.")
        theirs = set(other.index_to_key[:most])
        words = [word for word in self.index_to_key[:most] if word in theirs]
        if len(words) <= self.vector_size:
            raise UserError(
                f"They share {len(words):,} words, and so few can be fitted whatever they mean. "
                f"It takes many more than the {self.vector_size} dimensions."
            )
        one, two = (unit(wv.vectors[[wv.key_to_index[w] for w in words]]) for wv in (self, other))
        return words, one, two

    def _table(self, most: int | None, case_insensitive: bool = True) -> benchmarks.Table:
        if most is not None and most < 1:
            raise UserError(f"--restrict-vocab must be at least 1, not {most}.")
        return benchmarks.Table(
            self.index_to_key[:most], self.get_normed_vectors()[:most], case_insensitive
        )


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


def _rotation(start: Matrix, goal: Matrix) -> Matrix:
    U, _, Vt = np.linalg.svd(start.T.astype(float) @ goal)
    return (U @ Vt).astype(np.float32)
