"""The Transformer's decoder (Vaswani et al., 2017), with each layer's input normalised.

    h += O softmax(QKᵀ / √d + A) V
    h += W₂ gelu(W₁ h)

There are no position vectors. A head's scores fall with the distance instead (ALiBi: Press, Smith
and Lewis, 2022): Aᵢⱼ = -slope × (i - j), and -∞ for a later place j.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from nnlm_jax.layers.encoders import Starts, as_a_factor
from nnlm_jax.layers.fast_paths import declares
from nnlm_jax.models.language import SequenceConfig
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.settings import setting

Segments = Float[Array, "batch time dim"]


def attended(Q: Array, K: Array, V: Array, starts: Starts, bias: Array | None = None) -> Segments:
    """softmax(QKᵀ / √d + bias) V, with the heads side by side. A place sees its line so far."""
    batch, time, *_ = Q.shape
    line = jnp.zeros((batch, time)) if starts is None else starts.cumsum(1)
    may_see = jnp.tri(time, dtype=bool) & (line[:, None, :, None] == line[:, None, None, :])
    Q, K, V = map(as_a_factor, (Q, K, V))
    read = jax.nn.dot_product_attention(Q, K, V, bias, may_see)
    # Fused with the attention, the next product is one that XLA can't tile for a GPU.
    return jax.lax.optimization_barrier(read.reshape(batch, time, -1))


class Attention(nn.Module):
    heads: int

    @nn.compact
    def __call__(self, h: Segments, starts: Starts) -> Segments:
        batch, time, dim = h.shape
        Q, K, V = (
            nn.Dense(dim, use_bias=False, name=name)(h).reshape(batch, time, self.heads, -1)
            for name in "QKV"
        )
        distance = jnp.arange(time)[:, None] - jnp.arange(time)
        # Steeper than the paper's, so that a head attends to the last words from the first step.
        slopes = jnp.float32(np.geomspace(2, 1 / 32, self.heads))[:, None, None]
        read = attended(Q, K, V, starts, -slopes * distance)
        return nn.Dense(dim, kernel_init=nn.initializers.zeros, name="O")(read)


class FeedForward(nn.Module):
    hidden: int

    @nn.compact
    def __call__(self, h: Segments) -> Segments:
        inner = nn.gelu(nn.Dense(self.hidden, name="W1")(h))
        return nn.Dense(h.shape[-1], kernel_init=nn.initializers.zeros, name="W2")(inner)


def decoded(
    e: Segments,
    train: bool,
    starts: Starts,
    config: "TransformerConfig",
    attention: Callable[[], nn.Module],
    feed_forward: Callable[[int], nn.Module],
) -> Segments:
    """The stack of blocks, in which each layer reads h normalised, and adds to it."""
    h = nn.Dropout(config.input_dropout)(e * math.sqrt(e.shape[-1]), not train)
    for _ in range(config.layers):
        for layer in partial(attention(), starts=starts), feed_forward(config.hidden):
            h += nn.Dropout(config.dropout)(layer(nn.RMSNorm()(h)), not train)
    return nn.Dropout(config.output_dropout)(h, not train)


@declares("whole_batches")
class Transformer(nn.Module):
    config: "TransformerConfig"

    @nn.compact
    def __call__(self, e: Segments, train: bool, starts: Starts = None) -> Segments:
        attention = partial(Attention, self.config.heads)
        return decoded(e, train, starts, self.config, attention, FeedForward)


@declares("looped_steps", "packed_lines")
@dataclass(frozen=True, kw_only=True)
class TransformerConfig(SequenceConfig):
    #: How many blocks there are, each of attention and a feed-forward layer.
    layers: int = setting(2, 1, 64, "shape")
    #: The attention heads of a block. They divide --dim among them.
    heads: int = setting(4, 1, 256, "shape")
    #: The width of the feed-forward layers.
    hidden: int = setting(256, 1, 65_536, "shape")
    #: The share that training drops of what each layer adds.
    dropout: float = setting(0.1, 0, 0.95)
    #: The share of e that training drops.
    input_dropout: float = setting(0.1, 0, 0.95)
    #: The share that training drops of the last block's output.
    output_dropout: float = setting(0.0, 0, 0.95)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dim % self.heads:
            raise UserError(f"--dim {self.dim} must be a multiple of --heads {self.heads}.")

    def encoder(self) -> nn.Module:
        return Transformer(self)
