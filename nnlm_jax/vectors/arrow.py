"""Vectors as an Arrow file, which is mapped from disk and so opens at once, whatever its size."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nnlm_jax.support.archives import File
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.files import ARROW, COMPRESSIONS, Inputs, check_suffix, open_bytes, replacing
from nnlm_jax.vectors.table import Matrix


def write_arrow(path: Path, words: Sequence[str], vectors: Matrix, inputs: Inputs) -> None:
    """A table with the columns `word` and `vector`, in one batch."""
    import pyarrow as pa

    check_suffix(path, "an Arrow table", (".arrow", ".feather"))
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


def read_arrow(file: File, limit: int | None) -> tuple[list[str], Matrix]:
    import pyarrow as pa

    with open_bytes(file, ARROW) as stream:
        is_plain = isinstance(file, Path) and file.suffix.lower() not in COMPRESSIONS
        source = pa.memory_map(str(file)) if is_plain else pa.py_buffer(stream.read())
    try:
        table = pa.ipc.open_file(source).read_all().slice(0, limit)
        table.validate(full=True)
        words = [unicodedata.normalize("NFC", word) for word in table["word"].to_pylist()]
        size = table["vector"].type.list_size
        parts = [rows.flatten().to_numpy() for rows in table["vector"].chunks]
        vectors = (parts[0] if len(parts) == 1 else np.concatenate(parts)).reshape(len(words), size)
    except (pa.ArrowException, OSError, KeyError, TypeError, AttributeError, ValueError) as error:
        raise UserError(
            f"{file} is cut off, or is no Arrow table of vectors, whose columns are word and "
            f"vector, a list of a fixed size ({error})."
        ) from error
    if not words or len(set(words)) < len(words):
        raise UserError(f"{file} must have one vector for each word, but repeats some or has none.")
    return words, vectors
