"""Vectors for a task: a text's class, from the mean of its words' vectors (Joulin et al., 2017).

    h = Σ aᵢ eᵢ / Σ aᵢ
    y = softmax(Uh + b2)

With several labels a text, each has its own probability. One telling word must then be enough in a
long text too, so h shrinks less with the length:

    h = Σ aᵢ eᵢ / √(Σ aᵢ²)
    y = σ(Uh + b2)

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
from scipy import sparse, special

from nnlm_jax.data.batches.texts import ShuffledTexts
from nnlm_jax.data.encode import Split, line_edges
from nnlm_jax.data.vocab import EOS_ID, UNK_ID, Vocab
from nnlm_jax.evaluation.labels import only_labels
from nnlm_jax.layers.fast_paths import declares
from nnlm_jax.layers.noise import random_bits
from nnlm_jax.layers.rows import NETWORK, Lookup, RowAdaGrad
from nnlm_jax.models.base import THRESHOLD, Batch, GivesLabels, Loss, RandomKey, RowModel
from nnlm_jax.models.configs import Artifacts, TrainConfig
from nnlm_jax.support.settings import setting

_MANY = 20  # classes, beyond which the defaults no longer change
_NGRAMS, _WEIGHTS, _SHARES = "ngrams", "weights", "shares"  # its artifacts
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

    def logits(self, network: PyTree, h: Float[Array, "batch dim"]) -> Float[Array, "batch class"]:
        if self.config.hidden:
            h = nn.relu(h @ network["W"] + network["b1"])
        return h @ network["U"] + network["b2"]

    def initial_params(self, seed: Any) -> PyTree:
        dim, hidden, classes = self.config.dim, self.config.hidden, len(self.vocab.classes)
        E, W, U = jax.random.split(jax.random.key(seed), 3)
        matrix = nn.initializers.variance_scaling(1, "fan_in", "normal")
        # From a bias of 0, every word would learn to point to the majority, and drown a rare class.
        # Without a majority, the classes' shares would favour the larger ones too much.
        shares, skew = self.config.shares()
        b2 = special.logit(shares) if self.config.multilabel else skew * np.log(shares)
        network = {"U": matrix(U, (hidden or dim, classes)), "b2": jnp.float32(b2)}
        if self.config.multilabel:
            network[THRESHOLD] = jnp.float32(0.5)
        if hidden:
            network |= {"W": matrix(W, (dim, hidden)), "b1": jnp.zeros(hidden)}
        table = nn.initializers.normal(0.1 * 0.1**skew)(E, (len(self.weights), dim))
        return {"E": table, NETWORK: network}

    def lookups(self, batch: Batch, key: RandomKey) -> dict[str, Lookup]:
        return {"e": Lookup("E", batch["words"])}

    def row_loss(self, rows: dict[str, PyTree], batch: Batch, key: RandomKey) -> Loss:
        bits = random_bits(batch["position"] ^ jax.random.bits(key), batch["words"].shape[1], 0)
        a = jnp.asarray(self.weights)[batch["words"]] * (
            bits >= jnp.uint32((self.config.dropout or 0) * 2**32)
        )
        h = jnp.sum(a[..., None] * rows["e"], axis=1) / self._size(a)
        logits, label = self.logits(rows[NETWORK], h), batch["label"]
        if self.config.multilabel:
            has = jnp.any(label[..., None] == jnp.arange(logits.shape[1]), axis=1)
            log_y = nn.log_sigmoid(jnp.where(has, logits, -logits)).sum(1)
        else:
            log_y = jnp.take_along_axis(nn.log_softmax(logits), label[:, None], 1)[:, 0]
        return -jnp.sum(log_y * batch["weight"])

    def classify(self, params: PyTree, ids: NDArray[np.int32]) -> NDArray[np.float64]:
        """Each line's log-probabilities, from all of its known words."""
        a = _bags(self.config.rows_of(ids, self.vocab), self.weights)
        h = a @ np.asarray(params["E"]) / self._size(a)
        with jax.default_matmul_precision("highest"):
            logits = np.asarray(self.logits(params[NETWORK], h), np.float64)
        return (
            special.log_expit(logits) if self.config.multilabel else special.log_softmax(logits, 1)
        )

    def _size(self, a: Any) -> Any:
        """What h is divided by. A sparse `a` has an entry for each occurrence of a word."""
        if not self.config.multilabel:
            return a.sum(1).clip(1)[:, None]
        if sparse.issparse(a):
            a = sparse.csr_array((a.data**2, a.indices, a.indptr), a.shape)
            return np.sqrt(a.sum(1).clip(1))[:, None]
        return jnp.sqrt(((a**2).sum(1) * (1 - (self.config.dropout or 0))).clip(1))[:, None]


