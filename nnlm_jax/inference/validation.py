"""What is measured after each epoch: a model's perplexity or accuracy, and its word vectors."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import PyTree

from nnlm_jax.data.corpus import Split
from nnlm_jax.data.vocab import EOS_ID
from nnlm_jax.inference.abilities import Abilities
from nnlm_jax.models.configs import ModelConfig, VectorTests
from nnlm_jax.support.console import log
from nnlm_jax.training.metrics import Line
from nnlm_jax.vectors.queries import Vectors, benchmarked

ANALOGY_WORDS = 30_000  # as word2vec's own scoring program


def validation(
    config: ModelConfig, untrained: Abilities, valid: Split | None
) -> Callable[[PyTree], Line]:
    """A function of the weights."""
    tests = config if isinstance(config, VectorTests) else VectorTests()
    if tested := tests.analogies or tests.pairs:  # a bad file should fail now, not after an epoch
        words = untrained.reader.vocab.tokens[EOS_ID + 1 :]
        untrained_wv = Vectors(words, np.random.default_rng(0).normal(size=(len(words), 2)))
        results = _on_test_sets(untrained_wv, tests)
        if tests.pairs:
            log.info(f"{tests.pairs}: ratings from column {results[-1].column}")

    def validate(params: PyTree) -> Line:
        trained, scores = replace(untrained, params=params), {}
        if valid and config.valid_metrics:
            found = trained.task.evaluate(valid)
            scores = {name: found[name.removeprefix("valid_")] for name in config.valid_metrics}
        for result in _on_test_sets(trained.vectors, tests) if tested else ():
            scores |= result.metrics()
        return scores

    return validate


def _on_test_sets(wv: Vectors, tests: VectorTests) -> list[Any]:
    results = benchmarked(wv, tests.analogies, None, ANALOGY_WORDS)
    return results + benchmarked(wv, None, tests.pairs, None, column=tests.pairs_column)
