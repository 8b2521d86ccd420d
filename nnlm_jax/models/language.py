"""A language model is an embedding table, an encoder and a head; and the recipe that trains one."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, ClassVar, Literal, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PyTree, UInt32
from numpy.typing import NDArray

from nnlm_jax.data.batches.windows import ShuffledWindows, split_windows
from nnlm_jax.data.corpus import Split
from nnlm_jax.data.vocab import BOS, EOS_ID, UNK_ID, Vocab
from nnlm_jax.layers.basic import Contexts, RowsInUse
from nnlm_jax.layers.encoders import Projected
from nnlm_jax.layers.fast_paths import declares, has_declared
from nnlm_jax.layers.heads import (
    FullSoftmax,
    Head,
    HierarchicalSoftmax,
    PerWord,
    SampledSoftmax,
    Words,
)
from nnlm_jax.layers.pointer import Evidence, PlaceScores, Pointer
from nnlm_jax.layers.rows import RowAdamW, TablesApart, rising_then_falling
from nnlm_jax.layers.trees import huffman_tree
from nnlm_jax.models.base import (
    Batch,
    DenseModel,
    FitsOnValidation,
    PredictsWords,
    RandomKey,
)
from nnlm_jax.models.configs import Optimizer, TrainConfig
from nnlm_jax.support.errors import Mistake, UserError, listed
from nnlm_jax.support.settings import setting

# A random number an example, for dropout. None in evaluation.
Noise = UInt32[Array, " batch"] | None

Used = Mapping[str, RowsInUse]

_EMBEDDING_SCALE = 0.1
_B2 = 0.99
_FREQUENT = 500  # words


class Predictions:
    """A batch's predictions, as a config's `loss` is given them. Each is computed only if used.

    Attributes:
        loss: [batch], the head's own loss.
        log_y: [batch, vocabulary], the exact log-probabilities.
        target: [batch], the ids that came next.
        h: [batch, features], the vectors that meet the output table.
    """

    def __init__(self, head: Head, h: Array, U: Any, target: Array, key: RandomKey) -> None:
        self.h, self.target, self._head, self._U, self._key = h, target, head, U, key

    @cached_property
    def loss(self) -> Array:
        return self._head.loss(self.h, self._U, self.target, self._key)

    @cached_property
    def log_y(self) -> Array:
        return self._head(self.h, self._U)


@declares("row_updates")
class LanguageModel(DenseModel, PredictsWords, FitsOnValidation):
    """`encoder(E, context, noise)` gives a context's vector, and `head` scores it against `U`."""

    encoder: nn.Module
    head: Head
    window: int
    across_lines: bool
    dim: int
    features: int | None  # the width of U's rows; None ties U to E
    pointer: Pointer | None = None
    large_tables: tuple[str, ...] = ()  # those that a step updates only in the rows that it uses
    temperature: float = 1.0  # outside training
    objective: Callable[[Predictions], PerWord] | None = None  # by default, the head's own loss

    blank_id: ClassVar[int] = UNK_ID

    def setup(self) -> None:
        normal = nn.initializers.normal(_EMBEDDING_SCALE)
        self.E = self.param("E", normal, (len(self.vocab) + 1, self.dim))  # the last row is <s>
        untied = self.features is not None
        self.U = self.param("U", normal, (len(self.vocab), self.features)) if untied else self.E

    @property
    def vocab(self) -> Vocab:  # type: ignore[override]
        return self.head.vocab

    def __call__(self, context: Contexts) -> Float[Array, "batch vocab"]:
        """log y, where y = softmax(Uh + b2), or what the pointer makes of that."""
        log_y = self._log_y(context)
        return self.pointer(log_y, context) if self.pointer else log_y

    def log_prob(self, context: Contexts, target: Words) -> PerWord:
        if self.pointer:
            return -self.held_out_loss(self.evidence(context, target))
        if self.temperature != 1:
            return jnp.take_along_axis(self._log_y(context), target[:, None], axis=1)[:, 0]
        return self.head.log_prob(self.encoder(self.E, context, None), self.U, target)

    def loss(self, batch: Batch, key: RandomKey, used: Used = MappingProxyType({})) -> PerWord:
        """The network's loss: a pointer takes no part in training.

        Under row updates, `used` stands in for the tables, with the rows that `rows_used` named.
        """
        dropout_key, head_key = jax.random.split(key)
        noise = batch["position"] ^ jax.random.bits(dropout_key)
        E, context = self.E, batch["context"]
        U: Any = self.U
        if used:
            E, context = used["E"].values, used["E"].slots[context]
            U = used["E" if self.features is None else "U"]
        h = self.encoder(E, context, noise)
        predictions = Predictions(self.head, h, U, batch["target"], head_key)
        losses = self.objective(predictions) if self.objective else predictions.loss
        if jnp.shape(losses) != (len(h),):
            raise Mistake(
                f"loss must give one number for each prediction, not {jnp.shape(losses)}."
            )
        return losses

    def rows_used(self, batch: Batch, key: RandomKey) -> dict[str, Array]:
        """For each table, the ids of the rows that `loss` looks up."""
        inputs = batch["context"].ravel()
        outputs = self.head.rows_used(batch["target"], jax.random.split(key)[1])
        if self.features is None:
            return {"E": jnp.append(inputs, outputs)}
        return {"E": inputs, "U": outputs}

    @property
    def held_out_weights(self) -> str | None:  # type: ignore[override]
        return "pointer" if self.pointer else None

    def evidence(self, context: Contexts, target: Words) -> Evidence:
        assert self.pointer
        return self.pointer.evidence(self._log_y(context), context, target)

    def held_out_loss(self, evidence: Evidence) -> PerWord:
        assert self.pointer
        return -self.pointer.log_prob(evidence)

    @nn.nowrap
    def pointing(self, params: PyTree, context: NDArray[np.int32]) -> list[float] | None:
        def shares(model: Any, contexts: Contexts) -> Array:
            return model.pointer.shares(model._log_y(contexts), contexts)

        if self.pointer is None:
            return None
        found: Any = self.apply({"params": params}, jnp.asarray(context[None]), method=shares)
        return [0.0] * (len(context) - found.shape[1]) + found[0].tolist()

    @nn.nowrap
    def earlier_line(self) -> NDArray[np.integer]:
        """Frequent words, each as often as the text has it, which say little of any topic.

        On Penn Treebank, `<s>` in their place gives a lone sentence a quarter more perplexity.
        """
        size = self.pointer.encoders_window if self.pointer else self.window
        counts = np.where(np.arange(len(self.vocab)) == EOS_ID, 0, self.vocab.counts)[:_FREQUENT]
        words = np.searchsorted(counts.cumsum(), (np.arange(size) + 0.5) / size * counts.sum())
        words = np.random.RandomState(0).permutation(words)
        if self.vocab.counts[UNK_ID]:  # the last word counts most, and this one says least
            words[-1] = UNK_ID
        return words

    @nn.nowrap
    def row_names(self, vocab: Vocab) -> dict[str, Sequence[Hashable]] | None:
        names = {"E": [*vocab, BOS], "U": vocab.tokens, "head/b2": vocab.tokens}
        return dict(names) if self.head.rows_are_words else None

    def _log_y(self, context: Contexts) -> Float[Array, "batch vocab"]:
        seen = context[:, -self.pointer.encoders_window :] if self.pointer else context
        log_y = self.head(self.encoder(self.E, seen, None), self.U)
        return log_y if self.temperature == 1 else nn.log_softmax(log_y / self.temperature)

    @nn.nowrap
    def initial_params(self, seed: Any) -> PyTree:
        variables = self.init(jax.random.key(seed), jnp.zeros((2, self.window), jnp.int32))
        if state := variables.keys() - {"params"}:
            raise Mistake(
                f"The encoder keeps {listed(state)} beside its params, which a run can't. "
                "In place of nn.BatchNorm, use nn.LayerNorm."
            )
        return variables["params"]


