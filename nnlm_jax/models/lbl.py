"""The log-bilinear model and its hierarchical form (Mnih and Hinton, 2007 and 2009).

The window predicts a vector, with no hidden layer, and a word scores by its own vector's likeness:

    r̂ = Σ Cᵢ rᵢ
    y = softmax(R r̂ + b)

In HLBL each Cᵢ is diagonal, and r̂ meets the nodes on the word's path in a tree instead.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float
from numpy.typing import NDArray

from nnlm_jax.data.encode import Split
from nnlm_jax.data.vocab import Vocab
from nnlm_jax.layers.basic import Contexts, Table, rows
from nnlm_jax.layers.fast_paths import declares
from nnlm_jax.layers.heads import HierarchicalSoftmax
from nnlm_jax.layers.noise import dropout
from nnlm_jax.layers.trees import Tree, huffman_tree, learned_tree, random_tree
from nnlm_jax.models.configs import Artifacts
from nnlm_jax.models.language import LanguageConfig
from nnlm_jax.models.network import LanguageModel, Noise
from nnlm_jax.support.settings import setting

_WINDOWS_AT_ONCE = 1 << 13


@declares("row_updates")
class LBL(nn.Module):
    diagonal: bool
    rate: float  # of dropout
    dtype: DTypeLike

    @nn.compact
    def __call__(self, E: Table, context: Contexts, noise: Noise) -> Float[Array, "batch dim"]:
        r = rows(E, context)
        if self.diagonal:
            predicted = jnp.sum(self.param("C", _inverse_distances, r.shape[1:]) * r, axis=1)
        else:
            C = nn.Dense(E.shape[1], use_bias=False, dtype=self.dtype, name="C")
            predicted = C(r.reshape(len(r), -1)).astype(jnp.float32)
        return dropout(predicted, self.rate, noise, layer=0)


def _inverse_distances(_: object, shape: tuple[int, int]) -> Float[Array, "window dim"]:
    return jnp.ones(shape) / jnp.arange(shape[0], 0, -1)[:, None]


@declares("looped_steps")
@dataclass(frozen=True, kw_only=True)
class LBLConfig(LanguageConfig):
    #: The window: how many tokens before a prediction the model sees.
    context: int = setting(10, 1, 256, "shape")
    #: The size of a word's vector.
    dim: int = setting(100, 1, 16_384, "shape")
    #: One weight for each position and dimension, where there is else a matrix for each position.
    diagonal: bool = setting(False, role="shape")
    #: Passes over the training text. The learning rate falls to 0 over them.
    epochs: int = setting(3, 1)
    #: The share of the predicted vector that training drops.
    dropout: float = setting(0.1, 0, 0.95)

    def build(self, vocab: Vocab, dtype: DTypeLike = jnp.float32) -> LanguageModel:
        return self.around(LBL(self.diagonal, self.dropout, dtype), self.build_head(vocab, dtype))


@declares("looped_steps")
@dataclass(frozen=True, kw_only=True)
class HLBLConfig(LBLConfig):
    #: learned: first trains under a random tree, and then under one that groups the words which
    #: that model expects in like places. huffman: by frequency. random: balanced.
    tree: Literal["learned", "huffman", "random"] = setting("learned", role="shape")
    #: HLBL has this head alone; lbl has all three.
    head: Literal["hierarchical"] = setting("hierarchical", role="shape")
    #: One weight for each position and dimension, where there is else a matrix for each position.
    diagonal: bool = setting(True, role="shape")

    def first_stage(self) -> Self | None:
        return replace(self, tree="random", pointer=0) if self.tree == "learned" else None

    def make_artifacts(self, train: Split, vocab: Vocab, first_stage: Any) -> Artifacts:
        if first_stage:
            tree = learned_tree(mean_predictions(first_stage, train), np.sqrt(vocab.counts + 1.0))
        elif self.tree == "random":
            tree = random_tree(len(vocab), self.seed)
        else:
            tree = huffman_tree(vocab.counts)
        return {"nodes": tree.nodes, "signs": tree.signs}

    def build(self, vocab: Vocab, dtype: DTypeLike = jnp.float32) -> LanguageModel:
        tree = Tree(self.artifacts["nodes"], self.artifacts["signs"])
        head = HierarchicalSoftmax(vocab, dtype, tree=tree)
        return self.around(LBL(self.diagonal, self.dropout, dtype), head)


def mean_predictions(run: Any, text: Split) -> NDArray[np.float64]:
    """Each word's mean r̂ over the windows that it follows."""
    model, (E, encoder) = run.model, (run.params["E"], run.params["encoder"])

    @jax.jit
    def add(sums: Array, E: Table, context: Contexts, target: Array) -> Array:
        return sums.at[target].add(model.encoder.apply({"params": encoder}, E, context, None))

    sums = jnp.zeros((len(model.vocab), model.dim))
    for batch in model.windows(text.ids, text.starts).in_order(_WINDOWS_AT_ONCE):
        sums = add(sums, E, batch["context"], batch["target"])
    return np.asarray(sums, np.float64) / np.maximum(model.vocab.counts, 1)[:, None]
