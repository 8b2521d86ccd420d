"""The interfaces between a model and everything else.

A model is of one kind, which says how it learns: `DenseModel`, `RowModel` or `CountedModel`. It has
any of the abilities at the end of this file, which say what it can be asked.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Key, PyTree
from numpy.typing import ArrayLike, NDArray

from nnlm_jax.data.batches.windows import Windows
from nnlm_jax.data.encode import Split
from nnlm_jax.data.vocab import Vocab
from nnlm_jax.kernels import Kernel
from nnlm_jax.layers.backoff import ListedNGrams
from nnlm_jax.layers.fast_paths import declares, has_declared
from nnlm_jax.layers.rows import NETWORK
from nnlm_jax.layers.senses import Senses

THRESHOLD = "threshold"  # among a network's weights, but chosen on validation text

Batch = Mapping[str, Array]  # "weight" says how many tokens each example counts for
Ids = NDArray[np.integer]
Loss = Float[Array, ""]
RandomKey = Key[Array, ""]


class Model(ABC):
    @abstractmethod
    def shapes(self) -> PyTree:
        """Those of its params. None stands for a length that only they know."""


class GivesVectors:
    def word_vectors(self, params: PyTree) -> Float[Array, "rows dim"]:
        """A row for each id of the vocabulary, and maybe more. By default, the table "E".

        Args:
            params: The weights.
        """
        return params["E"]

    def composer(self, params: PyTree) -> Callable[[str], np.ndarray | None] | None:
        """What gives a vector for a word outside the vocabulary, if anything can."""
        return None


class TrainedModel(nn.Module, Model, GivesVectors):
    """One that has a gradient."""

    @abstractmethod
    def initial_params(self, seed: Any) -> PyTree:
        """A dict of arrays, with the word vectors as "E".

        Args:
            seed: For `jax.random.key`.
        """

    @abstractmethod
    def batch_loss(self, params: PyTree, batch: Batch, key: RandomKey) -> Loss:
        """The loss, summed over the batch. Any optax optimiser can descend it."""

    @nn.nowrap
    def kernel(self, optimizer: Any) -> Kernel | None:
        """What takes the same step under this optimiser faster on a CPU, if anything does."""
        return None

    @nn.nowrap
    def row_names(self, vocab: Vocab) -> dict[str, Sequence[Hashable]] | None:
        """What each row stands for, in the weights that grow with the words. None if they can't."""
        return None

    @nn.nowrap
    def shapes(self) -> PyTree:
        return jax.tree.map(jnp.shape, jax.eval_shape(lambda: self.initial_params(0)))


class DenseModel(TrainedModel):
    """Ordinary Flax: each step takes the gradient of all the weights."""

    @abstractmethod
    def loss(self, batch: Batch, key: RandomKey) -> Float[Array, "batch ..."]:
        """Each example's, or that of each of its places."""

    @nn.nowrap
    def batch_loss(self, params: PyTree, batch: Batch, key: RandomKey) -> Loss:
        losses: Any = self.apply({"params": params}, batch, key, method="loss")
        return jnp.sum(losses * batch["weight"])


