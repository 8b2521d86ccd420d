"""The classes of whole documents."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from jaxtyping import PyTree
from numpy.typing import NDArray

from nnlm_jax.data.encode import line_edges
from nnlm_jax.data.fit.reader import Reader, Text
from nnlm_jax.data.vocab import EOS, EOS_ID
from nnlm_jax.models.base import GivesLabels
from nnlm_jax.support.console import log


def classify(
    model: GivesLabels, params: PyTree, reader: Reader, texts: Sequence[Text]
) -> NDArray[np.float64]:
    """[texts, classes]: log-probabilities. A text is one, whatever line breaks it has."""
    if not texts:
        return np.zeros((0, len(reader.vocab.classes)))
    lines = ([*filter(EOS.__ne__, reader.tokens(text, close=False)), EOS] for text in texts)
    ids = reader.vocab.encode([*chain.from_iterable(lines)])
    if blind := np.count_nonzero(np.maximum.reduceat(ids, line_edges(ids)[:-1]) <= EOS_ID):
        which = "the text has" if len(texts) == 1 else f"{blind:,} of {len(texts):,} texts have"
        log.warning(f"{which} no word that the run knows, so the label is a blind guess")
    return model.classify(params, ids)


def has_known_word(reader: Reader, text: Text) -> bool:
    """Whether any token of the text is a word of the reader's vocabulary."""
    return bool((reader.vocab.encode(reader.tokens(text, close=True)) > EOS_ID).any())
