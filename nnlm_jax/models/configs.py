"""A model is known by its config: the settings, and the methods that make its parts from them."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar, Literal, Protocol, Self, TypeAlias

import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import DTypeLike
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from nnlm_jax.config import TextConfig, setting
from nnlm_jax.data.batches.arrays import ShuffledArrays
from nnlm_jax.data.batches.examples import Examples
from nnlm_jax.data.corpus import Split
from nnlm_jax.data.vocab import Vocab
from nnlm_jax.layers.rows import RowAdaGrad, RowAdamW, RowOptimizer, TablesApart
from nnlm_jax.models.base import CountedModel, HasLargeTables, TrainedModel
from nnlm_jax.support.errors import Mistake

Optimizer: TypeAlias = optax.GradientTransformation | RowOptimizer | TablesApart

# Arrays that a model is built on besides the words' counts, such as a tree. A run saves them.
Notes = Mapping[str, np.ndarray]
NO_NOTES: Notes = MappingProxyType({})
# The note that marks the words of --freeze-vectors. Each one's vector must be its row of E.
FROZEN = "frozen"
# The settings that say where a command runs, which another command doesn't take over.
PLACE = ("devices", "updater", "coordinator", "processes", "process_id")


class FirstStage(Protocol):
    @property
    def model(self) -> Any: ...

    @property
    def params(self) -> PyTree: ...


@dataclass(frozen=True, kw_only=True)
class VectorTests:
    """For any model that has word vectors."""

    #: Score the word vectors on this file of analogies after each epoch.
    analogies: str | None = setting(None, role="free")
    #: Score the word vectors on this file of rated word pairs after each epoch.
    pairs: str | None = setting(None, role="free")
    #: The ratings' column in --pairs, by name or by number from 1, where several could be it.
    pairs_column: str | None = setting(None, role="free")


@dataclass(frozen=True, kw_only=True)
class CountedConfig(TextConfig):
    #: What validation text measures. The first ranks a sweep's trials.
    valid_metrics: ClassVar[tuple[str, ...]] = ()

    def build(self, vocab: Vocab) -> CountedModel:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class TrainConfig(VectorTests, TextConfig):
    """For any model that has a gradient."""

    #: What validation text measures. The first ranks a sweep's trials.
    valid_metrics: ClassVar[tuple[str, ...]] = ()

    #: Fixes the starting weights, the order of examples, sampling and dropout.
    seed: int = setting(0, 0, 2**32 - 1)
    #: How many of a process's devices share each batch. By default, every GPU or TPU core, or else
    #: one CPU device, which uses all the cores. Without an accelerator, N makes N CPU devices.
    devices: int | None = setting(None, 1, 1024, "free")
    #: What takes the steps: pmap runs the model's JAX code, and a kernel the same step in Numba. By
    #: default, the kernel, where the model has one and trains in float32 on one CPU device.
    updater: Literal["kernel", "pmap"] | None = setting(None, role="free")
    #: To train on several hosts: HOST:PORT of process 0. Slurm and TPU pods need no such flags.
    coordinator: str | None = setting(None, role="free")
    #: With --coordinator, how many processes there are. 1 keeps a Slurm task on its own.
    processes: int | None = setting(None, 1, 4096, "free")
    #: With --coordinator, which process this is, from 0.
    process_id: int | None = setting(None, 0, 4095, "free")
    #: The type of training's matrix products. By default, float32 on a CPU, and else bfloat16.
    #: tf32 lets a GPU round float32's products to 10 bits. Weights and evaluation are always
    #: float32.
    precision: Literal["float32", "tf32", "bfloat16"] | None = setting(None)
    #: Make a GPU give the same bits each time, as a CPU does anyway. It may be much slower.
    deterministic: bool = setting(False, role="free")
    #: Start from this run's weights, with its vocabulary and architecture: to train on, or to adapt
    #: it to new text. Without --data, the text is that run's. On that text, the rate is by
    #: default a quarter of the usual one.
    init_from: str | None = setting(None)
    #: With --init-from and --data, add the new text's words to the run's. --min-count and
    #: --max-vocab may then be given anew.
    grow_vocab: bool = setting(False)
    #: Start the word vectors from this file: word2vec, GloVe or fastText's .vec. It sets --dim. In
    #: Python it may be `Vectors`, or gensim's.
    init_vectors: str | None = setting(None)
    #: Leave the vectors that --init-vectors gave as they are.
    freeze_vectors: bool = setting(False)
    #: Stop after this many epochs without a better validation score. 0: never.
    patience: int = setting(3, 0)
    #: Save every this many steps, as well as after each epoch. By default, every ten minutes.
    checkpoint_every: int | None = setting(None, 1, role="free")
    #: How many of the latest checkpoints to keep, besides the best.
    keep: int = setting(2, 1, role="free")
    #: Also write the metrics as TensorBoard events, in RUN/tensorboard.
    tensorboard: bool = setting(False, role="free")
    #: The size of a word's vector.
    dim: int = setting(100, 1, 16_384, "shape")
    #: Passes over the training text. The learning rate falls to 0 over them.
    epochs: int = setting(5, 1)
    #: Examples a step, over all devices. By default, the longer the text, the more.
    batch_size: int | None = setting(None, 1, 1 << 20)
    #: AdaGrad's rate at the start.
    learning_rate: float = setting(0.1, 1e-12, 1e30, "rate")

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

    def optimizer(self, vocab: Vocab, steps: int) -> Optimizer:
        """Any optax optimiser. By default, AdaGrad on the rows in use, and Adam on any network.

        Args:
            vocab: The vocabulary.
            steps: How many the run will take, for a schedule.
        """
        return RowAdaGrad(self.learning_rate, steps=steps)

    def completed(self, model: Any) -> Any:
        """What `build` gave, with all that the settings add to any model of this kind."""
        return model

    def table_optimizer(self, steps: int) -> RowAdamW:
        """For the `large_tables` of a dense model, which `optimizer` then doesn't see."""
        raise NotImplementedError

    def fitted(self, train: Split, room: int = 1) -> Self:
        """With the defaults that depend on the text, or on other settings, filled in.

        The devices have `room` for that many times the largest batch that suits a CPU.
        """
        return self

    def first_stage(self) -> Self | None:
        """The settings of a run that must be trained before this one, for `notes`."""
        return None

    def notes(self, train: Split, vocab: Vocab, first: FirstStage | None) -> Notes:
        """Made once. `build`, `examples` and `optimizer` get them if they take a `notes`."""
        return NO_NOTES


