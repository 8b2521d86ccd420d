"""Global context and several prototypes a word (Huang, Socher, Manning and Ng, 2012).

To Collobert and Weston's score, a second network adds one for the word beside c, the idf-weighted
mean of its line:

    s = s_local(e1, ..., en) + s_global(en, c)

A first run learns one vector a word. Then each frequent word's contexts are clustered into senses,
the text is relabelled with those, and a second run learns one vector a sense.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PyTree

from nnlm_jax.data.batches.blocks import ShuffledBlocks, keep_probabilities
from nnlm_jax.data.encode import Split
from nnlm_jax.data.vocab import EOS_ID, Vocab
from nnlm_jax.layers.basic import einsum, rms_norm
from nnlm_jax.layers.fast_paths import declares
from nnlm_jax.layers.noise import NoiseWords
from nnlm_jax.layers.senses import CONTEXTS_A_SENSE, LineMeans, Senses, inverse_document_frequencies
from nnlm_jax.models.base import GivesSenses
from nnlm_jax.models.configs import FROZEN, Artifacts
from nnlm_jax.models.cw import CENTRES, Contexts, CWConfig, Embedded, Ranker, Words
from nnlm_jax.support.settings import setting

_LONGEST_DOCUMENT = 200  # words, for idf
_SAVED = ("words", "centres", "shares")


class Huang(Ranker):
    config: "HuangConfig"
    idf: np.ndarray  # of each row of E

    def contexts(self, words: Words, e: Embedded) -> Contexts:
        line, margin = jnp.cumsum(words <= EOS_ID, axis=1), self.config.margin
        distance = np.abs(np.arange(words.shape[1]) - margin - np.arange(CENTRES)[:, None])
        near = (distance > 0) & (distance <= self.config.reach)
        in_line = line[:, margin:-margin, None] == line[:, None]
        weights = jnp.where(near & in_line, jnp.take(self.idf, words)[:, None], 0)
        # At a fixed length, since a mean of many words is short beside one word's vector.
        mean = rms_norm(einsum("bcw,bwd->bcd", weights, e, self.dtype))
        return super().contexts(words, e) | {"global": mean}


class MultiPrototype(Huang, GivesSenses):
    """The second run's model. Each sense starts from its word's vector in the first."""

    senses: Senses
    frozen: np.ndarray  # for each word

    def initial_params(self, seed: Any) -> PyTree:
        E = jnp.asarray(self.senses.contexts.vectors)[self.senses.owners]
        return super().initial_params(seed) | {"E": E}

    def word_vectors(self, params: PyTree) -> Float[Array, "rows dim"]:
        """The mean of a word's senses, weighted by their shares."""
        own, weighted = (
            params["E"][: len(self.frozen)],
            params["E"] * self.senses.row_shares[:, None],
        )
        means = jnp.zeros_like(own).at[self.senses.owners].add(weighted)
        return jnp.where(self.frozen[:, None], own, means)


@declares("looped_steps")
@dataclass(frozen=True, kw_only=True)
class HuangConfig(CWConfig):
    #: The local window has this many words on either side of its middle one.
    window: int = setting(2, 1, 128, "shape")
    #: Passes over the training text, in each stage. The learning rates fall to 0 over them.
    epochs: int = setting(3, 1)
    #: How far on either side a word's line counts as its context.
    reach: int = setting(16, 1, 256, "shape")
    #: The prototypes of a frequent word. With 1, nothing is clustered, and there is one stage.
    senses: int = setting(4, 1, 32, "shape")
    #: How many of the most frequent words get senses. Each also needs 25 occurrences a sense.
    sense_words: int = setting(6000, 1, role="shape")

    @property
    def margin(self) -> int:
        return max(super().margin, self.reach)

    def first_stage(self) -> Self | None:
        return replace(self, senses=1) if self.senses > 1 else None

    def make_artifacts(self, train: Split, vocab: Vocab, first_stage: Any) -> Artifacts:
        idf = inverse_document_frequencies(train.ids, len(vocab), _LONGEST_DOCUMENT)
        if not first_stage:
            return {"idf": idf}
        enough = vocab.counts >= CONTEXTS_A_SENSE * self.senses
        enough[: EOS_ID + 1] = False
        words = np.flatnonzero(enough & ~self.artifacts.get(FROZEN, np.False_))[: self.sense_words]
        vectors = np.asarray(first_stage.params["E"])
        contexts = LineMeans(vectors, idf, vocab.counts, self.reach)
        found = Senses.clustered(
            contexts, train.ids, words.astype(np.int32), self.senses, self.seed
        )
        return {"idf": idf, "vectors": vectors} | {name: getattr(found, name) for name in _SAVED}

    def build(self, vocab: Vocab, dtype: DTypeLike = jnp.float32) -> Huang:
        counts, idf = vocab.counts.astype(float), self.artifacts["idf"]
        if not (found := self._senses(vocab)):
            noise = NoiseWords(counts, self.noise_power, self.negative)
            return Huang(self, len(counts), noise, dtype, idf)
        counts = counts[found.owners] * found.row_shares
        noise = NoiseWords(counts, self.noise_power, self.negative)
        frozen = self.artifacts.get(FROZEN, np.zeros(len(vocab), bool))
        return MultiPrototype(self, len(counts), noise, dtype, idf[found.owners], found, frozen)

    def examples(self, train: Split, vocab: Vocab) -> ShuffledBlocks:
        assert self.batch_size is not None, "call with_defaults() first"
        if not (found := self._senses(vocab)):
            return super().examples(train, vocab)
        ids, keep = found.relabelled(train.ids), keep_probabilities(vocab.counts, self.sample)
        return ShuffledBlocks(
            ids, keep[found.owners], CENTRES, self.margin, self.batch_size, self.seed
        )

    def _senses(self, vocab: Vocab) -> Senses | None:
        if self.senses == 1:
            return None
        saved = self.artifacts
        contexts = LineMeans(saved["vectors"], saved["idf"], vocab.counts, self.reach)
        return Senses(contexts, *(saved[name] for name in _SAVED))
