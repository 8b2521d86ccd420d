"""Segments, cut from a split's flat ids by position. Like windows, they are never stored.

A segment has up to `length` neighbouring targets, and at each place the token before as its input.
It lies within one span: a line or, across lines, a file or a held-out passage.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data import mapped
from nnlm_jax.data.batches.examples import Batches, Places, round_keys, shuffled
from nnlm_jax.data.vocab import EOS_ID, UNK_ID

Positions = NDArray[np.int64]

_CHUNK = 1 << 20


@dataclass(frozen=True)
class Segments:
    ids: NDArray[np.int32]
    starts: Positions  # of files or passages
    length: int
    across_lines: bool
    bos_id: int

    @cached_property
    def edges(self) -> Positions:
        """Where each span starts, and last where the text ends."""
        edges = [np.append(self.starts, len(self.ids))]
        for n, chunk in enumerate(() if self.across_lines else mapped.chunks(self.ids, _CHUNK)):
            edges.append(n * _CHUNK + np.flatnonzero(chunk == EOS_ID) + 1)
        return np.unique(np.concatenate(edges))

    def span_of(self, positions: Positions) -> Positions:
        return np.searchsorted(self.edges, positions, "right") - 1

    def inputs(self, first: Positions, stop: Positions, width: int) -> NDArray[np.int32]:
        """For the targets from `first` to `stop`. `<s>` opens a span, and pads the segment."""
        places = first[..., None] + np.arange(width)
        blank = (places == self.edges[self.span_of(first), None]) | (places >= stop[..., None])
        return np.where(blank, self.bos_id, self.ids.take(places - 1, mode="clip"))

    def __len__(self) -> int:
        return int(self._before[-1])

    def numbered(self, numbers: Positions, shift: int = 0) -> Batches:
        """Training's segments, in which each token is a target of weight 1 once.

        Across lines, the cuts may be shifted back by less than `length`.
        """
        first, cut, stop = self.bounds(numbers, shift)
        places = first[..., None] + np.arange(self.length)
        counted = (places >= cut[..., None]) & (places < stop[..., None])
        return {
            "context": self.inputs(first, stop, self.length),
            "target": np.where(counted, self.ids.take(places, mode="clip"), UNK_ID),
            "weight": counted.astype(np.float32),
        }

    def bounds(self, numbers: Positions, shift: int = 0) -> tuple[Positions, Positions, Positions]:
        """Each segment's first place, its first target, and its end."""
        span = np.searchsorted(self._before, numbers, "right") - 1
        start, end = self.edges[span], self.edges[span + 1]
        cut = start + (numbers - self._before[span]) * self.length - shift
        stop = np.minimum(cut + self.length, end)
        # A span's last segment reaches back for context, in place of padding.
        return np.maximum(stop - self.length, start), cut, stop

    def targets(self, numbers: Positions, shift: int = 0) -> Positions:
        """How many each segment has."""
        first, cut, stop = self.bounds(numbers, shift)
        return np.maximum(stop - np.maximum(first, cut), 0)

    def in_order(self, size: int) -> Iterator[Batches]:
        for start in range(0, len(self), size):
            some = self.numbered(np.arange(start, min(start + size, len(self))))
            yield {name: array[some["weight"].any(1)] for name, array in some.items()}

    @cached_property
    def _before(self) -> Positions:
        """How many segments come before each span, with room for any shift."""
        room = np.diff(self.edges) + (self.length - 1 if self.across_lines else 0)
        return np.append(0, np.cumsum(-(-room // self.length)))


class PackedSegments:
    """The same segments within lines, but short ones share a row. "starts" marks each one."""

    across_lines = False

    def __init__(self, segments: Segments, keeps_order: bool = False) -> None:
        self._segments, self.ids, self.length = segments, segments.ids, segments.length
        first, _, stop = segments.bounds(np.arange(len(segments)))
        self._order, sizes = (_in_turn if keeps_order else _packed)(stop - first, self.length)
        self._rows = np.append(0, sizes.cumsum())  # where each row begins in that order
        self._before = np.append(0, (stop - first)[self._order].cumsum())
        self._targets = np.add.reduceat(segments.targets(self._order), self._rows[:-1])

    def __len__(self) -> int:
        return len(self._rows) - 1

    def numbered(self, numbers: Positions, shift: int = 0) -> Batches:
        """As `Segments.numbered`, for rows. Lines are never shifted."""
        begin, end = (self._before[self._rows[numbers + n], None] for n in (0, 1))
        slots = np.minimum(begin + np.arange(self.length), end - 1)
        is_filled = np.arange(self.length) < end - begin
        at = np.searchsorted(self._before, slots, "right") - 1
        first, cut, _ = self._segments.bounds(self._order[at])
        places = first + slots - self._before[at]
        counted = is_filled & (places >= cut)
        return {
            "context": self._segments.inputs(places, places + is_filled, 1)[..., 0],
            "target": np.where(counted, self.ids[places], UNK_ID),
            "weight": counted.astype(np.float32),
            "starts": places == first,
        }

    def targets(self, numbers: Positions, shift: int = 0) -> Positions:
        """How many each row has."""
        return self._targets[numbers]


def _in_turn(lengths: Positions, room: int) -> tuple[Positions, Positions]:
    """As `_packed`, but each row takes the next items for as long as they fit."""
    ends, rows = lengths.cumsum(), [0]
    reach = np.searchsorted(ends, ends - lengths + room, "right")
    while rows[-1] < len(lengths):
        rows.append(int(reach[rows[-1]]))
    return np.arange(len(lengths)), np.diff(rows)


def _packed(lengths: Positions, room: int) -> tuple[Positions, Positions]:
    """An order of the items, and how many each row takes: always the longest that still fits."""
    left = np.bincount(lengths, minlength=room + 1)
    by_length, ends = np.argsort(lengths, kind="stable"), left.cumsum()
    order, sizes = [], []
    while left.any():
        row, free = np.zeros_like(left), room  # how many of each length
        while len(fitting := np.flatnonzero((left > row)[: free + 1])):
            row[fitting[-1]] += 1
            free -= fitting[-1]
        used, columns = np.flatnonzero(row), []
        times = (left[used] // row[used]).min()  # all such rows at once
        for length in used.repeat(row[used]):
            columns.append(by_length[ends[length] - left[length] :][:times])
            left[length] -= times
        order.append(np.stack(columns, 1).ravel())
        sizes.append(np.full(times, len(columns)))
    return np.concatenate(order), np.concatenate(sizes)


@dataclass(frozen=True)
class ShuffledSegments:
    """Every token once an epoch. Across lines, each epoch cuts the text at other places."""

    segments: Segments | PackedSegments
    batch_size: int  # a batch's targets, on average
    seed: int
    shuffle: bool = True  # else they come in the text's order
    steps_per_call: int = 16

    @property
    def per_step(self) -> int:
        return max(round(self.batch_size * len(self.segments) / len(self.segments.ids)), 1)

    @property
    def steps_per_epoch(self) -> int:
        return -(-len(self.segments) // self.per_step)

    def at(self, epoch: int, places: Places) -> Batches:
        numbers, shift = self._chosen(epoch, places)
        batches = self.segments.numbered(numbers, shift)
        batches["weight"] *= (places < len(self.segments))[..., None]
        return batches | {"position": numbers.astype(np.uint32)}

    def tokens(self, epoch: int, places: Places) -> Positions:
        each = self.segments.targets(*self._chosen(epoch, places))
        return np.sum(each, axis=1, where=places < len(self.segments))

    def _chosen(self, epoch: int, places: Places) -> tuple[Positions, int]:
        """The segments' numbers, and how far the epoch shifts their cuts."""
        segments, size = self.segments, len(self.segments)
        numbers = shuffled(places % size, size, self.seed, epoch) if self.shuffle else places % size
        shift = int(round_keys(self.seed, epoch)[0]) % segments.length
        return numbers, shift if segments.across_lines else 0
