"""Makes the splits that training sees: holds out text, joins phrases, and cuts to the share."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from nnlm_jax.config import TextConfig
from nnlm_jax.data.holdout import FEWEST_TOKENS
from nnlm_jax.data.numbering import Numbered, Numbering
from nnlm_jax.data.phrases import find_phrases, with_phrases
from nnlm_jax.data.shares import share_of, with_line_ends
from nnlm_jax.data.sketch import Hashes
from nnlm_jax.data.validation_text import divided, leak_into, sketched, warn_of_leak, without
from nnlm_jax.data.vocab import Pair, Vocab
from nnlm_jax.support.errors import UserError

NO_SKETCH = np.zeros(0, np.uint64)
_PHRASE_ROUNDS = 2  # so a phrase has up to four words


def divide(
    texts: dict[str, Numbered],
    numbering: Numbering,
    config: TextConfig,
    vocab: Vocab | None,
    seen: Sequence[Hashes],
) -> tuple[bool, list[frozenset[Pair]]]:
    """Gives `texts` its validation split and joins its phrases. Says whether that is held out."""
    whole, held_out = texts.get("train"), False
    if whole and "valid" not in texts:
        train, valid = divided(whole, config.valid_share)
        if held_out := bool(valid):
            texts.update(train=train, valid=valid)
    phrases = _join_phrases(texts, numbering, config, vocab)
    if not (seen and "valid" in texts):
        return held_out, phrases

    leaked = leak_into(seen, texts["valid"], numbering.types)
    if leaked.any() and whole and held_out:
        _join_phrases(again := {"train": whole}, numbering, config, vocab)
        # The eldest ancestors first, so that a run on its parent's text holds out the same part.
        for eldest in range(1, len(seen) + 1):
            known = leak_into(seen[-eldest:], again["train"], numbering.types)
            texts["train"], texts["valid"] = divided(again["train"], config.valid_share, known)
            if not texts["valid"] or not leak_into(seen, texts["valid"], numbering.types).any():
                break
    elif leaked.any():
        texts["valid"] = without(texts["valid"], leaked)
    if leaked.any() and len(texts["valid"]) < FEWEST_TOKENS:
        raise UserError(
            "The run of --init-from has trained on nearly all the text that could be validated on. "
            "Give a valid split that it has not seen, or give none and --valid-share 0."
        )
    return held_out, phrases


def narrow(
    texts: dict[str, Numbered], numbering: Numbering, config: TextConfig, drops_copies: bool
) -> tuple[Numbered, Hashes]:
    """Cuts "train" to its share. Gives the text that it was cut from, and the share's sketch."""
    if not config.valid_metrics:  # word vectors, whose windows know nothing of spans
        whole = texts["train"]
        if config.train_share < 1:
            texts["train"] = with_line_ends(share_of(whole, config.train_share), numbering)
        return whole, NO_SKETCH

    types = numbering.types
    sketch = sketched(texts, types, drops_copies)  # first, so that all shares are of one text
    whole = texts["train"]
    if config.train_share < 1:
        texts["train"] = share_of(whole, config.train_share)
        sketch = sketched(texts, types, False)
    if "valid" in texts:
        warn_of_leak(sketch, texts["valid"], types)
    return whole, sketch


def _join_phrases(
    texts: dict[str, Numbered], numbering: Numbering, config: TextConfig, vocab: Vocab | None
) -> list[frozenset[Pair]]:
    """Joins the phrases of `vocab`, or else those that the training text has, and gives them."""
    rounds = vocab.phrases if vocab and config.phrases else []
    for n in range(_PHRASE_ROUNDS if config.phrases else 0):
        if vocab is None:
            rounds.append(find_phrases(texts["train"], numbering.types, config.phrase_threshold))
        join = partial(with_phrases, rounds=rounds[n : n + 1])
        texts.update({name: numbering.rewrite(text, join) for name, text in texts.items()})
    return rounds
