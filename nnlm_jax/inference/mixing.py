"""Several language models as one: p = Σ weight × each one's p."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from jaxtyping import PyTree
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import logsumexp

from nnlm_jax.data.batches.windows import ListedWindows
from nnlm_jax.data.vocab import EOS_ID, Vocab
from nnlm_jax.inference.language import Language
from nnlm_jax.inference.scoring import Scored, Scorer
from nnlm_jax.models.base import PredictsWords

LogProbs = NDArray[np.float64]

_ROWS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class _Part:
    language: Language
    ids: NDArray[np.int32]  # its own for each of the mixture's, then for `<s>` and for a blank

    def seen(self, contexts: NDArray[np.int32]) -> NDArray[np.int32]:
        """What it would see of the mixture's wider windows."""
        model = self.language.model
        contexts = self.ids[contexts[:, -model.window :]]
        if not model.across_lines:
            earlier = np.logical_or.accumulate(contexts[:, ::-1] == EOS_ID, 1)[:, ::-1]
            contexts[earlier] = model.vocab.bos_id
        return contexts

    def windows(self, contexts: NDArray[np.int32], targets: NDArray[np.int32]) -> ListedWindows:
        return ListedWindows(self.seen(contexts), self.ids[targets])


class Mixed(PredictsWords, Scorer):
    """A model and its own scorer. Its params are "weights", and "parts", with each one's."""

    blank_id: ClassVar[int] = -1

    def __init__(self, languages: Sequence[Language], vocab: Vocab) -> None:
        models = [language.model for language in languages]
        self.vocab, self.window = vocab, max(model.window for model in models)
        self.across_lines = any(model.across_lines for model in models)
        self._parts = [
            _Part(language, np.r_[m.vocab.encode(vocab), m.vocab.bos_id, m.blank_id].astype("i4"))
            for language, m in zip(languages, models, strict=True)
        ]

    def each(self, params: PyTree, windows: Scored) -> Iterator[LogProbs]:
        """[parts, targets], some thousands at a time."""
        for batch in windows.in_order(_ROWS_AT_ONCE):
            yield np.stack(
                [
                    np.concatenate([*part.language.scorer.log_probs(own, part.windows(*batch))])
                    for part, own in zip(self._parts, params["parts"], strict=True)
                ]
            )

    def log_probs(self, params: PyTree, windows: Scored) -> Iterator[LogProbs]:
        return (mixed(some, params["weights"]) for some in self.each(params, windows))

    def distribution(self, params: PyTree, context: NDArray[np.int32]) -> LogProbs:
        each = [
            part.language.scorer.distribution(own, part.seen(context[None])[0])[part.ids[:-2]]
            for part, own in zip(self._parts, params["parts"], strict=True)
        ]
        return mixed(np.stack(each), params["weights"])

    def lengths(self, params: PyTree, windows: Scored) -> Iterator[NDArray[np.integer]]:
        for batch in windows.in_order(_ROWS_AT_ONCE):
            each = [
                np.concatenate([*part.language.scorer.lengths(own, part.windows(*batch))])
                for part, own in zip(self._parts, params["parts"], strict=True)
            ]
            yield np.max(each, axis=0)


def mixed(log_probs: LogProbs, weights: NDArray[np.float64]) -> LogProbs:
    return logsumexp(log_probs, axis=0, b=weights[:, None])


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
