"""How formats 1 and 2 knew a training text: by a sorted array of hashes of its tokens' spellings.

It has the text's lines, but for short and common ones; passages of about 30 words, whatever their
line breaks; and each of the run's held-out splits as a whole. Saved runs depend on every number.
"""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data import mapped
from nnlm_jax.data.fit.numbering import Numbered, tokenise
from nnlm_jax.data.fit.phrases import join_phrases
from nnlm_jax.data.fit.reader import Reader
from nnlm_jax.data.fit.tokenizer import Tokenizer
from nnlm_jax.data.read.documents import Mask
from nnlm_jax.data.split.lines import Hashes, Lines
from nnlm_jax.data.split.seen import Found, Seen
from nnlm_jax.data.vocab import EOS
from nnlm_jax.support.machine import map_ahead

TOKENS = "tokens"  # the kind under which a run records a sketch
CHUNK = 1 << 17  # tokens that are hashed at a time, which a core's cache can hold
# A leak is more than this share of a text, and more than so many tokens.
_LEAK_SHARE, _LEAK_TOKENS = 0.02, 50
_OWN_SHARE = 0.05  # of a run's own held-out text. Public corpora's splits share up to 0.02
_PASSAGE_BYTES, _LONG_LINE_BYTES, _SHORTEST_LINE = 160, 64, 3
_LENGTH = np.uint64(15)  # the bits of a token's hash that hold its bytes, with a space
_BEGINS_A_PASSAGE = np.uint64(1 << 60)  # a hash below this
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class _Overlap(NamedTuple):
    seen: Mask  # the tokens that training has surely seen
    leaked: Mask  # if those amount to a leak, all that it may have seen, which must not be scored


class _Spans(NamedTuple):
    hashes: Hashes
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]
    is_long: Mask  # too long to be there twice by chance


@dataclass(frozen=True, eq=False)
class Sketch(Seen):
    reader: Reader | None = None  # that of the run which it is of

    def found_in(self, lines: Lines) -> Found:
        """The lines of which it has seen most tokens."""
        assert self.hashes is not None and self.reader is not None
        text = join_phrases(by_line(lines, self.reader.tokenizer), self.reader.vocab.phrases)
        hashes = hashes_of(text.types)
        found = overlap([self.hashes], map(hashes.take, mapped.chunks(text.numbers, CHUNK)))
        edges = np.append(text.offsets, len(text.numbers))
        surely, leaked = (np.diff(np.append(0, mask.cumsum())[edges]) for mask in found)
        surely = 2 * surely > np.diff(edges)
        return Found(surely, surely, surely | (leaked > 0))


def by_line(lines: Lines, tokenizer: Tokenizer) -> Numbered:
    """The text's tokens, with an offset for each line."""
    text = lines.text if lines.text.label else replace(lines.text, firsts=lines.spans[:, 0])
    return tokenise(text, tokenizer)


def share_seen(seen: Sequence[Seen], tokens: list[str]) -> float:
    sketches = [each.hashes for each in seen if each.hashes is not None]
    return float(overlap(sketches, mapped.chunks(hashes_of(tokens), CHUNK)).seen.mean())


def hashes_of(tokens: Iterable[str]) -> Hashes:
    spelt = [token.encode(errors="surrogatepass") for token in tokens]
    checksums, lengths = (
        np.fromiter(map(each, spelt), np.uint64) + 1 for each in (zlib.crc32, len)
    )
    mixed = checksums * _MULTIPLIER
    return (mixed ^ mixed >> 32) * _MULTIPLIER & ~_LENGTH | np.minimum(lengths, _LENGTH)


_END = hashes_of([EOS])[0]


def sketch_of(train: Iterable[Hashes], held_out: Iterable[Iterable[Hashes]]) -> Hashes:
    """Each text is given as its tokens' hashes, a chunk at a time."""
    found = [
        (lines.hashes, lines.is_long, passages.hashes)
        for lines, passages in map_ahead(_lines_and_passages, train)
    ]
    lines, is_long, passages = map(np.concatenate, zip(*found, strict=True))
    lines, firsts, counts = np.unique(lines, return_index=True, return_counts=True)
    is_long = is_long[firsts]
    copies = np.median(counts[is_long]) if is_long.any() else 1  # of the whole text
    wholes = np.array([_total(chunk.sum() for chunk in text) for text in held_out], np.uint64)
    return np.sort(np.concatenate([lines[is_long | (counts <= copies)], passages, wholes]))


