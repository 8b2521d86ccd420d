"""How much each word of the window moved a prediction."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import PyTree
from numpy.typing import NDArray

from nnlm_jax.data.batches.windows import ListedWindows
from nnlm_jax.data.vocab import EOS_ID, Vocab
from nnlm_jax.inference.scoring import Scorer

_STAND_INS = 512
_PLACES_AT_ONCE = 32


@dataclass(frozen=True)
class Explanation:
    """`bits[i]` is log2 of how many times likelier `tokens[i]` made `word`. A notebook plots it.

    Under a pointer, `copied[i]` is the probability that it hands to `tokens[i]`.
    """

    word: str
    probability: float
    tokens: list[str]
    bits: list[float]
    copied: list[float] | None = None

    def plot(self) -> Any:
        """The bits as bars, in a Plotly figure."""
        from nnlm_jax.support.charts import bars, with_dots

        title = f"What moved p({self.word}) = {self.probability:.3g}"
        figure = bars(self.tokens, self.bits, title, "bits for (+) or against (−)")
        return with_dots(figure, self.copied, "the pointer's share") if self.copied else figure

    def _ipython_display_(self) -> None:
        self.plot().show()


def effects(
    scorer: Scorer, params: PyTree, vocab: Vocab, context: NDArray[np.int32], target: int
) -> tuple[float, list[float]]:
    """p(target), and for each word of the context log2 p less that with the word left open.

    Left open, p is the mean over other words in that place, each as often as the text has it. A
    blank in their stead would show the model a window unlike any that it knows.
    """
    counts = np.where(np.arange(len(vocab)) == EOS_ID, 0, vocab.counts)
    quantiles = (np.arange(_STAND_INS) + 0.5) / _STAND_INS * counts.sum()
    stand_ins = np.searchsorted(counts.cumsum(), quantiles, "right")
    places = np.flatnonzero(context != vocab.bos_id)

    def scored(contexts: NDArray[np.int32]) -> NDArray[np.float64]:
        windows = ListedWindows(contexts, np.full(len(contexts), target, np.int32))
        return np.concatenate([*scorer.log_probs(params, windows)])

    def varied(some: NDArray[np.int64]) -> NDArray[np.int32]:
        contexts = np.tile(context, (len(some), _STAND_INS, 1))
        contexts[np.arange(len(some)), :, some] = stand_ins
        return contexts.reshape(-1, len(context))

    groups = np.array_split(places, -(-len(places) // _PLACES_AT_ONCE))
    scores = np.concatenate([scored(context[None]), *(scored(varied(some)) for some in groups)])
    left_open = np.logaddexp.reduce(scores[1:].reshape(-1, _STAND_INS), 1) - math.log(_STAND_INS)
    return math.exp(scores[0]), ((scores[0] - left_open) / math.log(2)).tolist()
