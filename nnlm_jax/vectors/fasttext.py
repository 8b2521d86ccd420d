"""Reads fastText's own models. A word's vector is the mean of its row and its n-grams' rows."""

import mmap
import os
import re
import struct
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data.vocab import JOINER
from nnlm_jax.support.archives import File
from nnlm_jax.support.console import log, progress
from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.support.files import COMPRESSIONS, FASTTEXT, open_bytes
from nnlm_jax.vectors.table import Matrix, Rows
from nnlm_jax.vectors.text_rows import checked_size

# Models of 2016 have no signature. They begin with six small settings, the loss and the model.
OLD_FASTTEXT = re.compile(rb"(..\0\0){6}([\1-\3]\0\0\0){2}", re.DOTALL)
_HEADER = struct.Struct("<4x13id3i2q")  # the version, the settings, and the dictionary's sizes
_AFTER_A_WORD = 10  # bytes: a NUL, its count and its type
_SUPERVISED = 3
_LONGEST_NGRAM = 64
_NUMBERS_AT_ONCE = 1 << 18  # in the vectors of the words that are composed together


@dataclass(frozen=True)
class Subwords(Rows):
    """The model's input matrix: a row for each word, and then the buckets of the n-grams."""

    # As bytes. In the file the numbers aren't aligned, and `take` would copy all of such an array.
    table: NDArray[np.uint8]
    spellings: Sequence[bytes]  # of all its words, by row
    rows: Mapping[str, int]  # of all its words
    own_rows: NDArray[np.int64]  # of those within the limit
    buckets: int
    lengths: range  # of the n-grams, in characters

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.own_rows), self.table.shape[1] // 4

    def __getitem__(self, row: int) -> Matrix:
        return self._means(self.own_rows[row : row + 1])[0]

    def whole(self) -> Matrix:
        vectors, size = np.empty(self.shape, np.float32), _NUMBERS_AT_ONCE // self.shape[1]
        with progress("composing vectors", total=len(vectors), unit=" words") as bar:
            for some in (slice(at, at + size) for at in range(0, len(vectors), size)):
                vectors[some] = self._means(self.own_rows[some])
                bar.update(len(vectors[some]))
        return vectors

    def compose(self, word: str) -> Matrix | None:
        """For a word past the limit, or one that the model has no row for."""
        if (row := self.rows.get(word, self.rows.get(word.replace(" ", JOINER)))) is not None:
            return self._means(np.array([row]))[0]
        _, rows = self._ngram_rows([word.encode(errors="replace")])
        return self._rows(rows).mean(0) if len(rows) else None

    def _means(self, own_rows: NDArray[np.int64]) -> Matrix:
        from scipy import sparse

        words = [self.spellings[row] for row in own_rows]
        owners, rows = self._ngram_rows(words)
        owners, rows = np.append(np.arange(len(words)), owners), np.append(own_rows, rows)
        bags = sparse.csr_array((np.ones(len(rows), np.float32), (owners, np.arange(len(rows)))))
        return bags @ self._rows(rows) / np.bincount(owners).astype(np.float32)[:, None]

    def _rows(self, ids: np.ndarray) -> Matrix:
        if not np.isfinite(rows := self.table.take(ids, axis=0).view("<f4")).all():
            raise UserError("The fastText model has numbers that are not finite.")
        return rows

    def _ngram_rows(self, words: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
        """Each n-gram's word, and its row. All of them are hashed together, a byte at a time."""
        marked = [b"" if word == b"</s>" else b"<%s>" % word for word in words]
        text, sizes = np.frombuffer(b"".join(marked), np.int8), [*map(len, marked)]
        starts = np.flatnonzero(text >= -64)  # of the characters: the other bytes continue one
        owners = np.arange(len(words)).repeat(sizes)[starts]
        widths, each = np.diff(starts, append=len(text)), np.arange(len(starts))
        left = np.searchsorted(owners, owners, "right") - each  # characters to the word's end
        is_mark = (left == 1) | (np.searchsorted(owners, owners) == each)
        hashes, found = np.full(len(starts), 2166136261, np.uint32), [np.zeros((2, 0), int)]
        for n in range(1, self.lengths.stop):
            last = np.minimum(each + n - 1, len(starts) - 1)
            for byte in range(widths.max(initial=0)):
                # FNV-1a, but that fastText extends each byte's sign.
                signed = text.take(starts[last] + byte, mode="clip").astype(np.uint32)
                hashes = np.where(byte < widths[last], (hashes ^ signed) * 16777619, hashes)
            if n in self.lengths:
                kept = (left >= n) & ~(is_mark & (n == 1))
                found.append(np.stack([owners[kept], hashes[kept] % self.buckets]))
        owners, buckets = np.hstack(found)
        return owners, len(self.table) - self.buckets + buckets


def read_fasttext(file: File, encoding: str, limit: int | None) -> tuple[list[str], Subwords]:
    """The words, and what gives their vectors. Only the dictionary is read."""
    data = _mapped(file)
    try:
        version, dim, *_, kind, buckets, shortest, longest, _, _, entries, count, _, _, pruned = (
            _HEADER.unpack_from(data)
        )
        if version not in (11, 12):
            raise UserError(f"{file} is a fastText model of version {version}, and not 11 or 12.")
        words, at = [], _HEADER.size
        for _ in range(entries):  # the words, and then a classifier's labels
            if (end := data.find(b"\0", at)) < 0:
                raise struct.error
            words.append(bytes(data[at:end]))
            at = end + _AFTER_A_WORD
        at += 8 * max(pruned, 0)
        quantised, rows, columns = struct.unpack_from("<?2q", data, at)
        if quantised:
            raise UserError(
                f"{file} is a quantised fastText model (.ftz), which has only approximations of "
                "its vectors. Use the .bin or the .vec file that it was made from."
            )
        is_whole = (rows, columns) == (count + buckets, checked_size(dim, file))
        if not (is_whole and 0 < count <= entries and buckets >= 0 and longest <= _LONGEST_NGRAM):
            raise UserError(f"{file} is a damaged fastText model: its sizes don't agree.")
        start, size = at + 17, 4 * rows * columns
        _, *output = struct.unpack_from("<?2q", data, start + size)
        if len(data) < start + size + 17 + 4 * output[0] * output[1]:
            raise struct.error
    except (struct.error, OverflowError):
        raise UserError(
            f"{file} is a fastText model that is cut off, at {len(data):,} bytes. Download or copy "
            "it again."
        ) from None

    has_ngrams = buckets and not (version == 11 and kind == _SUPERVISED)
    lengths = range(shortest, longest + 1) if has_ngrams else range(0)
    own = _own_rows(words[:count], file, encoding)
    table = np.frombuffer(data, np.uint8, size, start).reshape(rows, -1)
    ids = np.array([*own.values()][:limit])
    return [*own][:limit], Subwords(table, words, own, ids, buckets, lengths)


def _mapped(file: File) -> Any:
    """A file that is compressed, or in an archive, can only be read into memory."""
    with open_bytes(file, FASTTEXT) as stream:
        if isinstance(file, Path) and file.suffix.lower() not in COMPRESSIONS:
            return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        log.info(f"reading {os.path.basename(str(file))} into memory; unpacked, it would be mapped")
        data = bytearray()
        for chunk in iter(partial(stream.read, 1 << 24), b""):
            data += chunk
        return data


def _own_rows(words: list[bytes], file: File, encoding: str) -> dict[str, int]:
    rows: dict[str, int] = {}
    twice, escaped = [], []
    for row, spelt in enumerate(words):
        try:
            word = unicodedata.normalize("NFC", spelt.decode(encoding))
        except UnicodeError:  # some published models have words that were cut inside a character
            escaped.append(word := spelt.decode(encoding, "backslashreplace"))
        if rows.setdefault(word, row) != row:
            twice.append(word)
    if escaped:
        log.warning(
            f"{file}: {len(escaped):,} of its {len(words):,} words are not {encoding.upper()} "
            f"text, and have their bytes escaped: {listed(escaped)}. If the model has another "
            "encoding, name it with --encoding."
        )
    if twice:
        log.warning(f"{file} repeats these words, and each keeps its first vector: {listed(twice)}")
    return rows
