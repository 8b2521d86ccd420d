"""The fixed-window neural language model (Bengio, Ducharme, Vincent and Jauvin, 2003).

For "the girl opened her _":

    e = [e1; e2; e3; e4]
    h = f(We + b1)
    y = softmax(Uh + b2)

`NNLM` is this and no more: --context 4 --activation tanh --no-norm --no-tied --dropout 0
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from nnlm_jax.data.vocab import Vocab
from nnlm_jax.layers.basic import Contexts, Table, rms_norm, rows
from nnlm_jax.layers.fast_paths import ON_CPU, declares
from nnlm_jax.layers.fused import as_dot_general, weighted_sums
from nnlm_jax.layers.noise import dropout
from nnlm_jax.models.language import LanguageConfig
from nnlm_jax.models.network import LanguageModel, Noise
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.settings import setting


@declares("row_updates")
class NNLM(nn.Module):
    """The paper's network, from a window to h. The head then makes y = softmax(Uh + b2)."""

    hidden: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, E: Table, context: Contexts, noise: Noise) -> Float[Array, "batch hidden"]:
        e = rows(E, context).reshape(len(context), -1)  # e = [e1; e2; e3; e4]
        h = nn.tanh(nn.Dense(self.hidden, dtype=self.dtype, name="W")(e))  # h = f(We + b1)
        self.sow("intermediates", "e", e)
        self.sow("intermediates", "h", h)
        return h


@declares("row_updates")
class TunedNNLM(nn.Module):
    """The same, with what twenty years have added. Each setting turns one of those on or off."""

    config: "NNLMConfig"
    dtype: DTypeLike

    @nn.compact
    def __call__(self, E: Table, context: Contexts, noise: Noise) -> Float[Array, "batch features"]:
        config = self.config
        e = jnp.concatenate(self._parts_of_e(E, context), axis=1)
        self.sow("intermediates", "e", e)
        e = dropout(self._norm(e), config.input_dropout, noise, layer=1)

        h = self._f(self._norm(self._dense("W", config.hidden)(e))) if config.hidden else e[:, :0]
        for n in range(config.blocks):
            h += self._gated_block(h, n, noise)
        self.sow("intermediates", "h", h)

        out = self._output(dropout(h, config.dropout, noise, layer=0), e)
        return dropout(out, config.output_dropout, noise, layer=2 + config.blocks)

    def _parts_of_e(self, E: Table, context: Contexts) -> list[Float[Array, "batch _"]]:
        """Oldest first: decaying sums of the earlier words, and then the last words as they are."""
        pooled = self.config.pooled
        if not pooled:
            return [rows(E, context).reshape(len(context), -1)]
        weights = decays(self.config.pools, pooled)
        if ON_CPU.get():
            sums, near = (
                weighted_sums(E, context[:, :pooled], weights),
                rows(E, context[:, pooled:]),
            )
        else:
            earlier, near = jnp.split(rows(E, context), [pooled], axis=1)
            sums = list(jnp.sum(weights[:, None, :, None] * earlier, axis=2))
        return [*sums, near.reshape(len(context), -1)]

    def _gated_block(self, h: Array, n: int, noise: Noise) -> Array:
        """C(f(Ah) ⊙ Bh), which starts at 0."""
        width = self.config.hidden
        gate, value = (self._dense(f"{name}{n}", width)(self._norm(h)) for name in "AB")
        gated = dropout(self._f(gate) * value, self.config.dropout, noise, layer=2 + n)
        return self._dense(f"C{n}", width, kernel_init=nn.initializers.zeros)(gated)

    def _output(self, h: Array, e: Array) -> Array:
        """The vector that meets U."""
        config = self.config
        if config.direct:
            h = jnp.concatenate([h, e], axis=1)
        out = self._dense("P", config.dim, use_bias=False)(h) if config.tied else h
        if config.highway:
            parts = e.reshape(len(e), -1, config.dim)
            gates = self._dense("G", parts.shape[1], kernel_init=nn.initializers.zeros)(h)
            out += jnp.sum(gates[:, :, None] * parts, axis=1)
        return nn.RMSNorm(name="norm")(out) if config.norm else out

    def _dense(self, name: str, width: int, **options: Any) -> nn.Dense:
        return nn.Dense(width, dot_general=as_dot_general(self.dtype), name=name, **options)

    def _f(self, x: Array) -> Array:
        return getattr(nn, self.config.activation)(x)

    def _norm(self, x: Array) -> Array:
        return rms_norm(x) if self.config.norm else x


def decays(pools: int, words: int) -> Float[Array, "pools words"]:
    """Each pool's weights, oldest word first: from a pool that forgets slowly to a quick one.

    They are fixed: learning them made a step slower, and perplexity no better.
    """
    memory = np.geomspace(max(words, 2), 2, pools)  # in words
    weights = np.exp(-np.arange(words)[::-1] / memory[:, None])
    return jnp.float32(weights / np.linalg.norm(weights, axis=1, keepdims=True))


@declares("looped_steps")
@dataclass(frozen=True, kw_only=True)
class NNLMConfig(LanguageConfig):
    kept_on_resume: ClassVar[tuple[str, ...]] = (*LanguageConfig.kept_on_resume, "dropout")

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
    #: The share of h that training drops. Past two epochs, 0.1 or more does better.
    dropout: float = setting(0.0, 0, 0.95)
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
        encoder = NNLM(self.hidden, dtype) if self._is_the_papers else TunedNNLM(self, dtype)
        slots = self.near + self.pools if self.pooled else self.context
        features = self.hidden + (slots * self.dim if self.direct else 0)
        return self.around(encoder, self.build_head(vocab, dtype), None if self.tied else features)

    @property
    def _is_the_papers(self) -> bool:
        layers = self.pooled, self.norm, self.tied, self.direct, self.blocks
        rates = self.dropout, self.input_dropout, self.output_dropout
        return self.activation == "tanh" and not any(layers + rates)
