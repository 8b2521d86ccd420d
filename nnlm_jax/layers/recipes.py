"""How a neural language model is trained: AdamW's constants, and how the sampled head draws.

The tuned recipe was found on Penn Treebank's validation text, with a few hundred samples. Beside
each value is about how much perplexity it gains there. Muon for the network's matrices gained one
more point, for a fifth more time. More samples late in a run did no better than a steady number.
"""

from typing import NamedTuple

from nnlm_jax.layers.heads import Draws


class Recipe(NamedTuple):
    b2: float = 0.99
    epsilon: float = 1e-8
    table_rate: float = 1.0  # times the learning rate
    network_rate: float = 1.0
    held: float = 0.0  # the share of the run for which the rate stays at its peak
    draws: Draws = Draws()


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
