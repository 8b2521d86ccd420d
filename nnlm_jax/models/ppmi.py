"""The counted baseline for word vectors (Levy, Goldberg and Dagan, 2015).

    M = max(0, log(p(w, c) / (p(w) p(c))) - log k)
    M ≈ U S Vᵀ, and a word's vector is its row of U √S

The counts are GloVe's, and p(c) is smoothed as word2vec's noise is.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import PyTree
from scipy import sparse

from nnlm_jax.config import VectorTests, VectorText
from nnlm_jax.data.batches.cooccurrences import cooccurrence_matrix
from nnlm_jax.data.encode import Split
from nnlm_jax.data.vocab import Vocab
from nnlm_jax.models.base import CountedModel, GivesVectors
from nnlm_jax.models.configs import CountedConfig
from nnlm_jax.support.errors import Unworkable
from nnlm_jax.support.settings import setting


@dataclass(frozen=True)
class PPMI(CountedModel, GivesVectors):
    config: "PPMIConfig"
    vocab: Vocab

    def shapes(self) -> PyTree:
        return {"E": (len(self.vocab), self.config.dim)}

    def matrix(self, text: Split) -> sparse.csr_array:
        M = cooccurrence_matrix(text, len(self.vocab), self.config.window)
        totals = np.maximum(M @ np.ones(len(self.vocab)), 1e-9)
        smoothed = totals**self.config.smoothing
        M.data /= np.float32(totals * self.config.negative).repeat(np.diff(M.indptr))
        M.data /= (smoothed / smoothed.sum()).astype(np.float32)[M.indices]
        M.data = np.log(np.maximum(M.data, 1))
        M.eliminate_zeros()
        return M

    def estimate(self, text: Split) -> PyTree:
        M, dim = self.matrix(text), self.config.dim
        if not M.nnz:
            raise Unworkable("No two words meet often enough for a positive PMI. Lower --negative.")
        if 2 * dim < len(self.vocab):
            U, S, _ = sparse.linalg.svds(
                M, dim, v0=np.random.default_rng(0).random(len(self.vocab), np.float32)
            )
        else:
            U, S, _ = np.linalg.svd(M.toarray())
        kept = np.argsort(-S)[:dim]
        return {"E": np.pad(U[:, kept] * np.sqrt(S[kept]), ((0, 0), (0, dim - len(kept))))}


@dataclass(frozen=True, kw_only=True)
class PPMIConfig(VectorTests, VectorText, CountedConfig):
    #: The size of a word's vector.
    dim: int = setting(100, 1, 16_384, "shape")
    #: The farthest that a neighbour can be, on either side. One at distance d counts 1/d.
    window: int = setting(5, 1, 256)
    #: k. Skip-gram with this many noise words factorises the PMI less log k.
    negative: int = setting(1, 1, 256)
    #: The power of the contexts' counts. Below 1, it keeps rare contexts from having the top PMI.
    smoothing: float = setting(0.75, 0, 1)

    def build(self, vocab: Vocab) -> PPMI:
        return PPMI(self, vocab)
