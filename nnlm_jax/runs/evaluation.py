"""A run's figure on a text, and the facts that it must be read with."""

from typing import TYPE_CHECKING, Any

import numpy as np

from nnlm_jax.data.corpus import Split
from nnlm_jax.data.sketch import overlap
from nnlm_jax.data.vocab import UNK, UNK_ID
from nnlm_jax.inference import documents, language
from nnlm_jax.inference.scoring import Positions, Sequences
from nnlm_jax.models.base import GivesLabels
from nnlm_jax.support.console import log

if TYPE_CHECKING:
    from nnlm_jax.runs.run import Run

_MANY_UNKNOWN = 0.15  # of a text's tokens


def measure(run: "Run", text: Split, targets: Positions | None) -> dict[str, Any]:
    """A classifier's accuracy on the text, or else a language model's perplexity."""
    if isinstance(run.model, GivesLabels):
        return documents.evaluate(run.model, run.params, text, run.vocab.classes)
    return language.evaluate(run.scorer, Sequences.of_split(text, targets))


def evaluation(
    run: "Run", split: str, text: Split, targets: Positions | None, found: dict[str, Any]
) -> dict[str, Any]:
    """Adds to what `measure` has `found` how much of the text is unknown, and how much seen."""
    scored = slice(None) if targets is None else targets
    unknown, seen = int(np.count_nonzero(text.ids[scored] == UNK_ID)), None
    if "perplexity" in found:
        bits = language.bits_per_byte(found["perplexity"], text, run.vocab, targets)
        found["bits_per_byte"] = bits
        replaced = len(text.unknown_words) - text.unknown_words.count(UNK)
        if replaced > _MANY_UNKNOWN * len(text.ids):
            log.warning(
                f"{text.unknown / text.tokens:.0%} of the text is {UNK}, a likely token, which "
                "flatters the perplexity. bits_per_byte spells those words."
            )
    if run.sketches:
        known = overlap(run.sketches, text.hashes(run.vocab))
        seen = round(float(known.seen[scored].mean()), 4)
        if known.leaked[scored].any() and split != "train":
            log.warning(f"the model has trained on {seen:.0%} of this text, which flatters it")
    sizes = {"unknown": unknown, "vocab_size": len(run.vocab)}
    return found | sizes | {"seen": seen, "split": split, "step": run.step}
