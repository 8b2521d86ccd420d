import pytest

from nnlm_jax.config import TextConfig
from nnlm_jax.data.corpus import training_corpus
from nnlm_jax.data.sources import open_source
from nnlm_jax.data.tokenizer import Tokenizer


@pytest.fixture(scope="session")
def prepare():
    def prepared(data, **settings):
        config = TextConfig(**{"min_count": 1, "valid_share": 0} | settings)
        tokenizer = Tokenizer.of(config)
        return training_corpus(open_source(data, config), config, tokenizer)

    return prepared


@pytest.fixture(scope="session")
def read(prepare):
    """What the model would be asked to predict, as one string."""

    def text(data, split="train", **settings):
        corpus = prepare(data, **settings)
        return " ".join(corpus.vocab.decode(corpus.splits[split].ids))

    return text
