"""Lists the pairs of word2vec's blocks of text, as a `Plan` for `logistic` to train on."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data.vocab import EOS_ID
from nnlm_jax.kernels import Floats, Places
from nnlm_jax.kernels.compiling import part, prefetch, short_loops
from nnlm_jax.kernels.logistic import Plan, fetch

u32 = np.uint32
Ints = NDArray[np.int32]

_NOISE, _SLOTS, _RADII = np.arange(3)  # the streams of random bits
_NONE = np.zeros(0, np.int32)


class Inputs(NamedTuple):
    window: int
    averaged: bool  # whether an input is a window's mean, as in CBOW, and not each of its words
    slots: int = 0  # for subwords: how many of a word's rows are sampled to represent it
    starts: Ints = _NONE  # each word's offset into `rows`
    rows: Ints = _NONE


class Outputs(NamedTuple):
    """A word's targets: its path in a hierarchical softmax, or its own row and noise words."""

    starts: Ints = _NONE
    path: Ints = _NONE  # 2 × node, plus 1 where the branch is positive
    shared: int = 0  # noise words per block
    weight: float = 0.0  # of each noise word
    edges: Ints = _NONE  # this and `guide` are those of `NoiseWords`
    guide: Ints = _NONE
    shift: int = 0

    @classmethod
    def paths(cls, nodes: Ints, signs: NDArray[np.int8]) -> "Outputs":
        starts = np.append(0, np.count_nonzero(signs, axis=1).cumsum()).astype(np.int32)
        return cls(starts, (2 * nodes + (signs > 0))[signs != 0].astype(np.int32))

    @classmethod
    def noise(cls, shared: int, negative: int, edges: Ints, guide: Ints, shift: int) -> "Outputs":
        return cls(_NONE, _NONE, shared, negative / shared, edges, guide, shift)


@part
def _scrambled(bits: np.uint32) -> np.uint32:
    bits = u32(u32(bits ^ (bits >> u32(15))) * u32(0x85EBCA6B))
    return u32(u32(bits ^ (bits >> u32(15))) * u32(0xC2B2AE35))


@part
def _random(noise: np.uint32, column: int, stream: int) -> np.uint32:
    """The same hash as `layers.dropout.random_bits`."""
    return _scrambled(u32(_scrambled(noise) + _scrambled(u32(column + (stream << 24)))))


