"""The training step: a pure function of the state and a batch."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, Key, PyTree
from numpy.typing import NDArray

from nnlm_jax.layers.basic import RowsInUse
from nnlm_jax.layers.fast_paths import ON_CPU, has_declared
from nnlm_jax.layers.rows import NETWORK, Lookup, Rounds, RowOptimizer, TablesApart
from nnlm_jax.models.base import Batch, RowModel, TrainedModel, fetched
from nnlm_jax.models.configs import Optimizer
from nnlm_jax.training.devices import device_count, join_over_devices, sum_over_devices

_PARTS = 4

Frozen = NDArray[np.bool_] | None
# The loss; each table's ids, and the gradients of those rows; and any network's gradient.
Gradients = tuple[Array, dict[str, tuple[Array, Array]], PyTree]


class State(NamedTuple):
    step: Int[Array, ""]
    params: PyTree
    optimizer: PyTree


# Gives the next state, and the loss summed over the examples of all devices.
Step = Callable[[State, Batch], tuple[State, Float[Array, ""]]]


def step_key(seed: Any, step: Any) -> Key[Array, ""]:
    return jax.random.fold_in(jax.random.key(seed), step)


def with_step(batch: Any, step: Any) -> Any:
    """For a head that draws in turn. Each example has the number, as a batch may be cut up."""
    return {"step": np.zeros(len(batch["weight"]), np.int32) + step, **batch}


def rounds_of(optimizer: Optimizer) -> Rounds:
    return optimizer.rounds if isinstance(optimizer, RowOptimizer) else Rounds()


def make_step(
    model: TrainedModel,
    optimizer: Optimizer,
    seed: Any,
    batch_size: int,
    frozen: Frozen,
    exchanged: DTypeLike = jnp.float32,
) -> Step:
    """The step for this model and optimiser. It leaves the `frozen` word vectors unchanged.

    Any model can take the dense step. A `RowModel` updates rows, unless its optimiser is optax's.
    Replicas on several devices send each other their moves in the type `exchanged`.
    """
    if isinstance(model, RowModel) and isinstance(optimizer, RowOptimizer):
        by_rows = partial(_row_step, model, optimizer, seed, frozen)
        if optimizer.rounds.replicas == 1:
            return by_rows
        return partial(_round, partial(by_rows, alone=True), optimizer.rounds, exchanged)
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
    summed: Any = model.batch_loss
    batch = with_step(batch, state.step)
    if (
        isinstance(model, RowModel)
        and model.trains_by_rows()
        and not has_declared(model.row_loss, "row_form")
    ):
        summed = partial(RowModel.batch_loss, model)  # an inherited one may not call this row_loss

    def loss(params: PyTree) -> Float[Array, ""]:
        # Over the batch's full size, so that a short last batch doesn't count for more.
        return summed(params, batch, step_key(seed, state.step)) / batch_size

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
    key, batch = step_key(seed, state.step), with_step(batch, state.step)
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
    alone: bool = False,
) -> tuple[State, Float[Array, ""]]:
    """Unless a replica takes this step `alone`, every device applies every device's gradients."""
    params, moments = dict(state.params), state.optimizer
    gradients = _row_gradients if model.trains_by_rows() else _plain_gradients
    total, tables, network = gradients(model, params, batch, step_key(seed, state.step), alone)
    for table, (ids, grad) in tables.items():
        rates, moments = optimizer.rates(moments, Lookup(table, ids), grad, state.step)
        if frozen is not None and table == "E":
            rates = jnp.where(jnp.asarray(frozen)[ids], 0, rates)
        moves = (-rates[:, None] * grad).reshape(-1, *params[table].shape[1:])
        params[table] = params[table].at[ids].add(moves, wrap_negative_indices=False)
    if network is not None:
        summed = sum_over_devices(network)
        params[NETWORK], moments = optimizer.update_network(moments, params[NETWORK], summed)
    return State(state.step + 1, params, moments), total if alone else sum_over_devices(total)