def overlap(sketches: Sequence[Hashes], text: Iterable[Hashes]) -> _Overlap:
    masks, sums = [], []
    for chunk in text:
        spans = _lines_and_passages(chunk)
        masks.append([_seen(sketch, len(chunk), *spans) for sketch in sketches])
        sums.append(chunk.sum())
    (surely, perhaps), whole = np.concatenate(masks, -1).swapaxes(0, 1), np.array([_total(sums)])
    is_own = np.array([_has(sketch, whole)[0] for sketch in sketches])
    counts = ~is_own | (surely.mean(1) > _OWN_SHARE)
    is_leak = surely[counts].any(0).sum() > max(_LEAK_SHARE * surely.shape[1], _LEAK_TOKENS)
    return _Overlap(surely.any(0), perhaps[counts].any(0) & is_leak)


def copies_in(text: Iterable[Hashes], sketch: Hashes, of: Iterable[Hashes]) -> Mask:
    """The tokens of a text, with its `sketch`, that copy a line or a long stretch of another."""
    found = [[spans.hashes for spans in _lines_and_passages(chunk, True)] for chunk in of]
    lines, passages = map(np.concatenate, zip(*found, strict=True))
    known, masks = np.sort(np.append(lines[_has(sketch, lines)], passages)), []
    for chunk in text:
        each = _lines_and_passages(chunk, True)
        covered = [_covered(len(chunk), s.starts, s.stops, _has(known, s.hashes)) for s in each]
        masks.append(covered[0] | covered[1])
    return np.concatenate(masks)


def _lines_and_passages(tokens: Hashes, dense: bool = False) -> tuple[_Spans, _Spans]:
    """With `dense`, a passage begins at every word, and is no longer than a long line.

    A stretch's hash sums those of its pairs of neighbours, so one running sum gives all.
    """
    is_end = tokens == _END
    ends = np.flatnonzero(is_end)
    words = tokens[~is_end] if len(ends) else tokens
    pairs = (words[:-1] >> np.uint64(7) ^ words[1:]) * _MULTIPLIER
    sums = np.append(np.uint64(0), pairs.cumsum())
    words_before = ends - np.arange(len(ends))  # each line's end

    offsets = (words & _LENGTH).cumsum()

    first, last = np.append(0, words_before)[:-1], words_before - 1
    kept = last - first + 1 >= _SHORTEST_LINE
    first, last, starts = first[kept], last[kept], np.append(0, ends + 1)[:-1][kept]
    is_long = offsets[last] - offsets[first] + (words[first] & _LENGTH) > _LONG_LINE_BYTES
    lines = _Spans(sums[last] - sums[first], starts, ends[kept] + 1, is_long)

    first = np.arange(len(pairs)) if dense else np.flatnonzero(pairs < _BEGINS_A_PASSAGE)
    length = np.uint64(_LONG_LINE_BYTES if dense else _PASSAGE_BYTES)
    last = np.searchsorted(offsets, offsets[first] + length)
    first, last = first[last < len(words)], last[last < len(words)]
    start, end = (at + np.searchsorted(words_before, at, "right") for at in (first, last))
    return lines, _Spans(sums[last] - sums[first], start, end + 1, np.ones(len(first), bool))


def _seen(sketch: Hashes, size: int, lines: _Spans, passages: _Spans) -> tuple[Mask, Mask]:
    """The tokens that are surely in the sketch's text, and those that may be."""
    by_lines = _covered(size, lines.starts, lines.stops, _has(sketch, lines.hashes))
    (_, starts, stops, _), is_known = passages, _has(sketch, passages.hashes)
    # A stretch of seen text ends somewhere between its outermost passages and the next ones.
    widest = np.append(0, starts + 1)[:-1], np.append(stops - 1, size)[1:]
    is_mostly_known = 2 * is_known.sum() > len(is_known)
    before, after = (
        np.append(is_mostly_known, is_known)[:-1],
        np.append(is_known, is_mostly_known)[1:],
    )
    inner = np.where(before, widest[0], starts), np.where(after, widest[1], stops)
    by_passages = _covered(size, *inner, is_known)
    surely = by_lines | by_passages
    if (by_lines & by_passages).sum() > 0.8 * by_passages.sum():  # its lines tell it exactly
        return surely, surely
    return surely, surely | _covered(size, *widest, is_known)


def _covered(size: int, starts: NDArray, stops: NDArray, chosen: Mask) -> Mask:
    opened, closed = (np.bincount(edges[chosen], minlength=size + 1) for edges in (starts, stops))
    return (opened - closed).cumsum()[:-1] > 0


def _has(sketch: Hashes, hashes: Hashes) -> Mask:
    return np.searchsorted(sketch, hashes, "right") > np.searchsorted(sketch, hashes)


def _total(sums: Iterable[np.uint64]) -> np.uint64:
    return np.fromiter(sums, np.uint64).sum()
