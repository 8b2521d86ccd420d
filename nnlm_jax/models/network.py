"""A language model is an embedding table, an encoder and a head."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree, UInt32
from numpy.typing import NDArray

from nnlm_jax.data.vocab import BOS, EOS_ID, UNK_ID, Vocab
from nnlm_jax.layers.basic import Contexts, RowsInUse
from nnlm_jax.layers.fast_paths import declares
from nnlm_jax.layers.heads import (
    Head,
    PerWord,
    States,
    Words,
)
from nnlm_jax.layers.pointer import Evidence, Pointer
from nnlm_jax.models.base import (
    Batch,
    DenseModel,
    FitsOnValidation,
    PredictsWords,
    RandomKey,
    ReadsSegments,
)
from nnlm_jax.support.errors import Mistake, UserError, listed

# A random number an example, for dropout. None in evaluation.
Noise = UInt32[Array, " batch"] | None

Used = Mapping[str, RowsInUse]

_EMBEDDING_SCALE = 0.1
_FREQUENT = 500  # words


class Predictions:
    """A batch's predictions, as a config's `loss` is given them. Each is computed only if used.

    Attributes:
        loss: [batch], the head's own loss.
        log_y: [batch, vocabulary], the exact log-probabilities.
        target: [batch], the ids that came next.
        h: [batch, features], the vectors that meet the output table.
        context: the ids that the model was given, for a teacher to read too.
    """

    def __init__(
        self, head: Head, h: Array, U: Any, context: Array, target: Array, key: Array
    ) -> None:
        self.h, self.context, self.target = h, context, target
        self._head, self._U, self._key = head, U, key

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

    @property
    def length(self) -> int:
        """How many tokens the encoder reads. A pointer's `window` may be longer."""
        return self.pointer.encoders_window if self.pointer else self.window

    def __call__(self, context: Contexts) -> Float[Array, "batch vocab"]:
        """log y, where y = softmax(Uh + b2), or what the pointer makes of that."""
        return self.distribution(self.states(context), context)

    def log_prob(self, context: Contexts, target: Words) -> PerWord:
        return self.score(self.states(context), context, target)

    def states(self, context: Contexts) -> Array:
        return self.encoder(self.E, context[:, -self.length :] if self.pointer else context, None)

    def encoded(self, context: Contexts) -> Array:
        """The encoder's own h, before any projection to the output table's width."""
        encoder, variables = self.encoder.unbind()
        out, sown = encoder.apply(
            variables, self.E, context[:, -self.length :], None, mutable="intermediates"
        )
        (h,) = sown.get("intermediates", {}).get("h", [out])
        return h if h.size else out  # a log-linear model has no hidden layer

    def distribution(self, h: States, words: Contexts) -> Float[Array, "batch vocab"]:
        return self.pointer(self._log_y(h), words) if self.pointer else self._log_y(h)

    def score(self, h: States, words: Contexts, target: Words) -> PerWord:
        if self.pointer:
            return -self.held_out_loss(self.evidence(h, words, target))
        if self.temperature != 1:
            return jnp.take_along_axis(self._log_y(h), target[:, None], axis=1)[:, 0]
        return self.head.log_prob(h, self.U, target)

    def loss(
        self, batch: Batch, key: RandomKey, used: Used = MappingProxyType({})
    ) -> Float[Array, "batch ..."]:
        """The network's loss: a pointer takes no part in training.

        Under row updates, `used` stands in for the tables, with the rows that `rows_used` named.
        """
        dropout_key, head_key = self._keys(batch, key)
        noise = batch["position"] ^ jax.random.bits(dropout_key)
        E, context = self.E, batch["context"]
        U: Any = self.U
        if used:
            E, context = used["E"].values, used["E"].slots[context]
            U = used["E" if self.features is None else "U"]
        packed = {"starts": batch["starts"]} if "starts" in batch else {}
        h, target = self.encoder(E, context, noise, **packed), batch["target"]
        h = h.reshape(target.size, h.shape[-1])  # a segment has many predictions
        predictions = Predictions(self.head, h, U, batch["context"], target.ravel(), head_key)
        losses = self.objective(predictions) if self.objective else predictions.loss
        if jnp.shape(losses) != (len(h),):
            raise Mistake(
                f"loss must give one number for each prediction, not {jnp.shape(losses)}."
            )
        return losses.reshape(target.shape)

    def rows_used(self, batch: Batch, key: RandomKey) -> dict[str, Array]:
        """For each table, the ids of the rows that `loss` looks up."""
        inputs = batch["context"].ravel()
        outputs = self.head.rows_used(batch["target"].ravel(), self._keys(batch, key)[1])
        if self.features is None:
            return {"E": jnp.append(inputs, outputs)}
        return {"E": inputs, "U": outputs}

    @property
    def held_out_weights(self) -> str | None:  # type: ignore[override]
        return "pointer" if self.pointer else None

    def evidence(self, h: States, words: Contexts, target: Words) -> Evidence:
        assert self.pointer
        return self.pointer.evidence(self._log_y(h), words, target)

    def held_out_loss(self, evidence: Evidence) -> PerWord:
        assert self.pointer
        return -self.pointer.log_prob(evidence)

    def copied(self, h: States, words: Contexts) -> Float[Array, "batch places"]:
        assert self.pointer
        return self.pointer.shares(self._log_y(h), words)

    @nn.nowrap
    def earlier_line(self) -> NDArray[np.integer]:
        """Frequent words, each as often as the text has it, which say little of any topic.

        On Penn Treebank, `<s>` in their place gives a lone sentence a quarter more perplexity.
        """
        size = self.length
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

    def _keys(self, batch: Batch, key: RandomKey) -> tuple[Array, Array]:
        """For dropout, and for the head."""
        for_dropout, for_head = jax.random.split(key)
        in_turn = self.head.draws_in_turn and "step" in batch
        return for_dropout, jnp.max(batch["step"]) if in_turn else for_head

    def _log_y(self, h: States) -> Float[Array, "batch vocab"]:
        log_y = self.head(h, self.U)
        return log_y if self.temperature == 1 else nn.log_softmax(log_y / self.temperature)

    @nn.nowrap
    def initial_params(self, seed: Any) -> PyTree:
        def once(model: Any, words: Contexts) -> Array:
            h = model.states(words)
            return model.distribution(h.reshape(-1, h.shape[-1])[:2], words)

        variables = self.init(jax.random.key(seed), jnp.zeros((2, self.window), int), method=once)
        if state := variables.keys() - {"params"}:
            raise Mistake(
                f"The encoder keeps {listed(state)} beside its params, which a run can't. "
                "In place of nn.BatchNorm, use nn.LayerNorm."
            )
        return variables["params"]


@declares("row_updates")
class SequenceModel(LanguageModel, ReadsSegments):
    """Its encoder gives a vector at each place, from which the head predicts the next token."""

    def __call__(self, context: Int[Array, "batch time"]) -> Float[Array, "batch time vocab"]:
        """The network's log y at each place. A pointer looks further back, and takes no part."""
        time = context.shape[1]
        if time > self.length:
            raise UserError(f"A segment has at most {self.length} tokens (--context), not {time}.")
        padding = (0, 0), (0, self.length - time)
        h = self.states(jnp.pad(context, padding, constant_values=self.vocab.bos_id))[:, :time]
        return self._log_y(h.reshape(-1, h.shape[-1])).reshape(*context.shape, -1)
