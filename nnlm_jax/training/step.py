"""The training step: a pure function of the state and a batch."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, Key, PyTree
from numpy.typing import NDArray

from nnlm_jax.layers.basic import RowsInUse
from nnlm_jax.layers.rows import NETWORK, Lookup, RowOptimizer, TablesApart
from nnlm_jax.models.base import Batch, RowModel, TrainedModel, fetched
from nnlm_jax.models.configs import Optimizer
from nnlm_jax.training.devices import join_over_devices, sum_over_devices

_PARTS = 4

Frozen = NDArray[np.bool_] | None


class State(NamedTuple):
    step: Int[Array, ""]
    params: PyTree
    optimizer: PyTree


# Gives the next state, and the loss summed over the examples of all devices.
Step = Callable[[State, Batch], tuple[State, Float[Array, ""]]]


def step_key(seed: Any, step: Any) -> Key[Array, ""]:
    return jax.random.fold_in(jax.random.key(seed), step)


def make_step(
    model: TrainedModel, optimizer: Optimizer, seed: Any, batch_size: int, frozen: Frozen
) -> Step:
    """The step for this model and optimiser. It leaves the `frozen` word vectors unchanged.

    Any model can take the dense step. A `RowModel` updates rows, unless its optimiser is optax's.
    """
    if isinstance(model, RowModel) and isinstance(optimizer, RowOptimizer):
        return partial(_row_step, model, optimizer, seed, frozen)
    step: Any = _large_tables_step if isinstance(optimizer, TablesApart) else _dense_step
    return partial(step, model, optimizer, seed, frozen, batch_size)


def _dense_step(
    model: TrainedModel,
    optimizer: optax.GradientTransformation,
    seed: Any,
    frozen: Frozen,
    batch_size: int,
    state: State,
    batch: Batch,
) -> tuple[State, Float[Array, ""]]:
    def loss(params: PyTree) -> Float[Array, ""]:
        # Over the batch's full size, so that a short last batch doesn't count for more.
        return model.batch_loss(params, batch, step_key(seed, state.step)) / batch_size

    mean, grads = sum_over_devices(jax.value_and_grad(loss)(state.params))
    updates: Any
    updates, moments = optimizer.update(grads, state.optimizer, state.params)
    if frozen is not None:
        updates["E"] = jnp.where(frozen[:, None], 0, updates["E"])
    params = optax.apply_updates(state.params, updates)
    return State(state.step + 1, params, moments), mean * batch_size


def _large_tables_step(
    model: Any,
    optimizer: TablesApart,
    seed: Any,
    frozen: Frozen,
    batch_size: int,
    state: State,
    batch: Batch,
) -> tuple[State, Float[Array, ""]]:
    """The dense step's gradient, taken by a copy of the rows that any device's examples use."""
    key = step_key(seed, state.step)
    params, moments = dict(state.params), dict(state.optimizer)
    ids = join_over_devices(model.apply({"params": params}, batch, key, method="rows_used"))
    # Of a row's copies, the last stands for all, and so gets their summed gradient.
    slots = {
        n: jnp.zeros(len(params[n]), int).at[i].max(jnp.arange(len(i))) for n, i in ids.items()
    }

    def loss(network: PyTree, copies: dict[str, Array]) -> Float[Array, ""]:
        used = {name: RowsInUse(copies[name], slots[name]) for name in ids}
        losses = model.apply({"params": params | network}, batch, key, used, method="loss")
        return jnp.sum(losses * batch["weight"]) / batch_size

    network, copies = optimizer.network(params), {n: params[n][i] for n, i in ids.items()}
    mean, (grads, row_grads) = sum_over_devices(jax.value_and_grad(loss, (0, 1))(network, copies))
    updates, moments[NETWORK] = optimizer.whole.update(grads, moments[NETWORK], network)
    for name, at in ids.items():
        held, none = frozen if name == "E" else None, len(params[name])
        stands = slots[name][at] == jnp.arange(len(at))
        at = jnp.where(stands if held is None else stands & ~jnp.asarray(held)[at], at, none)
        moves, moments[name] = optimizer.by_rows.moves(
            moments[name], at, row_grads[name], state.step
        )
        moved = params[name].at[at].add(moves, wrap_negative_indices=False)
        params[name] = optimizer.by_rows.decayed(moved, state.step, held)
    params |= optax.apply_updates(network, updates)
    return State(state.step + 1, params, moments), mean * batch_size


def _row_step(
    model: RowModel,
    optimizer: RowOptimizer,
    seed: Any,
    frozen: Frozen,
    state: State,
    batch: Batch,
) -> tuple[State, Float[Array, ""]]:
    """Differentiates by the rows that the batch uses, so no array is as large as a table."""
    key = step_key(seed, state.step)
    params, moments = dict(state.params), state.optimizer
    total, found = jnp.float32(0), defaultdict(list)
    network, network_grads = params.get(NETWORK), []
    for part in _parts(batch):
        lookups = model.lookups(part, key)
        loss, grads = jax.value_and_grad(model.summed_row_loss)(fetched(params, lookups), part, key)
        total += loss
        network_grads.append(grads[NETWORK])
        for name, (table, ids) in lookups.items():
            found[table].append((ids.ravel(), grads[name].reshape(ids.size, -1)))

    # One scatter a table: with two, XLA copies the whole table to keep them apart.
    for table, parts in found.items():
        # Every device applies every device's gradients, so the tables stay the same on all.
        ids, grad = join_over_devices(jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *parts))
        rates, moments = optimizer.rates(moments, Lookup(table, ids), grad, state.step)
        if frozen is not None and table == "E":
            rates = jnp.where(jnp.asarray(frozen)[ids], 0, rates)
        moves = (-rates[:, None] * grad).reshape(-1, *params[table].shape[1:])
        params[table] = params[table].at[ids].add(moves, wrap_negative_indices=False)
    if network is not None:
        summed = sum_over_devices(jax.tree.map(lambda *each: sum(each), *network_grads))
        params[NETWORK], moments = optimizer.update_network(moments, network, summed)
    return State(state.step + 1, params, moments), sum_over_devices(total)


def _parts(batch: Batch) -> list[Batch]:
    """XLA runs each small operation on one CPU core, but separate chains of them side by side."""
    size = len(batch["weight"])
    each = -(-size // _PARTS)
    return [{k: array[i : i + each] for k, array in batch.items()} for i in range(0, size, each)]


def many(step: Step) -> Callable[[State, Batch, Int[Array, ""]], tuple[State, Array]]:
    """Takes a step on each of the first `count` batches in one call, and gives each one's loss.

    Unlike `lax.scan`'s length, `count` is data. So one compiled program serves the end of an epoch
    and any checkpoint, and the weights don't depend on how the steps fell into calls.
    """

    def steps(state: State, batches: Batch, count: Int[Array, ""]) -> tuple[State, Array]:
        def advance(i: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
            state, loss = step(carry[0], jax.tree.map(lambda array: array[i], batches))
            return state, carry[1].at[i].set(loss)

        return jax.lax.fori_loop(0, count, advance, (state, jnp.zeros(len(batches["weight"]))))

    return steps
