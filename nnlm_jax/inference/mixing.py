"""Several language models as one: p = Σ weight × each one's p."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import logsumexp

from nnlm_jax.inference.reader import Reader
from nnlm_jax.inference.scoring import LogProbs, Scorer, Sequences, score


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
        return mixed(self.each(text), self.params["weights"])

    def distributions(self, text: Sequences) -> LogProbs:
        each = [member.distributions(own) for member, own in self._for_members(text)]
        in_order = [log_probs[:, ids] for log_probs, ids in zip(each, self._ids, strict=True)]
        return mixed(np.stack(in_order), self.params["weights"])

    def ngram_lengths(self, text: Sequences) -> NDArray[np.integer]:
        return np.max([member.ngram_lengths(own) for member, own in self._for_members(text)], 0)

    def _for_members(self, text: Sequences) -> list[tuple[Scorer, Sequences]]:
        """Each member, with the text in its own ids."""
        members = zip(self._members, self.params["parts"], self._ids, strict=True)
        return [(m.with_params(own), replace(text, ids=ids[text.ids])) for m, own, ids in members]


def mixed(log_probs: LogProbs, weights: NDArray[np.float64]) -> LogProbs:
    return logsumexp(log_probs, axis=0, b=weights.reshape(-1, *[1] * (log_probs.ndim - 1)))


def best_weights(log_probs: LogProbs) -> NDArray[np.float64]:
    """The loss is convex in the weights, so its one minimum is found."""
    p = np.exp(log_probs - log_probs.max(0))

    def loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        # With their sum added, it is least where that is 1, so only their signs need a bound.
        together = weights @ p
        return weights.sum() - np.log(together).mean(), 1 - (p / together).mean(1)

    start, bounds = np.full(len(p), 1 / len(p)), [(1e-9, None)] * len(p)
    weights = minimize(loss, start, jac=True, bounds=bounds, tol=1e-12).x
    return weights / weights.sum()