@dataclass(frozen=True, kw_only=True)
class LanguageConfig(TrainConfig):
    """The base of a neural language model. Subclass it as a frozen dataclass, and define `encoder`.

    Each field that you add is a keyword of `train`, a flag, and an axis for `sweep`. Those that it
    inherits are the NNLM's text, window, head and training settings, with the same defaults.
    """

    valid_metrics: ClassVar[tuple[str, ...]] = ("valid_perplexity",)
    kept_on_resume: ClassVar[tuple[str, ...]] = (*TrainConfig.kept_on_resume, "table_updates")

    #: The window: how many tokens before a prediction the model sees.
    context: int = setting(20, 1, 256, "shape")
    #: Let a window reach back into earlier lines of the same file.
    across_lines: bool = setting(False, role="shape")
    #: Add a pointer, which copies words from this many tokens before. Its few weights are fitted on
    #: the validation text after each epoch. It gains most with --across-lines, at about 512.
    pointer: int = setting(0, 0, 4096, "shape")
    #: Outside training, divide the logits by this. A long run on a short text grows too sure of
    #: itself, and does better at about 1.1.
    output_temperature: float = setting(1.0, 0.1, 10)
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
    learning_rate: float = setting(0.008, 1e-12, 1e30, "rate")
    #: AdamW's decay of the matrices. By default, the longer the text, the less.
    weight_decay: float | None = setting(None, 0, 1e30, "rate")
    #: whole: each step passes over all the word vectors. rows: only over those in use, so that a
    #: large vocabulary costs no more. The default is rows when the vocabulary exceeds
    #: 2 × batch size × context.
    table_updates: Literal["whole", "rows"] | None = setting(None)

    def encoder(self) -> nn.Module:
        """A Flax module, called with `(e, train)`, from [batch, window, dim] to [batch, any width].

        e has the window's word vectors, oldest first. What it gives is projected to `dim` and
        normalised, and the head scores that against the same word vectors.
        """
        raise Mistake(f"{type(self).__name__} must define encoder(self), to give a Flax module.")

    def build(self, vocab: Vocab, dtype: DTypeLike = jnp.float32) -> LanguageModel:
        """The whole model. Override it to use the ids or the table itself, in `encoder`'s stead.

        Args:
            vocab: The words: `len(vocab)` ids, with their `tokens` and `counts`.
            dtype: The type that `precision` asks for in matrix products.
        """
        if not isinstance(network := self.encoder(), nn.Module):
            raise Mistake(
                f"{type(self).__name__}.encoder() must return an instance of a Flax (linen) "
                f"module, not {network!r:.60}."
            )
        return self.around(Projected(network, dtype), self.build_head(vocab, dtype))

    def around(self, encoder: nn.Module, head: Head, features: int | None = None) -> LanguageModel:
        """The model of an `encoder(E, context, noise)`.

        Args:
            encoder: It gives a vector of `dim` numbers, which meets the word vectors themselves.
            head: As `build_head(vocab, dtype)` gives it.
            features: Or it gives this many, which meet an output table of their own.
        """
        if features is None and not head.rows_are_words:
            features = self.dim
        return LanguageModel(encoder, head, self.context, self.across_lines, self.dim, features)

    @declares("row_updates")
    def loss(self, predictions: Predictions) -> Array:
        """What training minimises: one number for each prediction. Validation is not affected.

        Args:
            predictions: It has the head's own `loss`, which is the default, and `log_y`, `target`
                and `h`. Each costs nothing unless it is used.
        """
        return predictions.loss

    def place_scores(self, vocab: Vocab) -> nn.Module:
        """The pointer's Flax module, which is called with `(words, log_y)` and scores each place.

        All three are [batch, pointer]: the places' ids, oldest first, and the network's
        log-probability for each. Its weights are fitted on validation text, so keep them few.

        Args:
            vocab: As `build` has it.
        """
        return PlaceScores(vocab)

    def make_model(self, vocab: Vocab, dtype: DTypeLike = jnp.float32) -> LanguageModel:
        model = self.build(vocab, dtype)
        if not isinstance(model, LanguageModel):
            has_loss = type(self).loss is not LanguageConfig.loss
            if (
                self.pointer
                or self.table_updates == "rows"
                or self.output_temperature != 1
                or has_loss
            ):
                raise Mistake(
                    "--pointer, --output-temperature, --table-updates rows and a loss need a "
                    "LanguageModel from build."
                )
            return model
        model = model.clone(temperature=self.output_temperature, objective=self.loss)
        if self._updates_by_rows(model):
            model = model.clone(large_tables=("E",) if model.features is None else ("E", "U"))
        if self.pointer:
            scores = self.place_scores(model.vocab)
            pointer = Pointer(scores, self.pointer, model.window, model.vocab.bos_id)
            model = model.clone(pointer=pointer, window=max(model.window, self.pointer))
        return model

    def _updates_by_rows(self, model: LanguageModel) -> bool:
        owners = type(model), type(model.encoder), type(self).optimizer, type(self).loss
        can = model.head.uses_few_rows and all(has_declared(x, "row_updates") for x in owners)
        if self.table_updates == "rows" and not can:
            raise UserError(
                "--table-updates rows is for the hierarchical head, and the sampled one with more "
                "words than --samples, in a model that has no build, loss or optimizer of your own."
            )
        is_large = len(model.vocab) > 2 * (self.batch_size or math.inf) * self.context
        return can and (self.table_updates == "rows" if self.table_updates else is_large)

    def build_head(self, vocab: Vocab, dtype: DTypeLike) -> Head:
        """The head that `head` names.

        Args:
            vocab: As `build` has it.
            dtype: As `build` has it.
        """
        if self.head == "full":
            return FullSoftmax(vocab, dtype)
        if self.head == "hierarchical":
            return HierarchicalSoftmax(vocab, dtype, tree=huffman_tree(vocab.counts))
        return SampledSoftmax(vocab, dtype, self.samples)

    def with_defaults(self, train: Split, batch_multiplier: int = 1) -> Self:
        predictions = len(train.ids)
        # A short text needs small batches to get enough steps.
        enough_steps = max(2 ** int(math.log2(predictions / 256)), 32)
        batch_size = self.batch_size or min(enough_steps, 1024 * batch_multiplier)
        steps = max(predictions / batch_size, 200)
        weight_decay = round(180 / steps, 6) if self.weight_decay is None else self.weight_decay
        return replace(self, batch_size=batch_size, weight_decay=weight_decay)

    def examples(self, train: Split, vocab: Vocab) -> ShuffledWindows:
        assert self.batch_size is not None, "call with_defaults() first"
        windows = split_windows(train, self.context, self.across_lines, vocab.bos_id)
        return ShuffledWindows(windows, self.batch_size, self.seed)

    @declares("traced_rates", "row_updates")
    def optimizer(self, vocab: Vocab, steps: int) -> optax.GradientTransformation:
        """Any optax optimiser. By default, AdamW, whose rate rises briefly and then falls to 0.

        Args:
            vocab: The vocabulary.
            steps: How many the run will take, for a schedule.
        """

        def matrices(params: PyTree) -> PyTree:
            return jax.tree.map(lambda leaf: leaf.ndim > 1, params)

        rate = rising_then_falling(self.learning_rate, steps)
        return optax.adamw(rate, b2=_B2, weight_decay=self.weight_decay, mask=matrices)

    def make_optimizer(self, model: Any, vocab: Vocab, steps: int) -> Optimizer:
        dense = self.optimizer(vocab, steps)
        if not (isinstance(model, LanguageModel) and model.large_tables):
            return dense
        rate = rising_then_falling(self.learning_rate, steps)
        return TablesApart(model.large_tables, RowAdamW(rate, _B2, self.weight_decay), dense)
