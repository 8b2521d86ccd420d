import pytest
from preparing import corpus_of

from nnlm_jax.config import TextConfig


@pytest.fixture(scope="session")
def prepare():
    def prepared(data, **settings):
        config = TextConfig(**{"min_count": 1, "valid_share": 0} | settings)
        return corpus_of(data, config)

    return prepared


@pytest.fixture(scope="session")
def read(prepare):
    """What the model would be asked to predict, as one string."""

    def text(data, split="train", **settings):
        corpus = prepare(data, **settings)
        return " ".join(corpus.vocab.decode(corpus.splits[split].ids))

    return text
