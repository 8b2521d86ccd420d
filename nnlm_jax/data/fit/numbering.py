"""A text's tokens as numbers, in order of first appearance. No vocabulary is needed yet."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data import mapped
from nnlm_jax.data.fit.parallel import BREAK, MARK, Portion, tokenised
from nnlm_jax.data.fit.tokenizer import Tokenizer
from nnlm_jax.data.read.documents import Documents, Mask, Places
from nnlm_jax.data.read.text import Piece
from nnlm_jax.data.vocab import BOS, EOS, EOS_ID, UNK
from nnlm_jax.support.console import progress
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.machine import release_memory

MAX_TOKEN_CHARS = 100_000
MAX_TYPES = 100_000_000  # about 15 GB of strings
CHUNK = 1 << 20
_MARK, _BOS = -2, -1


@dataclass(frozen=True)
class Numbered:
    """The tokens to predict in a text. Each part is a document, or what one span has of it.

    Attributes:
        numbers: each token's place among the `types`, mapped from a temporary file.
        offsets: where each part begins among them.
        is_start: for each part, whether a file or a span begins there.
        labels: each line's, if the text has labels.
        bytes: of the text.
    """

    numbers: NDArray[np.int32]
    types: list[str]
    offsets: Places
    is_start: Mask
    labels: Sequence[str] = ()
    bytes: int = 0

    @property
    def starts(self) -> Places:
        """The places past which no window reaches back."""
        return np.setdiff1d(self.offsets[self.is_start], len(self.numbers))

    def counts(self) -> NDArray[np.int64]:
        counts = np.zeros(len(self.types), np.int64)
        for chunk in mapped.chunks(self.numbers, CHUNK):
            np.add.at(counts, chunk, 1)
        return counts


def tokenise(
    text: Documents, tokenizer: Tokenizer, ends_lines: bool = False, types: Sequence[str] = ()
) -> Numbered:
    """One pass over the text.

    Args:
        text: If it has labels, each document becomes one line, and one with no token is left out.
        tokenizer: What cuts it.
        ends_lines: Add a `</s>` where a span stops inside a line, for windows that stop only there.
        types: Those of another text, whose numbers these tokens are to share.
    """
    parts = text.parts()

    def pieces() -> Iterator[Piece]:
        for start, stop in parts.tolist():
            yield BREAK
            yield from text.pieces(start, stop)
            yield "\n" * ends_lines

    numbers, types, offsets = number(tokenised(pieces(), tokenizer), types)
    is_start = np.isin(parts[:, 0], np.append(text.spans[:, 0], text.files))
    found = Numbered(numbers, types, offsets, is_start, (), text.own_bytes())
    return found if text.label is None else as_rows(found, text.labels[text.numbers(parts[:, 0])])


def as_rows(text: Numbered, labels: NDArray[np.str_]) -> Numbered:
    """Each part as one line, with its label. A part that has no token is left out."""
    is_word = text.numbers != EOS_ID
    edges = np.append(0, is_word.cumsum())[np.append(text.offsets, len(is_word))]
    kept = np.diff(edges) > 0
    numbers = np.insert(text.numbers[is_word], edges[1:][kept], EOS_ID)
    offsets = edges[:-1] + kept.cumsum() - kept
    return replace(text, numbers=numbers, offsets=offsets, labels=labels[kept].tolist())


def number(
    portions: Iterable[Portion], types: Sequence[str] = ()
) -> tuple[NDArray[np.int32], list[str], Places]:
    """The tokens' numbers, without `<s>` or a blank line's `</s>`; the types; each mark's place."""
    numbers: defaultdict[str, int] = defaultdict(count(_MARK).__next__)
    spool, marks, ended = mapped.Spool(np.int32), [np.zeros(0, np.int64)], True

    def numbers_of(some: list[str]) -> NDArray[np.int32]:
        check_lengths(some)
        return np.fromiter(map(numbers.__getitem__, some), np.int32, len(some))

    numbers_of([MARK, BOS, UNK, EOS, *types])
    with progress("tokenising", unit=" tokens", unit_scale=True) as bar:
        for portion in portions:
            chunk = numbers_of(portion.types).take(portion.tokens)
            if len(numbers) + _MARK > MAX_TYPES:
                raise UserError(
                    f"The text has over {MAX_TYPES:,} different tokens, which is the limit. "
                    "--tokenizer words and --lowercase make fewer."
                )
            unwritten = np.flatnonzero(chunk <= _BOS)
            at = (unwritten - np.arange(len(unwritten)))[chunk[unwritten] == _MARK]
            is_end = np.append(ended, (chunk := np.delete(chunk, unwritten)) == EOS_ID)
            blank, ended = np.flatnonzero(is_end[1:] & is_end[:-1]), is_end[-1]
            marks.append(spool.size + at - blank.searchsorted(at))
            spool.append(np.delete(chunk, blank) if len(blank) else chunk)
            bar.update(len(chunk))
            release_memory()
    return spool.array(), list(numbers)[-_MARK:], np.concatenate(marks)


def check_lengths(types: list[str]) -> None:
    if len(longest := max(types, key=len, default="")) > MAX_TOKEN_CHARS:
        raise UserError(
            f"The token that begins {longest[:20]!r} has over {MAX_TOKEN_CHARS:,} "
            "characters. For text without spaces, use --tokenizer chars or jieba."
        )
