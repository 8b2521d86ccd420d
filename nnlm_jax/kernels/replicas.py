"""Replicas' copies of a table's rows, and their merging at the end of a round.

A replica copies a row when it first uses it, so its memory grows with the rows that a round
touches. `training.step` has the same merge in JAX, with its equation.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.kernels import Floats, Places, strips
from nnlm_jax.kernels.compiling import lowest_bit, part, prefetch, short_loops
from nnlm_jax.kernels.strips import axpy, dot, load, store, zeros

f32, u64 = np.float32, np.uint64

GROUP = 64  # rows whose flags share an integer, and which one thread merges


class Copies(NamedTuple):
    """Of one table. A copy's strips lie side by side, so `values[replica][n:]` is strip n."""

    values: Floats  # [replicas, capacity, WIDTH], in the order of first use
    rates: Floats  # [replicas, capacity]
    rows: Places  # [replicas, capacity]: the row that each is a copy of
    places: Places  # [replicas, rows]: where each row's copy is, if it has one
    held: NDArray[np.uint64]  # [replicas, groups]: a bit for each row that has one

    @classmethod
    def of(cls, table: Floats, replicas: int, most: int) -> "Copies":
        """With room for `most` rows in each. The system commits only the pages that are used."""
        count, rows, _ = table.shape
        size = replicas, count * min(most, rows)
        values = strips.blank(*size)
        places = np.zeros((replicas, rows), np.uint32)
        held = np.zeros((replicas, -(-rows // GROUP)), u64)
        return cls(values, np.zeros(size, f32), np.zeros(size, np.uint32), places, held)


@part
def forget(copies: Copies, replica: int) -> None:
    for group in range(copies.held.shape[1]):
        copies.held[replica, group] = 0


@part
def localise(
    ids: Places, table: Floats, rates: Floats, copies: Copies, replica: int, used: int
) -> int:
    """Replaces each id by the place of its row's copy. Returns how many places are now `used`."""
    short_loops()
    places, held, rows = copies.places[replica], copies.held[replica], copies.rows[replica]
    first, values = used, copies.values[replica]
    for at in range(len(ids)):
        row = u64(ids[at])
        group, bit = row // u64(GROUP), u64(1) << row % u64(GROUP)
        if not held[group] & bit:
            held[group] |= bit
            places[row], rows[used] = used, row
            used += len(table)
            prefetch(rates, row)
            for strip in range(len(table)):
                strips.fetch(table[strip], row)
        ids[at] = places[row]
    for place in range(first, used, len(table)):
        copies.rates[replica, place] = rates[rows[place]]
        for strip in range(len(table)):
            store(values, place + strip, load(table[strip], rows[place]))
    return used


@part
def merge(
    table: Floats,
    copies: Copies,
    shrinks: bool,
    sums: Floats,
    squares: Floats,
    thread: int,
    threads: int,
) -> None:
    """Merges a thread's share of the rows. `sums` and `squares` are zeros before and after.

    A row's moves are added in the order of the replicas, so the threads don't change its bits.
    """
    short_loops()
    replicas, groups = copies.held.shape
    for group in range(thread, groups, threads):
        first, moved, ahead = group * GROUP, u64(0), min(group + threads, groups - 1)
        for replica in range(replicas):
            values, places = copies.values[replica], copies.places[replica]
            bits = copies.held[replica, ahead]
            while bits:
                for strip in range(len(table)):
                    strips.fetch(values, places[ahead * GROUP + lowest_bit(bits)] + strip)
                bits &= bits - u64(1)
            bits = copies.held[replica, group]
            moved |= bits
            while bits:
                n = lowest_bit(bits)
                for strip in range(len(table)):
                    copy = load(values, places[first + n] + strip)
                    move = axpy(-1, load(table[strip], first + n), copy)
                    store(sums[strip], n, axpy(1, move, load(sums[strip], n)))
                    squares[n] += dot(move, move)
                bits &= bits - u64(1)
        while moved:
            n, length = lowest_bit(moved), f32(0)
            for strip in range(len(table)):
                length += dot(load(sums[strip], n), load(sums[strip], n))
            share = squares[n] / length if shrinks and length > squares[n] else f32(1)
            for strip in range(len(table)):
                merged = axpy(share, load(sums[strip], n), load(table[strip], first + n))
                store(table[strip], first + n, merged)
                store(sums[strip], n, zeros())
            squares[n] = 0
            moved &= moved - u64(1)
