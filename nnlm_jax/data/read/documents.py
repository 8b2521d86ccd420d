"""`Documents`: the text of files or rows, end to end on disk, and spans of it.

The text is UTF-8 in NFC, with one space between words and one line break after each line. A list of
tokens is a line in which each token follows the byte 0xFF, which UTF-8 never has.
"""

import json
import mmap
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data.read.text import PIECE_CHARS, Piece

if TYPE_CHECKING:
    import pandas as pd

Places = NDArray[np.int64]
Mask = NDArray[np.bool_]

# As `surrogateescape` spells the bytes 0xFF and 0xFE. The second is around a character's number.
TOKEN, ESCAPE = "\udcff", "\udcfe"
_ESCAPED = re.compile(rf"{ESCAPE}(\d+){ESCAPE}")
_TOKEN_LIST = re.compile(f"({TOKEN}[^\n]*)")
_PAGES_KEPT = 1 << 22  # bytes


@dataclass(frozen=True, eq=False)
class Documents:
    """A split of a source, or a part of one.

    Attributes:
        text: all of the split's text, mapped from disk.
        spans: [spans, 2]: the bytes that belong to this part, in order.
        firsts: where each document begins in the text.
        files: where each file begins. No window reaches back past one, nor past a span's start.
        names: each file's.
        digest: of the text, its files' starts and its labels, whatever form they came in.
        label: the column of labels, if a model learns from them.
        folder: its entry in the cache.
    """

    text: mmap.mmap
    spans: Places
    firsts: Places
    files: Places
    names: list[str]
    digest: str
    label: str | None
    folder: Path

    def __len__(self) -> int:
        """In bytes."""
        return int(np.diff(self.spans).sum())

    @cached_property
    def labels(self) -> NDArray[np.str_]:
        """Of all the split's documents, by their numbers."""
        return np.array([row[self.label] for row in self._rows()])

    def table(self) -> "pd.DataFrame":
        """The other columns of this part's documents, and their `file`, by their numbers."""
        import pandas as pd

        files = np.array(self.names)[np.searchsorted(self.files, self.firsts, "right") - 1]
        rows = [{"file": file} | row for file, row in zip(files, self._rows(), strict=True)]
        return pd.DataFrame(rows).iloc[np.unique(self.numbers(self.parts()[:, 0]))]

    def numbers(self, places: Places) -> Places:
        """The number of the document at each place."""
        return np.searchsorted(self.firsts, places, "right") - 1

    def within(self, spans: Places) -> Self:
        """The same text under other spans. Those that touch become one."""
        edges, uses = np.unique(spans, return_counts=True)
        return replace(self, spans=edges[uses % 2 == 1].reshape(-1, 2))

    def without(self, *parts: "Documents") -> Self:
        """Less some parts of it, which don't overlap."""
        return self.within(np.concatenate([self.spans, *(part.spans for part in parts)]))

    def parts(self, cuts: Places | None = None) -> Places:
        """The spans, cut at these places, or by default where each document begins."""
        edges = np.union1d(self.spans, self.firsts if cuts is None else cuts)
        inside = np.searchsorted(self.spans.ravel(), edges[:-1], "right") % 2 == 1
        return np.c_[edges[:-1], edges[1:]][inside]

    def boundary(self, first: int, last: int) -> int:
        """The latest start of a line in (first, last]; else of a word; else of a character."""
        if (
            found := self.text.rfind(b"\n", first, last) + 1
            or self.text.rfind(b" ", first, last) + 1
        ):
            return found
        while self.text[last] & 0xC0 == 0x80:
            last -= 1
        return last

    def blocks(self, start: int, stop: int, size: int) -> Iterator[tuple[int, bytes]]:
        """A span's bytes, at most `size` at a time, each block with its place."""
        while start < stop:
            end = stop if stop - start <= size else self.boundary(start, start + size)
            yield start, self.text[start:end]
            if start // _PAGES_KEPT < end // _PAGES_KEPT and hasattr(self.text, "madvise"):
                self.text.madvise(mmap.MADV_DONTNEED)
            start = end

    def pieces(self, start: int, stop: int) -> Iterator[Piece]:
        """A span's text, as strings of many lines or of a part of one, and as lists of tokens."""
        for _, block in self.blocks(start, stop, PIECE_CHARS):
            text = block.decode(errors="surrogateescape")
            for piece in _TOKEN_LIST.split(text) if TOKEN in text else [text]:
                tokens = piece.replace(TOKEN, "").split(" ") if piece[:1] == TOKEN else []
                yield [*map(_unescaped, tokens)] if ESCAPE in piece else tokens or piece

    def own_bytes(self) -> int:
        """Without the marks of token lists."""
        blocks = (b for a, z in self.spans.tolist() for _, b in self.blocks(a, z, PIECE_CHARS))
        marked = (block for block in blocks if b"\xff" in block)
        return len(self) - sum(b.count(b"\xff") + b.count(b"\xfe") * 3 // 2 for b in marked)

    def _rows(self) -> Iterator[dict[Any, Any]]:
        with (self.folder / "columns.jsonl").open("rb") as file:
            yield from map(json.loads, file)


def _unescaped(token: str) -> str:
    return _ESCAPED.sub(lambda found: chr(int(found[1])), token)
