"""The single pass over a source's text, which numbers the types in order of first appearance."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress, count, groupby, starmap
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data import mapped
from nnlm_jax.data.holdout import Span
from nnlm_jax.data.parallel import Portion, grouped, portion_of, tokenised
from nnlm_jax.data.sources import Part
from nnlm_jax.data.text import Piece
from nnlm_jax.data.tokenizer import Tokenizer
from nnlm_jax.data.vocab import EOS, EOS_ID, UNK
from nnlm_jax.support.console import progress
from nnlm_jax.support.errors import UserError

MAX_TOKEN_CHARS = 100_000
MAX_TYPES = 100_000_000  # about 15 GB of strings
_CHUNK = 1 << 20

Stream = Iterable[list[str]]


@dataclass(frozen=True)
class Numbered:
    """Spans of numbered tokens, memory-mapped from a temporary file."""

    numbers: NDArray[np.int32]
    spans: list[Span]  # a window stays inside one span
    labels: Sequence[str] = ()  # each line's label, if the text has labels

    def __len__(self) -> int:
        return sum(stop - start for start, stop in self.spans)

    def chunks(self, overlap: int = 0) -> Iterator[NDArray[np.int32]]:
        for start, stop in self.spans:
            yield from mapped.chunks(self.numbers[start:stop], _CHUNK, overlap)

    def lines(self) -> int:
        return sum(int(np.count_nonzero(chunk == EOS_ID)) for chunk in self.chunks())

    def counts(self, types: int) -> NDArray[np.int64]:
        counts = np.zeros(types, np.int64)
        for chunk in self.chunks():
            np.add.at(counts, chunk, 1)
        return counts

    def line_edges(self) -> NDArray[np.int64]:
        """0 and each line's end, as positions in the spans laid end to end."""
        edges, done = [np.zeros(1, np.int64)], 0
        for chunk in self.chunks():
            edges.append(done + np.flatnonzero(chunk == EOS_ID) + 1)
            done += len(chunk)
        return np.concatenate(edges)

    def where(self, chosen: NDArray[np.bool_]) -> "Numbered":
        """The chosen tokens. A new span begins after each gap."""
        kept = np.zeros(len(self.numbers), bool)
        for start, stop in self.spans:
            kept[start:stop] = True
        kept[kept] = chosen
        turns = np.flatnonzero(np.diff(kept, prepend=False, append=False))
        return self.within([(start, stop) for start, stop in turns.reshape(-1, 2).tolist()])

    def rows(self, chosen: NDArray[np.bool_]) -> "Numbered":
        """The chosen lines of labelled text, with their labels."""
        text = self.where(chosen.repeat(np.diff(self.line_edges())))
        return replace(text, labels=list(compress(self.labels, chosen)))

    def within(self, spans: Sequence[Span]) -> "Numbered":
        """The text restricted to these spans, which are split wherever a source file begins."""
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
        self.bytes = 0  # of the text so far, with one space or line break after each word

    @property
    def types(self) -> list[str]:
        return list(self._numbers)

    def read(self, parts: Sequence[Part], labelled: bool) -> Numbered:
        labels: list[str] = []

        def lines(rows: Iterable[Any]) -> Iterator[list[str]]:
            for pieces, label in rows:
                tokens = chain.from_iterable(self._tokenizer.stream(self._measured(pieces)))
                if line := [token for token in tokens if token != EOS]:
                    labels.append(label)
                    yield [*line, EOS]

        content: Any = (part.read() for part in parts)
        if labelled:
            portions = starmap(portion_of, grouped(map(lines, content)))
            return self._numbered(portions, labels, "reading")
        measured = map(self._measured, content)
        return self._numbered(tokenised(measured, self._tokenizer), labels, "reading")

    def add(self, tokens: list[str]) -> None:
        """Gives numbers to tokens that the text may lack."""
        self._numbers_of(tokens)

    def rewrite(self, text: Numbered, change: Callable[[Stream], Stream]) -> Numbered:
        """The text that results from applying `change` to each span's tokens."""
        types = np.array(self.types, object)
        spans = (replace(text, spans=[span]).chunks() for span in text.spans)
        streams = (change(types[chunk].tolist() for chunk in chunks) for chunks in spans)
        return self._numbered(starmap(portion_of, grouped(streams)), text.labels, "joining", True)

    def _measured(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        for piece in pieces:
            if self._tokenizer.name != "whitespace":  # whose tokens' own lengths give the same
                text = self._tokenizer.normalised(
                    piece if isinstance(piece, str) else " ".join(piece)
                )
                self.bytes += len(" ".join([*text.split(), ""]).encode(errors="surrogatepass"))
            yield piece

    def _numbered(
        self, portions: Iterable[Portion], labels: Sequence[str], task: str, mid_line: bool = False
    ) -> Numbered:
        """With `mid_line`, a part may begin inside a line, so a leading `</s>` is kept."""
        spans, total = [], 0
        with (
            tempfile.TemporaryFile(dir=self._scratch) as file,
            progress(task, unit=" tokens", unit_scale=True) as bar,
        ):
            for _, part in groupby(portions, lambda portion: portion.part):
                start, line_ended = total, not mid_line
                for portion in part:
                    chunk = self._numbers_of(portion.types)[portion.tokens]
                    if line_ended and len(chunk) and chunk[0] == EOS_ID:
                        chunk = chunk[1:]
                    if len(chunk):
                        line_ended = chunk[-1] == EOS_ID
                    file.write(chunk.data)
                    total += len(chunk)
                    bar.update(len(chunk))
                if total > start:
                    spans.append((start, total))
            file.flush()
            numbers = np.memmap(file, np.int32, "r") if total else np.zeros(0, np.int32)
        return Numbered(np.asarray(numbers), spans, labels)

    def _numbers_of(self, types: list[str]) -> NDArray[np.int32]:
        check_lengths(types)
        numbers = np.fromiter(map(self._number, types), np.int32, len(types))
        if len(self._numbers) > MAX_TYPES:
            raise UserError(
                f"The text has over {MAX_TYPES:,} different tokens, which is the limit. "
                "--tokenizer words and --lowercase make fewer."
            )
        return numbers


def check_lengths(types: list[str]) -> None:
    if len(longest := max(types, key=len, default="")) > MAX_TOKEN_CHARS:
        raise UserError(
            f"The token that begins {longest[:20]!r} has over {MAX_TOKEN_CHARS:,} "
            "characters. For text without spaces, use --tokenizer chars or jieba."
        )
