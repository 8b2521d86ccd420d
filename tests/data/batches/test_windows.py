import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnlm_jax
from nnlm_jax.data.batches.examples import batches, shuffled
from nnlm_jax.data.batches.windows import ShuffledWindows, Windows
from nnlm_jax.kernels.windows import CompiledWindows

BOS, EOS = 99, 1
a_file = st.lists(st.lists(st.integers(2, 9), min_size=1, max_size=7), min_size=1, max_size=4)


@given(st.lists(a_file, min_size=1, max_size=3), st.integers(1, 9), st.booleans())
def test_windows_match_a_plain_loop(files, width, across_lines):
    ids, starts, expected = [], [], []
    for file in files:
        starts.append(len(ids))
        history = [BOS] * width
        for line in file:
            history = history if across_lines else [BOS] * width
            for token in [*line, EOS]:
                expected.append(history[-width:])
                history.append(token)
                ids.append(token)
    windows = Windows(np.array(ids), np.array(starts), width, across_lines, BOS)
    assert windows.contexts(np.arange(len(ids))).tolist() == expected
    assert CompiledWindows(**vars(windows)).contexts(np.arange(len(ids))).tolist() == expected


@given(st.integers(1, 3000), st.integers(0, 2**32 - 1))
def test_the_shuffle_is_a_permutation(size, seed):
    assert sorted(shuffled(np.arange(size), size, seed, 0)) == list(range(size))


def test_shuffles_are_unrelated_and_reach_past_32_bits():
    places = np.arange(20_000)
    orders = [shuffled(places, len(places), *key) for key in [(0, 0), (0, 1), (1, 0)]]
    correlations = np.corrcoef([places, *orders, np.roll(orders[0], 1)]) - np.eye(5)
    assert np.abs(correlations).max() < 0.03
    assert shuffled(places, 10**10, 0, 0).mean() == pytest.approx(5e9, rel=0.02)


@given(st.integers(1, 200), st.integers(1, 64), st.integers(0, 3))
def test_an_epoch_has_each_window_once(size, batch_size, epoch):
    windows = Windows(np.arange(size) + 2, np.array([0]), 2, False, 0)
    examples = ShuffledWindows(windows, batch_size, seed=1)
    made = batches(examples, epoch * examples.steps_per_epoch, examples.steps_per_epoch)
    assert sorted(made["target"][made["weight"] == 1]) == windows.ids.tolist()


def test_windows_for_users_are_a_plain_dataset():
    dataset = nnlm_jax.windows(["a b c", "d e"], context=2)["train"]
    name = dataset.features["target"].int2str
    assert [" ".join(name([*row["context"], row["target"]])) for row in dataset] == [
        "<s> <s> a",
        "<s> a b",
        "a b c",
        "b c </s>",
        "<s> <s> d",
        "<s> d e",
        "d e </s>",
    ]
    assert dataset.shuffle(seed=0).with_format("numpy")[:4]["context"].shape == (4, 2)


def test_a_window_stays_inside_its_file(tmp_path):
    (tmp_path / "1.txt").write_text("a\nb")
    (tmp_path / "2.txt").write_text("c")
    dataset = nnlm_jax.windows(tmp_path, context=2, across_lines=True)["train"]
    name = dataset.features["target"].int2str
    assert (name(dataset[2]["context"]), name(dataset[4]["context"])) == (
        ["a", "</s>"],
        ["<s>"] * 2,
    )