def _bags(rows: NDArray[np.int32], weights: NDArray[np.float32]) -> sparse.csr_array:
    """[lines, rows of E]"""
    edges = line_edges(rows)
    return sparse.csr_array((weights[rows], rows, edges), (len(edges) - 1, len(weights)), copy=True)


@declares("looped_steps")
@dataclass(frozen=True, kw_only=True)
class ClassifierConfig(TrainConfig):
    kept_on_resume: ClassVar[tuple[str, ...]] = (
        *TrainConfig.kept_on_resume,
        *("tokenizer", "lowercase", "hidden", "dropout", "epochs", "learning_rate", "network_rate"),
        *("word_ngrams", "multilabel"),
    )

    #: words: split off punctuation. whitespace: the text is tokenised already. chars. jieba:
    #: Chinese words. bpe: learnt pieces. hf:NAME: a Hugging Face tokenizer.
    tokenizer: str = setting("words", role="shape")
    #: Lower-case the text, and later every query.
    lowercase: bool = setting(True, role="shape")
    #: The table's column of labels.
    label: str = setting("label", role="free")
    #: Give each label its own probability, so that a text may have several, or none. By default,
    #: if the training text's labels come as lists, or several on a line.
    multilabel: bool | None = setting(None, role="shape")
    #: Words that the training text has fewer times are left out.
    min_count: int | None = setting(1, 1, role="shape")
    #: The share of each class held out for validation where the source has no such split.
    valid_share: float = setting(0.1, 0, 0.5)
    #: Runs of up to this many words get vectors too, if the training text has them twice. With 2,
    #: "not good" is more than "not" and "good". By default, 2 under --tokenizer chars, and else 1.
    word_ngrams: int | None = setting(None, 1, 8, "shape")
    #: The size of a hidden layer, or 0 for none.
    hidden: int = setting(0, 0, 65_536, "shape")
    #: The share of a text's words and n-grams that training drops. By default, 0.3, or under
    #: --multilabel none.
    dropout: float | None = setting(None, 0, 0.95)
    #: A longer text is trained on through this many of its words and n-grams, drawn afresh each
    #: epoch.
    length: int = setting(256, 1, 65_536)
    #: The most passes over the training text. The rates fall to 0 over them. By default, 20,
    #: or under --multilabel as many as take 2,500 steps, from 2 to 20.
    epochs: int | None = setting(None, 1)  # type: ignore[assignment]
    #: Texts a step, over all devices. By default, 32, or down to 4 for a small table.
    batch_size: int | None = setting(None, 1, 1 << 20)
    #: AdaGrad's rate for the word vectors at the start. By default, 0.01 for each class, up to 0.2,
    #: and up to thrice that where one class has most texts; or under --multilabel 1.4. Under
    #: --init-vectors it is a quarter of that.
    learning_rate: float | None = setting(None, 1e-12, 1e30, "rate")  # type: ignore[assignment]
    #: Adam's rate for the network at the start. By default, 0.0001 for each class, up to 0.002,
    #: which --multilabel always has; and under --init-vectors four times that.
    network_rate: float | None = setting(None, 1e-12, 1e30, "rate")

    @property
    def label_column(self) -> str:
        return self.label

    @property
    def valid_metrics(self) -> tuple[str, ...]:  # type: ignore[override]
        """Until the text has been read, those of both kinds."""
        firsts = {False: ["valid_accuracy"], True: ["valid_micro_f1"]}
        first = sum(firsts.values(), []) if self.multilabel is None else firsts[self.multilabel]
        return *first, "valid_macro_f1", "valid_loss"

    def with_defaults(self, train: Split, batch_multiplier: int = 1) -> Self:
        has_lists = any(isinstance(label, list) for label in train.labels)
        multilabel = has_lists if self.multilabel is None else self.multilabel
        batch_size = self.batch_size or min(max(train.lines // 32, 4), 32)
        # Among many classes the right one must win by a wide margin, which takes long steps.
        counts = np.unique(np.hstack(train.labels), return_counts=True)[1]
        classes = _MANY if multilabel else min(len(counts), _MANY)
        rate, dropout, epochs = round(classes / 100 * 3 ** _skew(counts / counts.sum()), 3), 0.3, 20
        if multilabel:  # it overfits early, and gains most where the rate has fallen by then
            rate, dropout, epochs = 1.4, 0, min(max(round(2500 * batch_size / train.lines), 2), 20)
        # Vectors that are trained already should move less, and the network should come to them.
        shift = 4 if self.init_vectors else 1
        return replace(
            self,
            multilabel=multilabel,
            # One character says too little: most Chinese words have two.
            word_ngrams=self.word_ngrams or (2 if self.tokenizer == "chars" else 1),
            batch_size=batch_size,
            epochs=self.epochs or epochs,
            dropout=dropout if self.dropout is None else self.dropout,
            learning_rate=self.learning_rate or rate / shift,
            network_rate=self.network_rate or classes * shift / 10_000,
        )

    def make_artifacts(self, train: Split, vocab: Vocab, first_stage: Any) -> Artifacts:
        keys = repeated_ngrams(train.ids, len(vocab), self.word_ngrams or 1)
        rows = with_ngrams(train.ids, len(vocab), self.word_ngrams or 1, keys)
        bags = _bags(rows, np.ones(len(vocab) + len(keys), np.float32))
        bags.sum_duplicates()
        texts = np.bincount(bags.indices, minlength=bags.shape[1])
        weights = 1 + np.log((1 + train.lines) / (1 + texts), dtype=np.float32)
        weights[: EOS_ID + 1] = 0
        shares = (train.marks(len(vocab.classes)).sum(0)[:-1] + 1) / (train.lines + 2)
        return {_NGRAMS: keys, _WEIGHTS: weights, _SHARES: shares}

    def shares(self) -> tuple[np.ndarray, float]:
        """Each class's share of the texts, and their skew. A label of several counts as rare."""
        shares = self.artifacts[_SHARES]
        return shares, 1.0 if self.multilabel else _skew(shares)

    def rows_of(self, ids: NDArray[np.int32], vocab: Vocab) -> NDArray[np.int32]:
        return with_ngrams(ids, len(vocab), self.word_ngrams or 1, self.artifacts[_NGRAMS])

    def build(self, vocab: Vocab, dtype: DTypeLike = jnp.float32) -> Classifier:
        return Classifier(self, vocab)  # its products are too small to gain from another dtype

    def examples(self, train: Split, vocab: Vocab) -> ShuffledTexts:
        assert self.batch_size is not None, "call with_defaults() first"
        rows, marks = self.rows_of(train.ids, vocab), train.marks(len(vocab.classes))
        if self.multilabel:
            sizes = np.diff(marks.indptr)[:, None]
            labels = np.full((train.lines, sizes.max()), -1)
            labels[np.arange(sizes.max()) < sizes] = marks.indices
        else:
            labels = only_labels(marks)
        return ShuffledTexts.of(rows, labels, self.length, self.batch_size, self.seed)

    @declares("traced_rates")
    def optimizer(self, vocab: Vocab, steps: int) -> RowAdaGrad:
        assert self.learning_rate is not None and self.network_rate is not None
        # One text of the majority says little, yet from a small first sum it moves a word in full.
        first_sum = 3 if self.multilabel else 1e-5 * 100 ** self.shares()[1]
        return RowAdaGrad(self.learning_rate, first_sum, steps, self.network_rate)


def _skew(shares: np.ndarray) -> float:
    """From 0, where the classes are of one size, to 1, where one has all the texts."""
    return float(len(shares) * shares.max() - 1) / max(len(shares) - 1, 1)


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
