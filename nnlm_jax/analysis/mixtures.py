"""The mixture of two language models: weight × p + (1 - weight) × q."""

import math
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar

from nnlm_jax.data.corpus import Split
from nnlm_jax.data.sources import Data
from nnlm_jax.inference.scoring import perplexity
from nnlm_jax.runs.run import Run, snapshot_of
from nnlm_jax.runs.splits import split_to_score
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError

LogProbs = NDArray[np.float64]  # [2, predictions]


def mix(
    run: Run | str | os.PathLike[str],
    other: Run | str | os.PathLike[str],
    data: Data = None,
    split: str | None = None,
    *,
    encoding: str | None = None,
    column: str | None = None,
) -> dict[str, Any]:
    """`run.evaluate` for the mixture of two language models over one vocabulary.

    The result also has `weight`, the share of `run` in it, and `perplexities`, each model's alone.

    Args:
        run: A run, or its folder.
        other: Another.
        data: As for `evaluate`. The weight is fitted on its validation split or, if it has no
            splits, on `run`'s own.
        split: As for `evaluate`.
        encoding: As for `evaluate`.
        column: As for `evaluate`.
    """
    first, second = snapshot_of(run), snapshot_of(other)
    languages = first.abilities.language, second.abilities.language
    ours, theirs = first.saved.vocab, second.saved.vocab
    if ours.tokens != theirs.tokens:
        raise UserError(
            f"{first.path} and {second.path} have different vocabularies, of {len(ours):,} "
            f"and {len(theirs):,} tokens, so they can't be mixed. Train both on one text, "
            "with the same --tokenizer, --lowercase, --min-count, --max-vocab and --valid-share."
        )

    def log_probs(text: Split) -> LogProbs:
        return np.stack([language.log_probs(text.ids, text.starts) for language in languages])

    name, text = split_to_score(first.saved, data, split, encoding, column)
    scored = fitted = log_probs(text)
    if name != "valid":
        try:
            source = None if name == "all" else data
            fitted = log_probs(split_to_score(first.saved, source, "valid", encoding, column)[1])
        except UserError as error:
            raise UserError(
                "The mixture's weight is fitted on validation text, and there is none to be had: "
                f"give data with a valid and a test split. ({error})"
            ) from error
    weight = _best_weight(fitted)
    log.info(f"fitted the weight of {first.path} on {fitted.shape[1]:,} validation predictions")
    mixed, *alone = (
        perplexity(math.fsum(row), len(row)) for row in (_mixed(scored, weight), *scored)
    )
    scores = {"perplexity": mixed, "predictions": len(text.ids)} | first.circumstances(name, text)
    return scores | {"weight": weight, "perplexities": alone}


def _mixed(log_probs: LogProbs, weight: float) -> NDArray[np.float64]:
    return np.logaddexp(log_probs[0] + math.log(weight), log_probs[1] + math.log1p(-weight))


def _best_weight(log_probs: LogProbs) -> float:
    # The loss is convex in the weight, so its one minimum is found.
    return float(minimize_scalar(lambda w: -_mixed(log_probs, w).mean(), bounds=(0, 1)).x)
