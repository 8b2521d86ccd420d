"""Vectors for a task: a text's class, from the mean of its words' vectors (Iyyer et al., 2015).

    h = relu(W mean(e1, ..., en) + b1)
    y = softmax(Uh + b2)

The loss reaches the vectors, so words that point to different classes move apart.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Key, PyTree
from numpy.typing import NDArray
from scipy import sparse

from nnlm_jax.config import setting
from nnlm_jax.data.batches.texts import ShuffledTexts
from nnlm_jax.data.corpus import Split
from nnlm_jax.data.labels import UNKNOWN_CLASS
from nnlm_jax.data.vocab import EOS_ID, Vocab
from nnlm_jax.layers.dropout import random_bits
from nnlm_jax.layers.rows import NETWORK, Lookup, RowsAndNetwork
from nnlm_jax.models.base import Model, ModelConfig
from nnlm_jax.support.errors import UserError

_EMBEDDING_SCALE = 0.1


class Classifier(Model):
    config: "ClassifierConfig"
    vocab: Vocab

    @nn.nowrap
    def log_y(
        self, network: PyTree, mean: Float[Array, "batch dim"]
    ) -> Float[Array, "batch class"]:
        h = nn.relu(mean @ network["W"] + network["b1"])
        return nn.log_softmax(h @ network["U"] + network["b2"])

    @nn.nowrap
    def initial_params(self, seed: int) -> PyTree:
        dim, hidden, classes = self.config.dim, self.config.hidden, len(self.vocab.classes)
        E, W, U = jax.random.split(jax.random.key(seed), 3)
        network = {
            "W": jax.random.normal(W, (dim, hidden)) / dim**0.5,
            "b1": jnp.zeros(hidden),
            "U": jax.random.normal(U, (hidden, classes)) / hidden**0.5,
            "b2": jnp.zeros(classes),
        }
        table = jax.random.normal(E, (len(self.vocab), dim)) * _EMBEDDING_SCALE
        return {"E": table, NETWORK: network}

    @nn.nowrap
    def lookups(self, batch: dict[str, Array], key: Key[Array, ""]) -> dict[str, Lookup]:
        return {"e": Lookup("E", batch["words"])}

    @nn.nowrap
    def row_loss(
        self, rows: dict[str, PyTree], batch: dict[str, Array], key: Key[Array, ""]
    ) -> Float[Array, ""]:
        bits = random_bits(batch["position"] ^ jax.random.bits(key), batch["words"].shape[1], 0)
        kept = (batch["words"] > EOS_ID) & (bits >= jnp.uint32(self.config.dropout * 2**32))
        mean = jnp.sum(kept[..., None] * rows["e"], 1) / jnp.maximum(kept.sum(1), 1)[:, None]
        log_y = jnp.take_along_axis(self.log_y(rows[NETWORK], mean), batch["label"][:, None], 1)
        return -jnp.sum(log_y[:, 0] * batch["weight"])

    @nn.nowrap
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

    @nn.nowrap
    def scores(self, params: PyTree, text: Split) -> dict[str, float]:
        """A text of a class that training never saw counts as wrong, and has no loss."""
        log_y, labels = self.classify(params, text.ids), np.array(text.labels)
        if not (known := labels != UNKNOWN_CLASS).any():
            raise UserError("None of these texts has a label that the training text has.")
        accuracy, loss = np.mean(log_y.argmax(1) == labels), -log_y[known, labels[known]].mean()
        return {"accuracy": float(accuracy), "loss": float(loss)}


@dataclass(frozen=True, kw_only=True)
class ClassifierConfig(ModelConfig):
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
    learning_rate: float = setting(0.025, 1e-12, 1e30)
    #: Adam's rate for the network at the start.
    network_rate: float = setting(0.0003, 1e-12, 1e30)

    @property
    def label_column(self) -> str:
        return self.label

    def fitted(self, train: Split, room: int = 1) -> Self:
        return replace(self, batch_size=self.batch_size or min(max(train.lines // 32, 4), 32))

    def build(self, vocab: Vocab, dtype: DTypeLike = jnp.float32) -> Classifier:
        return Classifier(self, vocab)  # its products are too small to gain from another dtype

    def examples(self, train: Split, vocab: Vocab) -> ShuffledTexts:
        assert self.batch_size is not None, "call fitted() first"
        return ShuffledTexts.of(train.ids, train.labels, self.length, self.batch_size, self.seed)

    def optimizer(self, vocab: Vocab, steps: int) -> RowsAndNetwork:
        return RowsAndNetwork(self.learning_rate, 1e-5, steps, network_rate=self.network_rate)
