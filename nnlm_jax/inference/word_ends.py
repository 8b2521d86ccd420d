"""A word's probability includes that of its end (Pimentel and Meister, 2024).

Under characters or subwords, the tokens of "car" are also the start of "cart". What tells the two
apart is the next token, which begins a new word or doesn't. With B the probability that it does,

    p(word | context) = p(its tokens | context) × B(after the word) / B(before the word)

The first word of a line has nothing to divide by.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from nnlm_jax.data.vocab import EOS_ID, UNK_ID
from nnlm_jax.inference.reader import Reader
from nnlm_jax.inference.scoring import LogProbs, Positions, Scorer, Sequences

_NUMBERS_AT_ONCE = 1 << 21  # of the distributions, or of their contexts


def boundary_log_probs(scorer: Scorer, text: Sequences, places: Positions) -> LogProbs:
    """log B at each place. The token that stands there is a boundary, whatever else it may be."""
    size = max(_NUMBERS_AT_ONCE // max(len(scorer.vocab), scorer.context_size), 1)
    found = [np.zeros(0)]
    for chunk in replace(text, targets=places).chunks(scorer.context_size, size):
        is_there = chunk.ids[chunk.positions, None] == np.arange(len(scorer.vocab))
        is_boundary = _begins_a_word(scorer.reader) | is_there
        found.append(logsumexp(np.where(is_boundary, scorer.distributions(chunk), -np.inf), 1))
    return np.concatenate(found)


@lru_cache(4)
def _begins_a_word(reader: Reader) -> NDArray[np.bool_]:
    """For each id, whether the tokenizer writes a space before it. A line's end counts too."""
    join, before = reader.tokenizer.join, reader.tokenizer("a")[:1]
    length = len(join(before))
    begins = np.array([join([*before, token])[length:][:1].isspace() for token in reader.vocab])
    begins[[UNK_ID, EOS_ID]] = False, True
    return begins
