"""Binary trees over the vocabulary, for the hierarchical softmax."""

import heapq
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import NDArray

_EXTRA_LEVELS = 3  # allowed beyond a balanced tree's depth; the longest path sets a step's cost
_ITERATIONS = 8


@dataclass(frozen=True, eq=False)
class Tree:
    """Each word's path from the root. There is one inner node fewer than there are words."""

    nodes: NDArray[np.int32]  # [words, depth]; past a path's end, the number of nodes
    signs: NDArray[np.int8]  # [words, depth]; +1 or -1 for the branch taken, and 0 past the end

    @property
    def size(self) -> int:
        return len(self.nodes) - 1

    def mass(self, weights: NDArray, sign: int | None = None) -> NDArray:
        """The summed weights of the words under each node, or under one of its branches."""
        taken = self.signs != 0 if sign is None else self.signs == sign
        return np.bincount(self.nodes[taken], np.repeat(weights, taken.sum(1)), self.size)


def huffman_tree(counts: NDArray[np.int64]) -> Tree:
    """Frequent words get short paths. Nodes are numbered from the root, by falling count.

    A saved run's tree is built again from its counts, so ties must always break as they do here.
    """
    words = len(counts)
    root = 2 * words - 2
    parents, branches = np.full(root + 1, root), np.zeros(root + 1, np.int8)
    heap = [(max(n, 1), word) for word, n in enumerate(counts.tolist())]
    heapq.heapify(heap)
    for node in range(words, root + 1):
        (few, left), (more, right) = heapq.heappop(heap), heapq.heappop(heap)
        parents[left], parents[right], branches[left], branches[right] = node, node, -1, 1
        heapq.heappush(heap, (few + more, node))

    return _tree_of(parents, branches)


def random_tree(words: int, seed: int) -> Tree:
    """A balanced tree, with the words at random leaves."""
    order = np.random.default_rng(seed).permutation(words)
    return _split_tree(order, lambda members, _: np.arange(len(members)) < len(members) // 2)


def learned_tree(points: NDArray[np.floating], weights: NDArray[np.floating]) -> Tree:
    """Splits the words in two by 2-means on their points, and then each half again."""
    deepest = math.ceil(math.log2(len(points))) + _EXTRA_LEVELS

    def halves(members: NDArray[np.intp], depth: int) -> NDArray[np.bool_]:
        x, w = points[members], weights[members]
        x = x - w @ x / w.sum()
        axis = x[np.argmax(w * np.square(x).sum(1))]
        for _ in range(_ITERATIONS):  # towards the first principal component
            axis = (w * (x @ axis)) @ x
            axis /= np.linalg.norm(axis) + 1e-30
        # Neither half may have more words than the remaining levels can hold.
        most = min(2 ** (deepest - depth - 1), len(x) - 1)
        middle = 0.0
        for _ in range(_ITERATIONS):
            places = x @ axis
            left = np.zeros(len(x), bool)
            left[np.argsort(places)[: np.clip((places < middle).sum(), len(x) - most, most)]] = True
            a, b = (w[side] @ x[side] / w[side].sum() for side in (left, ~left))
            axis, middle = b - a, (b @ b - a @ a) / 2
        return left

    return _split_tree(np.arange(len(points)), halves)


def _split_tree(
    words: NDArray[np.intp], halves: Callable[[NDArray[np.intp], int], NDArray[np.bool_]]
) -> Tree:
    root = 2 * len(words) - 2
    parents, branches = np.full(root + 1, root), np.zeros(root + 1, np.int8)
    queue, numbers = deque([(root, words, 0)]), count(root - 1, -1)
    while queue:
        node, members, depth = queue.popleft()
        left = halves(members, depth) if len(members) > 2 else np.array([True, False])
        for sign, half in ((-1, members[left]), (1, members[~left])):
            child = next(numbers) if len(half) > 1 else half[0]
            parents[child], branches[child] = node, sign
            if len(half) > 1:
                queue.append((child, half, depth + 1))
    return _tree_of(parents, branches)


def _tree_of(parents: NDArray[np.intp], branches: NDArray[np.int8]) -> Tree:
    """Builds the paths from each node's parent and branch. Words come first, and the root last."""
    root = len(parents) - 1
    words = root // 2 + 1
    climb = [np.arange(words)]
    while (climb[-1] != root).any():
        climb.append(parents[climb[-1]])
    upwards = np.stack(climb, 1)
    depths = (upwards != root).sum(1)
    level = depths[:, None] - 1 - np.arange(depths.max())  # reverses each path
    below = np.take_along_axis(upwards, np.maximum(level, 0), 1)
    nodes = np.where(level >= 0, root - parents[below], words - 1)
    return Tree(nodes.astype(np.int32), np.where(level >= 0, branches[below], 0).astype(np.int8))