@dataclass(frozen=True, kw_only=True)
class VectorConfig(TrainConfig):
    """The base of a model that is trained for its word vectors alone, such as a `RowModel`.

    Subclass it as a frozen dataclass, and define `build` and `examples`.
    """

    #: Words that the text has fewer times are dropped before windows are cut.
    min_count: int | None = setting(5, 1, role="shape")
    #: A share of the text to leave out. Word vectors need no validation.
    valid_share: float = setting(0.0, 0, 0.5)


ModelConfig = TrainConfig | CountedConfig


@dataclass(frozen=True)
class Blueprint:
    """All that a model's parts are made from."""

    config: Any  # a ModelConfig
    vocab: Vocab
    notes: Notes

    def model(self, dtype: DTypeLike = jnp.float32) -> Any:
        if not isinstance(self.config, TrainConfig):
            return self._noted(self.config.build, lambda vocab: (vocab,))
        return self.config.completed(self._noted(self.config.build, lambda vocab: (vocab, dtype)))

    def examples(self, train: Split, devices: int) -> Examples:
        made = self._noted(self.config.examples, lambda vocab: (train, vocab))
        if isinstance(made, Mapping):
            return ShuffledArrays(made, self.config.batch_size, self.config.seed, devices)
        return made

    def optimizer(self, model: TrainedModel, steps: Any, **rates: Any) -> Optimizer:
        """`rates` take their settings' places unchecked, so they may be traced, as may `steps`."""
        config = copy.copy(self.config)
        vars(config).update(rates)
        whole = self._noted(config.optimizer, lambda vocab: (vocab, steps))
        if isinstance(model, HasLargeTables) and model.large_tables:
            return TablesApart(model.large_tables, config.table_optimizer(steps), whole)
        return whole

    def new_notes(self, train: Split, first: FirstStage | None) -> Notes:
        made = self._noted(self.config.notes, lambda vocab: (train, vocab, first))
        return {**self.notes, **made}

    def _noted(self, method: Callable[..., Any], arguments: Callable[[Vocab], tuple]) -> Any:
        if "notes" in inspect.signature(method).parameters:
            return method(*arguments(self.vocab), notes=self.notes)
        # A model that was written for the first release looks for them on the vocabulary.
        vocab = copy.copy(self.vocab)
        vars(vocab)["notes"] = self.notes
        return method(*arguments(vocab))
