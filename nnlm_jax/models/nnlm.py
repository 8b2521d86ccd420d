"""The fixed-window neural language model (Bengio, Ducharme, Vincent and Jauvin, 2003).

For "the girl opened her _":

    e = [e1; e2; e3; e4]
    h = f(We + b1)
    y = softmax(Uh + b2)

The paper's model is this and no more: --context 4 --activation tanh --no-norm --no-tied --dropout 0
"""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from nnlm_jax.config import setting
from nnlm_jax.data.vocab import Vocab
from nnlm_jax.layers.basic import Table, rms_norm, rows
from nnlm_jax.layers.dropout import dropout
from nnlm_jax.layers.fused import weighted_sums
from nnlm_jax.models.language import Contexts, LanguageConfig, LanguageModel, Noise
from nnlm_jax.support.errors import UserError


@dataclass(frozen=True, kw_only=True)
class NNLMConfig(LanguageConfig):
    #: The size of the hidden layer, h. With --direct it can be 0, for a log-linear model.
    hidden: int = setting(192, 0, 65_536, "shape")
    #: The nonlinearity, f.
    activation: Literal["gelu", "tanh", "relu"] = setting("gelu", role="shape")
    #: The last words of the window that stand in e as they are. Earlier ones go into the pools.
    near: int = setting(3, 1, 256, "shape")
    #: How many decaying sums stand in e for the earlier words. With 0, or if the window is no
    #: longer than near + pools, e is every word's vector in turn.
    pools: int = setting(2, 0, 16, "shape")
    #: Scale each layer's vector to a root mean square of 1.
    norm: bool = setting(True, role="shape")
    #: Use the word vectors as U too, with h projected to their size. A hierarchical head keeps its
    #: own U, of that size.
    tied: bool = setting(True, role="shape")
    #: Add Bengio's direct connections: the output layer sees e beside h.
    direct: bool = setting(False, role="shape")
    #: Residual blocks after the first layer, each with a gated layer as wide as h.
    blocks: int = setting(0, 0, 64, "shape")
    #: Add each part of e to the tied output vector, through gates that h sets.
    highway: bool = setting(False, role="shape")
    #: The share of h that training drops.
    dropout: float = setting(0.1, 0, 0.95)
    #: The share of e that training drops.
    input_dropout: float = setting(0.0, 0, 0.95)
    #: The share that training drops of the vector that meets U.
    output_dropout: float = setting(0.0, 0, 0.95)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.hidden and (self.blocks or not self.direct):
            raise UserError("--hidden 0 needs --direct and no --blocks: h would carry nothing.")
        if self.highway and not self.tied:
            raise UserError("--highway adds word vectors to the output, so it can't be --no-tied.")

    @property
    def pooled(self) -> int:
        """How many words of the window go into the pools."""
        return self.context - self.near if 0 < self.pools < self.context - self.near else 0

    def build(self, vocab: Vocab, dtype: DTypeLike = jnp.float32) -> LanguageModel:
        slots = self.near + self.pools if self.pooled else self.context
        features = self.dim if self.tied else self.hidden + self.direct * slots * self.dim
        head = self.build_head(vocab, dtype)
        return LanguageModel(
            encoder=NNLM(self, dtype),
            head=head,
            window=self.context,
            across_lines=self.across_lines,
            dim=self.dim,
            features=None if self.tied and head.rows_are_words else features,
        )


class NNLM(nn.Module):
    """From a window to h. The head then makes y = softmax(Uh + b2)."""

    config: NNLMConfig
    dtype: DTypeLike

    @nn.compact
    def __call__(self, E: Table, context: Contexts, noise: Noise) -> Float[Array, "batch features"]:
        config = self.config
        f = getattr(nn, config.activation)
        norm = rms_norm if config.norm else lambda x: x
        dense = partial(nn.Dense, dtype=self.dtype)
        W = dense(config.hidden, name="W")

        e = jnp.concatenate(self.word_vectors(E, context), axis=1)  # e = [e1; e2; e3; e4]
        self.sow("intermediates", "e", e)
        e = dropout(norm(e), config.input_dropout, noise, layer=1)
        h = f(norm(W(e))) if config.hidden else e[:, :0]  # h = f(We + b1)

        for n in range(config.blocks):
            gate, value = (dense(config.hidden, name=f"{x}{n}")(norm(h)) for x in "AB")
            gated = dropout(f(gate) * value, config.dropout, noise, layer=2 + n)
            h += dense(config.hidden, kernel_init=nn.initializers.zeros, name=f"C{n}")(gated)

        self.sow("intermediates", "h", h)
        h = dropout(h, config.dropout, noise, layer=0)
        if config.direct:
            h = jnp.concatenate([h, e], axis=1)
        out = dense(config.dim, use_bias=False, name="P")(h) if config.tied else h
        if config.highway:
            parts = e.reshape(len(e), -1, config.dim)
            gates = dense(parts.shape[1], kernel_init=nn.initializers.zeros, name="G")(h)
            out += jnp.sum(gates[:, :, None] * parts, axis=1)
        out = nn.RMSNorm(name="norm")(out) if config.norm else out
        return dropout(out, config.output_dropout, noise, layer=2 + config.blocks)

    def word_vectors(self, E: Table, context: Contexts) -> list[Float[Array, "batch _"]]:
        """The parts of e, oldest first."""
        pooled = self.config.pooled
        words = [rows(E, context[:, pooled:]).reshape(len(context), -1)]
        if not pooled:
            return words
        return weighted_sums(E, context[:, :pooled], decays(self.config.pools, pooled)) + words


def decays(pools: int, words: int) -> Float[Array, "pools words"]:
    """Each pool's weights, oldest word first: from a pool that forgets slowly to a quick one.

    They are fixed: learning them made a step slower, and perplexity no better.
    """
    memory = np.geomspace(max(words, 2), 2, pools)  # in words
    weights = np.exp(-np.arange(words)[::-1] / memory[:, None])
    return jnp.float32(weights / np.linalg.norm(weights, axis=1, keepdims=True))
