"""How a neural language model is trained: its optimiser, and how the sampled head draws.

The tuned recipe was found on Penn Treebank's validation text, with a few hundred samples. Beside
each value is about how much perplexity it gains there. More samples late in a run did no better
than a steady number.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PyTree

from nnlm_jax.layers.heads import Draws
from nnlm_jax.layers.rows import rising_then_falling

# Three steps of Newton and Schulz's iteration. Each has the quintic that is nearest to 1 over what
# the last step left (Amsel et al., 2025). Together they take all of 0.01 to 1 to within 0.28 of 1.
_NEWTON_SCHULZ = (8.0172, -22.941, 16.6113), (3.6119, -2.6521, 0.5123), (2.661, -1.9451, 0.4357)


def orthogonalised(X: Float[Array, "inputs outputs"]) -> Float[Array, "inputs outputs"]:
    """Muon's update (Jordan et al., 2024): about UVᵀ, for X = USVᵀ, and more for many outputs."""
    inputs, outputs = X.shape
    X = (X.T if inputs > outputs else X) / (jnp.linalg.norm(X) + 1e-8)
    for a, b, c in _NEWTON_SCHULZ:
        A = X @ X.T
        X = a * X + (b * A + c * (A @ A)) @ X
    return X.T if inputs > outputs else X * (outputs / inputs) ** 0.5


class Recipe(NamedTuple):
    b2: float = 0.99
    epsilon: float = 1e-8
    table_rate: float = 1.0  # times the learning rate
    network_rate: float = 1.0
    held: float = 0.0  # the share of the run for which the rate stays at its peak
    draws: Draws = Draws()
    muon_rate: float = 0.0  # for the network's matrices, which at 0 have AdamW too

    def optimizer(self, peak: Any, weight_decay: Any, steps: Any) -> optax.GradientTransformation:
        """Its rate rises briefly to `peak`, and falls to 0 over the steps."""

        def matrices(params: PyTree) -> PyTree:
            return jax.tree.map(lambda leaf: leaf.ndim > 1, params)

        def at_own_rates(updates: Any, _: Any) -> PyTree:
            rates = dict.fromkeys(("E", "U"), self.table_rate)
            each = {name: rates.get(name, self.network_rate) for name in updates}
            return {name: optax.tree.scale(each[name], updates[name]) for name in updates}

        def is_hidden(path: Any, leaf: Any) -> bool:
            return path[0].key == "encoder" and leaf.ndim == 2

        rate = rising_then_falling(peak, steps, self.held)
        adamw = optax.chain(
            optax.adamw(
                rate, b2=self.b2, eps=self.epsilon, weight_decay=weight_decay, mask=matrices
            ),
            optax.stateless(at_own_rates),
        )
        if not self.muon_rate:
            return adamw
        muon = optax.chain(
            optax.trace(0.95, nesterov=True),
            optax.stateless_with_tree_map(lambda update, _: orthogonalised(update)),
            optax.add_decayed_weights(weight_decay),
            optax.scale_by_learning_rate(rate),
            optax.scale(self.muon_rate),
        )
        return optax.partition(
            {True: muon, False: adamw}, partial(jax.tree.map_with_path, is_hidden)
        )


RECIPES = {
    "plain": Recipe(),
    "tuned": Recipe(
        # 1: a rare word's row has only tiny gradients between its draws, which Adam would scale up.
        b2=0.999,
        epsilon=2e-5,
        # 1 to 2: at the tables' best rate, the network is close to diverging.
        table_rate=1.4,
        network_rate=0.7,
        held=0.3,  # 1
        draws=Draws(exact_share=1 / 8, power=0.6, in_turn=True),  # 2, and 4 for drawing in turn
    ),
}
# 1 more, for a tenth to a fifth more time. Rates of 1.25 and 2.5 do about as well.
RECIPES["muon"] = RECIPES["tuned"]._replace(muon_rate=1.75)
