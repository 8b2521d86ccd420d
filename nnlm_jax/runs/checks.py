"""Tries a user's model on made-up weights, before it is trained and whenever it is opened.

That finds mistakes which would give a wrong number and no error. What the model computes is its
fingerprint, by which a run notices that the code has been edited since.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import PyTree

from nnlm_jax.data.batches.examples import Batches
from nnlm_jax.layers.rows import NETWORK, RowOptimizer, TablesApart
from nnlm_jax.models.base import PredictsWords, ReadsSegments, RowModel, TrainedModel, fetched
from nnlm_jax.support.errors import Mistake, listed

Fingerprint = dict[str, list[float]]

_WINDOWS = 8
_LATE_STEP = 70_000  # of the 100,000 that a fingerprint's optimiser is made for


def check_parts(name: str, model: Any, optimizer: Any, words: int) -> None:
    """The checks that need only shapes."""
    if not isinstance(model, TrainedModel):
        raise Mistake(f"{name}.build() must give a RowModel or LanguageModel, not {model!r:.60}.")
    params = jax.eval_shape(model.initial_params, np.uint32(0))
    shape = jnp.shape(params.get("E", 0)) if isinstance(params, dict) else ()
    if len(shape) != 2 or shape[0] < words:
        raise Mistake(
            f'{type(model).__name__}.initial_params must give a dict whose "E" has a vector for '
            f"each of the {words:,} ids of the vocabulary."
        )
    if isinstance(optimizer, RowOptimizer) and not isinstance(model, RowModel):
        raise Mistake(f"{name}.optimizer() must give an optax optimiser, as this is no RowModel.")
    if not isinstance(optimizer, RowOptimizer | TablesApart):
        jax.eval_shape(
            lambda params: optimizer.update(params, optimizer.init(params), params), params
        )


def code_fingerprint(model: Any, batch: Batches | None = None) -> Fingerprint:
    """A language model's scores of some windows, and any model's training loss on `batch`."""
    params, found = made_up_params(model), dict[str, Any]()
    if isinstance(model, PredictsWords):
        found["scores"] = _scores(model, params)
    if batch is not None:
        if isinstance(model, RowModel):
            _check_rows(model, params, batch)
        found["loss"] = [_loss(model, params, batch)]
    return {
        name: np.nan_to_num(np.asarray(values, float)).tolist() for name, values in found.items()
    }


def training_fingerprint(model: TrainedModel, batch: Batches, optimizer: Any) -> Fingerprint:
    """What no seed changes, if `batch` is seed 0's: its loss, and two of the optimiser's steps."""
    params = made_up_params(model)
    found = {"loss at seed 0": [_loss(model, params, batch)]}

    def sizes(params: PyTree) -> jax.Array:
        first, moments = optimizer.update(params, optimizer.init(params), params)
        # Its step counters move on, as two schedules may begin alike.
        later = jax.tree.map(lambda x: x + _LATE_STEP if _is_counter(x) else x, moments)
        second, _ = optimizer.update(jax.tree.map(jnp.sin, params), later, params)
        return jnp.log(jnp.stack([*map(optax.tree.norm, (first, second))]) + 1e-30)

    if not isinstance(optimizer, RowOptimizer | TablesApart):
        found["updates"] = jax.jit(sizes)(params).tolist()
    return {name: np.nan_to_num(values).tolist() for name, values in found.items()}


def is_edited(was: Fingerprint, now: Fingerprint) -> bool:
    return any(not np.allclose(was[n], now[n], 1e-4, 1e-3) for n in was.keys() & now.keys())


def _is_counter(leaf: jax.Array) -> bool:
    return jnp.ndim(leaf) == 0 and jnp.issubdtype(jnp.result_type(leaf), jnp.signedinteger)


def made_up_params(model: TrainedModel) -> PyTree:
    random = np.random.RandomState(0)  # whose numbers NumPy promises to keep

    def made_up(path: tuple, leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        # Each layer's outputs stay near 1, where one nonlinearity differs from another.
        inputs = math.prod(leaf.shape[:-1]) if len(path) > 1 else 4
        return (random.standard_normal(leaf.shape) / math.sqrt(max(inputs, 1))).astype(leaf.dtype)

    return jax.tree.map_with_path(made_up, jax.eval_shape(model.initial_params, np.uint32(0)))


def _scores(model: Any, params: PyTree) -> jax.Array:
    def scores(params: PyTree, context: jax.Array, target: jax.Array) -> jax.Array:
        apply = partial(model.apply, {"params": params})
        with jax.default_matmul_precision("highest"):
            if isinstance(model, ReadsSegments):
                h = apply(context, method="states")[:, -1]
                return apply(h, context, target, method="score")
            return apply(context, target, method="log_prob")

    size = _WINDOWS, model.window + 1
    ids = np.random.RandomState(0).randint(len(model.vocab), size=size).astype(np.int32)
    return jax.jit(scores)(params, ids[:, :-1], ids[:, -1])


def _loss(model: TrainedModel, params: PyTree, batch: Batches) -> float:
    def loss(params: PyTree, batch: Any) -> jax.Array:
        with jax.default_matmul_precision("highest"):
            return model.batch_loss(params, batch, jax.random.key(0))

    return float(jax.jit(loss)(params, batch)) / max(float(batch["weight"].sum()), 1)


def _check_rows(model: RowModel, params: PyTree, batch: Batches) -> None:
    name, key, arrays = type(model).__name__, jax.random.key(0), jax.tree.map(jnp.asarray, batch)
    lookups = model.lookups(arrays, key).values()
    for table, ids in lookups:
        if table == NETWORK or table not in params:
            raise Mistake(f"{name}.lookups names {table!r}, but its weights are {listed(params)}.")
        if not 0 <= ids.min() <= ids.max() <= len(params[table]):
            raise Mistake(
                f"{name}.lookups asks for the rows {ids.min()} to {ids.max()} of {table!r}, which "
                f"has {len(params[table]):,}."
            )
    unused = params.keys() - {NETWORK} - {table for table, _ in lookups}
    if unused and model.trains_by_rows():
        raise Mistake(
            f"{name}.lookups never names {listed(sorted(unused))}, which would not be trained. "
            f'Weights that are no table belong in a dict under "{NETWORK}".'
        )
    rows = fetched(params, model.lookups(arrays, key))
    if (shape := jnp.shape(model.row_loss(rows, arrays, key))) not in ((), batch["weight"].shape):
        raise Mistake(f"{name}.row_loss must give a loss for each example, not the shape {shape}.")
    paddings = batch | {"weight": 0 * batch["weight"]}, jax.tree.map(np.zeros_like, batch)
    if all(_loss(model, params, padding) != 0 for padding in paddings):
        raise Mistake(
            f"{name}.row_loss is not 0 for examples of weight 0, which fill a batch up. Give a "
            "finite loss for each example, and not their sum or mean."
        )
