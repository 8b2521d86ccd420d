"""The vectors class. Its names, arguments and results are those of gensim's KeyedVectors."""

import os
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from nnlm_jax.data.read.hugging_face import download_file
from nnlm_jax.data.vocab import for_a_file
from nnlm_jax.evaluation import vector_tests
from nnlm_jax.support.archives import one_file
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.outputs import check_output
from nnlm_jax.vectors import writing
from nnlm_jax.vectors.associations import Associations
from nnlm_jax.vectors.reading import VectorFile, metadata_of
from nnlm_jax.vectors.similarities import Similarities
from nnlm_jax.vectors.table import Matrix, most_frequent, unit
from nnlm_jax.vectors.texts import TextVectors

File = str | os.PathLike[str]


class HasVectors(Protocol):
    """Such as a run."""

    @property
    def wv(self) -> "Vectors": ...


def load_vectors(
    path: File,
    encoding: str = "utf-8",
    *,
    limit: int | None = None,
    binary: bool | None = None,
    no_header: bool | None = None,
    unicode_errors: str = "strict",
) -> "Vectors":
    """Loads word2vec's, GloVe's or fastText's vectors, or a table of them, compressed or not.

    An Arrow file and a fastText model are mapped from disk. The model gives any word a vector.

    Args:
        path: The file. If an archive holds several files, name one of them, as in
            "glove.6B.zip/glove.6B.50d.txt". "hf:OWNER/NAME/FILE" fetches it from the Hub.
        encoding: The encoding of the file's words, which is never guessed.
        limit: Read only this many rows, whatever the header says.
        binary: Whether the numbers are binary float32. By default, the first row decides.
        no_header: Whether the first line is a word and its vector, as in GloVe's files. By default,
            the first line is a header only if it consists of two integers.
        unicode_errors: "ignore" or "replace" reads a word that was cut inside a character.
            In a fastText model, such a word's bytes are always escaped, as gensim does.
    """
    on_the_hub = isinstance(path, str) and path.startswith("hf:")
    file = one_file(download_file(str(path)) if on_the_hub else Path(path).expanduser())
    found = VectorFile(file, encoding, limit, binary, no_header, unicode_errors).read()
    read = Path(str(file)).absolute()
    inputs = [*filter(os.path.exists, (read, metadata_of(read)))]
    return Vectors(found.words, found.vectors, compose=found.compose, inputs=inputs)


