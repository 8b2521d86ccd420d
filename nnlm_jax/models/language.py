"""A language model is an embedding table, an encoder and a head; and the recipe that trains one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, Key, PyTree, UInt32
from numpy.typing import NDArray

from nnlm_jax.config import setting
from nnlm_jax.data.batches.windows import ShuffledWindows, Windows, split_windows
from nnlm_jax.data.corpus import Split
from nnlm_jax.data.vocab import UNK_ID, Vocab
from nnlm_jax.layers.heads import (
    FullSoftmax,
    Head,
    HierarchicalSoftmax,
    PerWord,
    SampledSoftmax,
    Words,
)
from nnlm_jax.layers.trees import huffman_tree
from nnlm_jax.models.base import Model, ModelConfig

Contexts = Int[Array, "batch window"]
# A random number an example, for dropout. None in evaluation.
Noise = UInt32[Array, " batch"] | None

_EMBEDDING_SCALE = 0.1
_WARM_UP_SHARE = 0.03


class LanguageModel(Model):
    """`encoder(E, context, noise)` gives a context's vector, and `head` scores it against `U`."""

    encoder: nn.Module
    head: Head
    window: int
    across_lines: bool
    dim: int
    features: int | None  # the width of U's rows; None ties U to E

    blank_id: ClassVar[int] = UNK_ID  # stands for an unseen context

    def setup(self) -> None:
        normal = nn.initializers.normal(_EMBEDDING_SCALE)
        self.E = self.param("E", normal, (len(self.vocab) + 1, self.dim))  # the last row is <s>
        untied = self.features is not None
        self.U = self.param("U", normal, (len(self.vocab), self.features)) if untied else self.E

    @property
    def vocab(self) -> Vocab:
        return self.head.vocab

    def __call__(self, context: Contexts) -> Float[Array, "batch vocab"]:
        """log y, where y = softmax(Uh + b2)."""
        return self.head(self.encoder(self.E, context, None), self.U)

    def log_prob(self, context: Contexts, target: Words) -> PerWord:
        return self.head.log_prob(self.encoder(self.E, context, None), self.U, target)

    def loss(self, batch: dict[str, Array], key: Key[Array, ""]) -> PerWord:
        dropout_key, head_key = jax.random.split(key)
        noise = batch["position"] ^ jax.random.bits(dropout_key)
        h = self.encoder(self.E, batch["context"], noise)
        return self.head.loss(h, self.U, batch["target"], head_key)

    @nn.nowrap
    def initial_params(self, seed: int) -> PyTree:
        return self.init(jax.random.key(seed), jnp.zeros((1, self.window), jnp.int32))["params"]

    @nn.nowrap
    def windows(self, ids: NDArray[np.int32], starts: Sequence[int] = (0,)) -> Windows:
        return Windows(ids, np.array(starts), self.window, self.across_lines, self.vocab.bos_id)


@dataclass(frozen=True, kw_only=True)
class LanguageConfig(ModelConfig):
    #: The window: how many tokens before a prediction the model sees.
    context: int = setting(20, 1, 256, "shape")
    #: Let a window reach back into earlier lines of the same file.
    across_lines: bool = setting(False, role="shape")
    #: The size of a word's vector.
    dim: int = setting(96, 1, 16_384, "shape")
    #: sampled: trains several times faster than the full softmax. hierarchical: a Huffman tree,
    #: fast to evaluate too, but less accurate. All three give exact probabilities.
    head: Literal["sampled", "full", "hierarchical"] = setting("sampled", role="shape")
    #: The words that the sampled head scores in a step: a quarter the most frequent, the rest
    #: drawn. A vocabulary no larger takes the full softmax.
    samples: int = setting(1024, 2, 1 << 20)
    #: Passes over the training text. The learning rate falls to 0 over them.
    epochs: int = setting(3, 1)
    #: Predictions a step, over all devices. By default, 1,024 on a CPU and else 4,096, or down to
    #: 32 for a short text.
    batch_size: int | None = setting(None, 1, 1 << 20)
    #: AdamW's rate at its peak, after a short warm-up.
    learning_rate: float = setting(0.008, 1e-12, 1e30)
    #: AdamW's decay of the matrices. By default, the longer the text, the less.
    weight_decay: float | None = setting(None, 0, 1e30)

    def build(self, vocab: Vocab, dtype: DTypeLike = jnp.float32) -> LanguageModel:
        raise NotImplementedError

    def build_head(self, vocab: Vocab, dtype: DTypeLike) -> Head:
        if self.head == "full":
            return FullSoftmax(vocab, dtype)
        if self.head == "hierarchical":
            return HierarchicalSoftmax(vocab, dtype, tree=huffman_tree(vocab.counts))
        return SampledSoftmax(vocab, dtype, self.samples)

    def fitted(self, train: Split, room: int = 1) -> Self:
        predictions = len(train.ids)
        # A short text needs small batches to get enough steps.
        enough_steps = max(2 ** int(math.log2(predictions / 256)), 32)
        batch_size = self.batch_size or min(enough_steps, 1024 * room)
        steps = max(predictions / batch_size, 200)
        weight_decay = round(180 / steps, 6) if self.weight_decay is None else self.weight_decay
        return replace(self, batch_size=batch_size, weight_decay=weight_decay)

    def examples(self, train: Split, vocab: Vocab) -> ShuffledWindows:
        assert self.batch_size is not None, "call fitted() first"
        windows = split_windows(train, self.context, self.across_lines, vocab.bos_id)
        return ShuffledWindows(windows, self.batch_size, self.seed)

    def optimizer(self, vocab: Vocab, steps: int) -> optax.GradientTransformation:
        def rate(step: Array) -> Array:
            rise, fall = (step + 1) / (steps * _WARM_UP_SHARE), 1 - step / float(steps)
            return self.learning_rate * jnp.minimum(rise, fall)

        def matrices(params: PyTree) -> PyTree:
            return jax.tree.map(lambda leaf: leaf.ndim > 1, params)

        return optax.adamw(rate, b2=0.99, weight_decay=self.weight_decay, mask=matrices)
