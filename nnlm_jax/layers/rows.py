"""Learning-rate schedules, and optimisers for a step that touches only a few rows of each table."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, PyTree

from nnlm_jax.support.errors import Mistake

# The parameters under this name are no table: every step uses and updates all of them.
NETWORK = "network"

_STRIP = 2048


class Lookup(NamedTuple):
    table: str  # the parameter's name
    ids: Int[Array, "..."]  # one past the last row means none


Gradients = Float[Array, "... dim"]


class Rounds(NamedTuple):
    """With several replicas, the loop's step is a round, in which each takes `steps` of its own."""

    replicas: int = 1
    steps: int = 1


class RowOptimizer(ABC):
    """It gives each row's gradient a rate, and the step adds their product back in place."""

    rounds = Rounds()  # only an optimiser that keeps no state can have replicas

    def init(self, params: PyTree) -> PyTree:
        return ()

    @abstractmethod
    def rates(
        self, state: PyTree, lookup: Lookup, grads: Gradients, step: Array
    ) -> tuple[Float[Array, "..."], PyTree]:
        """The learning rate for each of the gradients, and the next state."""

    def update_network(
        self, state: PyTree, network: PyTree, grads: PyTree
    ) -> tuple[PyTree, PyTree]:
        """The next weights, and the next state."""
        raise Mistake(
            f'{type(self).__name__} updates only tables, and not the weights under "{NETWORK}". '
            "Let the config's optimizer() give an optax optimiser."
        )


@dataclass(frozen=True)
class RowSGD(RowOptimizer):
    """Stochastic gradient descent that stays stable when a step sums many examples' gradients.

    One pair at a time, as in word2vec, each update sees the last one's effect. Summed, the hundreds
    that a frequent row gets in a step would overshoot. So a row with a load of n pairs a step has
    the rate 1 / (1 / rate + n / pull): the full rate if it is rare, a mean gradient if it is not.
    All rates fall linearly to 0.
    """

    rate: float
    steps: int
    loads: dict[str, np.ndarray]
    rounds: Rounds = Rounds()
    pull: float = 2.0  # at 4, a vocabulary of 50 words diverges

    def rates(
        self, state: PyTree, lookup: Lookup, grads: Gradients, step: Array
    ) -> tuple[Float[Array, "..."], PyTree]:
        load = jnp.take(jnp.float32(self.loads[lookup.table]), lookup.ids, mode="clip")
        return falling(1.0, self.steps)(step) * self.damped(load), state

    def damped(self, load: Any) -> Any:
        """The rate at the start, for rows of this load."""
        return 1 / (1 / self.rate + load / self.pull)


@dataclass(frozen=True)
class RowAdaGrad(RowOptimizer):
    """AdaGrad with one sum of squares a row, and Adam for any network.

    The sum includes this step's, which bounds the update.
    """

    rate: float
    first_sum: float = 1.0
    steps: float = math.inf  # over which the rates fall to 0
    network_rate: float = 0.001

    def init(self, params: PyTree) -> PyTree:
        return {
            name: self._adam.init(weights)
            if name == NETWORK
            else jnp.full(len(weights), self.first_sum, jnp.float32)
            for name, weights in params.items()
        }

    def rates(
        self, state: PyTree, lookup: Lookup, grads: Gradients, step: Array
    ) -> tuple[Float[Array, "..."], PyTree]:
        squares = state[lookup.table].at[lookup.ids].add(jnp.mean(grads**2, axis=-1))
        rate = falling(self.rate, self.steps)(step)
        return rate * jax.lax.rsqrt(squares[lookup.ids]), state | {lookup.table: squares}

    def update_network(
        self, state: PyTree, network: PyTree, grads: PyTree
    ) -> tuple[PyTree, PyTree]:
        updates, moments = self._adam.update(grads, state[NETWORK])
        return optax.apply_updates(network, updates), state | {NETWORK: moments}

    @property
    def _adam(self) -> optax.GradientTransformation:
        return optax.adam(falling(self.network_rate, self.steps), eps=1e-5)


@dataclass(frozen=True)
class RowAdamW:
    """AdamW for a table of which a step uses few rows, in time that doesn't grow with the table.

    Adam spreads a gradient over the next steps by its momentum. Here a row moves as far at once,
    and has one mean square. The decay comes to a strip of rows at a time, for all the steps since
    that strip's last turn.
    """

    rate: optax.Schedule
    b2: float
    weight_decay: Any

    def init(self, table: Array) -> Array:
        return jnp.zeros(len(table))

    def moves(
        self, squares: Array, ids: Array, grads: Gradients, step: Array
    ) -> tuple[Array, Array]:
        """For the rows `ids`, of which none comes twice. Also the next mean squares."""
        squares = (self.b2 * squares).at[ids].add((1 - self.b2) * jnp.mean(grads**2, axis=1))
        unbiased = squares.take(ids, mode="clip") / (1 - self.b2 ** (step + 1))
        return -(self.rate(step) / (jnp.sqrt(unbiased) + 1e-8))[:, None] * grads, squares

    def decayed(self, table: Array, step: Array, frozen: np.ndarray | None) -> Array:
        size = min(_STRIP, len(table))
        strips = -(-len(table) // size)
        first = step % strips * size
        start = jnp.minimum(first, len(table) - size)  # the last overlaps the one before
        ids = start + jnp.arange(size)
        spared = ids < first if frozen is None else (ids < first) | jnp.asarray(frozen)[ids]
        kept = jnp.where(spared, 1, (1 - self.rate(step) * self.weight_decay) ** strips)
        strip = jax.lax.dynamic_slice_in_dim(table, start, size) * kept[:, None]
        return jax.lax.dynamic_update_slice_in_dim(table, strip, start, 0)


@dataclass(frozen=True)
class TablesApart:
    """One optimiser for the tables, and another for the rest of a dense model."""

    tables: tuple[str, ...]
    by_rows: RowAdamW
    whole: optax.GradientTransformation

    def init(self, params: PyTree) -> PyTree:
        squares = {name: self.by_rows.init(params[name]) for name in self.tables}
        return squares | {NETWORK: self.whole.init(self.network(params))}

    def network(self, params: PyTree) -> PyTree:
        return {name: weights for name, weights in params.items() if name not in self.tables}


_WARM_UP_SHARE = 0.03


def falling(rate: ArrayLike, steps: ArrayLike) -> optax.Schedule:
    """From `rate` to 0, in a straight line."""
    by_share = optax.linear_schedule(rate, 0.0, 1)
    return lambda step: by_share(step / jnp.float32(steps))


def rising_then_falling(rate: ArrayLike, steps: ArrayLike, held: float = 0) -> optax.Schedule:
    """After a short warm-up, it stays at `rate` until the share `held` of the steps, and falls."""
    rise, fall = optax.linear_schedule(0.0, rate, 1), falling(rate, steps)
    warm_up = _WARM_UP_SHARE * jnp.float32(steps)
    return lambda step: jnp.minimum(rise((step + 1) / warm_up), fall(step) / (1 - held))
