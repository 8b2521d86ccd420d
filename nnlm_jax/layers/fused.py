"""Operations with custom gradients, which are faster on a CPU than JAX's automatic ones."""

import math
from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from nnlm_jax.layers.basic import Table, rows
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
        return jax.nn.logsumexp(linear(h, table.T, dtype) + bias, axis=1)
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
    return scale * (slopes @ table), _summed_outer_products(slopes, scale * h)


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
        return _odds(linear(h, table.T, dtype), bias, own, skip).sum(axis=1)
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


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def linear(
    x: Float[Array, "*batch inputs"], W: Float[Array, "inputs outputs"], dtype: DTypeLike
) -> Float[Array, "*batch outputs"]:
    """x W, multiplied in `dtype` and summed in float32.

    For W's gradient a CPU must transpose one factor, and JAX's own takes the output's, even where
    that is the larger. A gated feed-forward layer then spends a third of its time on that.
    """
    return _linear_forward(x, W, dtype)[0]


def _linear_forward(x: Array, W: Array, dtype: DTypeLike) -> tuple[Array, tuple]:
    x, W = x.astype(dtype), W.astype(dtype)
    return _times(x, W), (x, W)


def _linear_backward(dtype: DTypeLike, saved: tuple, grad: Array) -> tuple[Array, Array]:
    (x, W), grad = saved, grad.astype(dtype)
    return _times(grad, W.T), _summed_outer_products(x, grad)


def _summed_outer_products(x: Array, y: Array) -> Array:
    if x.size > y.size:
        return _summed_outer_products(y, x).T
    x, y = (each.reshape(-1, each.shape[-1]) for each in (x, y))
    return _kept(_times(_transposed(x), y))


def _transposed(matrix: Array) -> Array:
    """As a copy of its own. Fused with what computes the matrix, it takes a CPU 4 times as long."""
    if not ON_CPU.get():
        return matrix.T
    return set_xla_metadata(jax.jit(jnp.transpose)(matrix), inlineable="false")


_times = partial(jnp.matmul, preferred_element_type=jnp.float32)
linear.defvjp(_linear_forward, _linear_backward)


def as_dot_general(dtype: DTypeLike) -> Callable[..., Array]:
    """`linear`, for `nn.Dense`'s argument of that name."""
    return lambda x, W, *_, **__: linear(x, W, dtype)


Cell = Callable[[Array, Array], tuple[Array, Array]]


@partial(jax.custom_vjp, nondiff_argnums=(0,))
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
    return _by_time(cell, inputs.swapaxes(0, 1), U, kept, follows.swapaxes(0, 1)).swapaxes(0, 1)


def _by_time(cell: Cell, inputs: Array, U: Array, kept: Array, follows: Array) -> Array:
    def step(carry: tuple[Array, Array], place: tuple) -> tuple[tuple[Array, Array], Array]:
        x, goes_on = place
        c, h = cell(goes_on * carry[0], x + (goes_on * kept * carry[1]).astype(U.dtype) @ U)
        return (c, h), h

    return jax.lax.scan(step, (jnp.zeros_like(kept),) * 2, (inputs, follows))[1]


def _recurrence_forward(cell: Cell, inputs: Array, U: Array, kept: Array, follows: Array) -> tuple:
    follows = follows.swapaxes(0, 1)
    h, back = jax.vjp(lambda x: _by_time(cell, x, U, kept, follows), inputs.swapaxes(0, 1))
    earlier = follows * kept * jnp.pad(h[:-1], ((1, 0), (0, 0), (0, 0)))
    return h.swapaxes(0, 1), (back, earlier.astype(U.dtype))


def _recurrence_backward(cell: Cell, saved: tuple, grad: Array) -> tuple:
    back, earlier = saved
    (of_inputs,) = back(grad.swapaxes(0, 1))
    of_U = _summed_outer_products(earlier, of_inputs.astype(earlier.dtype))
    return of_inputs.swapaxes(0, 1), of_U.astype(earlier.dtype), None, None


recurrence.defvjp(_recurrence_forward, _recurrence_backward)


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
