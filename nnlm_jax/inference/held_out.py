"""Fits the few weights of a model that belong on validation text."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PyTree

from nnlm_jax.data.corpus import Split
from nnlm_jax.inference.networks import scorer_of
from nnlm_jax.inference.reader import Reader
from nnlm_jax.inference.scoring import Sequences
from nnlm_jax.layers.rows import falling
from nnlm_jax.models.base import FitsOnValidation, PredictsWords
from nnlm_jax.support.console import log
from nnlm_jax.training.devices import Devices

_BATCH = 128
_MOST_BATCHES = 128
_PASSES = 3
_RATE = 0.05


def held_out_fit(
    model: Any, reader: Reader, valid: Split | None, devices: Devices
) -> Callable[[PyTree], PyTree]:
    """A function from params to fitted params. Each fit starts afresh, so resuming changes none."""
    if not (isinstance(model, FitsOnValidation) and (name := model.held_out_weights)):
        return lambda params: params
    if valid is None:
        log.warning(f"there is no validation text, so the {name} keeps its starting weights")
        return lambda params: params
    return _Fit(scorer_of(cast(PredictsWords, model), reader, devices), name, valid)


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
