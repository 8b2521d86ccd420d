"""What is measured after each epoch: a model's perplexity or accuracy, and its word vectors."""

from collections.abc import Callable

import numpy as np
from jaxtyping import PyTree

from nnlm_jax.config import RunConfig, WordsConfig
from nnlm_jax.data.corpus import Corpus
from nnlm_jax.data.vocab import EOS_ID, Vocab
from nnlm_jax.inference.scoring import scorer_of
from nnlm_jax.models.base import Model
from nnlm_jax.models.classifier import Classifier
from nnlm_jax.models.language import LanguageModel
from nnlm_jax.models.ngram import NGram
from nnlm_jax.training.devices import Devices
from nnlm_jax.training.metrics import Metric
from nnlm_jax.vectors.queries import Vectors

_ANALOGY_WORDS = 30_000  # as word2vec's own scoring program


def vectors_of(model: Model, params: PyTree, vocab: Vocab, lowercase: bool) -> Vectors:
    words = slice(EOS_ID + 1, len(vocab))
    vectors = np.array(model.word_vectors(params))[words]
    return Vectors(vocab.tokens[words], vectors, lowercase, model.composer(params))


def validation(config: RunConfig, corpus: Corpus, devices: Devices) -> Callable[[PyTree], Metric]:
    vocab, model = corpus.vocab, config.build(corpus.vocab)
    measures: list[Callable[[PyTree], Metric]] = []

    if isinstance(model, LanguageModel | NGram) and (valid := corpus.splits.get("valid")):
        scorer, windows = scorer_of(model, devices), model.windows(valid.ids, valid.starts)
        measures.append(lambda params: {"valid_perplexity": scorer.perplexity(params, windows)})

    if isinstance(model, Classifier) and (labelled := corpus.splits.get("valid")):
        measures.append(
            lambda params: {f"valid_{k}": v for k, v in model.scores(params, labelled).items()}
        )

    if isinstance(config, WordsConfig) and (config.analogies or config.pairs):

        def score_vectors(params: PyTree) -> Metric:
            wv = vectors_of(model, params, vocab, config.lowercase)
            results = wv._benchmark(config.analogies, None, _ANALOGY_WORDS)
            results += wv._benchmark(None, config.pairs, None)
            return {name: value for result in results for name, value in result.metrics().items()}

        score_vectors(model.initial_params(0))  # a bad file should fail now, not after an epoch
        measures.append(score_vectors)

    return lambda params: {k: v for measure in measures for k, v in measure(params).items()}
