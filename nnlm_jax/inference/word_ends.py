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
from nnlm_jax.inference.scoring import Ids, LogProbs, Positions, Scorer, Sequences


def boundary_log_probs(scorer: Scorer, text: Sequences, places: Positions) -> LogProbs:
    """log B at each place. The token that stands there is a boundary, whatever else it may be."""

    def boundary(log_y: LogProbs, ids: Ids) -> LogProbs:
        is_there = ids[:, None] == np.arange(len(scorer.vocab))
        return logsumexp(np.where(_begins_a_word(scorer.reader) | is_there, log_y, -np.inf), 1)

    return scorer.summarised(replace(text, targets=places), boundary)


@lru_cache(4)
def _begins_a_word(reader: Reader) -> NDArray[np.bool_]:
    """For each id, whether the tokenizer writes a space before it. A line's end counts too."""
    join, before = reader.tokenizer.join, reader.tokenizer("a")[:1]
    length = len(join(before))
    begins = np.array([join([*before, token])[length:][:1].isspace() for token in reader.vocab])
    begins[[UNK_ID, EOS_ID]] = False, True
    return begins
