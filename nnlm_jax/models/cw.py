"""Ranking windows (Collobert and Weston, 2008).

A network scores a window of text, and must score it higher than with one word replaced:

    s = v · hardtanh(W [e1; ...; en] + b)
    loss = max(0, 1 - s(true) + s(corrupted))

W's product with the rest of the window is the same for both, so it is taken once, and then serves
every noise word that a block shares.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, PyTree

from nnlm_jax.data.batches.blocks import ShuffledBlocks, keep_probabilities
from nnlm_jax.data.encode import Split
from nnlm_jax.data.vocab import EOS_ID, Vocab
from nnlm_jax.layers.basic import einsum
from nnlm_jax.layers.fast_paths import declares
from nnlm_jax.layers.noise import NoiseWords
from nnlm_jax.layers.rows import NETWORK, Lookup, RowAdaGrad
from nnlm_jax.models.base import Batch, Loss, RandomKey, RowModel
from nnlm_jax.models.configs import VectorConfig
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.settings import setting

CENTRES = 32  # in a block
_START_LENGTH = 0.1
_FIRST_SUM = 10.0  # AdaGrad's. Under a small one, a rare word's first steps throw it far off.

Words = Int[Array, "blocks words"]
Embedded = Float[Array, "blocks words dim"]
Contexts = dict[str, Float[Array, "blocks centres features"]]


class Ranker(RowModel):
    """The score is a sum over scorers, each of which sees the word and one of the `contexts`."""

    config: "CWConfig"
    words: int
    noise: NoiseWords
    dtype: DTypeLike

    def contexts(self, words: Words, e: Embedded) -> Contexts:
        """The window without the word that may be replaced. Past a line's end, it has zeros."""
        line, margin = jnp.cumsum(words <= EOS_ID, axis=1), self.config.margin
        e = jnp.where((words > EOS_ID)[..., None], e, 0)
        places = [slice(margin + n, margin + n + CENTRES) for n in self.config.offsets]
        own = line[:, margin:-margin]
        window = [jnp.where((line[:, at] == own)[..., None], e[:, at], 0) for at in places]
        return {"local": jnp.dstack(window)}

    def initial_params(self, seed: Any) -> PyTree:
        dim, hidden = self.config.dim, self.config.hidden
        block = jnp.zeros((1, CENTRES + 2 * self.config.margin), jnp.int32)
        contexts = jax.eval_shape(self.contexts, block, jnp.zeros((*block.shape, dim)))
        keys = iter(jax.random.split(jax.random.key(seed), 1 + 3 * len(contexts)))

        def normal(*shape: int) -> Array:
            return nn.initializers.normal(shape[0] ** -0.5)(next(keys), shape)

        scorers = {
            name: {
                "W_context": normal(context.shape[-1], hidden),
                "W_word": normal(dim, hidden),
                "b": jnp.linspace(-1, 1, hidden),
                "v": normal(hidden),
            }
            for name, context in contexts.items()
        }
        return {"E": normal(dim, self.words).T * _START_LENGTH, NETWORK: scorers}

    def lookups(self, batch: Batch, key: RandomKey) -> dict[str, Lookup]:
        noise = self.noise.drawn(batch["position"] ^ jax.random.bits(key))
        return {"e": Lookup("E", batch["words"]), "noise": Lookup("E", noise)}

    def row_loss(self, rows: dict[str, PyTree], batch: Batch, key: RandomKey) -> Loss:
        centres, lead = slice(self.config.margin, -self.config.margin), jnp.float32(0)
        for name, context in self.contexts(batch["words"], rows["e"]).items():
            scorer = rows[NETWORK][name]
            rest = einsum("bcf,fh->bch", context, scorer["W_context"], self.dtype) + scorer["b"]
            true, noise = (
                einsum("bnd,dh->bnh", e, scorer["W_word"], self.dtype)
                for e in (rows["e"][:, centres], rows["noise"])
            )
            lead += (nn.hard_tanh(rest + true) @ scorer["v"])[..., None]
            lead -= nn.hard_tanh(rest[:, :, None] + noise[:, None]) @ scorer["v"]
        return jnp.sum(nn.relu(1 - lead).mean(-1), where=batch["words"][:, centres] > EOS_ID)


@declares("looped_steps")
@dataclass(frozen=True, kw_only=True)
class CWConfig(VectorConfig):
    #: The size of a word's vector.
    dim: int = setting(50, 1, 16_384, "shape")
    #: The window has this many words on either side of its middle one.
    window: int = setting(5, 1, 128, "shape")
    #: The word of the window that is replaced: the middle one, or the last, as Turian did.
    corrupt: Literal["middle", "last"] = setting("middle", role="shape")
    #: The size of the hidden layer.
    hidden: int = setting(100, 1, 65_536, "shape")
    #: The corrupted windows that each true one is ranked against.
    negative: int = setting(8, 1, 256)
    #: Noise words are drawn in proportion to their count to this power. 0, the paper's: evenly.
    noise_power: float = setting(0.75, 0, 1)
    #: Words more frequent than about this are thinned out, afresh each epoch. 0: none are.
    sample: float = setting(1e-3, 0, 1e18)
    #: Windows a step, over all devices, in blocks of 32. By default, 1,024 on a CPU and else
    #: 4,096; fewer for a short text.
    batch_size: int | None = setting(None, 1, 1 << 20)
    #: AdaGrad's rate for the word vectors at the start.
    learning_rate: float = setting(0.8, 1e-12, 1e30, "rate")
    #: Adam's rate for the network at the start.
    network_rate: float = setting(0.001, 1e-12, 1e30, "rate")

    @property
    def offsets(self) -> list[int]:
        """Where the rest of the window lies, from the word that is replaced."""
        first = -self.window if self.corrupt == "middle" else -2 * self.window
        return [n for n in range(first, first + 2 * self.window + 1) if n]

    @property
    def margin(self) -> int:
        return -self.offsets[0]

    def with_defaults(self, train: Split, batch_multiplier: int = 1) -> Self:
        batch_size = min(
            max(len(train.ids) // 1024 // CENTRES, 4) * CENTRES, 1024 * batch_multiplier
        )
        return replace(self, batch_size=self.batch_size or batch_size)

    def build(self, vocab: Vocab, dtype: DTypeLike = jnp.float32) -> Ranker:
        if len(vocab) <= EOS_ID + 1:
            raise UserError("The text has no words to learn vectors for.")
        noise = NoiseWords(vocab.counts, self.noise_power, self.negative)
        return Ranker(self, len(vocab), noise, dtype)

    def examples(self, train: Split, vocab: Vocab) -> ShuffledBlocks:
        assert self.batch_size is not None, "call with_defaults() first"
        keep = keep_probabilities(vocab.counts, self.sample)
        return ShuffledBlocks(train.ids, keep, CENTRES, self.margin, self.batch_size, self.seed)

    @declares("traced_rates")
    def optimizer(self, vocab: Vocab, steps: int) -> RowAdaGrad:
        return RowAdaGrad(self.learning_rate, _FIRST_SUM, steps, self.network_rate)
