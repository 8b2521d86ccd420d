"""The LSTM language model (Hochreiter and Schmidhuber, 1997; Zaremba, Sutskever and Vinyals, 2014).

    i, f, o, g = W eₜ + U hₜ₋₁ + b
    cₜ = σ(f) ⊙ cₜ₋₁ + σ(i) ⊙ tanh(g)
    hₜ = σ(o) ⊙ tanh(cₜ)

Each segment starts from c = h = 0, so segments can be shuffled, and a run has no state to save.
"""

from dataclasses import dataclass

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from nnlm_jax.layers.encoders import Starts, as_a_factor
from nnlm_jax.layers.fast_paths import declares
from nnlm_jax.layers.fused import recurrence
from nnlm_jax.models.language import SequenceConfig
from nnlm_jax.support.settings import setting


def cell(c: Array, gates: Array) -> tuple[Array, Array]:
    i, f, o, g = jnp.split(gates, 4, axis=-1)
    c = nn.sigmoid(f) * c + nn.sigmoid(i) * nn.tanh(g)
    return c, nn.sigmoid(o) * nn.tanh(c)


@declares("whole_batches")
class LSTM(nn.Module):
    config: "LSTMConfig"

    @nn.compact
    def __call__(
        self, e: Float[Array, "batch time dim"], train: bool, starts: Starts = None
    ) -> Float[Array, "batch time hidden"]:
        config, hidden = self.config, self.config.hidden
        h = nn.Dropout(config.input_dropout)(e, not train)
        follows = jnp.ones_like(e[..., :1]) if starts is None else 1.0 - starts[..., None]
        for n in range(config.layers):
            inputs = nn.Dense(4 * hidden, name=f"W{n}")(h)  # W eₜ + b, for all t in one product
            U = self.param(f"U{n}", nn.initializers.lecun_normal(), (hidden, 4 * hidden))
            kept = nn.Dropout(config.recurrent_dropout)(jnp.ones((len(e), hidden)), not train)
            h = recurrence(cell, inputs, as_a_factor(U), kept, follows)
            h = nn.Dropout(config.dropout)(h, not train)
        return h


@declares("looped_steps", "packed_lines")
@dataclass(frozen=True, kw_only=True)
class LSTMConfig(SequenceConfig):
    #: The size of h and c.
    hidden: int = setting(192, 1, 16_384, "shape")
    #: How many LSTMs are stacked.
    layers: int = setting(1, 1, 16, "shape")
    #: The share that training drops of each layer's output.
    dropout: float = setting(0.1, 0, 0.95)
    #: The share of e that training drops.
    input_dropout: float = setting(0.1, 0, 0.95)
    #: The share of hₜ₋₁ that training drops, with one mask for a whole segment (Gal and Ghahramani,
    #: 2016).
    recurrent_dropout: float = setting(0.0, 0, 0.95)

    def encoder(self) -> nn.Module:
        return LSTM(self)
