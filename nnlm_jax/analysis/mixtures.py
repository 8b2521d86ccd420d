"""`Mixture` and `mix`: language models that answer together."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nnlm_jax.data.corpus import Split
from nnlm_jax.data.sources import Data
from nnlm_jax.inference.abilities import Abilities
from nnlm_jax.inference.mixing import LogProbs, Mixed, best_weights, mixed
from nnlm_jax.inference.scoring import perplexity
from nnlm_jax.runs.run import Run, snapshot_of
from nnlm_jax.runs.snapshot import Folder, Snapshot, check_same_words
from nnlm_jax.runs.splits import split_to_score
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError


class Mixture(Run):
    """Σ weight × p, over language models with the same words. It answers as a `Run` does.

    Text is read as the first run among them reads it, and `evaluate` has that run's text.

    Args:
        models: Runs, their folders, ARPA files or other mixtures.
        weights: One for each; they are scaled to sum to 1. By default, the best on validation text.
        data: Text to fit them on: its validation split, or all of it if it has no splits. By
            default, the first run's.

    Attributes:
        weights: each model's share.
    """

    def __init__(
        self, models: Iterable[Run | Folder], weights: ArrayLike | None = None, *, data: Data = None
    ) -> None:
        if isinstance(models, str | os.PathLike | Run) or not (
            parts := [*map(snapshot_of, models)]
        ):
            raise UserError("A mixture needs a list of models.")
        together = _together(parts)
        if weights is None:
            weights = _fitted(together, data, None, None)
        shares = np.array(weights, float)
        if shares.shape != (len(parts),) or not (shares.min() >= 0 and 0 < shares.sum() < math.inf):
            raise UserError(f"Give {len(parts)} weights of 0 or more, not {weights!r:.60}.")
        self.weights = together.abilities.params["weights"] = shares / shares.sum()
        self._names = [str(part.path) for part in parts]
        super().__init__(together)

    def __repr__(self) -> str:
        return f"Mixture({self._names}, weights={self.weights.round(3).tolist()})"


def mix(
    run: Run | Folder,
    other: Run | Folder,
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
    together = _together([snapshot_of(run), snapshot_of(other)])
    name, text = split_to_score(together.saved, data, split, encoding, column)
    scored = _each(together, text)
    if name == "valid":
        weights = _fitted_on(scored)
    else:
        weights = _fitted(together, None if name == "all" else data, encoding, column)
    both, *alone = (
        perplexity(math.fsum(row), len(row)) for row in (mixed(scored, weights), *scored)
    )
    scores = {"perplexity": both, "predictions": len(text.ids)} | together.circumstances(name, text)
    return scores | {"weight": float(weights[0]), "perplexities": alone}


def _together(parts: Sequence[Snapshot]) -> Snapshot:
    """Without its weights."""
    languages = [part.abilities.language for part in parts]
    check_same_words(parts, "mixed")
    # An ARPA file has no fingerprint, and says nothing of how its text was read.
    lead = next((part for part in parts if part.saved.fingerprint), parts[0])
    model, params = (
        Mixed(languages, lead.saved.vocab),
        {"parts": [each.params for each in languages]},
    )
    abilities = Abilities(model, params, lead.abilities.reader, "This is a mixture, which")
    return replace(
        lead, saved=replace(lead.saved, model="mixture"), metrics=[], abilities=abilities
    )


def _each(together: Snapshot, text: Split) -> LogProbs:
    model = together.abilities.model
    return np.hstack([*model.each(together.abilities.params, model.windows(text.ids, text.starts))])


def _fitted(
    together: Snapshot, data: Data, encoding: str | None, column: str | None
) -> NDArray[np.float64]:
    try:
        _, text = split_to_score(together.saved, data, "valid", encoding, column)
    except UserError as error:
        raise UserError(
            "A mixture's weights are fitted on validation text, and there is none to be had: "
            f"give data with a valid and a test split. ({error})"
        ) from error
    return _fitted_on(_each(together, text))


def _fitted_on(log_probs: LogProbs) -> NDArray[np.float64]:
    log.info(f"fitted the mixture's weights on {log_probs.shape[1]:,} validation predictions")
    return best_weights(log_probs)
