"""Operations with custom gradients, which are faster on a CPU than JAX's automatic ones."""

import math
from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from nnlm_jax.layers.basic import Table, product, rows
from nnlm_jax.layers.fast_paths import ON_CPU


@jax.custom_vjp
def weighted_sums(
    table: Table, ids: Int[Array, "batch n"], weights: Float[Array, "sums n"]
) -> list[Float[Array, "batch dim"]]:
    """einsum("kn,bnd->kbd", weights, table[ids]) for fixed weights, which get no gradient.

    Both passes handle one position at a time, so [batch, n, dim] is never materialised. On a CPU
    that makes the default model's step a quarter shorter.
    """
    return [
        reduce(jnp.add, (w * rows(table, at) for w, at in zip(row, ids.T, strict=True)))
        for row in weights
    ]


def _sums_forward(table: Table, ids: Array, weights: Array) -> tuple[list[Array], tuple]:
    return weighted_sums(table, ids, weights), (table, ids, weights)


def _sums_backward(saved: tuple, grads: list[Array]) -> tuple[Array, None, None]:
    table, ids, weights = saved

    def add_position(total: Array, position: tuple[Array, Array]) -> tuple[Array, None]:
        at, column = position
        update = sum(w * grad for w, grad in zip(column, grads, strict=True))
        return total.at[at].add(update, wrap_negative_indices=False), None

    return jax.lax.scan(add_position, jnp.zeros_like(table), (ids.T, weights.T))[0], None, None


weighted_sums.defvjp(_sums_forward, _sums_backward)


def log_sum_exp(
    h: Float[Array, "batch dim"], table: Table, bias: Float[Array, " rows"], dtype: DTypeLike
) -> Float[Array, " batch"]:
    """logsumexp(h @ table.T + bias) for each example.

    On a CPU, an elementwise pass over [batch, rows] costs nearly half as much as the matrix
    product. So the bias is folded into the product as one more column, and the gradient reuses the
    unnormalised exponentials.
    """
    if jnp.dtype(dtype) != jnp.float32:  # the bias needs more precision than the product has
        return jax.nn.logsumexp(product(h, table, dtype) + bias, axis=1)
    return _log_sum_exp(jnp.c_[h, jnp.ones(len(h))], jnp.c_[table, bias])


def _log_sum_forward(h: Array, table: Array) -> tuple[Array, tuple]:
    largest = (logits := h @ table.T).max(axis=1)
    exponentials = jnp.exp(logits - largest[:, None])
    total = exponentials.sum(axis=1)
    return largest + jnp.log(total), (h, table, exponentials, total)


def _log_sum_backward(saved: tuple, grad: Array) -> tuple[Array, Array]:
    h, table, exponentials, total = saved
    return _through_logits((grad / total)[:, None], exponentials, h, table)


def _through_logits(scale: Array, slopes: Array, h: Array, table: Array) -> tuple[Array, Array]:
    """The gradients of h and the table, where that of h @ table.T is scale × slopes."""
    # Transposing the small factor is three times as fast on a CPU, if XLA is kept from undoing it.
    return scale * (slopes @ table), _kept(_kept((scale * h).T) @ slopes).T


def _kept(array: Array) -> Array:
    return jax.lax.optimization_barrier(array) if ON_CPU.get() else array


_log_sum_exp = jax.custom_vjp(lambda *inputs: _log_sum_forward(*inputs)[0])
_log_sum_exp.defvjp(_log_sum_forward, _log_sum_backward)


def sum_of_odds(
    h: Float[Array, "batch dim"],
    table: Table,
    bias: Float[Array, " rows"],
    own: Float[Array, " batch"],
    skip: Bool[Array, "batch rows"],
    dtype: DTypeLike,
) -> Float[Array, " batch"]:
    """Σ exp(h @ table.T + bias - own) for each example, over the rows that it doesn't `skip`.

    Measured from the target's `own` logit, it needs no pass to find the largest. Only a run that
    has diverged reaches the cap on the exponent.
    """
    if jnp.dtype(dtype) != jnp.float32:
        return _odds(product(h, table, dtype), bias, own, skip).sum(axis=1)
    return _sum_of_odds(h, table, bias, own, skip)


