"""Finds the highest scores without sorting them all. Of equal scores, the earlier row wins."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.vectors.table import Matrix

Ids = NDArray[np.int64]

_GROUP = 64  # rows
_SCORES_AT_ONCE = 1 << 24
_FEWEST_QUERIES = 32  # at once, as each product reads the whole table


def highest(scores: Matrix, count: int) -> Ids:
    """The places of the `count` highest scores, the highest first."""
    places = np.arange(len(scores))
    if 0 < count < len(scores):
        places = places[~(scores < np.partition(scores, -count)[-count])]
    return places[np.argsort(-scores[places], kind="stable")[:count]]


def nearest(units: Matrix, queries: Matrix, own: Ids, count: int) -> Iterator[tuple[Ids, Matrix]]:
    """For some queries at a time: the rows of their `count` highest products, and the products.

    A query's `own` row is left out, unless it is -1.
    """
    size = min(max(_SCORES_AT_ONCE // len(units), _FEWEST_QUERIES), len(queries))
    padded = np.empty((0, 0), np.float32)
    for at in range(0, len(queries), max(size, 1)):
        some, rows = queries[at : at + size], own[at : at + size]
        if padded.shape[1] != len(some):
            padded = np.full((len(units) + -len(units) % _GROUP, len(some)), -np.inf, np.float32)
        np.matmul(units, some.T, out=padded[: len(units)])
        padded[rows[rows >= 0], np.flatnonzero(rows >= 0)] = -np.inf
        yield _highest_by_column(padded.reshape(_GROUP, -1, len(some)), count)


def _highest_by_column(scores: Matrix, count: int) -> tuple[Ids, Matrix]:
    """The highest lie in the groups with the highest maxima, so only those are searched.

    `scores` is [place in a group, group, query]. A group's rows lie far apart, as NumPy takes the
    maxima of a few long slices much faster than of many short ones.
    """
    maxima = np.ascontiguousarray(scores.max(0).T)
    stride = scores.shape[1]
    bounds = np.full(len(maxima), -np.inf, np.float32)
    if count <= stride:
        bounds = np.partition(maxima, -count)[:, -count]
    queries, groups = np.nonzero(maxima >= bounds[:, None])
    found = scores[:, groups, queries].T
    pairs, places = np.nonzero(found >= bounds[queries, None])
    queries, rows, found = queries[pairs], places * stride + groups[pairs], found[pairs, places]
    firsts = np.searchsorted(queries, np.arange(len(maxima)))
    best = np.lexsort((rows, -found, queries))[firsts[:, None] + np.arange(count)]
    return rows[best], found[best]
