"""Vectors for a task: a text's class, from the mean of its words' vectors (Joulin et al., 2017).

    h = Σ aᵢ eᵢ / Σ aᵢ
    y = softmax(Uh + b2)

The sum is over the text's words and any n-grams of them, and a is the inverse document frequency.
With a hidden layer, h passes through relu(Wh + b1) first (Iyyer et al., 2015). The loss reaches the
vectors, so words that point to different classes move apart.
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
from nnlm_jax.data.encode import Split, line_edges
from nnlm_jax.data.vocab import EOS_ID, UNK_ID, Vocab
from nnlm_jax.layers.fast_paths import declares
from nnlm_jax.layers.noise import random_bits
from nnlm_jax.layers.rows import NETWORK, Lookup, RowAdaGrad
from nnlm_jax.models.base import Batch, GivesLabels, Loss, RandomKey, RowModel
from nnlm_jax.models.configs import Artifacts, TrainConfig
from nnlm_jax.support.settings import setting

_EMBEDDING_SCALE = 0.1
_NGRAMS, _WEIGHTS = "ngrams", "weights"  # its artifacts
Ids = NDArray[np.int32]
Keys = NDArray[np.int64]


class Classifier(RowModel, GivesLabels):
    """E has a row for each word, and then for each n-gram."""

    config: "ClassifierConfig"
    vocab: Vocab

    @property
    def weights(self) -> NDArray[np.float32]:
        """Each row's a."""
        return self.config.artifacts[_WEIGHTS]

    def log_y(self, network: PyTree, h: Float[Array, "batch dim"]) -> Float[Array, "batch class"]:
        if self.config.hidden:
            h = nn.relu(h @ network["W"] + network["b1"])
        return nn.log_softmax(h @ network["U"] + network["b2"])

    def initial_params(self, seed: Any) -> PyTree:
        dim, hidden, classes = self.config.dim, self.config.hidden, len(self.vocab.classes)
        E, W, U = jax.random.split(jax.random.key(seed), 3)
        matrix = nn.initializers.variance_scaling(1, "fan_in", "normal")
        network = {"U": matrix(U, (hidden or dim, classes)), "b2": jnp.zeros(classes)}
        if hidden:
            network |= {"W": matrix(W, (dim, hidden)), "b1": jnp.zeros(hidden)}
        table = nn.initializers.normal(_EMBEDDING_SCALE)(E, (len(self.weights), dim))
        return {"E": table, NETWORK: network}

    def lookups(self, batch: Batch, key: RandomKey) -> dict[str, Lookup]:
        return {"e": Lookup("E", batch["words"])}

    def row_loss(self, rows: dict[str, PyTree], batch: Batch, key: RandomKey) -> Loss:
        bits = random_bits(batch["position"] ^ jax.random.bits(key), batch["words"].shape[1], 0)
        a = jnp.asarray(self.weights)[batch["words"]] * (
            bits >= jnp.uint32(self.config.dropout * 2**32)
        )
        h = jnp.sum(a[..., None] * rows["e"], axis=1) / jnp.maximum(a.sum(1), 1)[:, None]
        log_y = jnp.take_along_axis(self.log_y(rows[NETWORK], h), batch["label"][:, None], 1)
        return -jnp.sum(log_y[:, 0] * batch["weight"])

    def classify(self, params: PyTree, ids: NDArray[np.int32]) -> NDArray[np.float64]:
        """Each line's log-probabilities, from all of its known words."""
        a = _bags(self.config.rows_of(ids, self.vocab), self.weights)
        h = a @ np.asarray(params["E"]) / np.maximum(a.sum(1), 1)[:, None]
        with jax.default_matmul_precision("highest"):
            return np.asarray(self.log_y(params[NETWORK], h), np.float64)


def _bags(rows: NDArray[np.int32], weights: NDArray[np.float32]) -> sparse.csr_array:
    """[lines, rows of E]"""
    edges = line_edges(rows)
    return sparse.csr_array((weights[rows], rows, edges), (len(edges) - 1, len(weights)), copy=True)


