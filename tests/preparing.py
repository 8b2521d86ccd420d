"""A text as a config prepares it, with no model and no run."""

from nnlm_jax.data.corpus import Preparation
from nnlm_jax.data.fit.tokenizer import Tokenizer
from nnlm_jax.data.read.sources import open_source


def corpus_of(data, config, tokenizer=None, **earlier):
    how = Preparation(config, tokenizer or Tokenizer.of(config), **earlier)
    return how.corpus(open_source(data, config))
