"""Models as a researcher would write them, from public names alone."""

from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp

import nnlm_jax


class Convolution(nn.Module):
    width: int
    layers: tuple[int, ...]
    dropout: float

    @nn.compact
    def __call__(self, e, train):
        h = nn.relu(nn.Conv(5, self.width, padding="VALID")(e)).reshape(len(e), -1)
        for size in self.layers:
            h = nn.tanh(nn.Dense(size)(h))
        return nn.Dropout(self.dropout, deterministic=not train)(h)


@dataclass(frozen=True, kw_only=True)
class Conv(nnlm_jax.LanguageConfig):
    #: How many words a filter spans.
    width: int = 3
    layers: tuple[int, ...] = ()
    dropout: float = 0.1
    context: int = 4
    dim: int = 8

    def encoder(self):
        return Convolution(self.width, self.layers, self.dropout)


class Factorisation(nnlm_jax.RowModel):
    """Weighted matrix factorisation: Σ √X (w·c + b - log X)², over the pairs that meet."""

    words: int
    dim: int

    def initial_params(self, seed):
        E, C = jax.random.normal(jax.random.key(seed), (2, self.words, self.dim)) / self.dim
        return {"E": E, "C": C, "b": jnp.zeros(self.words)}

    def lookups(self, batch, key):
        return {"w": ("E", batch["i"]), "c": ("C", batch["j"]), "b": ("b", batch["j"])}

    def row_loss(self, rows, batch, key):
        fitted = jnp.sum(rows["w"] * rows["c"], axis=1) + rows["b"]
        return batch["X"] ** 0.5 * (fitted - jnp.log(batch["X"])) ** 2


@dataclass(frozen=True, kw_only=True)
class WMF(nnlm_jax.VectorConfig):
    window: int = 2
    dim: int = 8

    def build(self, vocab, dtype=jnp.float32):
        return Factorisation(len(vocab), self.dim)

    def examples(self, train, vocab):
        cells = nnlm_jax.cooccurrences(train, vocab, self.window).tocoo()
        return {"i": cells.row, "j": cells.col, "X": cells.data}


def pronoun(run):
    return {"her": dict(run.predict("the girl opened", top=100))["her"]}


class GRU(nn.Module):
    @nn.compact
    def __call__(self, e, train):
        return nn.Dropout(0.1)(nn.RNN(nn.GRUCell(12))(e), not train)


@dataclass(frozen=True, kw_only=True)
class Recurrent(nnlm_jax.SequenceConfig):
    context: int = 6
    dim: int = 8

    def encoder(self):
        return GRU()
