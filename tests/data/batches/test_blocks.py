import numpy as np
import pytest
from gensim.models import Word2Vec
from hypothesis import given
from hypothesis import strategies as st

import nnlm_jax
from nnlm_jax.data.batches.blocks import ShuffledBlocks, keep_probabilities
from nnlm_jax.data.batches.examples import batches


@pytest.mark.parametrize("sample", [0, 1e-3, 0.05, 20])
def test_words_are_kept_as_often_as_by_gensim(prepare, lines, sample):
    vocab = prepare(lines, min_count=80).vocab
    peer = Word2Vec(min_count=80, sample=sample)
    peer.build_vocab([line.split() for line in lines])
    expected = [peer.wv.get_vecattr(word, "sample_int") / 2**32 for word in vocab.tokens[2:]]
    assert keep_probabilities(vocab.counts, sample) == pytest.approx([0, 1, *expected], abs=1e-6)


def an_epoch(blocks, epoch):
    made = batches(blocks, epoch * blocks.steps_per_epoch, blocks.steps_per_epoch)
    words = made["words"].reshape(-1, made["words"].shape[-1])
    return words[np.argsort(made["position"].ravel())], made["weight"].sum()


@given(st.lists(st.integers(0, 9), min_size=1, max_size=300), st.integers(1, 200))
def test_each_known_word_is_a_centre_once_between_its_neighbours(ids, batch_size):
    ids = np.array([*ids, 2, 3, 1], np.int32)
    words, weight = an_epoch(ShuffledBlocks(ids, np.r_[0, np.ones(9)], 32, 2, batch_size, 0), 0)
    assert np.trim_zeros(words[:, 2:-2].ravel()).tolist() == ids[ids > 0].tolist()
    assert np.array_equal(words[1:, :4], words[:-1, -4:]) and weight == np.sum(ids > 1)


def test_each_epoch_thins_afresh_and_repeatably():
    blocks = ShuffledBlocks(
        np.tile(np.int32([2, 3]), 20_000), np.array([0, 1, 0.25, 1]), 32, 2, 64, 0
    )
    first, second, again = (an_epoch(blocks, epoch)[0][:, 2:-2] for epoch in (0, 1, 0))
    assert np.array_equal(first, again) and not np.array_equal(first, second)
    assert np.sum(first == 3) == 20_000 and np.sum(first == 2) == pytest.approx(5000, rel=0.05)


@pytest.mark.parametrize("model", ["skipgram", "cbow", "subword", "cw", "huang", "ppmi", "glove"])
def test_one_known_word_a_line_is_refused(tmp_path, model):
    with pytest.raises(nnlm_jax.UserError, match="No line of the text has two words"):
        nnlm_jax.train(model, ["a", "b", "c"] * 9 + ["a rare"], tmp_path / "run", dim=4)
    assert not (tmp_path / "run" / "checkpoints").exists()
