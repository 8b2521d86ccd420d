"""Models whose step touches only a few rows of each table, and the optimisers for them."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, Key, PyTree

# The parameters under this name are no table: every step uses and updates all of them.
NETWORK = "network"


class Lookup(NamedTuple):
    table: str  # the parameter's name
    ids: Int[Array, "..."]  # one past the last row means none


class RowModel(Protocol):
    def lookups(self, batch: dict[str, Array], key: Key[Array, ""]) -> dict[str, Lookup]:
        """Names all the rows that the batch's loss depends on."""

    def row_loss(
        self, rows: dict[str, PyTree], batch: dict[str, Array], key: Key[Array, ""]
    ) -> Float[Array, ""]:
        """The batch's summed loss, from those rows under the same names, and any NETWORK."""


Gradients = Float[Array, "... dim"]


class RowOptimizer:
    def init(self, params: PyTree) -> PyTree:
        return ()

    def rates(
        self, state: PyTree, lookup: Lookup, grads: Gradients, step: Array
    ) -> tuple[Float[Array, "..."], PyTree]:
        """The learning rate for each of the gradients, and the next state."""
        raise NotImplementedError

    def update_network(
        self, state: PyTree, network: PyTree, grads: PyTree
    ) -> tuple[PyTree, PyTree]:
        """The next weights, and the next state."""
        raise NotImplementedError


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
    pull: float = 2.0  # at 4, a vocabulary of 50 words diverges

    def rates(
        self, state: PyTree, lookup: Lookup, grads: Gradients, step: Array
    ) -> tuple[Float[Array, "..."], PyTree]:
        load = jnp.take(jnp.float32(self.loads[lookup.table]), lookup.ids, mode="clip")
        return (1 - step / float(self.steps)) / (1 / self.rate + load / self.pull), state


@dataclass(frozen=True)
class RowAdaGrad(RowOptimizer):
    """AdaGrad with one sum of squares a row. It includes this step's, which bounds the update."""

    rate: float
    first_sum: float = 1.0
    steps: float = math.inf  # over which the rate falls to 0

    def init(self, params: PyTree) -> PyTree:
        tables = params.keys() - {NETWORK}
        return {name: jnp.full(len(params[name]), self.first_sum, jnp.float32) for name in tables}

    def rates(
        self, state: PyTree, lookup: Lookup, grads: Gradients, step: Array
    ) -> tuple[Float[Array, "..."], PyTree]:
        squares = state[lookup.table].at[lookup.ids].add(jnp.mean(grads**2, axis=-1))
        rate = self.rate * (1 - step / float(self.steps))
        return rate * jax.lax.rsqrt(squares[lookup.ids]), state | {lookup.table: squares}


@dataclass(frozen=True, kw_only=True)
class RowsAndNetwork(RowAdaGrad):
    """AdaGrad for the tables, and Adam for the network."""

    network_rate: float

    def init(self, params: PyTree) -> PyTree:
        return super().init(params) | {NETWORK: self._adam.init(params[NETWORK])}

    def update_network(
        self, state: PyTree, network: PyTree, grads: PyTree
    ) -> tuple[PyTree, PyTree]:
        updates, moments = self._adam.update(grads, state[NETWORK])
        return optax.apply_updates(network, updates), state | {NETWORK: moments}

    @property
    def _adam(self) -> optax.GradientTransformation:
        return optax.adam(lambda step: self.network_rate * (1 - step / float(self.steps)), eps=1e-5)
