"""The one pass over a source's text: it numbers each token in order of first appearance."""

import tempfile
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data.holdout import Span
from nnlm_jax.data.sources import Part
from nnlm_jax.data.tokenizer import Tokenizer
from nnlm_jax.data.vocab import EOS, EOS_ID, UNK
from nnlm_jax.messages import UserError, progress

MAX_TOKEN_CHARS = 100_000
_CHUNK = 1 << 20

Stream = Iterable[list[str]]


@dataclass(frozen=True)
class Numbered:
    """Stretches of numbered text, memory-mapped from a file that vanishes with the process."""

    numbers: NDArray[np.int32]
    spans: list[Span]  # a window stays inside one span
    labels: Sequence[str] = ()  # of labelled text, each line's

    def __len__(self) -> int:
        return sum(stop - start for start, stop in self.spans)

    def chunks(self, overlap: int = 0) -> Iterator[NDArray[np.int32]]:
        for start, stop in self.spans:
            for at in range(start, stop, _CHUNK):
                yield self.numbers[at : min(at + _CHUNK + overlap, stop)]

    def lines(self) -> int:
        return sum(int(np.count_nonzero(chunk == EOS_ID)) for chunk in self.chunks())

    def counts(self, types: int) -> NDArray[np.int64]:
        counts = np.zeros(types, np.int64)
        for chunk in self.chunks():
            np.add.at(counts, chunk, 1)
        return counts

    def within(self, spans: Sequence[Span]) -> "Numbered":
        """Only these spans, cut again wherever a file begins."""
        starts = np.array([start for start, _ in self.spans])
        cut: list[Span] = []
        for start, stop in spans:
            inside = starts[np.searchsorted(starts, start, "right") : np.searchsorted(starts, stop)]
            edges = [start, *inside.tolist(), stop]
            cut += zip(edges, edges[1:], strict=False)
        return replace(self, spans=cut)


class Numbering:
    """Gives a token the same number in every split."""

    def __init__(self, tokenizer: Tokenizer, scratch: Path) -> None:
        self._tokenizer, self._scratch = tokenizer, scratch
        self._numbers: defaultdict[str, int] = defaultdict(count().__next__)
        self._number = self._numbers.__getitem__
        self._number(UNK)
        self._number(EOS)

    @property
    def types(self) -> list[str]:
        return list(self._numbers)

    def read(self, parts: Sequence[Part], labelled: bool) -> Numbered:
        labels: list[str] = []

        def lines(rows: Iterable[Any]) -> Iterator[list[str]]:
            for pieces, label in rows:
                tokens = chain.from_iterable(self._tokenizer.stream(pieces))
                if line := [token for token in tokens if token != EOS]:
                    labels.append(label)
                    yield [*line, EOS]

        stream: Any = lines if labelled else self._tokenizer.stream
        return self._numbered((stream(part.read()) for part in parts), labels, "reading")

    def rewrite(self, text: Numbered, change: Callable[[Stream], Stream]) -> Numbered:
        """The text with each span's tokens changed."""
        types = np.array(self.types, object)
        spans = (replace(text, spans=[span]).chunks() for span in text.spans)
        streams = (change(types[chunk].tolist() for chunk in chunks) for chunks in spans)
        return self._numbered(streams, text.labels, "joining")

    def _numbered(self, streams: Iterable[Stream], labels: Sequence[str], task: str) -> Numbered:
        spans, total = [], 0
        with (
            tempfile.TemporaryFile(dir=self._scratch) as file,
            progress(task, unit=" tokens", unit_scale=True) as bar,
        ):
            for stream in streams:
                start = total
                for chunk in self._chunks(stream):
                    file.write(chunk)
                    total += len(chunk)
                    bar.update(len(chunk))
                spans += [(start, total)] * (total > start)
            file.flush()
            numbers = np.memmap(file, np.int32, "r") if total else np.zeros(0, np.int32)
        return Numbered(np.asarray(numbers), spans, labels)

    def _chunks(self, stream: Stream) -> Iterator["array[int]"]:
        chunk = array("i")
        for tokens in stream:
            known = len(self._numbers)
            chunk.fromlist(list(map(self._number, tokens)))
            for token in islice(reversed(self._numbers), len(self._numbers) - known):
                if len(token) > MAX_TOKEN_CHARS:
                    raise UserError(
                        f"The token that begins {token[:20]!r} has over {MAX_TOKEN_CHARS:,} "
                        "characters. For text without spaces, use --tokenizer chars or jieba."
                    )
            if len(chunk) >= _CHUNK:
                yield chunk
                chunk = array("i")
        yield chunk
