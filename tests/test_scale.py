"""Texts and counts past 2^31, without so much text; and what is refused as too large."""

import numpy as np
import pytest
from scipy import stats

import nnlm_jax
from nnlm_jax.data.batches.blocks import keep_probabilities
from nnlm_jax.data.batches.examples import batches
from nnlm_jax.data.batches.windows import ShuffledWindows, Windows
from nnlm_jax.data.vocab import Vocab, read_vocab, vocab_json
from nnlm_jax.layers.noise import NoiseWords
from nnlm_jax.layers.trees import huffman_tree
from nnlm_jax.training.devices import Devices

LONG = 2**32 + 1000


@pytest.fixture
def ids(tmp_path):
    """A sparse file, which takes no room: all `<unk>` but for its end."""
    ids = np.memmap(tmp_path / "ids", np.int32, "w+", shape=LONG)
    ids[-6:] = [2, 3, 1, 4, 5, 1]
    yield np.asarray(ids)
    (tmp_path / "ids").unlink()


def test_windows_are_cut_past_32_bits(ids):
    windows = Windows(ids, np.array([0, LONG - 6]), 2, False, bos_id=9)
    contexts = windows.contexts(np.arange(LONG - 6, LONG))
    assert contexts.tolist() == [[9, 9], [9, 2], [2, 3], [9, 9], [9, 4], [4, 5]]


def test_an_epoch_past_32_bits_draws_from_all_of_it_and_ends_exactly(ids):
    examples = ShuffledWindows(Windows(ids, np.array([0]), 2, False, 9), 256, seed=0)
    last = batches(examples, 3 * examples.steps_per_epoch - 1, 1)
    assert last["weight"].sum() == LONG % 256
    assert stats.kstest(last["position"].ravel() / 2**32, "uniform").pvalue > 0.01


def test_counts_past_32_bits_act_as_their_shares_do(tmp_path):
    few = np.array([1, 1, 900, 70, 20, 8])
    (path := tmp_path / "vocab.json").write_text(vocab_json(Vocab("abcdef", few << 32)))
    many = read_vocab(path).counts
    assert many.sum() == 1000 << 32
    assert keep_probabilities(many, 0.01) == pytest.approx(keep_probabilities(few, 0.01))
    assert np.array_equal(huffman_tree(many).nodes, huffman_tree(few).nodes)
    noise = np.arange(50, dtype=np.uint32)
    assert np.array_equal(*(NoiseWords(n, 0.75, 4).drawn(noise) for n in (many, few)))


@pytest.mark.parametrize(
    ("model", "settings", "cause"),
    [
        ("nnlm", {"epochs": 10**9}, "steps, and the limit is 2,147,483,647"),
        ("nnlm", {"context": 257}, "--context must be 1 to 256"),
        ("skipgram", {"window": 257}, "--window must be 1 to 256"),
        ("glove", {"dim": 16_385}, "--dim must be 1 to 16,384"),
        ("ppmi", {"dim": 16_384}, "GB for its weights"),
        ("lbl", {"batch_size": 1 << 14}, r"needs [\d.]+ GB for a step"),
    ],
)
def test_past_a_limit_the_size_is_named(corpus, tmp_path, monkeypatch, model, settings, cause):
    monkeypatch.setattr(Devices, "memory", 3e6)
    with pytest.raises(nnlm_jax.UserError, match=cause):
        nnlm_jax.train(model, corpus, tmp_path, **settings)
    assert not (tmp_path / "checkpoints").exists()
