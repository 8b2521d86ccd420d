"""What the trainer and a restored run need of any model, and of the settings that build it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PyTree

from nnlm_jax.config import TrainConfig, setting
from nnlm_jax.data.batches.examples import Examples
from nnlm_jax.data.corpus import Split
from nnlm_jax.data.vocab import Notes, Vocab
from nnlm_jax.layers.rows import RowOptimizer

# The note that marks the words of --freeze-vectors. Each one's vector must be its row of E.
FROZEN = "frozen"


class Trained(Protocol):
    model: Any
    params: PyTree


class Model(nn.Module):
    """Its word vectors are the parameter "E", in the order of the vocabulary.

    Under an optax optimiser it also has `loss(batch, key)`, for each example; under a
    `RowOptimizer`, the methods of `rows.RowModel`.
    """

    @nn.nowrap
    def initial_params(self, seed: int) -> PyTree:
        raise NotImplementedError

    @nn.nowrap
    def shapes(self) -> PyTree:
        return jax.tree.map(jnp.shape, jax.eval_shape(lambda: self.initial_params(0)))

    @nn.nowrap
    def word_vectors(self, params: PyTree) -> Float[Array, "rows dim"]:
        return params["E"]

    @nn.nowrap
    def composer(self, params: PyTree) -> Callable[[str], np.ndarray | None] | None:
        """What gives a vector for a word outside the vocabulary, if anything can."""
        return None


@dataclass(frozen=True, kw_only=True)
class ModelConfig(TrainConfig):
    #: The size of a word's vector.
    dim: int = setting(100, 1, 16_384, "shape")
    #: Passes over the training text. The learning rate falls to 0 over them.
    epochs: int = setting(5, 1)
    #: Examples a step, over all devices.
    batch_size: int | None = setting(None, 1, 1 << 20)

    def fitted(self, train: Split, room: int = 1) -> Self:
        """With the defaults that depend on the text, or on other settings, filled in.

        The devices have `room` for that many times the largest batch that suits a CPU.
        """
        return self

    def first_stage(self) -> Self | None:
        """The settings of a run that must be trained before this one, for `notes`."""
        return None

    def notes(self, train: Split, vocab: Vocab, first: Trained | None) -> Notes:
        """What `build` will find in `vocab.notes`. They are made once, and saved with the run."""
        return {}

    def build(self, vocab: Vocab, dtype: DTypeLike = jnp.float32) -> Model:
        raise NotImplementedError

    def examples(self, train: Split, vocab: Vocab) -> Examples:
        raise NotImplementedError

    def optimizer(self, vocab: Vocab, steps: int) -> optax.GradientTransformation | RowOptimizer:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class VectorConfig(ModelConfig):
    """For the models that are trained for their word vectors alone."""

    valid_metrics: ClassVar[tuple[str, ...]] = ()

    #: Words that the text has fewer times are dropped before windows are cut.
    min_count: int | None = setting(5, 1, role="shape")
    #: A share of the text to leave out. Word vectors need no validation.
    valid_share: float = setting(0.0, 0, 0.5)
