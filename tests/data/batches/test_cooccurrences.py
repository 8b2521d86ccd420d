from collections import Counter
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnlm_jax import UserError
from nnlm_jax.data.batches import cooccurrences as cooccurrence
from nnlm_jax.data.batches.cooccurrences import ShuffledCells, cell_groups
from nnlm_jax.data.batches.examples import batches


def cells(corpus, window):
    groups = cell_groups(corpus.splits["train"], len(corpus.vocab), window)
    found = [
        (tuple(corpus.vocab.decode([group["word"], context])), count)
        for group in groups
        for context, count in zip(group["contexts"], group["counts"], strict=True)
        if count
    ]
    assert len(dict(found)) == len(found)
    return dict(found)


def test_a_count_on_paper(prepare):
    half = {("a", "b"): 1, ("b", "c"): 1, ("a", "c"): 0.5}
    assert cells(prepare(["a b c", "d"]), 2) == half | {(b, a): x for (a, b), x in half.items()}
    with pytest.raises(UserError, match="two words"):
        cells(prepare(["a", "b"]), 2)


a_line = st.lists(st.sampled_from([*"aaaaaabbbcdefghijklmnopqrstuvw", "<unk>"]), max_size=60)


@given(st.lists(a_line, max_size=5), st.integers(1, 20), st.sampled_from([50, 400, 10**6]))
def test_counts_match_a_plain_loop_however_little_is_done_at_once(prepare, lines, window, at_once):
    lines, expected = [*lines, ["a", "b"]], Counter()
    for line in lines:
        words = [word for word in line if word != "<unk>"]
        for i, j in np.ndindex(len(words), len(words)):
            if 0 < abs(i - j) <= window:
                expected[words[i], words[j]] += 1 / abs(i - j)
    with mock.patch.object(cooccurrence, "_NEIGHBOURS_AT_ONCE", at_once):
        assert cells(prepare(lines), window) == pytest.approx(expected, rel=1e-6)


def test_counts_are_cached_and_an_epoch_has_each_once(prepare, lines, monkeypatch):
    corpus = prepare(lines)
    expected = cells(corpus, 4)
    monkeypatch.delattr(cooccurrence, "_rows")
    examples = ShuffledCells(cell_groups(corpus.splits["train"], len(corpus.vocab), 4), 7, 0)
    counts = batches(examples, examples.steps_per_epoch, examples.steps_per_epoch)["counts"]
    assert sorted(counts[counts > 0]) == sorted(expected.values())
