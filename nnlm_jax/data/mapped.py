"""Memory-mapped arrays as long as a corpus. A pass over one keeps little of it in memory."""

import mmap
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from nnlm_jax.data.cache import cache_root


class Spool:
    """An array that grows on disk, in a temporary file."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype, self.size = np.dtype(dtype), 0
        self._file = tempfile.TemporaryFile(dir=cache_root())  # noqa: SIM115 (`array` closes it)

    def append(self, part: np.ndarray) -> None:
        self.size += (
            self._file.write(np.ascontiguousarray(part, self._dtype).ravel().data)
            // self._dtype.itemsize
        )

    def array(self) -> np.ndarray:
        """All that was appended. Nothing can be appended after this."""
        with self._file as file:
            file.flush()
            return np.asarray(np.memmap(file, self._dtype) if self.size else [], self._dtype)


def column(file: Path) -> NDArray[np.int32]:
    """Maps the only column of an Arrow stream that has a single record batch."""
    with file.open("rb") as opened:
        pages = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
    whole = pa.py_buffer(pages)
    found = pa.ipc.open_stream(whole).read_next_batch().column(0)
    return np.ndarray(len(found), np.int32, pages, found.buffers()[1].address - whole.address)


def chunks(array: np.ndarray, size: int, overlap: int = 0) -> Iterator[np.ndarray]:
    """The array in chunks. If it is memory-mapped, its pages are released after each chunk."""
    pages: object = array
    while isinstance(pages, np.ndarray):
        pages = pages.base
    for start in range(0, len(array), size):
        yield array[start : start + size + overlap]
        if isinstance(pages, mmap.mmap) and hasattr(pages, "madvise"):
            pages.madvise(mmap.MADV_DONTNEED)
