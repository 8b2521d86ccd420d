"""A text's lines, each with a hash by which it is known again in any other text.

A hash is of the letters alone, in lower case and without white space, so a line is the same under
every tokenizer. A copy with other line breaks is known by its stretches: each runs from an anchor
to the first anchor that is 96 or more letters on. An anchor is a place where the hash of the next
eight letters is small, so the same text has the same anchors wherever it stands.

"Letters" are the bytes that aren't white space. A very long line counts as several, cut at anchors.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data import mapped
from nnlm_jax.data.read.documents import Documents, Mask, Places
from nnlm_jax.data.vocab import lowered
from nnlm_jax.support.machine import map_ahead

Hashes = NDArray[np.uint64]

STRETCH_BIT = np.uint64(1 << 63)  # set in a stretch's or a sentence's hash, and in no line's
_BLOCK = 1 << 18  # bytes that are hashed at a time, which a core's cache can hold
_ANCHOR = np.uint64(2**64 // 64)  # one place in 64 has a hash below this
_STRETCH = 96  # letters, which are too many to recur by chance
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Lines:
    """All the arrays are mapped from disk.

    Attributes:
        spans, letters, hashes: for each line, its bytes, its number of letters, and its hash.
        stretches, firsts, stops: for each stretch, its hash and the lines that it touches.
        sentences, homes: for each sentence that shares a line with others, its hash and that line.
    """

    text: Documents
    spans: Places
    letters: NDArray[np.int32]
    hashes: Hashes
    stretches: Hashes
    firsts: Places
    stops: Places
    sentences: Hashes
    homes: Places

    def __len__(self) -> int:
        return len(self.hashes)

    def documents(self, chosen: Mask) -> Documents:
        """The text of the chosen lines."""
        return self.text.within(self.spans[chosen])

    def among(self, part: Documents) -> Mask:
        """The lines of which any byte belongs to a part of the same text."""
        firsts = np.searchsorted(self.spans[:, 1], part.spans[:, 0], "right")
        return self.covers(firsts, np.searchsorted(self.spans[:, 0], part.spans[:, 1])) > 0

    def covers(self, firsts: Places, stops: Places) -> NDArray[np.int32]:
        """For each line, how many of these ranges of lines have it."""
        steps = np.zeros(len(self) + 1, np.int32)
        np.add.at(steps, firsts, np.int32(1))
        np.subtract.at(steps, stops, np.int32(1))
        return steps.cumsum(out=steps)[:-1]

    def touching(self, chosen: Mask) -> Mask:
        """The stretches that touch any of the chosen lines."""
        before = np.zeros(len(self) + 1, np.int32)
        np.cumsum(chosen, out=before[1:])
        each = zip(*(mapped.chunks(x, _BLOCK) for x in (self.firsts, self.stops)), strict=True)
        return np.concatenate([np.zeros(0, bool), *(before[b] > before[a] for a, b in each)])


def lines_of(text: Documents) -> Lines:
    """In labelled text, each document is one line."""
    kinds = np.int64, np.int32, np.uint64, np.uint64, np.int64, np.int64, np.uint64, np.int64
    spools, hashed = [*map(mapped.Spool, kinds)], partial(_hashed, text, longest_line(text))
    for *found, firsts, stops, sentences, homes in map_ahead(hashed, _blocks(text)):
        done = spools[1].size
        found += firsts + done, stops + done, sentences, homes + done
        for spool, part in zip(spools, found, strict=True):
            spool.append(part)
    spans, *others = (spool.array() for spool in spools)
    return Lines(text, spans.reshape(-1, 2), *others)


def longest_line(text: Documents) -> int:
    """The bytes of the longest line that is never cut. A short text needs shorter parts."""
    return min(max(len(text) // 50, 512), 8192)


def mixed(numbers: Hashes) -> Hashes:
    """Each bit of the result depends on many bits of the number."""
    numbers = numbers * _MULTIPLIER
    numbers ^= numbers >> np.uint64(29)
    return numbers


def as_sentences(lines: Hashes) -> Hashes:
    """The hashes that these lines have where each is one sentence of a longer line."""
    return mixed(lines) | STRETCH_BIT


def _blocks(text: Documents) -> Iterator[tuple[int, bytes]]:
    if text.label is None:
        return (block for a, b in text.spans.tolist() for block in text.blocks(a, b, _BLOCK))
    cuts = text.firsts[np.unique(text.firsts // _BLOCK, return_index=True)[1]]
    return ((start, text.text[start:stop]) for start, stop in text.parts(cuts).tolist())


def _hashed(text: Documents, longest: int, block: tuple[int, bytes]) -> tuple[np.ndarray, ...]:
    """The fields of `Lines`, for one block."""
    start, raw = block[0], np.frombuffer(_in_lower_case(block[1]), np.uint8)
    places = np.flatnonzero((raw > 32) & (raw < 0xFE))  # of the letters
    raw.take(places, out=(letters := np.zeros(len(places) + 8, np.uint8))[:-8], mode="clip")
    eights = np.ndarray(len(places) + 1, "<u8", letters, strides=1)  # the next eight, as a number
    each = mixed(eights)
    anchors = np.flatnonzero(each[:-8] < _ANCHOR)
    sums = np.empty(len(each) + 1, np.uint64)  # so that any range's hash is a difference
    sums[0] = 0
    each.cumsum(out=sums[1:])

    if text.label is None:
        edges = np.union1d([0, len(raw)], np.flatnonzero(raw == 10) + 1)
        edges = np.union1d(edges, _cuts(raw, places, anchors, edges, longest))
    else:
        rows = text.firsts[slice(*text.firsts.searchsorted([start, start + len(raw)]))]
        edges = np.union1d([0, len(raw)], rows - start)

    def hashes(first: Places, stop: Places) -> Hashes:
        opening = eights[first] << (8 * np.maximum(8 - (stop - first), 0)).astype(np.uint64)
        whole = sums[np.maximum(stop - 7, first)] - sums[first] + mixed(mixed(opening))
        return mixed(whole) & ~STRETCH_BIT

    ends = places.searchsorted(edges)
    lines = start + np.c_[edges[:-1], edges[1:]], np.diff(ends), hashes(ends[:-1], ends[1:])

    later = anchors.searchsorted(anchors + _STRETCH)
    a, b = anchors[later < len(anchors)], anchors[later[later < len(anchors)]]
    touched = ends.searchsorted(a, "right") - 1, ends.searchsorted(b + 8)
    stretches = mixed(sums[b] - sums[a]) | STRETCH_BIT, *touched

    marks = np.flatnonzero((letters == ord(".")) | (letters == ord("?")) | (letters == ord("!")))
    bounds = np.union1d(ends, marks + 1)
    homes = ends.searchsorted(bounds[:-1], "right") - 1
    at = np.flatnonzero(np.bincount(homes)[homes] > 1)
    return *lines, *stretches, as_sentences(hashes(bounds[at], bounds[at + 1])), homes[at]


def _cuts(raw: np.ndarray, places: Places, anchors: Places, edges: Places, longest: int) -> Places:
    """In long lines, the start of the word at each anchor that is far from the anchor before."""
    cuts = places[anchors[1:][np.diff(anchors) >= _STRETCH]]
    cuts = cuts[np.diff(edges)[edges.searchsorted(cuts, "right") - 1] > longest]
    if not len(cuts):
        return cuts
    back = np.lib.stride_tricks.sliding_window_view(raw, _STRETCH)[cuts + 1 - _STRETCH, ::-1]
    is_space = (back == 32) | (back == 10)
    # Text without spaces is cut at the start of a character.
    return cuts - np.where(is_space.any(1), is_space.argmax(1) - 1, (back & 0xC0 != 0x80).argmax(1))


def _in_lower_case(block: bytes) -> bytes:
    """Of the same length, so that its places are the text's."""
    if block.isascii():
        return block.lower()
    text = block.decode(errors="surrogateescape")
    for letter, stand_in in _resized().items():
        text = text.replace(letter, stand_in)
    return text.lower().encode(errors="surrogateescape")


@cache
def _resized() -> dict[str, str]:
    """The few letters, such as İ, whose lower case has another length. A tab fills the place up."""
    found = {}
    for letter in map(chr, range(0xA800)):
        if len(letter.lower().encode()) != (size := len(letter.encode())):
            lower = lowered(letter).encode()
            found[letter] = (lower if len(lower) < size else b"").ljust(size, b"\t").decode()
    return found
