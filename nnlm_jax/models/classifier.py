"""Vectors for a task: a text's class, from the mean of its words' vectors (Iyyer et al., 2015).

    h = relu(W mean(e1, ..., en) + b1)
    y = softmax(Uh + b2)

The loss reaches the vectors, so words that point to different classes move apart.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PyTree
from numpy.typing import NDArray
from scipy import sparse

from nnlm_jax.data.batches.texts import ShuffledTexts
from nnlm_jax.data.corpus import Split
from nnlm_jax.data.vocab import EOS_ID, Vocab
from nnlm_jax.layers.fast_paths import declares
from nnlm_jax.layers.noise import random_bits
from nnlm_jax.layers.rows import NETWORK, Lookup, RowAdaGrad
from nnlm_jax.models.base import Batch, GivesLabels, Loss, RandomKey, RowModel
from nnlm_jax.models.configs import TrainConfig
from nnlm_jax.support.settings import setting

_EMBEDDING_SCALE = 0.1


class Classifier(RowModel, GivesLabels):
    config: "ClassifierConfig"
    vocab: Vocab

    def log_y(
        self, network: PyTree, mean: Float[Array, "batch dim"]
    ) -> Float[Array, "batch class"]:
        h = nn.relu(mean @ network["W"] + network["b1"])
        return nn.log_softmax(h @ network["U"] + network["b2"])

    def initial_params(self, seed: Any) -> PyTree:
        dim, hidden, classes = self.config.dim, self.config.hidden, len(self.vocab.classes)
        E, W, U = jax.random.split(jax.random.key(seed), 3)
        matrix = nn.initializers.variance_scaling(1, "fan_in", "normal")
        network = {
            "W": matrix(W, (dim, hidden)),
            "b1": jnp.zeros(hidden),
            "U": matrix(U, (hidden, classes)),
            "b2": jnp.zeros(classes),
        }
        table = nn.initializers.normal(_EMBEDDING_SCALE)(E, (len(self.vocab), dim))
        return {"E": table, NETWORK: network}

    def lookups(self, batch: Batch, key: RandomKey) -> dict[str, Lookup]:
        return {"e": Lookup("E", batch["words"])}

    def row_loss(self, rows: dict[str, PyTree], batch: Batch, key: RandomKey) -> Loss:
        bits = random_bits(batch["position"] ^ jax.random.bits(key), batch["words"].shape[1], 0)
        kept = (batch["words"] > EOS_ID) & (bits >= jnp.uint32(self.config.dropout * 2**32))
        mean = rows["e"].sum(1, where=kept[..., None]) / jnp.maximum(kept.sum(1), 1)[:, None]
        log_y = jnp.take_along_axis(self.log_y(rows[NETWORK], mean), batch["label"][:, None], 1)
        return -jnp.sum(log_y[:, 0] * batch["weight"])

    def classify(self, params: PyTree, ids: NDArray[np.int32]) -> NDArray[np.float64]:
        """Each line's log-probabilities, from all of its known words."""
        starts = np.append(0, np.flatnonzero(ids == EOS_ID) + 1)
        bags = sparse.csr_array(
            (np.float32(ids > EOS_ID), ids, starts), (len(starts) - 1, len(self.vocab))
        )
        means = (
            bags
            @ np.asarray(params["E"])
            / np.maximum(bags @ np.ones(len(self.vocab), "f"), 1)[:, None]
        )
        with jax.default_matmul_precision("highest"):
            return np.asarray(self.log_y(params[NETWORK], means), np.float64)


@declares("looped_steps")
@dataclass(frozen=True, kw_only=True)
class ClassifierConfig(TrainConfig):
    valid_metrics: ClassVar[tuple[str, ...]] = ("valid_accuracy", "valid_loss")

    #: The table's column of labels.
    label: str = setting("label", role="free")
    #: Words that the training text has fewer times are left out.
    min_count: int | None = setting(1, 1, role="shape")
    #: The share of each class held out for validation where the source has no such split.
    valid_share: float = setting(0.1, 0, 0.5)
    #: The size of the hidden layer.
    hidden: int = setting(100, 1, 65_536, "shape")
    #: The share of a text's words that training drops.
    dropout: float = setting(0.5, 0, 0.95)
    #: A longer text is trained on through this many of its words, drawn afresh each epoch.
    length: int = setting(256, 1, 65_536)
    #: Passes over the training text. The learning rates fall to 0 over them.
    epochs: int = setting(10, 1)
    #: Texts a step, over all devices. By default, 32, or down to 4 for a small table.
    batch_size: int | None = setting(None, 1, 1 << 20)
    #: AdaGrad's rate for the word vectors at the start.
    learning_rate: float = setting(0.025, 1e-12, 1e30, "rate")
    #: Adam's rate for the network at the start.
    network_rate: float = setting(0.0003, 1e-12, 1e30, "rate")

    @property
    def label_column(self) -> str:
        return self.label

    def with_defaults(self, train: Split, batch_multiplier: int = 1) -> Self:
        return replace(self, batch_size=self.batch_size or min(max(train.lines // 32, 4), 32))

    def build(self, vocab: Vocab, dtype: DTypeLike = jnp.float32) -> Classifier:
        return Classifier(self, vocab)  # its products are too small to gain from another dtype

    def examples(self, train: Split, vocab: Vocab) -> ShuffledTexts:
        assert self.batch_size is not None, "call with_defaults() first"
        return ShuffledTexts.of(train.ids, train.labels, self.length, self.batch_size, self.seed)

    @declares("traced_rates")
    def optimizer(self, vocab: Vocab, steps: int) -> RowAdaGrad:
        return RowAdaGrad(self.learning_rate, 1e-5, steps, self.network_rate)
