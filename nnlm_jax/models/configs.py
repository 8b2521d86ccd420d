"""A model is known by its config: its settings, and the methods that make its parts from them.

A config has three levels: a base (`TrainConfig` or `CountedConfig`), a family (`LanguageConfig` or
`VectorConfig`), and the model.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar, Literal, Self, TypeAlias, TypeVar

import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import DTypeLike
from numpy.typing import ArrayLike

from nnlm_jax.config import RunOptions, TextConfig, VectorTests, VectorText
from nnlm_jax.data.batches.examples import Examples, ShuffledArrays
from nnlm_jax.data.encode import Split
from nnlm_jax.data.vocab import Vocab
from nnlm_jax.layers.fast_paths import declares
from nnlm_jax.layers.rows import RowAdaGrad, RowOptimizer, TablesApart
from nnlm_jax.models.base import CountedModel, TrainedModel
from nnlm_jax.support.errors import Mistake, UserError
from nnlm_jax.support.settings import setting

Optimizer: TypeAlias = optax.GradientTransformation | RowOptimizer | TablesApart

# Arrays that a model is built on besides the words' counts, such as a tree. A run saves them.
Artifacts = Mapping[str, np.ndarray]
# The artifact that marks the words of --freeze-vectors. Each one's vector must be its row of E.
FROZEN = "frozen"

MAX_SNAPSHOTS = 1000

C = TypeVar("C")


@dataclass(frozen=True, kw_only=True)
class CountedConfig(TextConfig):
    """The base of every model that is estimated from counts, in one pass."""

    def build(self, vocab: Vocab) -> CountedModel:
        raise Mistake(f"{type(self).__name__} must define build(self, vocab).")

    def make_model(self, vocab: Vocab) -> CountedModel:
        return self.build(vocab)


@dataclass(frozen=True, kw_only=True)
class TrainConfig(RunOptions, VectorTests, TextConfig):
    """The base of every model that has a gradient."""

    #: Settings whose defaults may differ by device or release, so a resumed run keeps its own.
    kept_on_resume: ClassVar[tuple[str, ...]] = (
        "batch_size",
        "precision",
        "snapshots",
        "validate_every",
    )
    #: The defaults that differ under `prepare`.
    in_own_loop: ClassVar[Mapping[str, Any]] = MappingProxyType({})
    #: What `make_artifacts` returned. The other methods are called on a copy that has it.
    artifacts: ClassVar[Artifacts] = MappingProxyType({})

    #: Fixes the starting weights, the order of examples, sampling and dropout.
    seed: int = setting(0, 0, 2**32 - 1)
    #: The type of training's matrix products. By default, float32 on a CPU, and else bfloat16.
    #: tf32 lets a GPU round float32's products to 10 bits. Weights and evaluation are always
    #: float32.
    precision: Literal["float32", "tf32", "bfloat16"] | None = setting(None)
    #: Start from this run's weights, with its vocabulary and architecture: to train on, or to adapt
    #: it to new text. Without --data, the text is that run's. On that text, the rate is by
    #: default a quarter of the usual one. In Python it may be a `Run`.
    init_from: str | None = setting(None)
    #: With --init-from and --data, add the new text's words to the run's. --min-count and
    #: --max-vocab may then be given anew.
    grow_vocab: bool = setting(False)
    #: Start the word vectors from this run, or this file: word2vec's, GloVe's or fastText's. It
    #: sets --dim. In Python it may be a `Run`, `Vectors`, or gensim's.
    init_vectors: str | None = setting(None)
    #: Leave the vectors that --init-vectors gave as they are.
    freeze_vectors: bool = setting(False)
    #: Stop after this many epochs without a better validation score. 0: never, which is the
    #: default under --max-tokens.
    patience: int = setting(3, 0)
    #: The size of a word's vector.
    dim: int = setting(100, 1, 16_384, "shape")
    #: Passes over the training text. The learning rate falls to 0 over them.
    epochs: int = setting(5, 1)
    #: In place of --epochs, end at the step that has trained on this many tokens, in part of an
    #: epoch or in many. word2vec counts the words that it keeps, GloVe cells, a classifier texts.
    max_tokens: int | None = setting(None, 1)
    #: Examples a step, over all devices. By default, the longer the text, the more.
    batch_size: int | None = setting(None, 1, 1 << 20)
    #: AdaGrad's rate at the start.
    learning_rate: float = setting(0.1, 1e-12, 1e30, "rate")

    def __post_init__(self) -> None:
        super().__post_init__()
        if np.size(count := self.snapshots or 0) > MAX_SNAPSHOTS or (
            isinstance(count, int) and count > MAX_SNAPSHOTS
        ):
            raise UserError(
                f"--snapshots keeps at most {MAX_SNAPSHOTS:,}. One number says how many; to give "
                "tokens, list two or more, as in --snapshots 0 1000000."
            )
        if self.grow_vocab and not self.init_from:
            raise UserError("--grow-vocab needs --init-from.")
        if self.freeze_vectors and not self.init_vectors:
            raise UserError("--freeze-vectors needs --init-vectors.")

    @property
    def budget(self) -> tuple[str, int]:
        """The setting that says how long a run is, and its value."""
        return ("max_tokens", self.max_tokens) if self.max_tokens else ("epochs", self.epochs)

    def build(self, vocab: Vocab, dtype: DTypeLike = jnp.float32) -> TrainedModel:
        """The Flax module.

        Args:
            vocab: The words: `len(vocab)` ids, with their `tokens` and `counts`.
            dtype: The type that `precision` asks for in matrix products.
        """
        raise Mistake(f"{type(self).__name__} must define build(self, vocab, dtype).")

    def examples(self, train: Split, vocab: Vocab) -> Examples | Mapping[str, ArrayLike]:
        """A dict of arrays with a row for each example. They are shuffled and cut into batches.

        Args:
            train: The training text. `train.ids` has its ids, and id 1 ends each line.
            vocab: Its vocabulary.
        """
        raise Mistake(f"{type(self).__name__} must define examples(self, train, vocab).")

    @declares("traced_rates")
    def optimizer(self, vocab: Vocab, steps: int) -> Optimizer:
        """Any optax optimiser. By default, AdaGrad on the rows in use, and Adam on any network.

        Args:
            vocab: The vocabulary.
            steps: How many the run will take, for a schedule.
        """
        return RowAdaGrad(self.learning_rate, steps=steps)

    def with_defaults(self, train: Split, batch_multiplier: int = 1) -> Self:
        """This config, with the defaults that depend on the text or the devices filled in.

        The devices suit a batch of `batch_multiplier` times the largest that suits a CPU.
        """
        return self

    def with_workers(self, train: Split, devices: int) -> Self:
        """Before `with_defaults`: how the work is divided among the devices."""
        return self

    def first_stage(self) -> Self | None:
        """The config of a run that must be trained first, and given to `make_artifacts`."""
        return None

    def make_artifacts(self, train: Split, vocab: Vocab, first_stage: Any) -> Artifacts:
        """Called once, when a run begins. `first_stage` is that stage's `Run`, or None."""
        return {}

    def make_model(self, vocab: Vocab, dtype: DTypeLike = jnp.float32) -> TrainedModel:
        """The model of `build`, with whatever the settings add to every model of its family."""
        return self.build(vocab, dtype)

    def make_examples(self, train: Split, vocab: Vocab, devices: int) -> Examples:
        examples = self.examples(train, vocab)
        if isinstance(examples, Mapping):
            return ShuffledArrays(examples, self.batch_size, self.seed, devices)
        return examples

    def make_optimizer(self, model: Any, vocab: Vocab, steps: int) -> Optimizer:
        return self.optimizer(vocab, steps)


@dataclass(frozen=True, kw_only=True)
class VectorConfig(VectorText, TrainConfig):
    """The base of a model that is trained for its word vectors alone, such as a `RowModel`.

    Subclass it as a frozen dataclass, and define `build` and `examples`.
    """


ModelConfig = TrainConfig | CountedConfig


def with_attributes(config: C, **attributes: Any) -> C:
    """A copy whose new attributes are not checked, so that they can be arrays or JAX's tracers."""
    config = copy.copy(config)
    vars(config).update(attributes)
    return config