def _row_gradients(
    model: RowModel, params: PyTree, batch: Batch, key: Key[Array, ""], alone: bool
) -> Gradients:
    """Differentiates by the rows that the batch uses, so no array is as large as a table."""
    total, found, network = jnp.float32(0), defaultdict(list), []
    for part in _parts(batch):
        lookups = model.lookups(part, key)
        loss, grads = jax.value_and_grad(model.summed_row_loss)(fetched(params, lookups), part, key)
        total += loss
        network.append(grads[NETWORK])
        for name, (table, ids) in lookups.items():
            found[table].append((ids.ravel(), grads[name].reshape(ids.size, -1)))

    # One scatter a table: with two, XLA copies the whole table to keep them apart.
    tables = {}
    for table, parts in found.items():
        own = jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *parts)
        tables[table] = own if alone else join_over_devices(own)
    return total, tables, jax.tree.map(lambda *each: sum(each), *network)


def _plain_gradients(
    model: RowModel, params: PyTree, batch: Batch, key: Key[Array, ""], alone: bool
) -> Gradients:
    """Differentiates by the whole tables, since a changed loss may use any of their rows."""
    total, grads = jax.value_and_grad(model.plain_loss)(params, batch, key)
    network = grads.pop(NETWORK, None)
    grads = grads if alone else sum_over_devices(grads)
    tables = {name: (jnp.arange(len(g)), g.reshape(len(g), -1)) for name, g in grads.items()}
    return total, tables, network


def _round(
    step: Step, rounds: Rounds, exchanged: DTypeLike, state: State, batch: Batch
) -> tuple[State, Float[Array, ""]]:
    """Each replica r takes its steps from the same tables, and so moves a row by Δᵣ. Then

        row += s ΣΔᵣ,  where s = min(1, Σ|Δᵣ|² / |ΣΔᵣ|²)

    So a rare word that one replica met keeps its whole move, and a frequent word that all moved the
    same way gets their mean. All the steps of a round have its rate and its key. A round of one
    step is one large batch, for which the rates are damped already, so there s = 1.
    """

    def advance(params: PyTree, batch: Batch) -> tuple[PyTree, Array]:
        after, loss = step(state._replace(params=params), batch)
        return after.params, loss

    def add_replica(sums: PyTree, batches: Batch) -> tuple[PyTree, Array]:
        params, losses = jax.lax.scan(advance, state.params, batches)
        moves = jax.tree.map(jnp.subtract, params, state.params)
        return jax.tree.map(jnp.add, sums, (moves, jax.tree.map(_squares, moves))), losses.sum()

    def merged(table: Array, move: Array, squares: Array) -> Array:
        length = _squares(move := move.astype(table.dtype))
        return (
            table + jnp.where((length > squares) & (rounds.steps > 1), squares / length, 1) * move
        )

    shape = rounds.replicas // device_count(), rounds.steps, -1
    batches = {name: array.reshape(*shape, *array.shape[1:]) for name, array in batch.items()}
    zeros = jax.tree.map(jnp.zeros_like, (state.params, jax.tree.map(_squares, state.params)))
    (moves, squares), losses = jax.lax.scan(add_replica, zeros, batches)
    if device_count() > 1:
        moves = jax.tree.map(lambda move: move.astype(exchanged), moves)
    moves, squares, loss = sum_over_devices((moves, squares, losses.sum()))
    params = jax.tree.map(merged, state.params, moves, squares)
    return State(state.step + 1, params, state.optimizer), loss


def _squares(table: Array) -> Array:
    return jnp.sum(table**2, axis=1, keepdims=True)


def _parts(batch: Batch) -> list[Batch]:
    """XLA runs each small operation on one CPU core, but separate chains of them side by side."""
    size = len(batch["weight"])
    each = -(-size // _PARTS) if ON_CPU.get() else size
    return [{k: array[i : i + each] for k, array in batch.items()} for i in range(0, size, each)]


def many(step: Step) -> Callable[[State, Batch, Array | None], tuple[State, Array]]:
    """Takes a step on each of the first `count` batches in one call, and gives each one's loss.

    Unlike `lax.scan`'s length, `count` is data. So one compiled program serves the end of an epoch
    and any checkpoint, and the weights don't depend on how the steps fell into calls.
    With None it takes all the batches, and a GPU needn't stop after each to see whether to go on.
    """

    def steps(state: State, batches: Batch, count: Array | None) -> tuple[State, Array]:
        if count is None:
            return jax.lax.scan(step, state, batches)

        def advance(i: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
            state, loss = step(carry[0], jax.tree.map(lambda array: array[i], batches))
            return state, carry[1].at[i].set(loss)

        return jax.lax.fori_loop(0, count, advance, (state, jnp.zeros(len(batches["weight"]))))

    return steps