@declares("looped_steps")
@dataclass(frozen=True, kw_only=True)
class ClassifierConfig(TrainConfig):
    valid_metrics: ClassVar[tuple[str, ...]] = ("valid_accuracy", "valid_loss")
    kept_on_resume: ClassVar[tuple[str, ...]] = (
        *TrainConfig.kept_on_resume,
        *("tokenizer", "lowercase", "hidden", "dropout", "epochs", "learning_rate", "network_rate"),
    )

    #: words: split off punctuation. whitespace: the text is tokenised already. chars. jieba:
    #: Chinese words. bpe: learnt pieces. hf:NAME: a Hugging Face tokenizer.
    tokenizer: str = setting("words", role="shape")
    #: Lower-case the text, and later every query.
    lowercase: bool = setting(True, role="shape")
    #: The table's column of labels.
    label: str = setting("label", role="free")
    #: Words that the training text has fewer times are left out.
    min_count: int | None = setting(1, 1, role="shape")
    #: The share of each class held out for validation where the source has no such split.
    valid_share: float = setting(0.1, 0, 0.5)
    #: Runs of up to this many words get vectors too, if the training text has them twice. With 2,
    #: "not good" is more than "not" and "good".
    word_ngrams: int = setting(1, 1, 8, "shape")
    #: The size of a hidden layer, or 0 for none.
    hidden: int = setting(0, 0, 65_536, "shape")
    #: The share of a text's words and n-grams that training drops.
    dropout: float = setting(0.3, 0, 0.95)
    #: A longer text is trained on through this many of its words and n-grams, drawn afresh each
    #: epoch.
    length: int = setting(256, 1, 65_536)
    #: The most passes over the training text. The learning rates fall to 0 over them.
    epochs: int = setting(20, 1)
    #: Texts a step, over all devices. By default, 32, or down to 4 for a small table.
    batch_size: int | None = setting(None, 1, 1 << 20)
    #: AdaGrad's rate for the word vectors at the start. By default, 0.01 for each class, up to 0.2,
    #: and under --init-vectors a quarter of that.
    learning_rate: float | None = setting(None, 1e-12, 1e30, "rate")  # type: ignore[assignment]
    #: Adam's rate for the network at the start. By default, 0.0001 for each class, up to 0.002,
    #: and under --init-vectors four times that.
    network_rate: float | None = setting(None, 1e-12, 1e30, "rate")

    @property
    def label_column(self) -> str:
        return self.label

    def with_defaults(self, train: Split, batch_multiplier: int = 1) -> Self:
        # Among many classes the right one must win by a wide margin, which takes long steps.
        classes = min(len(set(train.labels)), 20)
        # Vectors that are trained already should move less, and the network should come to them.
        shift = 4 if self.init_vectors else 1
        return replace(
            self,
            batch_size=self.batch_size or min(max(train.lines // 32, 4), 32),
            learning_rate=self.learning_rate or classes / 100 / shift,
            network_rate=self.network_rate or classes * shift / 10_000,
        )

    def make_artifacts(self, train: Split, vocab: Vocab, first_stage: Any) -> Artifacts:
        keys = repeated_ngrams(train.ids, len(vocab), self.word_ngrams)
        rows = with_ngrams(train.ids, len(vocab), self.word_ngrams, keys)
        bags = _bags(rows, np.ones(len(vocab) + len(keys), np.float32))
        bags.sum_duplicates()
        texts = np.bincount(bags.indices, minlength=bags.shape[1])
        weights = 1 + np.log((1 + train.lines) / (1 + texts), dtype=np.float32)
        weights[: EOS_ID + 1] = 0
        return {_NGRAMS: keys, _WEIGHTS: weights}

    def rows_of(self, ids: NDArray[np.int32], vocab: Vocab) -> NDArray[np.int32]:
        return with_ngrams(ids, len(vocab), self.word_ngrams, self.artifacts[_NGRAMS])

    def build(self, vocab: Vocab, dtype: DTypeLike = jnp.float32) -> Classifier:
        return Classifier(self, vocab)  # its products are too small to gain from another dtype

    def examples(self, train: Split, vocab: Vocab) -> ShuffledTexts:
        assert self.batch_size is not None, "call with_defaults() first"
        rows = self.rows_of(train.ids, vocab)
        return ShuffledTexts.of(rows, train.labels, self.length, self.batch_size, self.seed)

    @declares("traced_rates")
    def optimizer(self, vocab: Vocab, steps: int) -> RowAdaGrad:
        assert self.learning_rate is not None and self.network_rate is not None
        return RowAdaGrad(self.learning_rate, 1e-5, steps, self.network_rate)


def repeated_ngrams(ids: Ids, words: int, longest: int) -> Keys:
    """The keys of the n-grams, from n = 2, that the text has at least twice.

    An n-gram's key is V × the row of the n-gram without its last word, plus that word's id. The
    keys are sorted, so a key's place among them says which row it has.
    """
    keys, rows = np.zeros(0, np.int64), ids
    for _ in range(1, longest):
        found, counts = np.unique(wanted := _extended(rows, ids, words), return_counts=True)
        keys = np.append(keys, found[(counts > 1) & (found >= 0)])
        rows = _rows(wanted, keys, words)
    return keys


def with_ngrams(ids: Ids, words: int, longest: int, keys: Keys) -> Ids:
    """The text, in which each word is followed by the rows of the known n-grams that end in it."""
    columns = [ids]
    for _ in range(1, longest):
        columns.append(_rows(_extended(columns[-1], ids, words), keys, words))
    rows = np.stack(columns, axis=1)
    return rows[(rows != UNK_ID) | (np.arange(longest) == 0)]


def _extended(rows: Ids, ids: Ids, words: int) -> Keys:
    """At each place, the key of the row before it with this word added, or -1."""
    before = np.append(UNK_ID, rows[:-1]).astype(np.int64)
    return np.where((before > EOS_ID) & (ids > EOS_ID), before * words + ids, -1)


def _rows(wanted: Keys, keys: Keys, words: int) -> Ids:
    places = np.searchsorted(keys, wanted)
    return np.where(np.append(keys, -2)[places] == wanted, words + places, UNK_ID).astype(np.int32)
