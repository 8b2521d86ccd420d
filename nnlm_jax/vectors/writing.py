"""Writes vectors as word2vec, GloVe, the projector or Arrow has them, unless they wouldn't load."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.support.files import foreign_kind, kind_of
from nnlm_jax.support.outputs import Inputs, check_suffix, replacing
from nnlm_jax.vectors.reading import metadata_of
from nnlm_jax.vectors.table import Matrix
from nnlm_jax.vectors.text_rows import LINES_INSPECTED, text_rows

# The first suffix is the one that a message suggests. word2vec's formats go by several others.
_WORD2VEC = (".w2v", ".word2vec", ".wv", ".emb", ".vectors")
_BINARY = (".bin", *_WORD2VEC)
_TEXT = (".txt", ".vec", *_WORD2VEC)
_PROJECTOR = (".tsv", ".txt")
_ARROW = (".arrow", ".feather")
_BY_SUFFIX = {".bin": "word2vec-bin", ".glove": "glove", ".tsv": "projector"}
_BY_SUFFIX |= dict.fromkeys(_TEXT, "word2vec") | dict.fromkeys(_ARROW, "arrow")
_OTHER_FORMATS = (
    "Word vectors are written in the formats word2vec (.txt, .vec), word2vec-bin (.bin), glove "
    "(.glove), projector (.tsv) and arrow (.arrow). For any other, save "
    "pandas.DataFrame(wv.vectors, wv.index_to_key)."
)


def format_of(path: Path) -> str:
    """The format that the name stands for. A pipe, or a name such as glove.300d, gets text."""
    if (suffix := kind_of(path)) in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    if re.fullmatch(r"\.\d+d", suffix) or (path.exists() and not path.is_file()):
        return "word2vec"
    raise UserError(
        f"The name {path} stands for no format. End the name in a format's suffix, or give "
        f"--format. {_OTHER_FORMATS}"
    )


def write_binary(
    path: Path, words: Sequence[str], vectors: Matrix, header: bool, inputs: Inputs
) -> None:
    """Writes word2vec's binary format: each word, a space, and its float32 numbers."""
    check_suffix(path, "word2vec's binary format", _BINARY, _OTHER_FORMATS)
    _check(words, "[ \n]")
    with replacing(path, inputs) as file:
        if header:
            file.write(f"{len(words)} {vectors.shape[1]}\n".encode())
        for word, vector in zip(words, vectors.astype("<f4", copy=False), strict=True):
            file.write(word.encode() + b" " + vector.tobytes() + b"\n")


def write_text(
    path: Path, words: Sequence[str], vectors: Matrix, header: bool, inputs: Inputs
) -> None:
    """Writes word2vec's text format, or GloVe's, which is the same without the header."""
    format, suffixes = ("word2vec", _TEXT) if header else ("GloVe", (*_TEXT, ".glove"))
    check_suffix(path, f"{format} text", suffixes, _OTHER_FORMATS)
    _check(words, "[ \0\t\r\n]")
    first = "".join(islice(_lines(words, vectors, header), LINES_INSPECTED))
    if foreign_kind(first.encode()) or _words_in(first) != list(words[: LINES_INSPECTED - header]):
        raise _misread(words)
    with replacing(path, inputs) as file:
        file.writelines(line.encode() for line in _lines(words, vectors, header))


def write_projector(path: Path, words: Sequence[str], vectors: Matrix, inputs: Inputs) -> Path:
    """Writes the vectors, and the words in a second file. Returns the second file's path."""
    check_suffix(path, "the projector's tab-separated vectors", _PROJECTOR, _OTHER_FORMATS)
    _check(words, "[\0\t\r\n]|^\ufeff")
    if any(foreign_kind(word.encode()) for word in words[:1]):
        raise _misread(words)
    metadata = metadata_of(path)
    with replacing(path, inputs) as numbers, replacing(metadata, inputs) as labels:
        numbers.writelines(_digits(vector, "\t", i).encode() for i, vector in enumerate(vectors))
        labels.writelines(f"{word}\n".encode() for word in words)  # one column: no header
    return metadata


def _check(words: Sequence[str], unwritable: str) -> None:
    pattern = re.compile(f"{unwritable}|[\ud800-\udfff]")
    if broken := [word for word in words if pattern.search(word)]:
        raise UserError(
            f"This format can't hold the white space or control characters in {listed(broken)}. "
            "Replace them, as in new_york. The projector's format (.tsv) can hold spaces."
        )


def _misread(words: Sequence[str]) -> UserError:
    return UserError(
        f"A file in this format that begins with the words {listed(words[:3])} would be misread. "
        "Use another format."
    )


def _lines(words: Sequence[str], vectors: Matrix, header: bool) -> Iterator[str]:
    if header:
        yield f"{len(words)} {vectors.shape[1]}\n"
    for row, (word, vector) in enumerate(zip(words, vectors, strict=True)):
        yield f"{word} {_digits(vector, ' ', row)}"


def _digits(vector: Matrix, separator: str, row: int) -> str:
    """Nine digits restore any float32 exactly. A first row of integers could pass for a header."""
    form = "%.1f" if row == 0 and not (vector % 1).any() else "%.9g"
    return separator.join([form] * len(vector)) % tuple(vector.tolist()) + "\n"


def _words_in(text: str) -> list[str] | None:
    with suppress(UserError):
        return [row.word for row in text_rows(text.removeprefix("\ufeff").split("\n"), "", None)[1]]
    return None


def write_arrow(path: Path, words: Sequence[str], vectors: Matrix, inputs: Inputs) -> None:
    """A table with the columns `word` and `vector`, in one batch."""
    import pyarrow as pa

    check_suffix(path, "an Arrow table", _ARROW)
    rows = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    try:
        batch = pa.record_batch({"word": pa.array(words, pa.large_string()), "vector": rows})
    except UnicodeError as error:
        raise UserError(f"Arrow can't hold the word {error.args[1]!a:.60}.") from error
    options = pa.ipc.IpcWriteOptions(allow_64bit=True)
    with (
        replacing(path, inputs) as file,
        pa.ipc.new_file(file, batch.schema, options=options) as to,
    ):
        to.write_batch(batch)
