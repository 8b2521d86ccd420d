import heapq
import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nnlm_jax.layers.trees import huffman_tree, learned_tree, random_tree


@given(st.lists(st.integers(1, 10**6), min_size=2, max_size=80))
def test_the_tree_is_an_optimal_prefix_code(counts):
    tree = huffman_tree(np.array(counts))
    depths = np.count_nonzero(tree.signs, axis=1)
    node_of_prefix = {}
    for nodes, signs, depth in zip(tree.nodes, tree.signs, depths, strict=True):
        for level in range(depth):
            assert node_of_prefix.setdefault(tuple(signs[:level]), nodes[level]) == nodes[level]
    assert sorted(node_of_prefix.values()) == list(range(len(counts) - 1))
    assert sum(2.0**-depths) == 1

    heap, least = sorted(counts), 0
    while len(heap) > 1:
        least += (merged := heapq.heappop(heap) + heapq.heappop(heap))
        heapq.heappush(heap, merged)
    assert depths @ counts == least


def test_ties_break_as_saved_runs_need():
    tree = huffman_tree(np.array([0, 2, 2, 1]))
    assert tree.signs.tolist() == [[-1, -1], [1, -1], [1, 1], [-1, 1]]


@given(st.integers(2, 70), st.integers(1, 3), st.integers(0, 9))
def test_any_split_tree_gives_a_distribution(words, values, seed):
    """Few values make many points the same."""
    random = np.random.default_rng(seed)
    points = random.integers(values, size=(words, 3)) * 10.0 ** random.integers(4, size=(words, 1))
    fewest = math.ceil(math.log2(words))
    for tree, spare in (random_tree(words, seed), 0), (learned_tree(points, np.ones(words)), 3):
        chances = np.append(random.random(tree.size), 0)[tree.nodes]
        branches = np.select([tree.signs > 0, tree.signs < 0], [chances, 1 - chances], 1)
        assert np.isclose(branches.prod(1).sum(), 1)
        assert set(tree.nodes[tree.signs != 0]) == set(range(words - 1))
        assert tree.nodes.shape[1] <= fewest + spare


def test_a_learned_tree_first_parts_the_two_clusters():
    random = np.random.default_rng(0)
    cluster = random.random(100) < 0.3
    points = random.normal(size=(100, 5)) + 6 * cluster[:, None]
    first = learned_tree(points, np.ones(100)).signs[:, 0]
    assert np.array_equal(first == first[0], cluster == cluster[0])
