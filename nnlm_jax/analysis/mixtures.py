"""`Mixture` and `mix`: language models that answer together."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nnlm_jax.config import DataFormat
from nnlm_jax.data.corpus import Split
from nnlm_jax.data.sources import Data
from nnlm_jax.inference.mixing import MixtureScorer, best_weights, mixed
from nnlm_jax.inference.scoring import LogProbs, Positions, Scorer, Sequences, perplexity
from nnlm_jax.runs.evaluation import evaluation
from nnlm_jax.runs.restore import Folder
from nnlm_jax.runs.run import Run, as_run
from nnlm_jax.runs.splits import leak_in, split_to_score, unseen_targets
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed


class Mixture(Run):
    """Σ weight × p, over language models with the same words. It answers as a `Run` does.

    Text is read as the first run among them reads it, and `evaluate` has that run's text. Both
    the weights and `evaluate` leave out any of the text that a member has trained on.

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
        if isinstance(models, str | os.PathLike | Run) or not (runs := [*map(as_run, models)]):
            raise UserError("A mixture needs a list of models.")
        members = [run.scorer for run in runs]
        _check_same_words(runs)
        # An ARPA file has no fingerprint, and says nothing of how its text was read.
        lead = next((run for run in runs if run.spec.fingerprint), runs[0])
        model, self._names = MixtureScorer(members, lead.reader), [str(run.path) for run in runs]
        super().__init__(
            replace(lead.spec, name="mixture"), model, model.params, lead.path, lead.step
        )

        known = [run.sketches for run in runs if run.sketches is not None]
        self.sketches = tuple(chain.from_iterable(known)) or None
        shares = np.array(_fitted(self, data) if weights is None else weights, float)
        if shares.shape != (len(runs),) or not (shares.min() >= 0 and 0 < shares.sum() < math.inf):
            raise UserError(f"Give {len(runs)} weights of 0 or more, not {weights!r:.60}.")
        self.weights = self.params["weights"] = shares / shares.sum()

    @property
    def scorer(self) -> Scorer:
        return self.model.with_params(self.params)

    def _targets(self, name: str, text: Split) -> Positions | None:
        return None if name == "train" else _unseen(self, text)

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
    data_format: DataFormat | None = None,
) -> dict[str, Any]:
    """`run.evaluate` for the mixture of two language models over one vocabulary.

    The result also has `weight`, the share of `run` in it, and `perplexities`, each model's alone.

    Args:
        run: A run, or its folder.
        other: Another.
        data: As for `evaluate`. The weight is fitted on its validation split or, if it has no
            splits, on `run`'s own.
        split: As for `evaluate`.
        encoding: As for `evaluate`, and an ARPA file's too.
        column: As for `evaluate`.
        data_format: As for `evaluate`.
    """
    mixture = Mixture([as_run(run, encoding), as_run(other, encoding)], [1, 1])
    reading = encoding, column, data_format
    name, text = split_to_score(mixture.spec, data, split, *reading)
    targets = None if name == "train" else _unseen(mixture, text)
    each = mixture.model.each(Sequences.of_split(text, targets))
    fitting = None if name == "all" else data
    weights = _fitted_on(each) if name == "valid" else _fitted(mixture, fitting, *reading)
    alone = [perplexity(math.fsum(row), len(row)) for row in each]
    scores = {"perplexity": perplexity(math.fsum(mixed(each, weights)), each.shape[1])}
    found = evaluation(mixture, name, text, targets, scores | {"predictions": each.shape[1]})
    return found | {"weight": float(weights[0]), "perplexities": alone}


def _check_same_words(runs: Sequence[Run]) -> None:
    ours = runs[0].vocab
    for run in runs[1:]:
        if odd := sorted(set(ours) ^ set(theirs := run.vocab)):
            raise UserError(
                f"{runs[0].path} and {run.path} have different vocabularies, of {len(ours):,} and "
                f"{len(theirs):,} tokens, so they can't be mixed: only one has "
                f"{listed(odd, 3)}. Train one with the other as its --vocab."
            )


def _unseen(mixture: Mixture, text: Split) -> Positions | None:
    leaked = leak_in(mixture.sketches, text, mixture.vocab)
    return unseen_targets(leaked) if leaked.any() else None


def _fitted(
    mixture: Mixture,
    data: Data,
    encoding: str | None = None,
    column: str | None = None,
    data_format: DataFormat | None = None,
) -> NDArray[np.float64]:
    try:
        _, text = split_to_score(
            mixture.spec, data, "valid", encoding, column, data_format, whole=True
        )
    except UserError as error:
        raise UserError(
            "A mixture's weights are fitted on validation text, and there is none to be had: "
            f"give data with a valid and a test split. ({error})"
        ) from error
    return _fitted_on(mixture.model.each(Sequences.of_split(text, _unseen(mixture, text))))


def _fitted_on(log_probs: LogProbs) -> NDArray[np.float64]:
    log.info(f"fitted the mixture's weights on {log_probs.shape[1]:,} validation predictions")
    return best_weights(log_probs)
