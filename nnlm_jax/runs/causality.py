"""Finds the faults of a user's language model that would make its perplexity false.

A model that sees its own answer, or whose probabilities sum to more than 1, gives a wonderful
figure and no error. Each comparison is of one row in two calls of one program, so an honest model
gives nearly the same bits in both.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from nnlm_jax.data.batches.segments import Segments
from nnlm_jax.models.base import ReadsSegments
from nnlm_jax.support.errors import Mistake

_ROUNDING = 1e-3
_BATCHES, _ROWS = 16, 8
_CUTS_BEFORE_TRAINING = 256

_exactly = partial(jax.default_matmul_precision, "highest")


class _NotANumber(Mistake):
    def __init__(self) -> None:
        super().__init__(
            "The model gives NaN in place of a probability. Does it take the log or the root of a "
            "weight that may be negative, or divide by 0?"
        )


class HonestyCheck:
    """Tries weights on batches from all over a text. Its programs are compiled once."""

    def __init__(self, model: Any, ids: np.ndarray, starts: np.ndarray) -> None:
        self._model, self._reads_segments = model, isinstance(model, ReadsSegments)
        self._encode, self._score = (jax.jit(partial(f, model)) for f in (_encoded, _scored))
        # As in validation, a batch has neighbouring windows or segments.
        apart = np.arange(_ROWS) * (model.length + 1 if self._reads_segments else 1)
        targets = (np.arange(_BATCHES)[:, None] * len(ids) // _BATCHES + apart) % len(ids)
        self._windows, self._targets = model.windows(ids, starts).contexts(targets), ids[targets]
        if self._reads_segments:
            length = model.length
            text = Segments(ids, starts, length, model.across_lines, model.vocab.bos_id)
            start, end = (text.edges[text.span_of(targets) + side] for side in (0, 1))
            first = np.maximum(start, targets - length // 2)
            self._segments, self._places = text.inputs(first, end, length), targets - first
            # Running text fills the late places too, which short lines leave to padding.
            self._unpadded = ids[(targets[0, :, None] + np.arange(length)) % len(ids)]

    def before_training(self, made_up: PyTree) -> None:
        """Made-up weights show a leak that a layer which starts at 0 would hide."""
        noises = None, np.arange(_ROWS, dtype=np.uint32)
        try:
            self._check(made_up, noises, _CUTS_BEFORE_TRAINING)
        except _NotANumber:  # a model may need some of its weights to be positive
            initial = jax.jit(self._model.initial_params)(np.uint32(0))
            self._check(initial, noises, _CUTS_BEFORE_TRAINING)

    def fault(self, trained: PyTree) -> str | None:
        try:
            self._check(jax.device_get(trained), (None,), self._model.window)
        except Mistake as mistake:
            return str(mistake)
        return None

    def _check(self, params: PyTree, noises: tuple, most_cuts: int) -> None:
        params, inputs = jax.device_put(params), [self._windows, self._targets]
        if self._reads_segments:
            for noise in noises:
                self._check_encoder(params, noise, most_cuts)
            batches = zip(self._segments, self._places, strict=True)
            h = [np.asarray(self._encode(params, None, x))[range(_ROWS), at] for x, at in batches]
            inputs.append(np.stack(h))
        score = partial(self._score, params)
        found = np.concatenate([score(*batch) for batch in zip(*inputs, strict=True)])
        log_prob, log_y, log_totals = _numbers(found).T
        if (off := np.abs(log_totals) > _ROUNDING).any():
            raise Mistake(
                f"The model's probabilities sum to {jnp.exp(log_totals[off][0]):.4g}, and not to "
                "1. A head must give log-probabilities, as nn.log_softmax does, and so must the "
                "weights of a mixture."
            )
        if not np.allclose(log_prob, log_y, _ROUNDING, 1e-2):
            raise Mistake(
                "log_prob disagrees with __call__. Evaluation uses it, so it must be exact. An "
                "estimate belongs in the head's loss."
            )
        _check_unmixed("examples", score, *inputs)

    def _check_encoder(self, params: PyTree, noise: Array | None, most_cuts: int) -> None:
        """Pads a segment from some place on, and sees that nothing before that place moves."""
        encode, length = partial(self._encode, params, noise), self._model.length
        _check_unmixed("segments", encode, self._segments)
        count = min(length, most_cuts)
        everywhere = np.resize(1 + np.arange(count) * length // count, (-(-count // _ROWS), _ROWS))
        # Each batch of segments, with the places at which each of its trials cuts the rows.
        trials = zip(self._segments, self._places[:, None] + 1, strict=True)
        for ids, all_cuts in (self._unpadded, everywhere), *trials:
            whole = np.asarray(encode(ids))
            for cuts in all_cuts:
                kept = np.arange(length) < cuts[:, None]
                padded = np.where(kept, ids, self._model.vocab.bos_id)
                moved = _moved(np.where(kept[..., None], whole, 0), encode(padded))
                for row, place, _ in np.argwhere(moved)[:1]:
                    eagerly = partial(_encoded, self._model, params, noise)
                    layer = _leaking_layer(eagerly, ids, padded, kept)
                    raise Mistake(
                        f"The encoder looks ahead{'' if noise is None else ' in training'}: its "
                        f"output at place {place} changes with the tokens from place {cuts[row]} "
                        f"on{layer}. Place t predicts token t + 1, so its perplexity would be "
                        'false. Attention needs a causal mask, a convolution padding="CAUSAL", and '
                        "no mean, norm, length or RNN may take in later places."
                    )


def _check_unmixed(what: str, function: Callable[..., Array], *batches: np.ndarray) -> None:
    """A row must give the same among copies of itself as among its neighbours."""
    for batch in zip(*(each[:: _BATCHES // 2] for each in batches), strict=True):
        for row, expected in enumerate(np.asarray(function(*batch))):
            alone = np.asarray(function(*(array[[row] * _ROWS] for array in batch)))[row]
            if _moved(expected, alone).any():
                raise Mistake(
                    f"The model mixes the {what} of a batch, so a prediction could see its own "
                    "answer in another. Does a mean, a softmax, a scan or a reshape take in axis 0?"
                )


def _numbers(array: Any) -> np.ndarray:
    """Every comparison with NaN is false, which must not count as a pass."""
    if np.isnan(array := np.asarray(array)).any():
        raise _NotANumber
    return array


def _moved(was: Any, now: Any) -> np.ndarray:
    was, now = (_numbers(each).astype(np.float32) for each in (was, now))
    size = np.abs(np.nan_to_num(was, posinf=0, neginf=0)).mean(-1, keepdims=True)
    return ~np.isclose(was, now, _ROUNDING, _ROUNDING * np.maximum(size, 1))


def _encoded(model: Any, params: PyTree, noise: Array | None, ids: Array) -> Array:
    """It is 0 at the padding, from which nothing is predicted."""
    with _exactly():
        h = model.apply(
            {"params": params},
            method=lambda m: m.states(ids) if noise is None else m.encoder(m.E, ids, noise),
        )
    is_padding = (ids == model.vocab.bos_id) & (jnp.arange(ids.shape[1]) > 0)
    return jnp.where(is_padding[..., None], 0, h)


def _scored(model: Any, params: PyTree, words: Array, target: Array, h: Any = None) -> Array:
    """For each target: its score, its entry in the distribution, and the log of that one's sum."""
    apply = partial(model.apply, {"params": params})
    with _exactly():
        if h is None:
            log_prob, log_y = apply(words, target, method="log_prob"), apply(words)
        else:
            log_prob = apply(h, words, target, method="score")
            log_y = apply(h, words, method="distribution")
    if log_y.shape != (len(words), len(model.vocab)):
        raise Mistake(
            f"The head gives the shape {log_y.shape} for {len(words)} vectors and "
            f"{len(model.vocab):,} words. A tied U has one more row, for <s>: use "
            "U[: len(self.vocab)]."
        )
    log_total = nn.logsumexp(log_y.astype(jnp.float32), axis=1)
    return jnp.stack([log_prob, log_y[jnp.arange(len(target)), target], log_total], axis=1)


def _leaking_layer(encode: Callable, ids: np.ndarray, padded: np.ndarray, kept: np.ndarray) -> str:
    """Names the first layer whose output differs at the kept places, if one can be seen to."""

    def outputs(ids: np.ndarray) -> list[tuple[nn.Module, np.ndarray]]:
        def record(call: Callable, arguments: tuple, keywords: dict, context: Any) -> Any:
            out = call(*arguments, **keywords)
            is_concrete = isinstance(out, jax.Array) and not isinstance(out, jax.core.Tracer)
            if is_concrete and out.ndim == 3 and out.shape[:2] == ids.shape:
                found.append((context.module, np.asarray(out, np.float32)[kept]))
            return out

        found: list[tuple[nn.Module, np.ndarray]] = []
        with nn.intercept_methods(record):
            encode(jnp.asarray(ids))
        return found

    for (layer, was), (_, now) in zip(outputs(ids), outputs(padded), strict=True):
        if len(layer.path) > 1 and _moved(was, now).any():
            return f", first in {'/'.join(layer.path[2:]) or type(layer).__name__}"
    return ""
