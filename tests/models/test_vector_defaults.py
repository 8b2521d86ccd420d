"""The defaults of word2vec, subwords and GloVe don't jump with the text's length."""

from types import SimpleNamespace

import numpy as np
import pytest

from nnlm_jax.data.vocab import Vocab
from nnlm_jax.models import MODELS, glove

LENGTHS = (30_000_000 * 0.97 ** np.arange(300)).astype(int)  # down to 3,000
VOCAB = Vocab(["<unk>", "</s>", "a", "b"], [0, 9, 8, 7])


def text_of(tokens):
    return SimpleNamespace(ids=np.broadcast_to(3, tokens))


def defaults(name, tokens, devices=1, multiplier=1, **settings):
    config = MODELS[name](**settings).with_workers(text := text_of(tokens), devices)
    return config.with_defaults(text, multiplier)


@pytest.mark.parametrize("name", ["skipgram", "cbow", "subword"])
@pytest.mark.parametrize(
    "given",
    [
        {},
        {"head": "hierarchical", "epochs": 1},
        {"replicas": 3},
        {"replicas": 32, "batch_size": 64},
        {"devices": 8, "multiplier": 4},
    ],
    ids=str,
)
def test_a_text_three_percent_shorter_has_nearly_the_same_defaults(name, given):
    def values(tokens):
        """The third and fourth are the words of all replicas, in a step and between two merges."""
        config = defaults(name, tokens, **given)
        sizes = config.replicas * np.array([config.batch_size, config.round_size or 0])
        noise = config.shared_noise or config._usual_noise
        return config.learning_rate, noise, sizes[0], sizes.max()

    found = np.array([values(tokens) for tokens in LENGTHS])
    rounding = 0, 1, 32 * given.get("replicas", 1), 32 * given.get("replicas", 1)
    assert (np.abs(np.diff(found, axis=0)) <= [0.006, 0.05, 0.1, 0.15] * found[1:] + rounding).all()


@pytest.mark.parametrize(
    ("tokens", "replicas", "expected"),
    [
        (100_000, 1, (0.03, 128, 128, None)),
        (100_000, 4, (0.03, 128, 32, 32)),
        (1_000_000, 1, (0.03, 128, 256, None)),
        (17_000_000, 1, (0.025, None, 256, None)),
        (17_000_000, 16, (0.025, None, 256, 16_384)),
    ],
)
def test_the_defaults_of_a_short_and_a_long_text(tokens, replicas, expected):
    got = defaults("skipgram", tokens, replicas=replicas)
    assert (got.learning_rate, got.shared_noise, got.batch_size, got.round_size) == expected


@pytest.mark.parametrize(("groups", "largest"), [(1000, 256), (1_000_000, 65_536)])
def test_gloves_batch_on_an_accelerator(groups, largest, monkeypatch):
    monkeypatch.setattr(glove, "cell_groups", lambda *_: range(groups))
    monkeypatch.setattr(glove, "ShuffledCells", lambda _, groups, seed: 16 * groups)
    lengths = LENGTHS[(LENGTHS > 900_000) & (LENGTHS < 4_500_000)]
    sizes = [defaults("glove", n, multiplier=4).examples(text_of(n), VOCAB) for n in lengths]
    assert sizes[0] == largest and sizes[1:] == pytest.approx(sizes[:-1], rel=0.04)
