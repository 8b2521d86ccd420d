"""Every measure, defined once: its items, a score for each, and the figure that those make.

`evaluate`, validation, a sweep's ranking and `compare` all take their figures from here, and a
classifier's from `labels`.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data.encode import Split, byte_lengths
from nnlm_jax.data.read.documents import Mask, Places
from nnlm_jax.data.vocab import EOS_ID, UNK_ID, Vocab
from nnlm_jax.evaluation.spelling import spelling_log_probs

Floats = NDArray[np.float64]

_PASSAGES = 50  # few and long, as neighbouring lines share their topic
_LONG_LINE = 1000  # tokens, beyond which a line may be cut
_ROUNDING = 1e-5  # in log10. Two sentences of the same windows may differ by float32's rounding


@dataclass(frozen=True)
class Items:
    """One model's scores on a test.

    Attributes:
        name: the measure's.
        unit: what its items are, for a person.
        scores: a number, or a row of them, for each item.
        summary: makes the figure of any of those rows.
        asked: the items that count. Word vectors are asked only about the words that they have.
        clusters: a number for each item, which those that stand or fall together share.
        beside: masks of the items, whose shares the figure must be read with.
    """

    name: str
    unit: str
    scores: np.ndarray
    summary: Callable[[np.ndarray], Any] = np.mean
    asked: Mask | None = None
    clusters: Places | None = None
    beside: Mapping[str, Any] = field(default_factory=dict)

    @property
    def figure(self) -> float:
        return float(self.summary(self.scores if self.asked is None else self.scores[self.asked]))

    def among(self, chosen: Mask) -> "Items":
        """Only these of the items."""
        asked = None if self.asked is None else self.asked[chosen]
        clusters = None if self.clusters is None else self.clusters[chosen]
        beside = {name: mask[chosen] for name, mask in self.beside.items()}
        return Items(
            self.name, self.unit, self.scores[chosen], self.summary, asked, clusters, beside
        )


def perplexity(log_probs: Floats) -> Items:
    """exp(-mean log p) over predictions. An unknown word is `<unk>` and no more."""

    def summary(scores: Floats) -> float:
        with np.errstate(over="ignore"):
            return np.exp(-scores.mean())

    return Items("perplexity", "predictions", log_probs, summary)


def bits_per_byte(
    log_probs: Floats, text: Split, vocab: Vocab, like: np.ndarray | None = None
) -> Items:
    """Σ bits / Σ bytes over passages. Unknown words are spelt, so it compares over tokenizers.

    The passages are those of `like`, the same text's ids under another tokenizer, or else its own.
    """
    unknown = text.ids == UNK_ID
    bits, lengths = log_probs / -math.log(2), byte_lengths(vocab.tokens)[text.ids]
    bits[unknown] -= spelling_log_probs(vocab, text.unknown_words) / math.log(2)
    lengths[unknown] = byte_lengths(text.unknown_words)
    groups = passages(text.ids if like is None else like)
    count = groups[-1] + 1
    if like is not None:  # each token goes with the other's token at that place of the line
        groups = groups[np.searchsorted(_places(like), _places(text.ids)).clip(max=len(groups) - 1)]
    sizes = np.bincount(groups, lengths, count) * (text.bytes / lengths.sum())
    scores = np.c_[np.bincount(groups, bits, count), sizes]
    return Items("bits_per_byte", "passages", scores, lambda x: x[:, 0].sum() / x[:, 1].sum())


def minimal_pairs_accuracy(good: Floats, bad: Floats) -> Items:
    """Over pairs of scores, each with its credit: 1 if the good one is higher, a half if tied."""
    credit = np.where(np.abs(good - bad) <= _ROUNDING, 0.5, good > bad)
    rows, ties = np.c_[good, bad, credit], {"tie_share": credit == 0.5}
    return Items("minimal_pairs_accuracy", "pairs", rows, lambda x: x[:, 2].mean(), beside=ties)


def analogy_accuracy(given: Places, answers: Places, asked: Mask) -> Items:
    """Over questions. A set crosses pairs, so those with one answer stand or fall together."""
    right = (given == answers) & (answers >= 0)
    return Items("analogy_accuracy", "analogies", right, asked=asked, clusters=answers)


def correlation(kind: str, ratings: Floats, cosines: np.ndarray, asked: Mask) -> Items:
    """Over word pairs: the "spearman" or "pearson" correlation of their ratings and cosines."""
    from scipy import stats  # which takes a second to import

    test = getattr(stats, f"{kind}r")
    return Items(f"pairs_{kind}", "pairs", np.c_[ratings, cosines], lambda x: test(*x.T)[0], asked)


def passages(ids: np.ndarray) -> Places:
    """Each token's passage. They are about equal, and of whole lines where those are short."""
    ends = np.flatnonzero(ids == EOS_ID) + 1
    count = min(_PASSAGES, max(len(ends), len(ids) // _LONG_LINE))
    even = np.arange(1, count) * len(ids) // count
    line_ends = np.append(ends, len(ids))[np.searchsorted(ends, even)]
    cuts = np.unique(np.where(line_ends - even < _LONG_LINE, line_ends, even))
    return np.searchsorted(cuts[cuts < len(ids)], np.arange(len(ids)), "right")


def _places(ids: np.ndarray) -> Floats:
    """For each token, the lines before it, and the share of its own line up to its end."""
    edges = np.union1d([0, len(ids)], np.flatnonzero(ids == EOS_ID) + 1)
    return np.interp(np.arange(len(ids)) + 1, edges, np.arange(len(edges)))
