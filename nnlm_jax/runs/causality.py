"""Refuses a user's language model whose perplexity would be false.

A model that sees its own answer, or whose probabilities sum to more than 1, gives a wonderful
figure and no error.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from nnlm_jax.models.base import ReadsSegments
from nnlm_jax.support.errors import Mistake

_ROUNDING = 1e-4
_MOST_CUTS = 128

_exactly = partial(jax.default_matmul_precision, "highest")


def predict(model: Any, params: PyTree, ids: Array) -> tuple[Array, Array]:
    """From each row's other ids: the log-probability of its last, and of every word."""
    apply, context, target = partial(model.apply, {"params": params}), ids[:, :-1], ids[:, -1]
    with _exactly():
        if not isinstance(model, ReadsSegments):
            return apply(context, target, method="log_prob"), apply(context)
        h = apply(context, method="states")[:, -1]
        return apply(h, context, target, method="score"), apply(h, context, method="distribution")


def check_distribution(model: Any, params: PyTree) -> None:
    ids = _random_ids(model, 8, model.window + 1)
    scores, log_y = map(np.asarray, jax.jit(partial(predict, model))(params, ids))
    if log_y.shape != (len(ids), len(model.vocab)):
        raise Mistake(
            f"The head gives the shape {log_y.shape} for {len(ids)} vectors and "
            f"{len(model.vocab):,} words. A tied U has one more row, for <s>: use "
            "U[: len(self.vocab)]."
        )
    if (off := np.abs((totals := np.exp(log_y, dtype=float).sum(1)) - 1) > 1e-3).any():
        raise Mistake(
            f"The model's probabilities sum to {totals[off][0]:.4g}, and not to 1. A head must "
            "give log-probabilities, as nn.log_softmax does."
        )
    if (np.abs(scores - log_y[np.arange(len(ids)), ids[:, -1]]) > 1e-2).any():
        raise Mistake(
            "log_prob disagrees with __call__. Evaluation uses it, so it must be exact. An "
            "estimate belongs in the head's loss."
        )


def check_causal(model: Any, trial_params: list[PyTree]) -> None:
    """Changes a segment from each place on, and sees that nothing before that place moves."""
    length = model.length
    ids, others = _random_ids(model, 2, length), _random_ids(model, 2, length, seed=1)
    others = np.where(others == ids, (ids + 1) % len(model.vocab), others)
    later = np.random.RandomState(0).permutation(np.arange(_MOST_CUTS // 2, length))
    cuts = np.union1d(np.arange(min(length, _MOST_CUTS // 2)), later[: _MOST_CUTS // 2])

    def changed(cut: Any) -> Array:
        return jnp.asarray(ids).at[0].set(jnp.where(jnp.arange(length) < cut, ids[0], others[0]))

    def moved(noise: Array | None, params: PyTree) -> Array:
        """[cuts, segments, places]"""
        each = jax.lax.map(
            lambda cut: _encoded(model, params, noise, changed(cut)), jnp.append(cuts, length)
        )
        return jnp.abs(each[:-1] - each[-1]).max(-1) > _ROUNDING

    for noise in None, jnp.uint32([1, 2]):
        compiled = jax.jit(partial(moved, noise))
        for params in trial_params:
            found = np.asarray(compiled(params))
            if found[:, 1].any():
                raise Mistake(
                    "The encoder mixes the segments of a batch, so a prediction could see its own "
                    "answer in another. Does a mean, a softmax, a scan or a reshape take in axis 0?"
                )
            for cut, place in np.argwhere(found[:, 0] & (np.arange(length) < cuts[:, None]))[:1]:
                encode = partial(_encoded, model, params, noise)
                layer = _leaking_layer(encode, changed(length), changed(cuts[cut]), cuts[cut])
                raise Mistake(
                    f"The encoder looks ahead{'' if noise is None else ' in training'}: its output "
                    f"at place {place} changes with the tokens from place {cuts[cut]} on{layer}. "
                    "Place t predicts token t + 1, so its perplexity would be false. Attention "
                    'needs a causal mask, a convolution padding="CAUSAL", and no mean, norm or '
                    "RNN may take in later places."
                )


def _encoded(model: Any, params: PyTree, noise: Array | None, ids: Array) -> Array:
    with _exactly():
        return model.apply({"params": params}, method=lambda m: m.encoder(m.E, ids, noise))


def _leaking_layer(encode: Callable[[Array], Array], ids: Array, changed: Array, cut: int) -> str:
    """Names the first layer whose output differs before the cut, if one can be seen to."""

    def outputs(ids: Array) -> list[tuple[nn.Module, Array]]:
        def record(call: Callable, arguments: tuple, keywords: dict, context: Any) -> Any:
            out = call(*arguments, **keywords)
            is_concrete = isinstance(out, jax.Array) and not isinstance(out, jax.core.Tracer)
            if is_concrete and out.ndim == 3 and out.shape[:2] == ids.shape:
                found.append((context.module, out[0, :cut]))
            return out

        found: list[tuple[nn.Module, Array]] = []
        with nn.intercept_methods(record):
            encode(ids)
        return found

    for (layer, was), (_, now) in zip(outputs(ids), outputs(changed), strict=True):
        if len(layer.path) > 1 and jnp.abs(was - now).max() > _ROUNDING:
            return f", first in {'/'.join(layer.path[2:]) or type(layer).__name__}"
    return ""


def _random_ids(model: Any, rows: int, length: int, seed: int = 0) -> np.ndarray:
    return np.random.RandomState(seed).randint(len(model.vocab), size=(rows, length), dtype="i4")
