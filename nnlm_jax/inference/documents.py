"""One vector for a text: the mean of its words' unit vectors."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from nnlm_jax.data.vocab import EOS, UNK
from nnlm_jax.inference.reader import Reader, Text
from nnlm_jax.support.console import log
from nnlm_jax.vectors.queries import Vectors
from nnlm_jax.vectors.table import Matrix, unit


def embedded(wv: Vectors, reader: Reader, texts: Sequence[Text]) -> Matrix:
    columns: dict[str, int] = {}
    places, starts = [], [0]
    for text in texts:
        places += [columns.setdefault(t, len(columns)) for t in reader.tokens(text, close=True)]
        starts.append(len(places))
    shape = len(texts), len(columns)
    counts = sparse.csr_array((np.ones(len(places), np.float32), places, starts), shape)
    known = [word for word in columns if word not in (UNK, EOS) and word in wv]
    counts = counts[:, [columns[word] for word in known]]
    sizes = counts.sum(1)
    if empty := np.count_nonzero(sizes == 0):
        log.warning(f"{empty:,} of {len(texts):,} texts have no known word, and so are zeros")
    return counts @ unit(wv[known]) / np.maximum(sizes, 1)[:, None]
