"""What is done with the validation text and the test sets at each checkpoint."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PyTree

from nnlm_jax.config import SentenceTests, VectorTests
from nnlm_jax.data.encode import Split
from nnlm_jax.data.vocab import EOS_ID
from nnlm_jax.evaluation.labels import best_threshold
from nnlm_jax.evaluation.minimal_pairs import read_pairs
from nnlm_jax.inference.predictor import Predictor, items_on, with_params
from nnlm_jax.inference.scoring import Sequences
from nnlm_jax.layers.rows import NETWORK, falling
from nnlm_jax.models.base import THRESHOLD, FitsOnValidation, GivesLabels
from nnlm_jax.runs.setup import Setup
from nnlm_jax.support.console import log
from nnlm_jax.training.metrics import MetricsRecord
from nnlm_jax.vectors.queries import Vectors, as_in_training

# For the few weights that are fitted on validation text.
_BATCH = 128
_MOST_BATCHES = 128
_PASSES = 3
_RATE = 0.05


def validation(setup: Setup) -> Callable[[PyTree], MetricsRecord]:
    """A function from the weights to their metrics. A bad test set is refused before any epoch."""
    config, valid, unweighted = (
        setup.spec.config,
        setup.corpus.splits.get("valid"),
        _predictor(setup),
    )
    files = (config.analogies, config.pairs) if isinstance(config, VectorTests) else ()

    def tested(wv: Vectors) -> list[Any]:
        return as_in_training(wv, config.analogies, config.pairs, "utf-8", config.pairs_column)

    if any(files):
        words = unweighted.vocab.tokens[EOS_ID + 1 :]
        results = tested(Vectors(words, np.random.default_rng(0).normal(size=(len(words), 2))))
        if config.pairs:
            log.info(f"{config.pairs}: ratings from column {results[-1].details}")
    pairs = None
    if isinstance(config, SentenceTests) and config.minimal_pairs:
        pairs = read_pairs(config.minimal_pairs, None, config.good, config.bad).test_of(
            setup.spec.text
        )

    def validate(params: PyTree) -> MetricsRecord:
        model, scores = with_params(unweighted, params), {}
        if valid and config.valid_metrics:
            scores = {f"valid_{items.name}": items.figure for items in items_on(model, valid)}
        if pairs:
            scores["minimal_pairs_accuracy"] = pairs(model.scores).figure
        for result in tested(model.wv) if any(files) else ():
            scores |= result.metrics()
        return scores

    return validate


def held_out_fit(setup: Setup) -> Callable[[PyTree], PyTree]:
    """A function from params to fitted params. Each fit starts afresh, so resuming changes none."""
    model = setup.model
    name = model.held_out_weights if isinstance(model, FitsOnValidation) else None
    if isinstance(model, GivesLabels) and THRESHOLD in setup.shapes.params.get(NETWORK, ()):
        name = THRESHOLD
    if not name:
        return lambda params: params
    if (valid := setup.corpus.splits.get("valid")) is None:
        log.warning(f"there is no validation text, so the {name} stays as it starts")
        return lambda params: params
    if isinstance(model, GivesLabels):
        return partial(
            _with_threshold, model, valid.ids, valid.marks(len(setup.spec.vocab.classes))
        )
    return _Fit(_predictor(setup).scorer, name, valid)


def _with_threshold(model: GivesLabels, ids: np.ndarray, marks: Any, params: PyTree) -> PyTree:
    threshold = best_threshold(model.classify(jax.device_get(params), ids), marks)
    return params | {NETWORK: params[NETWORK] | {THRESHOLD: np.float32(threshold)}}


def _predictor(setup: Setup) -> Predictor:
    return Predictor(
        setup.spec.name, setup.model, None, setup.spec.text, devices=setup.devices.local
    )


class _Fit:
    def __init__(self, scorer: Any, name: str, valid: Split) -> None:
        count = min(-(-len(valid.ids) // _BATCH), _MOST_BATCHES) * _BATCH
        targets, rows = np.unique(np.arange(count) * len(valid.ids) // count, return_inverse=True)
        self._scorer, self._name, self._text = scorer, name, Sequences.of_split(valid, targets)
        self._rows = np.random.RandomState(0).permutation(rows).reshape(-1, _BATCH)
        self._fit = jax.jit(partial(_fitted_weights, scorer.model, name))

    def __call__(self, params: PyTree) -> PyTree:
        own = jax.device_get(params)  # as NumPy, so that it goes to this process's own devices
        evidence = self._scorer.with_params(own).evidence(self._text)
        batches = jax.tree.map(lambda array: array[self._rows], evidence)
        return params | {self._name: jax.device_get(self._fit(own, batches))}


def _fitted_weights(model: Any, name: str, params: PyTree, batches: PyTree) -> PyTree:
    count = len(jax.tree.leaves(batches)[0])
    adam = optax.adam(falling(_RATE, _PASSES * count), b2=0.99)

    def loss(weights: PyTree, batch: PyTree) -> Array:
        variables = {"params": params | {name: weights}}
        return jnp.mean(model.apply(variables, batch, method="held_out_loss"))

    def step(i: Array, carry: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        weights, moments = carry
        batch = jax.tree.map(lambda array: array[i % count], batches)
        updates, moments = adam.update(jax.grad(loss)(weights, batch), moments)
        return optax.apply_updates(weights, updates), moments

    start = model.initial_params(0)[name]
    return jax.lax.fori_loop(0, _PASSES * count, step, (start, adam.init(start)))[0]
