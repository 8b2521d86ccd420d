"""Interpolated modified Kneser-Ney (Chen and Goodman, 1998), with KenLM's details.

    p(w | c) = (a(cw) - D(a(cw))) / Σ a(c·) + γ(c) p(w | c without its first word)

a is the count at the top order, and below it the number of different words seen before the n-gram.
D has three values an order, γ(c) is the mass that they free, and below the unigrams p is uniform.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.config import SentenceTests
from nnlm_jax.data.corpus import Split
from nnlm_jax.data.vocab import EOS_ID, Vocab
from nnlm_jax.layers.backoff import Params
from nnlm_jax.models.base import BacksOff, CountedModel, Ids
from nnlm_jax.models.configs import CountedConfig
from nnlm_jax.support import machine
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import Unworkable
from nnlm_jax.support.settings import setting

FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)

_BYTES_AN_NGRAM = 60  # at least, while the probabilities are estimated
# A model may have this many n-grams for each token of its text, or in all, whichever is more.
# Beyond that, nearly all of them occur once, and only spell out the text again.
_MOST_A_TOKEN, _MOST_IN_ALL = 16, 50_000_000


class Order(NamedTuple):
    """The distinct n-grams of one length. `suffix` and `prefix` index those one word shorter."""

    first: Ids
    suffix: Ids
    prefix: Ids
    counts: Ids


@dataclass(frozen=True)
class NGram(CountedModel, BacksOff):
    vocab: Vocab
    order: int
    across_lines: bool

    def shapes(self) -> dict[str, tuple[None]]:
        return dict.fromkeys(("keys", "log_probs", "backoffs"), (None,))

    def estimate(self, text: Split) -> Params:
        orders = list(self._within_limits(self._with_starts(text)))
        keys, probs, backoffs = [], [np.array([1 / len(self.vocab)])], []
        fallen: list[int] = []
        shorter_begin = 0
        for n, (first, suffix, prefix, counts) in enumerate(orders, 1):
            if n < len(orders):  # an n-gram that nothing precedes begins with <s>
                preceded = np.bincount(orders[n].suffix, minlength=len(counts))
                counts = np.where(preceded, preceded, counts)
            if (discounts := _discounts(counts)) is None:
                discounts, fallen = FALLBACK_DISCOUNTS, [*fallen, n]
            taken = np.r_[0, discounts][np.minimum(counts, 3)]
            shorter = probs[-1]
            total, freed = (np.bincount(prefix, x, len(shorter)) for x in (counts, taken))
            gamma = np.divide(freed, total, out=np.ones(len(shorter)), where=total > 0)
            keys.append((shorter_begin + suffix.astype(np.int64)) * (len(self.vocab) + 1) + first)
            probs.append((counts - taken) / total[prefix] + gamma[prefix] * shorter[suffix])
            backoffs.append(gamma)
            shorter_begin += len(shorter)
        if fallen:
            log.warning(
                "the text has too few n-grams to estimate the discounts of order "
                f"{', '.join(map(str, fallen))}, so they are {FALLBACK_DISCOUNTS}."
            )
        return {
            "keys": np.concatenate(keys),
            "log_probs": np.log(np.concatenate(probs[1:], dtype=np.float32)),
            "backoffs": np.log(np.concatenate([*backoffs[1:], np.ones(len(keys[-1]))], dtype="f")),
        }

    def _within_limits(self, ids: NDArray[np.int32]) -> Iterator[Order]:
        """The orders of `_count`, until those so far show that there would be too many n-grams."""
        most = min(max(_MOST_A_TOKEN * len(ids), _MOST_IN_ALL), machine.memory() // _BYTES_AN_NGRAM)
        lengths = np.diff(np.flatnonzero(ids == self.vocab.bos_id), append=len(ids))
        places = np.array([np.maximum(lengths - n, 0).sum() for n in range(self.order)])
        counted = 0
        for n, order in enumerate(_count(ids, self.order, self.vocab.bos_id)):
            # Each n-gram ends a longer one, except where its line is too short.
            ahead = np.maximum(len(order.counts) - (places[n] - places[n + 1 :]), 0)
            counted += len(order.counts)
            if (least := counted + int(ahead.sum())) > most:
                raise Unworkable(
                    f"--order {self.order} would give this text at least {least:,} n-grams, which "
                    f"need over {least * _BYTES_AN_NGRAM / 1e9:.1f} GB. The limit for this text "
                    f"and this machine is {most:,}. Lower --order."
                )
            yield order

    def _with_starts(self, text: Split) -> NDArray[np.int32]:
        lines = text.starts if self.across_lines else np.flatnonzero(text.ids[:-1] == EOS_ID) + 1
        return np.insert(text.ids, np.union1d(text.starts, lines).astype(int), self.vocab.bos_id)


def _count(ids: NDArray[np.int32], longest: int, bos_id: int) -> Iterator[Order]:
    """Each order from 1, until `longest` or until no line is long enough."""
    ends = np.flatnonzero(ids != bos_id)  # where the n-grams of this order end
    nothing = np.zeros(bos_id + 1, int)
    yield Order(np.arange(bos_id + 1), nothing, nothing, np.bincount(ids[ends], None, bos_id + 1))
    index = ids.astype(np.int64)  # of the n-gram that ends at each place
    for n in range(2, longest + 1):
        if not len(ends := ends[ids[ends - n + 2] != bos_id]):
            return
        keys = index[ends] * (bos_id + 1) + ids[ends - n + 1]
        keys, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
        prefix = np.empty_like(keys)
        prefix[inverse] = index[ends - 1]
        index[ends] = inverse
        suffix, first = np.divmod(keys, bos_id + 1)
        yield Order(first.astype(np.int32), suffix, prefix, counts)


def _discounts(counts: Ids) -> Sequence[float] | None:
    """For counts of 1, 2, and 3 or more, from how many n-grams have each count."""
    t = np.bincount(np.minimum(counts, 5), minlength=5).tolist()
    if not all(t[1:4]):
        return None
    discounts = [k - (k + 1) * t[1] / (t[1] + 2 * t[2]) * t[k + 1] / t[k] for k in (1, 2, 3)]
    return discounts if min(discounts) > 0 else None


@dataclass(frozen=True, kw_only=True)
class NGramConfig(SentenceTests, CountedConfig):
    valid_metrics: ClassVar[tuple[str, ...]] = ("valid_perplexity",)

    #: The longest n-gram: the model sees order - 1 tokens before a prediction.
    order: int = setting(5, 1, 256, "shape")
    #: Let an n-gram reach back into earlier lines of the same file.
    across_lines: bool = setting(False, role="shape")

    def build(self, vocab: Vocab) -> NGram:
        return NGram(vocab, self.order, self.across_lines)
