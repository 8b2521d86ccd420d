"""GloVe (Pennington, Socher and Manning, 2014).

It minimises ½ Σ f(X) (w·c + b + b′ - log X)² over the non-zero co-occurrence counts X, where
f(x) = min(1, (x / x_max)^0.75). A word's vector is w + c.

`batch_loss` is the paper's form. While it declares "row_form", `train` runs the faster `row_loss`,
or on one CPU device the Numba kernel of that same step. Replace it in a subclass, and `train` runs
it as you wrote it. If you edit it in this file, delete its declaration to the same end.
"""

from collections.abc import Hashable, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PyTree

from nnlm_jax.data.batches.cooccurrences import CELLS, ShuffledCells, cell_groups
from nnlm_jax.data.encode import Split
from nnlm_jax.data.vocab import Vocab
from nnlm_jax.kernels import Kernel
from nnlm_jax.layers.fast_paths import declares
from nnlm_jax.layers.rows import Lookup, RowAdaGrad
from nnlm_jax.models.base import Batch, Loss, RandomKey, RowModel
from nnlm_jax.models.configs import VectorConfig
from nnlm_jax.support.settings import setting

_CPU_BATCH = 16_384
_FEWEST_STEPS = 64  # in an epoch, by default


class GloVe(RowModel):
    """E holds w. A row of U is c and then b′, so that one gather serves both.

    An example is a word with some of its contexts and their counts. A count of 0 is padding.
    """

    words: int
    dim: int
    x_max: float
    add_contexts: bool

    @declares("row_form")
    def batch_loss(self, params: PyTree, batch: Batch, key: RandomKey) -> Loss:
        """The paper's loss."""
        i, j, X = batch["word"][:, None], batch["contexts"], batch["counts"]
        E, b, U = (jnp.asarray(params[name]) for name in ("E", "b", "U"))
        fitted = jnp.sum(E[i] * U[j, :-1], axis=-1) + b[i, 0] + U[j, -1]  # w·c + b + b′
        f = jnp.minimum(1, (X / self.x_max) ** 0.75)
        return jnp.sum(f * (fitted - jnp.log(jnp.where(X > 0, X, 1))) ** 2) / 2

    def initial_params(self, seed: Any) -> PyTree:
        shape = (2, self.words, self.dim + 1)
        w, c = (jax.random.uniform(jax.random.key(seed), shape) - 0.5) / self.dim
        return {"E": w[:, :-1], "b": w[:, -1:], "U": c}

    def word_vectors(self, params: PyTree) -> Float[Array, "rows dim"]:
        return params["E"] + params["U"][:, :-1] if self.add_contexts else params["E"]

    def row_names(self, vocab: Vocab) -> dict[str, Sequence[Hashable]] | None:
        return dict.fromkeys(("E", "b", "U"), vocab.tokens)

    def lookups(self, batch: Batch, key: RandomKey) -> dict[str, Lookup]:
        word, contexts = batch["word"], batch["contexts"]
        return {"w": Lookup("E", word), "b": Lookup("b", word), "c": Lookup("U", contexts)}

    @declares("row_form")
    def row_loss(self, rows: dict[str, Array], batch: Batch, key: RandomKey) -> Loss:
        """The same loss, fast: b′ rides in the product, and two roots cost less than a power."""
        X, w = batch["counts"], jnp.c_[rows["w"], jnp.ones_like(rows["b"])]
        fitted = jnp.einsum("gcd,gd->gc", rows["c"], w) + rows["b"]
        root = jnp.sqrt(jnp.minimum(X / self.x_max, 1))
        return jnp.sum(root * jnp.sqrt(root) * (fitted - jnp.log(jnp.maximum(X, 1e-9))) ** 2) / 2

    def kernel(self, optimizer: RowAdaGrad) -> Kernel | None:
        """The same step, faster still on a CPU."""
        from nnlm_jax.kernels.glove import GloVeKernel

        return GloVeKernel(self.x_max, optimizer.rate) if self.trains_by_rows() else None


@declares("kernel", "looped_steps")
@dataclass(frozen=True, kw_only=True)
class GloVeConfig(VectorConfig):
    architecture: ClassVar[type[GloVe]] = GloVe

    #: The size of a word's vector.
    dim: int = setting(50, 1, 16_384, "shape")
    #: Passes over the co-occurrence counts.
    epochs: int = setting(15, 1)
    #: The farthest that a neighbour can be, on either side. One at distance d counts 1/d.
    window: int = setting(15, 1, 256)
    #: The count from which a pair has its full weight in the loss.
    x_max: float = setting(10.0, 1e-6, 1e18)
    #: Counts a step, over all devices, in groups of 16. By default, 16,384; up to four times
    #: that on a GPU or TPU; fewer for a short text.
    batch_size: int | None = setting(None, 1, 1 << 20)
    #: AdaGrad's rate.
    learning_rate: float = setting(0.25, 1e-12, 1e30, "rate")

    def with_defaults(self, train: Split, batch_multiplier: int = 1) -> Self:
        most = min(len(train.ids) // _FEWEST_STEPS, _CPU_BATCH * batch_multiplier)
        if self.batch_size or most <= _CPU_BATCH:
            return self  # `examples` chooses, so that the counting can wait
        groups = cell_groups(train, int(train.ids.max()) + 1, self.window)
        return replace(self, batch_size=_batch_size(groups, most))

    def build(self, vocab: Vocab, dtype: DTypeLike = jnp.float32) -> GloVe:
        # It has no matrix product for `dtype` to apply to. Frozen vectors must come out unchanged.
        add_contexts = not self.freeze_vectors
        return self.architecture(len(vocab), self.dim, self.x_max, add_contexts)

    def examples(self, train: Split, vocab: Vocab) -> ShuffledCells:
        groups = cell_groups(train, len(vocab), self.window)
        batch_size = self.batch_size or _batch_size(groups, _CPU_BATCH)
        return ShuffledCells(groups, -(-batch_size // CELLS), self.seed)

    @declares("traced_rates")
    def optimizer(self, vocab: Vocab, steps: int) -> RowAdaGrad:
        return RowAdaGrad(self.learning_rate)


def _batch_size(groups: Sized, most: int) -> int:
    return min(len(groups) * CELLS // _FEWEST_STEPS + 1, most)
