"""`Mixture` and `mix`: language models that answer together."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize
from scipy.special import logsumexp

from nnlm_jax.config import DataFormat
from nnlm_jax.data.fit.reader import Reader
from nnlm_jax.data.read.sources import Data, readable_again
from nnlm_jax.evaluation.measures import perplexity
from nnlm_jax.evaluation.texts import TestText, TextChoice
from nnlm_jax.inference.predictor import Predictor
from nnlm_jax.inference.scoring import LogProbs, Scorer, Sequences, score
from nnlm_jax.runs.run import Folder, as_run
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed


class Mixture(Predictor):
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
        self,
        models: Iterable[Predictor | Folder],
        weights: ArrayLike | None = None,
        *,
        data: Data = None,
    ) -> None:
        if isinstance(models, str | os.PathLike | Predictor) or not (
            runs := [*map(as_run, models)]
        ):
            raise UserError("A mixture needs a list of models.")
        members = [run.scorer for run in runs]
        _check_same_words(runs)
        # An ARPA file says nothing of how its text was read.
        lead = next((run for run in runs if not run.is_foreign), runs[0])
        model, self._names = MixtureScorer(members, lead.reader), [str(run.path) for run in runs]
        text = lead.text.along_with([run.text for run in runs if run is not lead])
        super().__init__("mixture", model, model.params, text, lead.path, lead.step)
        self.is_foreign = lead.is_foreign
        self.inputs = [file for run in runs for file in run.inputs]

        shares = np.array(_fitted(self, TextChoice(data)) if weights is None else weights, float)
        if shares.shape != (len(runs),) or not (shares.min() >= 0 and 0 < shares.sum() < math.inf):
            raise UserError(f"Give {len(runs)} weights of 0 or more, not {weights!r:.60}.")
        self.weights = self.params["weights"] = shares / shares.sum()

    @property
    def scorer(self) -> Scorer:
        return self.model.with_params(self.params)

    def _report(self, test: TestText) -> dict[str, Any]:
        return super()._report(self.text.unseen(test))

    def __repr__(self) -> str:
        return f"Mixture({self._names}, weights={self.weights.round(3).tolist()})"


def mix(
    run: Predictor | Folder,
    other: Predictor | Folder,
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
    choice = TextChoice(readable_again(data), split, encoding, column, data_format)
    test = mixture.text.unseen(mixture.text.chosen(choice))
    each = mixture.model.each(Sequences.of_split(test.split))
    fitting = choice._replace(data=None) if test.name == "all" else choice
    weights = _best_weights(each) if test.name == "valid" else _fitted(mixture, fitting)
    mixture.params["weights"], alone = weights, [perplexity(row).figure for row in each]
    return mixture._report(test) | {"weight": float(weights[0]), "perplexities": alone}


class MixtureScorer(Scorer):
    """Its params are the "weights", and under "parts" each member's own params."""

    def __init__(self, members: Sequence[Scorer], reader: Reader) -> None:
        self.reader, self._members = reader, members
        self.params = {"parts": [member.params for member in members]}
        self.context_size = max(member.context_size for member in members)
        self.across_lines = any(member.across_lines for member in members)
        self._ids = [member.vocab.encode(reader.vocab) for member in members]

    def each(self, text: Sequences) -> LogProbs:
        """[members, targets]"""
        return np.stack([score(member, own) for member, own in self._for_members(text)])

    def log_probs(self, text: Sequences) -> LogProbs:
        return _mixed(self.each(text), self.params["weights"])

    def distributions(self, text: Sequences) -> LogProbs:
        each = [member.distributions(own) for member, own in self._for_members(text)]
        in_order = [log_probs[:, ids] for log_probs, ids in zip(each, self._ids, strict=True)]
        return _mixed(np.stack(in_order), self.params["weights"])

    def ngram_lengths(self, text: Sequences) -> NDArray[np.integer]:
        return np.max([member.ngram_lengths(own) for member, own in self._for_members(text)], 0)

    def _for_members(self, text: Sequences) -> list[tuple[Scorer, Sequences]]:
        """Each member, with the text in its own ids."""
        members = zip(self._members, self.params["parts"], self._ids, strict=True)
        return [(m.with_params(own), replace(text, ids=ids[text.ids])) for m, own, ids in members]


def _mixed(log_probs: LogProbs, weights: NDArray[np.float64]) -> LogProbs:
    return logsumexp(log_probs, axis=0, b=weights.reshape(-1, *[1] * (log_probs.ndim - 1)))


def _check_same_words(runs: Sequence[Predictor]) -> None:
    ours = runs[0].vocab
    for run in runs[1:]:
        if odd := sorted(set(ours) ^ set(theirs := run.vocab)):
            raise UserError(
                f"{runs[0].path} and {run.path} have different vocabularies, of {len(ours):,} and "
                f"{len(theirs):,} tokens, so they can't be mixed: only one has "
                f"{listed(odd, 3)}. Train one with the other as its --vocab."
            )


def _fitted(mixture: Mixture, choice: TextChoice) -> NDArray[np.float64]:
    try:
        test = mixture.text.chosen(choice._replace(split="valid"), whole=True)
    except UserError as error:
        raise UserError(
            "A mixture's weights are fitted on validation text, and there is none to be had: "
            f"give data with a valid and a test split. ({error})"
        ) from error
    return _best_weights(mixture.model.each(Sequences.of_split(mixture.text.unseen(test).split)))


def _best_weights(log_probs: LogProbs) -> NDArray[np.float64]:
    """The loss is convex in the weights, so its one minimum is found."""
    log.info(f"fitted the mixture's weights on {log_probs.shape[1]:,} validation predictions")
    p = np.exp(log_probs - log_probs.max(0))

    def loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        # With their sum added, it is least where that is 1, so only their signs need a bound.
        together = weights @ p
        return weights.sum() - np.log(together).mean(), 1 - (p / together).mean(1)

    start, bounds = np.full(len(p), 1 / len(p)), [(1e-9, None)] * len(p)
    weights = minimize(loss, start, jac=True, bounds=bounds, tol=1e-12).x
    return weights / weights.sum()
