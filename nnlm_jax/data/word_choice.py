"""Chooses the words from the whole training text, and counts them in the part trained on."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.config import TextConfig
from nnlm_jax.data.vocab import EOS_ID, Vocab, frequent_tokens, grown, lowered, recounted
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import Unworkable, UserError, listed

Counts = NDArray[np.int64]
# How a given vocabulary meets the training text. "add" adds the frequent words that it lacks, and
# "name" warns of them. "count" keeps its words and takes the text's counts. None keeps both.
VocabUse = Literal["add", "name", "count"] | None

UNSPACED = "If the text has no spaces between words, use --tokenizer chars or --tokenizer jieba."


def own_words(
    types: list[str], whole: Counts, config: TextConfig, keeps_all: bool, name: str
) -> Vocab:
    least = 0 if keeps_all else _min_count(whole, config, name)
    return Vocab(*frequent_tokens(types, whole, least, config.max_vocab))


def counted(words: Vocab, types: list[str], part: Counts, config: TextConfig, name: str) -> Vocab:
    """The words under the counts of the text that is trained on, which may lack some of them."""
    vocab = recounted(words, types, part)
    counts = vocab.counts[EOS_ID + 1 :]
    if config.vocab and not counts.any():
        raise UserError(
            f"The training text of {name} has none of the words of --vocab {config.vocab}. Those "
            f"are {listed(words.tokens[EOS_ID + 1 :], 3)}, and its tokens are "
            f"{listed(types[EOS_ID + 1 :], 3)}. Check --tokenizer and --lowercase."
        )
    if config.train_share < 1 and not counts.any():
        raise Unworkable(f"--train-share {config.train_share:g} leaves no known word of {name}.")
    is_lower = config.vocab and all(word == lowered(word) for word in words)
    if is_lower and (cased := [t for t in types if t not in words and lowered(t) in words]):
        log.warning(
            f"the words of --vocab have no capitals, so {listed(cased, 3)} are unknown. "
            "To match them, give --lowercase."
        )
    if not config.valid_metrics and (absent := vocab.tokens[EOS_ID + 1 + (counts > 0).sum() :]):
        log.warning(
            f"the training text lacks {len(absent):,} of the {len(counts):,} words, whose vectors "
            f"stay untrained: {listed(absent, 3)}"
        )
    return vocab


def with_new_words(
    old: Vocab, types: list[str], whole: Counts, part: Counts, config: TextConfig, adds: bool
) -> Vocab:
    larger = grown(old, types, whole, part, least := config.min_count or 2, config.max_vocab)
    new = [word for word in larger if word not in old]
    if adds:
        if not new:
            log.warning(f"no word is added: none is new, has {least} or more, and fits --max-vocab")
        return larger
    if new:
        log.warning(
            f"{len(new):,} words that the text has {least} times or more are dropped, as the run "
            f"lacks them: {listed(new, 5)}. To add them, give --grow-vocab."
        )
    return old


def _min_count(counts: Counts, config: TextConfig, name: str) -> int:
    most = int(counts[EOS_ID + 1 :].max(initial=1))
    min_count = config.min_count or min(2, most)
    if min_count > most:
        raise Unworkable(
            f"--min-count {min_count} leaves no word of {name}: the highest count is {most:,}."
            + (f" {UNSPACED}" if config.tokenizer in ("whitespace", "words") else "")
        )
    return min_count