@part
def _add_words(plan: Plan, i: int, words: Places, inputs: Inputs, noise: np.uint32) -> None:
    """Adds each of a block's words to the plan as an input, numbered from i."""
    short_loops()
    at, slots = plan.bags[i], u32(inputs.slots)
    for place, word in enumerate(words):
        if slots:
            first, size = inputs.starts[word], u32(inputs.starts[word + 1] - inputs.starts[word])
            offset = u32(_random(noise, place, _SLOTS) >> u32(8)) % size
            for slot in range(slots):
                plan.members[at + slot] = inputs.rows[first + u32(slot * size + offset) // slots]
            at, plan.gains[i + place] = at + slots, size / slots
        else:
            plan.members[at] = word
            at, plan.gains[i + place] = at + u32(1), 1
        plan.bags[i + place + 1] = at


@part
def _add_centres(
    plan: Plan,
    i: int,
    t: int,
    words: Places,
    inputs: Inputs,
    outputs: Outputs,
    noise: np.uint32,
    uses: Floats,
) -> tuple[int, int]:
    """Adds a tile for each centre word: its context against its targets. Returns the next i, t."""
    short_loops()
    base, window, start, stop = i, inputs.window, 0, 0
    ins, outs, pair = plan.tiles[t, 0], plan.tiles[t, 1], plan.tiles[t, 2]
    for centre in range(window, len(words) - window):
        if words[centre] <= EOS_ID:
            continue
        if centre >= stop:  # the centre has moved into another line
            start, stop = _line_around(words, centre)
        radius = 1 + (int(_random(noise, centre - window, _RADII) >> u32(16)) * window >> 16)
        first = max(centre - radius, start)
        size = min(centre + radius, stop - 1) - first
        if size == 0:
            continue

        if inputs.averaged:
            at = plan.bags[i]
            for n in range(size):
                plan.members[at + n] = words[first + n + (first + n >= centre)]
            plan.gains[i], plan.bags[i + 1], uses[i - base] = 1, at + size, 1
            plan.ins[ins], plan.times[ins] = i, 1
            i, size = i + 1, 1
        else:
            for n in range(size):
                place = first + n + (first + n >= centre)
                plan.ins[ins + n], plan.times[ins + n] = base + place, 1
                uses[place] += 1

        word, depth = words[centre], 1
        if outputs.shared:
            plan.outs[outs], plan.signs[outs] = word, 1
        else:
            depth = outputs.starts[word + 1] - outputs.starts[word]
            for n in range(depth):
                turn = outputs.path[outputs.starts[word] + n]
                plan.outs[outs + n], plan.signs[outs + n] = turn >> 1, 2 * (turn & 1) - 1
        ins, outs, pair, t = ins + size, outs + depth, pair + size * depth, t + 1
        plan.tiles[t, 0], plan.tiles[t, 1], plan.tiles[t, 2] = ins, outs, pair
    return (i if inputs.averaged else i + len(words)), t


@part
def _line_around(words: Places, place: int) -> tuple[int, int]:
    start = stop = place
    while start and words[start - 1] > EOS_ID:
        start -= 1
    while stop < len(words) and words[stop] > EOS_ID:
        stop += 1
    return start, stop


@part
def _point(n: int, shared: int, noise: np.uint32) -> int:
    """The point of the cumulative distribution for a block's nth noise word, as in `NoiseWords`."""
    stride = u32((2**31 - 1) // shared)
    return n * int(stride) + int(u32(_random(noise, n, _NOISE) % stride))


@part
def _add_noise(
    plan: Plan, i: int, t: int, outputs: Outputs, noise: np.uint32, uses: Floats
) -> None:
    """Adds tile t: a block's inputs against its noise words, weighted by each input's uses."""
    short_loops()
    first, outs = plan.tiles[t, 0], plan.tiles[t, 1]
    for n in range(outputs.shared):
        point = _point(n, outputs.shared, noise)
        word = outputs.guide[point >> outputs.shift]
        word += outputs.edges[word] <= point  # usually enough, and needs no branch
        while outputs.edges[word] <= point:
            word += 1
        plan.outs[outs + n], plan.signs[outs + n] = word, -outputs.weight
    ins = first
    for n in range(len(uses)):
        plan.ins[ins], plan.times[ins] = i + n, uses[n]
        ins += uses[n] > 0
    plan.tiles[t + 1, 0], plan.tiles[t + 1, 1] = ins, outs + outputs.shared
    plan.tiles[t + 1, 2] = plan.tiles[t, 2] + (ins - first) * outputs.shared


@part
def _fetch_all(strip: Floats, rates: Floats, rows: Places) -> None:
    short_loops()
    for row in rows:
        fetch(strip, rates, row)


@part
def _prefetch_block(words: Places, inputs: Inputs, outputs: Outputs, noise: np.uint32) -> None:
    """Prefetches the entries that planning this block will read, to overlap their cache misses."""
    short_loops()
    if outputs.shared:
        for n in range(outputs.shared):
            prefetch(outputs.guide, _point(n, outputs.shared, noise) >> outputs.shift)
    else:
        for word in words[inputs.window : -inputs.window]:
            prefetch(outputs.path, outputs.starts[word])
            prefetch(outputs.path, outputs.starts[word + 1])
    if inputs.slots:
        for word in words:
            prefetch(inputs.rows, inputs.starts[word])
            prefetch(inputs.rows, inputs.starts[word + 1])


@part
def list_pairs(
    plan: Plan,
    words: Places,
    noise: Places,
    inputs: Inputs,
    outputs: Outputs,
    uses: Floats,
    strip: Floats,
    rates: Floats,
) -> tuple[int, int]:
    """Fills the plan with a step's blocks, and returns its numbers of inputs and of tiles.

    Meanwhile it prefetches the inputs' rows from a `strip` of E, unless that is empty.
    """
    i = t = 0
    for block in range(len(words)):
        text, bits, first = words[block], noise[block], i
        ahead = min(block + 1, len(words) - 1)
        _prefetch_block(words[ahead], inputs, outputs, noise[ahead])
        for place in range(len(uses)):
            uses[place] = 0
        if not inputs.averaged:
            _add_words(plan, i, text, inputs, bits)
        i, t = _add_centres(plan, i, t, text, inputs, outputs, bits, uses)
        if outputs.shared:
            _add_noise(plan, first, t, outputs, bits, uses)
            t += 1
        if len(strip):
            members = plan.members[plan.bags[first] : plan.bags[i]] if inputs.slots else text
            _fetch_all(strip, rates, members)
    return i, t
