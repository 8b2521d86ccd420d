"""What is asked about whole documents: their classes, and their vectors."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import PyTree
from numpy.typing import NDArray
from scipy import sparse

from nnlm_jax.data.corpus import Split
from nnlm_jax.data.labels import UNKNOWN_CLASS
from nnlm_jax.data.vocab import EOS, EOS_ID, UNK
from nnlm_jax.inference.reader import Reader, Text
from nnlm_jax.models.base import GivesLabels
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError
from nnlm_jax.vectors.queries import Vectors
from nnlm_jax.vectors.table import Matrix, unit


def classify(model: GivesLabels, params: PyTree, reader: Reader, text: Text) -> NDArray[np.float64]:
    """The classes' log-probabilities for one text, whatever line breaks it has."""
    tokens = [token for token in reader.tokens(text, close=False) if token != EOS]
    ids = reader.vocab.encode([*tokens, EOS])
    if (ids <= EOS_ID).all():
        log.warning("the text has no word that the run knows, so its label is a blind guess")
    return model.classify(params, ids)[0]


def has_known_word(reader: Reader, text: Text) -> bool:
    """Whether any token of the text is a word of the reader's vocabulary."""
    return bool((reader.vocab.encode(reader.tokens(text, close=True)) > EOS_ID).any())


def evaluate(model: GivesLabels, params: PyTree, text: Split) -> dict[str, float]:
    """A text of a class that training never saw counts as wrong, and has no loss."""
    log_y, labels = model.classify(params, text.ids), np.array(text.labels)
    if not (known := labels != UNKNOWN_CLASS).any():
        raise UserError("None of these texts has a label that the training text has.")
    accuracy, loss = np.mean(log_y.argmax(1) == labels), -log_y[known, labels[known]].mean()
    return {"accuracy": float(accuracy), "loss": float(loss), "texts": text.lines}


def embed(wv: Vectors, reader: Reader, texts: Sequence[Text]) -> Matrix:
    """For each text, the mean of its words' unit vectors."""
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
