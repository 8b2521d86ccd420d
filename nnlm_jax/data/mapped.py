"""Arrays as long as a corpus. They stay on disk, and a pass over one keeps little in memory."""

import mmap
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def column(file: Path) -> NDArray[np.int32]:
    """The one column of an Arrow stream of one batch."""
    with file.open("rb") as opened:
        pages = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
    whole = pa.py_buffer(pages)
    found = pa.ipc.open_stream(whole).read_next_batch().column(0)
    return np.ndarray(len(found), np.int32, pages, found.buffers()[1].address - whole.address)


def chunks(array: np.ndarray, size: int, overlap: int = 0) -> Iterator[np.ndarray]:
    """Of a mapped array, each one's pages are given back once it has been used."""
    pages: object = array
    while isinstance(pages, np.ndarray):
        pages = pages.base
    for start in range(0, len(array), size):
        yield array[start : start + size + overlap]
        if isinstance(pages, mmap.mmap) and hasattr(pages, "madvise"):
            pages.madvise(mmap.MADV_DONTNEED)
