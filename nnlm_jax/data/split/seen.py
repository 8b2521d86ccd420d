"""What a model has trained on, as hashes, and how much of another text that is."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data import mapped
from nnlm_jax.data.read.documents import Documents, Mask
from nnlm_jax.data.split.lines import STRETCH_BIT, Hashes, Lines, as_sentences, lines_of

FAR_COMMONER = 8  # times the median line's count
FEWEST_LETTERS = 200  # fewer make no validation text, and no leak
# How much of a text may have been seen. The splits of public corpora share up to 0.02, which their
# published figures include, so a corpus's own splits are given some room.
OWN_SPLITS, OTHER_TEXT = 0.05, 0.02
NEXT_TO_NOTHING = 0.1  # of the smaller of two texts
_HEADING = 64  # letters, at most
_CHUNK, _START_BITS = 1 << 20, 21


class Found(NamedTuple):
    """Three masks over a text's lines. Each lies within the next."""

    telling: Mask  # seen, and no heading that any sample of the corpus would have
    surely: Mask
    perhaps: Mask  # a copy with other line breaks ends somewhere between two anchors


@dataclass(frozen=True, eq=False)
class Seen:
    """A training text.

    Attributes:
        hashes: of its lines, stretches and sentences, sorted, each as often as the text has it.
            None if the text is unknown.
        kind: the name under which a run records it.
    """

    hashes: Hashes | None = None
    kind: str = "lines"

    @classmethod
    def of(cls, lines: Lines, chosen: Mask | None = None) -> "Seen":
        """Of the chosen lines, or else of all."""
        chosen = np.ones(len(lines), bool) if chosen is None else chosen
        spool = mapped.Spool(np.uint64)
        masks = chosen, ~lines.touching(~chosen), chosen[lines.homes]
        for hashes, kept in zip(
            (lines.hashes, lines.stretches, lines.sentences), masks, strict=True
        ):
            for at, some in enumerate(mapped.chunks(hashes, _CHUNK)):
                spool.append(some[kept[at * _CHUNK : (at + 1) * _CHUNK]])
        (hashes := spool.array()).sort()
        return cls(hashes)

    @cached_property
    def common(self) -> float:
        """The count above which a line is far commoner than the rest, as `yes .` is in dialogue."""
        assert self.hashes is not None
        sample = self.hashes[:_CHUNK]  # a fair one, as hashes are sorted
        counts = np.unique(sample[sample < STRETCH_BIT], return_counts=True)[1]
        return FAR_COMMONER * float(np.median(counts))

    def found_in(self, lines: Lines) -> Found:
        if self.hashes is None:
            return Found(*np.zeros((3, len(lines)), bool))
        counts, stretches = (counts_in(self.hashes, x) for x in (lines.hashes, lines.stretches))
        known, is_copy = counts > 0, (stretches > 0) & (stretches <= self.common)
        copies = lines.covers(lines.firsts[is_copy], lines.stops[is_copy])
        surely = known | (2 * copies > lines.covers(lines.firsts, lines.stops))
        # Known lines account for a stretch exactly. Any other copy may reach past its anchors.
        at = np.flatnonzero(is_copy & lines.touching(~known))
        firsts, stops = np.append(0, lines.firsts), np.append(lines.stops, [len(lines)] * 2)
        near = lines.covers(firsts[at], stops[at + 2]) > 0
        headings = (counts > self.common) & (lines.letters <= _HEADING) & (not lines.text.label)
        return Found(surely & ~headings, surely, surely | near)


class Overlap(NamedTuple):
    """How a text stands to all that some models have trained on."""

    share: float  # of its letters that they have seen
    is_leak: bool  # whether that is more than is tolerated
    unseen: Documents | None  # the rest of it, or None if that is too little to score


def overlap(seen: Sequence[Seen], text: Documents, tolerated: float) -> Overlap:
    lines = lines_of(text)
    total = max(int(lines.letters.sum()), 1)
    found = found_in(seen, lines)
    telling, surely, perhaps = (int(lines.letters[mask].sum()) for mask in found)
    is_leak = telling > (tolerated and max(tolerated * total, FEWEST_LETTERS))
    has_rest = total - perhaps >= min(max(OTHER_TEXT * total, FEWEST_LETTERS), total / 2)
    return Overlap(surely / total, is_leak, lines.documents(~found.perhaps) if has_rest else None)


def found_in(seen: Sequence[Seen], lines: Lines) -> Found:
    """The lines that any of the texts has."""
    return Found(*np.any([each.found_in(lines) for each in (Seen(), *seen)], 0))


def documents_seen(seen: Sequence[Seen], text: Documents) -> Mask:
    """The documents whose every line the texts have, as a line or as a sentence of one."""
    found = found_in(seen, lines := lines_of(text)).surely
    for each in seen:
        found |= each.hashes is not None and counts_in(each.hashes, as_sentences(lines.hashes)) > 0
    return np.bincount(text.numbers(lines.spans[:, 0]), ~found, len(text.firsts)) == 0


def counts_in(ordered: Hashes, hashes: Hashes) -> NDArray[np.int32]:
    """How often a sorted array has each of the hashes."""
    counts, has_start = np.zeros(len(hashes), np.int32), np.zeros(1 << _START_BITS, bool)
    for some in mapped.chunks(ordered, _CHUNK):  # which rules most of them out without a search
        has_start[some >> np.uint64(64 - _START_BITS)] = True
    for at, some in enumerate(mapped.chunks(hashes, _CHUNK)):
        order = np.flatnonzero(has_start[some >> np.uint64(64 - _START_BITS)])
        order = order[some[order].argsort()]  # a search in order stays in the cache
        firsts, stops = (ordered.searchsorted(some[order], side) for side in ("left", "right"))
        counts[at * _CHUNK + order] = stops - firsts
    return counts