class RowModel(TrainedModel):
    """A Flax module whose batch touches only some rows of its tables, so a step updates only those.

    Define `initial_params`, `lookups` and `row_loss`. Weights under the name "network" are no
    table: each step uses and updates them whole. It inherits `loss`, so that
    `model.apply({"params": params}, batch, key)` gives the batch's summed loss. If you override
    `batch_loss`, that is what trains, by its gradient in the whole tables.
    """

    loss_parts: ClassVar[tuple[str, ...]] = ("batch_loss",)  # and the methods that it calls

    def __init_subclass__(cls, **options: Any) -> None:
        # Its methods are given their weights, so Flax need keep no track of them.
        for method in filter(inspect.isfunction, vars(cls).values()):
            nn.nowrap(method)
        super().__init_subclass__(**options)

    @abstractmethod
    def lookups(self, batch: Batch, key: RandomKey) -> Mapping[str, tuple[str, Array]]:
        """Names all the rows that the batch's loss depends on, as {name: (table, ids)}.

        Args:
            batch: Arrays with a first axis of examples.
            key: The step's random key.
        """

    @abstractmethod
    def row_loss(self, rows: dict[str, PyTree], batch: Batch, key: RandomKey) -> Array:
        """Each example's loss; or their sum, in which one of "weight" 0 counts for nothing.

        Args:
            rows: The rows under the names that `lookups` gave them, and any "network".
            batch: As `lookups` had it.
            key: As `lookups` had it.
        """

    @nn.nowrap
    def __call__(self, batch: Batch, key: RandomKey) -> Loss:
        return self.loss(batch, key)

    @nn.nowrap
    def loss(self, batch: Batch, key: RandomKey) -> Loss:
        """`batch_loss`, for Flax's `init` and `apply`."""
        if self.is_initializing():
            seed = jax.random.bits(self.make_rng("params"))
            for name, weights in self.initial_params(seed).items():
                self.put_variable("params", name, weights)
        return self.batch_loss(self.variables["params"], batch, key)

    @nn.nowrap
    @declares("row_form")
    def batch_loss(self, params: PyTree, batch: Batch, key: RandomKey) -> Loss:
        return self.summed_row_loss(fetched(params, self.lookups(batch, key)), batch, key)

    @nn.nowrap
    def trains_by_rows(self) -> bool:
        """Whether `row_loss` can stand for `batch_loss`, as no part of that has been replaced."""
        return all(has_declared(getattr(self, name), "row_form") for name in self.loss_parts)

    @nn.nowrap
    def plain_loss(self, params: PyTree, batch: Batch, key: RandomKey) -> Loss:
        """`batch_loss`, with its gradient at the scale that the model's own optimiser expects."""
        return self.batch_loss(params, batch, key)

    @nn.nowrap
    def summed_row_loss(self, rows: dict[str, PyTree], batch: Batch, key: RandomKey) -> Loss:
        loss = self.row_loss(rows, batch, key)
        return jnp.sum(loss * batch["weight"]) if jnp.ndim(loss) else loss


def fetched(params: PyTree, lookups: Mapping[str, tuple[str, Array]]) -> dict[str, PyTree]:
    """What `row_loss` is given."""
    rows = {
        name: jnp.take(params[table], ids, 0, mode="clip") for name, (table, ids) in lookups.items()
    }
    return rows | {NETWORK: params.get(NETWORK)}


class CountedModel(Model):
    """One that is worked out in NumPy, in one pass."""

    @abstractmethod
    def estimate(self, text: Split) -> PyTree:
        """Its params."""


class PredictsWords:
    """Of a `DenseModel` it takes `__call__(context)` and `log_prob(context, target)`."""

    blank_id: ClassVar[int]  # stands for a word of the context that wasn't seen
    vocab: Vocab
    window: int
    across_lines: bool

    def windows(self, ids: NDArray[np.int32], starts: ArrayLike = (0,)) -> Windows:
        return Windows(ids, np.array(starts), self.window, self.across_lines, self.vocab.bos_id)

    def earlier_line(self) -> NDArray[np.integer]:
        """Ids that stand for the unknown line before a sentence that is scored alone."""
        return np.array([self.blank_id])


class ReadsSegments(ABC):
    """It predicts words at every place of a segment of `length` tokens, and not from a window.

    Of a `DenseModel` it takes `states(segments)`, a vector for each place. From such a vector, and
    the `window` of words that a pointer sees, it takes `distribution(h, words)` and
    `score(h, words, target)`.
    """

    @property
    @abstractmethod
    def length(self) -> int: ...


class FitsOnValidation:
    """Some few weights belong on text that the rest has not seen, where it is less sure of itself.

    The Flax methods `evidence(h, words, target)` and `held_out_loss(evidence)` give their loss. The
    first does all the work that doesn't depend on them.
    """

    held_out_weights: str | None  # their name among the params, if it has any


class BacksOff(ListedNGrams, PredictsWords):
    """Its probabilities are those of listed n-grams, as in an ARPA file."""

    @property
    def window(self) -> int:  # type: ignore[override]
        return max(self.order - 1, 1)


class GivesLabels(ABC):
    @abstractmethod
    def classify(self, params: PyTree, ids: NDArray[np.int32]) -> NDArray[np.float64]:
        """Each line's log-probability of each of the vocabulary's classes."""

    def threshold(self, params: PyTree) -> float | None:
        """If each label has its own probability, the least at which a text is given it."""
        return float(params[NETWORK][THRESHOLD]) if THRESHOLD in params.get(NETWORK, ()) else None


class GivesSenses:
    """Its table "E" has a row for each sense."""

    senses: Senses


class LeavesAsTransformers(ABC):
    """An ability of a config: `transformers` has the same architecture."""

    @abstractmethod
    def as_transformers(self, model: Any, params: PyTree) -> tuple[dict[str, Any], PyTree]:
        """The settings of its config.json, and its weights by name. Ids stay the vocabulary's."""
