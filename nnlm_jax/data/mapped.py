"""Memory-mapped arrays as long as a corpus. A pass over one keeps little of it in memory."""

import mmap
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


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