def _odds(scores: Array, bias: Array, own: Array, skip: Array) -> Array:
    return jnp.where(skip, 0, jnp.exp(jnp.minimum(scores + bias - own[:, None], 60)))


def _odds_forward(h: Array, table: Array, *others: Array) -> tuple[Array, tuple]:
    total = (odds := _odds(h @ table.T, *others)).sum(axis=1)
    return total, (h, table, odds, total)


def _odds_backward(saved: tuple, grad: Array) -> tuple:
    h, table, odds, total = saved
    return *_through_logits(grad[:, None], odds, h, table), grad @ odds, -grad * total, None


_sum_of_odds = jax.custom_vjp(lambda *inputs: _odds_forward(*inputs)[0])
_sum_of_odds.defvjp(_odds_forward, _odds_backward)


@jax.custom_vjp
def with_fast_gradient(weights: Array) -> Array:
    """The weights, as they are. JAX transposes a matrix's gradient after the product that gives it.

    XLA would merge the two, into a form of product that takes a CPU three times as long.
    """
    return weights


with_fast_gradient.defvjp(lambda weights: (weights, None), lambda _, grad: (_kept(grad.T).T,))

Cell = Callable[[Array, Array], tuple[Array, Array]]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def recurrence(
    cell: Cell,
    inputs: Float[Array, "batch time gates"],
    U: Float[Array, "hidden gates"],
    kept: Float[Array, "batch hidden"],
    follows: Float[Array, "batch time 1"],
) -> Float[Array, "batch time hidden"]:
    """Each hₜ of cₜ, hₜ = cell(cₜ₋₁, inputsₜ + (kept ⊙ hₜ₋₁) U). The two masks are fixed.

    It starts from zeros, and again wherever `follows` is 0.

    U's gradient is one large product after the scan, where JAX's own adds up one for each place.
    """

    def step(carry: tuple[Array, Array], place: tuple) -> tuple[tuple[Array, Array], Array]:
        x, goes_on = place
        c, h = cell(goes_on * carry[0], x + (goes_on * kept * carry[1]).astype(U.dtype) @ U)
        return (c, h), h

    zeros, places = jnp.zeros_like(kept), (inputs.swapaxes(0, 1), follows.swapaxes(0, 1))
    return jax.lax.scan(step, (zeros, zeros), places)[1].swapaxes(0, 1)


@recurrence.defjvp
def _recurrence_tangent(cell: Cell, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (inputs, U, kept, follows), (d_inputs, d_U, *_) = primals, tangents
    h, linear = jax.linearize(lambda x: recurrence.fun(cell, x, U, kept, follows), inputs)
    earlier = follows * kept[:, None] * jnp.pad(h[:, :-1], ((0, 0), (1, 0), (0, 0)))
    return h, linear(d_inputs + earlier.astype(U.dtype) @ d_U)


@jax.custom_vjp
def logistic_loss(
    scores: Float[Array, "*shape"], total: Float[Array, "*shape"], net: Float[Array, "*shape"]
) -> Float[Array, ""]:
    """-Σ (a log σ(s) + b log σ(-s)), for the fixed weights total = a + b and net = a - b.

    The loss and its gradient share one tanh.
    """
    return _logistic_forward(scores, total, net)[0]


def _logistic_forward(scores: Array, total: Array, net: Array) -> tuple[Array, Array]:
    s, total, net = scores.ravel(), total.ravel(), net.ravel()  # XLA vectorises short rows poorly
    tanh = jnp.tanh(s / 2)  # 2σ(s) - 1
    even = jnp.abs(s) / 2 + math.log(2) - jnp.log(1 + jnp.abs(tanh))  # -(log σ(s) + log σ(-s)) / 2
    loss = jnp.vdot(total, even, precision="highest") - jnp.vdot(net, s, precision="highest") / 2
    return loss, ((total * tanh - net) / 2).reshape(scores.shape)


logistic_loss.defvjp(_logistic_forward, lambda slopes, grad: (grad * slopes, None, None))