class Vectors(Similarities, Associations, TextVectors):
    """Word vectors, with the names, arguments and results of gensim's `KeyedVectors`.

    `wv[word]`, `wv[words]`, `word in wv` and `len(wv)` work too. A queried word is normalised to
    NFC, and "new york" finds the phrase new_york. An unknown word raises `KeyError`.

    Where most of the words are integers, as after training on lists of integers, an integer key is
    that item: `wv[55]` is `wv["55"]`. Otherwise an integer key is a row number, as in gensim.

    Args:
        words: The vocabulary, with the most frequent word first.
        vectors: A matrix with one row for each word.
        lowercase: Lower-case queried words, as the training text was.
        compose: A function that returns a vector, or None, for a word outside the vocabulary.
        counts: Each word's count in the training text.
        inputs: The files and folders that the vectors were made from, which no export may replace.
        tokenize: A function that gives a text's tokens, for `embed`.

    Attributes:
        index_to_key: the words.
        key_to_index: each word's row number.
        vectors: the matrix of vectors, which is read-only.
        vector_size: the number of dimensions.
    """

    def __repr__(self) -> str:
        return f"Vectors({len(self):,} words, {self.vector_size} dimensions)"

    def aligned_to(self, other: "Vectors | HasVectors") -> "Vectors":
        """These vectors, rotated into the space of `other` by orthogonal Procrustes.

        The rotation is fitted on the words that both have, and it changes no similarity.

        Args:
            other: Vectors with the same number of dimensions, or a run that has them.
        """
        return self @ _rotation(*self._shared_with(other, None)[1:])

    def drift(
        self, other: "Vectors | HasVectors", *, restrict_vocab: int | None = None
    ) -> list[tuple[str, float]]:
        """The cosine distance between each shared word's two vectors, after aligning the spaces.

        The word that changed most comes first. One that either run's own text lacks is left out.
        Words move by chance too: `nnlm_jax.change` says how far.

        Args:
            other: Vectors with the same number of dimensions, or a run that has them.
            restrict_vocab: Use only the words that are among this many most frequent in both.
                0 or None means all.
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
        """The accuracy on analogies, and each section's `correct` and `incorrect` questions.

        The last section is the total. The number of skipped questions is logged.

        Args:
            analogies: A file with four words a line, under lines such as ": capitals".
            restrict_vocab: Skip a question with a word beyond this many of the most frequent.
                0 or None means no limit.
            case_insensitive: Ignore case, and use the vector of a word's most frequent spelling.
            dummy4unknown: Count a question with an unknown word as wrong, instead of skipping it.
            encoding: The file's encoding.
        """
        table = self._table(restrict_vocab, case_insensitive)
        result = vector_tests.analogies(table, Path(analogies), encoding, dummy4unknown)
        log.info(result.summary)
        return result.measures[0].figure, result.details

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
            delimiter: The column separator. By default, the file's own is used: a tab, comma,
                semicolon, |, colon or space.
            encoding: The file's encoding.
            restrict_vocab: Skip a pair with a word beyond this many of the most frequent.
                0 or None means no limit.
            case_insensitive: Ignore case, and use the vector of a word's most frequent spelling.
            dummy4unknown: Give a pair with an unknown word the similarity 0, and don't skip it.
            column: The column of ratings, by name or by number from 1. It is needed only where
                several columns could hold the ratings.
        """
        from scipy import stats  # which takes a second to import

        table = self._table(restrict_vocab, case_insensitive)
        result = vector_tests.word_pairs(
            table, Path(pairs), encoding, delimiter, dummy4unknown, column
        )
        log.info(result.summary)
        both = result.measures[0].scores[result.measures[0].asked].T
        return stats.pearsonr(*both), stats.spearmanr(*both), 100 * (1 - result.coverage)

    def save_word2vec_format(
        self, fname: File, *, binary: bool = False, write_header: bool = True
    ) -> None:
        """Writes the vectors, as gensim's method does.

        Args:
            fname: The file to write. Its suffix must suit the format, as for `export`.
            binary: Write the numbers as binary float32 instead of text.
            write_header: Begin with the numbers of words and dimensions. Text without that header
                is GloVe's format.
        """
        write = writing.write_binary if binary else writing.write_text
        write(
            Path(fname).expanduser(),
            [*map(for_a_file, self.index_to_key)],
            self.vectors,
            write_header,
            self.inputs,
        )

    def export(self, file: File, format: str | None = None) -> None:
        """Writes the vectors for another program.

        Args:
            file: The file to write. A suffix that names another format, such as .xlsx or .npy, is
                refused, and so is a file that the vectors were made from, or that belongs to a run.
                A further .gz, .bz2 or .xz compresses the file.
            format: "word2vec", "word2vec-bin", "glove", "projector" or "arrow". By default, .bin
                means word2vec-bin, .glove glove, .tsv projector, .arrow arrow, and .txt or .vec
                word2vec. A name that stands for no format is refused.
        """
        check_output(path := Path(file).expanduser(), self.inputs)
        if format == "arpa" or ".arpa" in path.suffixes:
            raise UserError("Only a run of the model ngram can be written as ARPA.")
        format = format or writing.format_of(path)
        if format == "projector":
            metadata = writing.write_projector(path, self.index_to_key, self.vectors, self.inputs)
            log.info(f"wrote the words to {metadata}")
        elif format == "arrow":
            writing.write_arrow(path, self.index_to_key, self.vectors, self.inputs)
        elif format in ("word2vec", "word2vec-bin", "glove"):
            binary, header = format == "word2vec-bin", format != "glove"
            self.save_word2vec_format(path, binary=binary, write_header=header)
        else:
            raise UserError(
                f"There is no format {format!r}. Use word2vec, word2vec-bin, glove, projector "
                "or arrow."
            )
        log.info(f"wrote {len(self):,} vectors of {self.vector_size} numbers to {path}")

    def _shared_with(
        self, other: "Vectors | HasVectors", most: int | None
    ) -> tuple[list[str], Matrix, Matrix]:
        """The words that both texts have, and their unit vectors in each table."""
        other = other if isinstance(other, Vectors) else other.wv
        if other.vector_size != self.vector_size:
            raise UserError(
                f"Vectors of {self.vector_size} and {other.vector_size} dimensions can't be "
                "aligned. Train both with the same --dim."
            )
        theirs = set(other._words_of_the_text(most))
        words = [word for word in self._words_of_the_text(most) if word in theirs]
        if len(words) <= self.vector_size:
            raise UserError(
                f"The two tables share {len(words):,} words, and a rotation can fit so few "
                f"whatever they mean. Alignment needs many more words than the {self.vector_size} "
                "dimensions."
            )
        one, two = (unit(wv.vectors[[wv.key_to_index[w] for w in words]]) for wv in (self, other))
        return words, one, two

    def _words_of_the_text(self, most: int | None) -> list[str]:
        """The most frequent. A run may have words, and their order, from another run's text."""
        counts = np.ones(len(self)) if self._counts is None else self._counts.astype(float)
        rows = np.argsort(-counts, kind="stable")[most_frequent(most)]
        return [self.index_to_key[row] for row in rows if counts[row]]

    def _table(self, most: int | None, case_insensitive: bool = True) -> vector_tests.Table:
        rows = most_frequent(most)
        return vector_tests.Table(
            self.index_to_key[rows], unit(self.vectors[rows]), case_insensitive
        )


def benchmarked(
    wv: Vectors,
    analogies: str | None,
    pairs: str | None,
    most: int | None,
    encoding: str = "utf-8",
    column: str | None = None,
) -> list[vector_tests.Result]:
    """The result on each benchmark file that is given, over the `most` most frequent words."""
    tests: Any = (vector_tests.analogies, partial(vector_tests.word_pairs, column=column))
    asked = zip(tests, (analogies, pairs), strict=True)
    return [test(wv._table(most), Path(file), encoding) for test, file in asked if file]


def _rotation(start: Matrix, goal: Matrix) -> Matrix:
    U, _, Vt = np.linalg.svd(start.T.astype(float) @ goal)
    return (U @ Vt).astype(np.float32)


def as_in_training(
    wv: Vectors, analogies: str | None, pairs: str | None, encoding: str, column: str | None
) -> list[vector_tests.Result]:
    """As validation, sweeps and `compare` score vectors."""
    results = benchmarked(wv, analogies, None, vector_tests.ANALOGY_WORDS, encoding)
    return results + benchmarked(wv, None, pairs, None, encoding, column)
