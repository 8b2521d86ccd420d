"""How much each word of the window moved a prediction."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnlm_jax.data.fit.reader import Text
from nnlm_jax.data.vocab import EOS_ID
from nnlm_jax.inference.scoring import LogProbs, Positions, Scorer, Sequences, after, score
from nnlm_jax.support.errors import UserError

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


def explain(scorer: Scorer, prompt: Text, word: str | None) -> Explanation:
    reader, vocab = scorer.reader, scorer.vocab
    tokens = reader.prompt(prompt)
    text = after(scorer, tokens)
    window = Scorer.window(scorer, text)  # all that can matter, a pointer's places included
    if not (seen := int(np.count_nonzero(window != vocab.bos_id))):
        raise UserError("The window is empty, so there is nothing to explain. Give a prompt.")
    if word is None:
        text.ids[-1] = scorer.distributions(text)[0].argmax()
    else:
        reader.warn_of_unknown(named := [reader.word(word)])
        text.ids[-1:] = vocab.encode(named)
    (log_prob,), copied = score(scorer, text), scorer.copied(text)
    groups = np.array_split(np.arange(-seen - 1, -1), -(-seen // _PLACES_AT_ONCE))
    left_open = np.concatenate([_left_open(scorer, text, places) for places in groups])
    bits = ((log_prob - left_open) / math.log(2)).tolist()
    target, copied = vocab.tokens[text.ids[-1]], copied and copied[-seen:]
    return Explanation(target, math.exp(log_prob), tokens[-seen:], bits, copied)


def _left_open(scorer: Scorer, text: Sequences, places: Positions) -> LogProbs:
    """The target's log-probability with the word at each place left open.

    That is the mean over other words in that place, each as often as the training text has it. A
    blank in their stead would show the model a window unlike any that it knows.
    """
    counts: np.ndarray = scorer.vocab.counts
    if not counts.any():  # an ARPA file or a pretrained model has none, so it is asked instead
        counts = np.exp(scorer.distributions(after(scorer, []))[0])
    counts = np.where(np.arange(len(counts)) == EOS_ID, 0, counts)
    quantiles = (np.arange(_STAND_INS) + 0.5) / _STAND_INS * counts.sum()
    ids = np.tile(text.ids, (len(places), _STAND_INS, 1))
    ids[np.arange(len(places)), :, places] = np.searchsorted(counts.cumsum(), quantiles, "right")
    starts = np.arange(0, ids.size, len(text.ids))
    targets, skipped = starts + len(text.ids) - 1, dict.fromkeys(starts.tolist(), text.skipped[0])
    varied = replace(text, ids=ids.ravel(), starts=starts, targets=targets, skipped=skipped)
    scores = score(scorer, varied).reshape(-1, _STAND_INS)
    return np.logaddexp.reduce(scores, 1) - math.log(_STAND_INS)
